"""Measures whether a model beats its baselines, how sure that is, and where the model goes wrong."""
