"""What the checks in `contract/` need to know of each engine. A new engine adds one `Case` here."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from databases import save
from exports import DAYS, LAPSE, Library
from graphs import Sample, planted
from pairs import tastes
from triples import ring, write

from graphmill.jobs.training import TrainingEngine
from graphmill.runtime.engines import BUILT_IN, engine_named


@dataclass(frozen=True)
class Case:
    """A small job that an engine can learn, and some things to ask of its model."""

    write: Callable[[Path, int, float], Path]
    """`write(folder, scale, share)` saves the first `share` of data that is `scale` times as large."""
    config: dict
    """These settings turn on whatever gives the engine more state to resume from."""
    ids: tuple[str, ...] = ()
    """These are nodes, entities or users that the model knows."""
    pairs: dict = field(default_factory=lambda: {"source": ["a"], "target": ["b"]})
    """These columns hold links to score. A family that scores none is asked for the default."""
    relation: str | None = None
    """A query asks for this relation of the first id."""
    kind: str | None = None
    """The ids are of this kind, if the model has two."""
    read: dict = field(default_factory=dict)


def graph(folder, scale, share):
    whole, nodes = planted(900 * scale, 16), int(900 * scale * share)
    edges = whole.edges[(whole.edges < nodes).all(axis=1)]
    sample = Sample(whole.x[:nodes], whole.y[:nodes], edges, whole.split[:nodes])
    return sample.write_tables(folder, ids=[f"n{i}" for i in range(nodes)])


def library(folder, scale, share):
    return Library(readers=400 * scale).export(folder, DAYS * share)


def choices(folder, scale, share):
    pairs = tastes(400 * scale, 120 * scale).sample(fraction=1, shuffle=True, seed=0)
    return save(folder, {"pairs": pairs[: int(len(pairs) * share)]})


def facts(folder, scale, share):
    rows = ring(120 * scale)
    order = np.random.default_rng(0).permutation(len(rows))[: int(len(rows) * share)]
    return write(folder / "data.tsv", [rows[i] for i in order])


NODES = ("n7", "n3", "n500")
CASES = {
    "sage": Case(
        graph,
        {"epochs": 4, "hidden": 16, "layers": 3, "fanouts": (3,), "batch_size": 50}
        | {"batches": "partition", "staleness": 4, "trace_disk": "60KB"},
        NODES,
    ),
    "gnn": Case(
        graph,
        {"epochs": 4, "hidden": 32, "fanouts": (4, 3), "batch_size": 50, "trace_disk": "20KB"},
        NODES,
    ),
    "transformer": Case(
        graph,
        {"epochs": 4, "hidden": 16, "heads": 2, "layers": 2, "consistency": 0.0}
        | {"sequence_length": 300, "reform": True, "beta": 1.0},
        NODES,
    ),
    "relational": Case(
        library, {"epochs": 4, "hidden": 16, "model": "blend"}, ("7", "3", "200"), read=LAPSE
    ),
    "links": Case(
        choices,
        {"epochs": 4, "width": 64, "patience": 0},
        ("u7", "u3"),
        pairs={"user": ["u7", "u3"], "item": ["i1", "i2"]},
        kind="user",
    ),
    "kge": Case(
        facts,
        {"epochs": 8, "width": 32, "batch_size": 64, "partitions": 5, "learn_gates": True},
        ("e7",),
        pairs={"subject": ["e7", "e3"], "relation": ["r0", "r2"], "object": ["e9", "e1"]},
        relation="r1",
    ),
    "embed": Case(choices, {"epochs": 4, "width": 64, "out": "embeddings.parquet"}),
    "quantize": Case(graph, {"block_size": 2, "centroids": 16}),
}

ENGINES = list(BUILT_IN)
TRAINERS = [name for name in BUILT_IN if isinstance(engine_named(name), TrainingEngine)]
