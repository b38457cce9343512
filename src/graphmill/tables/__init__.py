"""These modules read users' tables and arrays a batch at a time, without knowing what columns mean."""
