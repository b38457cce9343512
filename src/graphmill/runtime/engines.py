"""The registry of engines. The command line, job files, flows and prediction all find them here.

An engine is a module with an `ENGINE`, which is a `jobs.engine.Engine`. One that trains also names
its family. It is looked up by name, so that the layers below the families import none of them.
"""

from functools import cache
from importlib import import_module, metadata
from typing import Any

from graphmill.runtime.errors import InputError

BUILT_IN = {
    "sage": "graphmill.families.nodes.training.sage",
    "gnn": "graphmill.families.nodes.training.gnn",
    "transformer": "graphmill.families.nodes.training.transformer",
    "relational": "graphmill.families.relational.engine",
    "links": "graphmill.families.links.engine",
    "kge": "graphmill.families.kge.engine",
    "embed": "graphmill.families.links.embedding",
    "quantize": "graphmill.families.nodes.training.quantization",
}
ENTRY_POINTS = "graphmill.engines"
"""Another installed package adds an engine by naming its module in this group of entry points."""


@cache
def _modules() -> dict[str, str]:
    added = {each.name: each.module for each in metadata.entry_points(group=ENTRY_POINTS)}
    return BUILT_IN | {name: module for name, module in added.items() if name not in BUILT_IN}


def engine_named(name: str) -> Any:
    if not (module := BUILT_IN.get(name) or _modules().get(name)):
        raise InputError(
            f"There is no engine {name!r} here, only {', '.join(_modules())}. Upgrade graphmill, or "
            "install the package that adds it."
        )
    return import_module(module).ENGINE


def all_engines() -> dict[str, Any]:
    return {name: engine_named(name) for name in _modules()}


def added_engines() -> list[Any]:
    return [engine_named(name) for name in _modules() if name not in BUILT_IN]
