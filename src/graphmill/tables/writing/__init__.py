"""Writing a result as a table, whole or not at all, and never over a file that is not ours."""
