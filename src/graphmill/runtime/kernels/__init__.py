"""Provides the building blocks of kernels: numba's on the CPU, and Triton's on GPUs."""
