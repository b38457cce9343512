"""The CPU kernels of link prediction."""
