"""Scores the ledger's predictions once their labels are known, and keeps each model's page."""
