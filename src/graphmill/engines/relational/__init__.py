"""The engine of `train relational`: summaries of each row's history, trees on those, and a typed GNN."""
