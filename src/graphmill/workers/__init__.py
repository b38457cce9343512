"""Runs parts of a job in worker processes, on this machine or on a Ray cluster."""
