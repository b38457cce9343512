"""Stores graphs and features on disk, and makes streaming passes over them in bounded memory."""
