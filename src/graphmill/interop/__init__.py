"""Datasets and models as PyTorch Geometric and DGL have them."""
