"""Which columns, neighbors and rows lie behind a prediction."""
