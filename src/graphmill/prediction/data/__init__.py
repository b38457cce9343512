"""The data that a version scores: its own, its job's newest sound data, or what the user gives."""
