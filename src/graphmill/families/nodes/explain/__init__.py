"""Finding the columns and the neighbors that lie behind a node's prediction."""
