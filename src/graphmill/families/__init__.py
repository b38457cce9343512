"""Each family of models has one package here, and no family imports another."""
