"""The parts of gpu.py. Each `run` yields the rows of its table."""
