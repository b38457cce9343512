"""What `forked` loads once."""

from importlib import import_module

for name in [
    "cli.main",
    "cli.job_file",
    "flows",
    "ingest.nodes.build",
    "ingest.triples.index",
    "engines.sage.trainer",
    "engines.transformer.trainer",
    "engines.kge.trainer",
    "families.nodes.open_model",
    "families.kge.open_model",
]:
    import_module(f"graphmill.{name}")
for name in ("lightgbm", "matplotlib.figure", "scipy.optimize"):
    import_module(name)
