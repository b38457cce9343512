"""Users' tables and arrays, read a batch at a time. Nothing here knows what a column means."""
