"""Whether a model beats the simple rules, how sure that is, and where the model goes wrong."""
