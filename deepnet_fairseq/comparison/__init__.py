"""Training a grid of methods under one budget, and tabulating what comes out."""
