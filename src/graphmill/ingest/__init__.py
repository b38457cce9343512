"""From users' files to datasets in the store."""
