"""Converting the checkpoints of fairseq, torchscale and the DLCL authors' fork into ours."""
