"""graphmill trains graph models on graphs larger than memory.

The public names are listed in docs/python.md. Each is imported on first use, so that the command
line starts quickly.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphmill.runtime.systems import avoid_openmp_clash, unsupported_system
from graphmill.runtime.threads import obey_cpu_quota

if TYPE_CHECKING:
    from graphmill.engines.gnn.config import GnnConfig
    from graphmill.engines.kge.config import KgeConfig
    from graphmill.engines.links.config import LinkConfig
    from graphmill.engines.quantize.config import QuantizeConfig
    from graphmill.engines.relational.config import RelationalConfig
    from graphmill.engines.sage.config import SageConfig
    from graphmill.engines.transformer.config import TransformerConfig
    from graphmill.ingest.database.source import DatabaseOptions
    from graphmill.ingest.pairs.source import LinkOptions
    from graphmill.ingest.source import ReadOptions
    from graphmill.ingest.triples.source import TripleOptions
    from graphmill.interop.graphs import load_dataset
    from graphmill.interop.pyg_loader import loader
    from graphmill.prediction.live_model import LiveModel
    from graphmill.prediction.model import Model, load_model
    from graphmill.release.retraining import Retraining
    from graphmill.runtime.errors import InputError
    from graphmill.runtime.resources import Resources
    from graphmill.store.clean_up import CleanUp

__all__ = [
    "CleanUp",
    "DatabaseOptions",
    "GnnConfig",
    "InputError",
    "KgeConfig",
    "LinkConfig",
    "LinkOptions",
    "LiveModel",
    "Model",
    "QuantizeConfig",
    "ReadOptions",
    "RelationalConfig",
    "Resources",
    "Retraining",
    "SageConfig",
    "TransformerConfig",
    "TripleOptions",
    "load_dataset",
    "load_model",
    "loader",
]

_HOMES = {
    "CleanUp": "store.clean_up",
    "DatabaseOptions": "ingest.database.source",
    "GnnConfig": "engines.gnn.config",
    "InputError": "runtime.errors",
    "KgeConfig": "engines.kge.config",
    "LinkConfig": "engines.links.config",
    "LinkOptions": "ingest.pairs.source",
    "LiveModel": "prediction.live_model",
    "Model": "prediction.model",
    "QuantizeConfig": "engines.quantize.config",
    "ReadOptions": "ingest.source",
    "RelationalConfig": "engines.relational.config",
    "Resources": "runtime.resources",
    "Retraining": "release.retraining",
    "SageConfig": "engines.sage.config",
    "TransformerConfig": "engines.transformer.config",
    "TripleOptions": "ingest.triples.source",
    "load_dataset": "interop.graphs",
    "load_model": "prediction.model",
    "loader": "interop.pyg_loader",
}

# torch's threads would otherwise spin for milliseconds after each product, on cores that our
# kernels and the loader need. It is read once, when torch loads.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")
avoid_openmp_clash()
obey_cpu_quota()


def __getattr__(name: str) -> Any:
    if name in (*_HOMES, "flows") and (problem := unsupported_system()):
        raise ImportError(problem)
    if name == "flows":
        return import_module("graphmill.flows")
    if name not in _HOMES:
        raise AttributeError(f"module 'graphmill' has no attribute {name!r}")
    return getattr(import_module(f"graphmill.{_HOMES[name]}"), name)
