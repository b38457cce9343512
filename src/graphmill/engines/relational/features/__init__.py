"""The features that a database's trees learn from. Training, batch and live scoring share them."""
