"""What `forked` loads once."""

from importlib import import_module

for name in [
    "cli.main",
    "cli.job_file",
    "flows.job_flow",
    "flows.sage",
    "flows.transformer",
    "flows.kge",
    "flows.quantization",
    "ingest.nodes.build",
    "ingest.triples.index",
    "engines.sage.trainer",
    "engines.transformer.trainer",
    "engines.kge.trainer",
    "prediction.node_outputs",
    "prediction.links",
]:
    import_module(f"graphmill.{name}")
for name in ("lightgbm", "matplotlib.figure", "scipy.optimize"):
    import_module(name)
