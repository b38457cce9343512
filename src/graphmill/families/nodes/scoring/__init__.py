"""Running a trained model of nodes on a whole graph."""
