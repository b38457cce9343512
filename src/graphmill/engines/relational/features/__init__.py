"""The features of a database's examples, which trees learn from. Training, batch and live scoring share them."""
