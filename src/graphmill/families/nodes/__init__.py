"""Models that predict a label for each node of a graph."""
