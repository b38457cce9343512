"""Running a model of nodes on a few neighborhoods, with the new rows of a request."""
