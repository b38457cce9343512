"""Copying data from buckets and SQL databases into the store, where the readers find it as files."""
