"""Using a model of links: recommendations, and the scores of given pairs."""
