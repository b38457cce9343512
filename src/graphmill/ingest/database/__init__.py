"""Reads a database: infers its schema, builds its snapshot, and makes the examples of a question."""
