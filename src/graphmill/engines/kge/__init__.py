"""Knowledge-graph embeddings. Workers may share the table's columns, and its rows may be partitioned."""
