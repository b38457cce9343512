"""Keeps keyed, immutable artifacts, work areas and model versions in a folder: the store."""
