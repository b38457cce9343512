"""Calibrating a model on validation data, and blending in what simple rules know."""
