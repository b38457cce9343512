"""Knowledge-graph embeddings, trained on triples."""
