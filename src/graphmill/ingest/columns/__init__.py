"""These modules find out what each column of a node table holds, and encode it as features."""
