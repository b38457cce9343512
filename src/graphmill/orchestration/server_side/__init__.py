"""The code that runs inside the process of a store's Prefect server."""
