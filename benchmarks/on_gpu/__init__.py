"""The parts of gpu.py. Each yields the rows of its table."""
