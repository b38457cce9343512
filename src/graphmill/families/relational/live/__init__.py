"""Running a model of a database on a few entities, with the new rows of a request."""
