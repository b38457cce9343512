"""Calibrates a network on validation data, and blends it with trees, a linear model and nearby labels."""
