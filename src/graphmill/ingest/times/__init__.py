"""Reads times, tells stray ones from the rest, and splits by them, for every family of models."""
