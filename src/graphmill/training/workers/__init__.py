"""Runs one training job in several worker processes, on this machine or on Ray."""
