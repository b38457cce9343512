"""These modules read a node table's labels as classes, tags or amounts, and write the split."""
