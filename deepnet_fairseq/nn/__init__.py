"""The layers, on plain PyTorch. Activations are (batch, length, width) throughout."""
