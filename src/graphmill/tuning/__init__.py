"""Choosing settings on validation data. The flows run the trials, and this chooses them."""
