"""The HTTP service. It loads no Prefect."""
