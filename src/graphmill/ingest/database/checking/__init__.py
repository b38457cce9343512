"""Checks a database that has been read, for cells that were filled in later and for a broken export."""
