"""Graphs and features on disk, and the streaming passes over them."""
