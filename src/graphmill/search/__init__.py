"""Finds the vectors whose products with a query are largest, exactly or through an index."""
