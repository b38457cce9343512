"""Provides what every layer needs: errors, settings, the memory budget, threads and progress."""
