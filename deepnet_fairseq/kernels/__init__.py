"""What runs differently on a CPU and on a GPU, each beside its plain PyTorch twin."""
