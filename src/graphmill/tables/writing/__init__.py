"""These modules write a result as a table, whole or not at all, and never over a user's own file."""
