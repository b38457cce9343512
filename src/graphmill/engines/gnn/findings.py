"""Reads and writes the results of `probe.py` as JSON in the kernels' cache. This does not load torch."""

from contextlib import suppress
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from graphmill.engines.gnn.blueprint import Blueprint, Trimming
from graphmill.runtime.errors import InputError
from graphmill.runtime.user_folders import cache_beside
from graphmill.sampling.plan import SubgraphCost
from graphmill.store.durable import read_json, write_json
from graphmill.store.keys import key_of


@dataclass(frozen=True)
class ProbeResult:
    trimming: Trimming
    cost: SubgraphCost
    """The memory of a pass, apart from the features themselves."""
    weight_bytes: int


def _cache_file(blueprint: Blueprint, trimming: bool) -> Path:
    code = [file.read_text() for file in sorted(Path(__file__).parent.glob("*.py"))]
    libraries = [metadata.version(name) for name in ("torch", "torch-geometric")]
    return cache_beside(__file__) / f"probe-{key_of(code, libraries, blueprint, trimming)}.json"


def read_cached_probe(blueprint: Blueprint, trimming: bool) -> ProbeResult | None:
    """Return a built-in network's cached probe, if any. That spares importing PyG, which takes seconds."""
    record = None if blueprint.code.build else read_json(_cache_file(blueprint, trimming))
    if not record:
        return None
    best_trimming, node_bytes, edge_bytes, size = record
    return ProbeResult(best_trimming, SubgraphCost(tuple(node_bytes), tuple(edge_bytes)), size)


def cache_probe(blueprint: Blueprint, trimming: bool, found: ProbeResult) -> None:
    if not blueprint.code.build:
        record = [found.trimming, found.cost.node_bytes, found.cost.edge_bytes, found.weight_bytes]
        with suppress(OSError, InputError):
            write_json(_cache_file(blueprint, trimming), record)
