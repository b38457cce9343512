"""Decides which rows train, validate and test."""
