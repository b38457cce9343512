"""Recommending items and predicting links: learned vectors find candidates, and a network ranks them."""
