"""Samples batches from a graph on disk, and loads their rows. Any engine may use it."""
