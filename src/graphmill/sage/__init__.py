"""Out-of-core GraphSAGE."""
