"""The store: keyed, immutable artifacts, work areas and the model registry."""
