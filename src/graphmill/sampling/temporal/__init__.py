"""Samples a database as it stood at each example's own time."""
