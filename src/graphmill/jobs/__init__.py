"""What every job shares: its arguments, its order of steps and its summary. Nothing here loads Prefect."""
