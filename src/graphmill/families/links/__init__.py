"""Models that recommend items and predict links, trained on pairs."""
