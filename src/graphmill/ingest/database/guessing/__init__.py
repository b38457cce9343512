"""Infers a database's schema from its tables' names and first rows."""
