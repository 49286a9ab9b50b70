"""What runs differently on a GPU, each beside its plain PyTorch twin."""
