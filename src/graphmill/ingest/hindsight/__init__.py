"""Finds the columns of a table that were filled in, or overwritten, after their rows were made."""
