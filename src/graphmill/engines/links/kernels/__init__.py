"""The kernels of link prediction: numba for the CPU, and Triton in the files called `gpu_*`."""
