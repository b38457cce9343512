"""Datasets and batches as PyTorch Geometric and DGL have them."""
