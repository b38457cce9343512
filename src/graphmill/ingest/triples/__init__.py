"""These modules read a knowledge graph's triples, number their names and split them."""
