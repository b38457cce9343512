"""Defines what a model of nodes or rows predicts: each task's labels, loss and metrics."""
