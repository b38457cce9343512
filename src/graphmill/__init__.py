"""graphmill trains graph models on graphs larger than memory.

The public names are listed in docs/python.md. Each is imported on first use, so that the command
line starts quickly.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from graphmill.runtime.systems import unsupported_system
from graphmill.runtime.threads import obey_cpu_quota

if TYPE_CHECKING:
    from graphmill.engines.gnn.config import GnnConfig as GnnConfig
    from graphmill.engines.kge.config import KgeConfig as KgeConfig
    from graphmill.engines.links.config import LinkConfig as LinkConfig
    from graphmill.engines.links.config import VectorConfig as VectorConfig
    from graphmill.engines.quantize.config import QuantizeConfig as QuantizeConfig
    from graphmill.engines.relational.config import RelationalConfig as RelationalConfig
    from graphmill.engines.sage.config import SageConfig as SageConfig
    from graphmill.engines.transformer.config import TransformerConfig as TransformerConfig
    from graphmill.ingest.database.source import DatabaseOptions as DatabaseOptions
    from graphmill.ingest.pairs.source import LinkOptions as LinkOptions
    from graphmill.ingest.source import ReadOptions as ReadOptions
    from graphmill.ingest.triples.source import TripleOptions as TripleOptions
    from graphmill.interop.graphs import load_dataset as load_dataset
    from graphmill.interop.pyg_loader import loader as loader
    from graphmill.monitoring.monitor import monitor as monitor
    from graphmill.prediction.live_model import LiveModel as LiveModel
    from graphmill.prediction.model import Model as Model
    from graphmill.prediction.model import load_model as load_model
    from graphmill.release.retraining import Retraining as Retraining
    from graphmill.runtime.errors import InputError as InputError
    from graphmill.runtime.resources import Resources as Resources
    from graphmill.store.clean_up import CleanUp as CleanUp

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
    "VectorConfig": "engines.links.config",
    "load_dataset": "interop.graphs",
    "load_model": "prediction.model",
    "loader": "interop.pyg_loader",
    "monitor": "monitoring.monitor",
}
if not TYPE_CHECKING:  # a type checker reads the imports above instead
    __all__ = list(_HOMES)

# torch's threads would otherwise spin for milliseconds after each product, on cores that our
# kernels and the loader need. It is read once, when torch loads.
os.environ.setdefault("GOMP_SPINCOUNT", "2000")
obey_cpu_quota()


def __getattr__(name: str) -> Any:
    if name in (*_HOMES, "flows") and (problem := unsupported_system()):
        raise ImportError(problem)
    if name == "flows":
        return import_module("graphmill.flows")
    if name not in _HOMES:
        raise AttributeError(f"module 'graphmill' has no attribute {name!r}")
    return getattr(import_module(f"graphmill.{_HOMES[name]}"), name)
