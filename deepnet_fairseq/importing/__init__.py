"""Converting the models of Hugging Face, fairseq, torchscale and the DLCL fork into ours."""
