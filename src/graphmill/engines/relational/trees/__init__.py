"""The gradient-boosted trees of a database's model: their table of features, their backtests and refits."""
