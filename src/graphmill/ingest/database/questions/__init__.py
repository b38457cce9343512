"""Turns a question about a database into examples, with their labels and their split."""
