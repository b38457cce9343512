"""Chooses the settings that `--tune` tries. The flows run the trials, and score them on validation data."""
