"""What `forked` loads once."""

from importlib import import_module

for name in [
    "cli.main",
    "cli.job_file",
    "flows.sage",
    "flows.transformer",
    "flows.kge",
    "flows.quantization",
    "ingest.build",
    "ingest.triple_index",
    "sage.trainer",
    "transformer.trainer",
    "kge.trainer",
    "models.node_outputs",
    "models.links",
]:
    import_module(f"graphmill.{name}")
