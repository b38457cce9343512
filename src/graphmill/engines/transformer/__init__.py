"""The engine of `train transformer`: graph transformers on long sequences, which workers can share."""
