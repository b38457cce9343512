"""Models that predict for the rows of one table of a database."""
