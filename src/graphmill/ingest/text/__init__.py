"""These modules turn free text into vectors: hashed n-grams, or a sentence encoder's embeddings."""
