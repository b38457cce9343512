"""This program checks a GPU, by rehearsing one engine on it and on the CPU. It prints the cause of a failure.

It runs no flow and reads no table, so it needs only the engines' own libraries, and tells no server.
"""

import sys
import tempfile
from functools import partial
from pathlib import Path

from graphmill.rehearsal import databases, nodes, pairs, triples
from graphmill.rehearsal.figures import Figures, Rehearsal, Setting, require_same
from graphmill.runtime.devices import Gpu, find_gpus, interpreted
from graphmill.runtime.gpu import stalling
from graphmill.runtime.resources import Resources
from graphmill.store.store import Store

REHEARSALS: dict[str, dict[str, Rehearsal]] = {
    "sage": {
        "GraphSAGE with rows on disk": partial(nodes.sage, on_disk=True),
        "GraphSAGE with a sampled outer hop and an embedding cache": partial(
            nodes.sage, on_disk=False, neighbor_means=False, staleness=5, alpha=0.5
        ),
    },
    "gnn": {
        "GCN on the whole graph": partial(nodes.gnn, network="gcn", is_sampled=False),
        "GAT with rows on disk": partial(nodes.gnn, network="gat", is_sampled=True),
    },
    "transformer": {
        "a transformer with reformed attention": partial(
            nodes.transformer,
            reform=True,
            beta=1.0,
            global_tokens=1,
            dropout=0.3,
            input_dropout=0.3,
        ),
    },
    "relational": {"the GNN of a database": databases.relational},
    "links": {"the vectors of items": pairs.links},
    "kge": {
        "embeddings with shared negatives": partial(triples.kge, shared_negatives=16, dropout=0.3),
        "embeddings in pinned partitions": partial(
            triples.kge, is_pinned=True, partitions=3, resident_partitions=2, negatives=2
        ),
    },
    "quantize": {"quantization": nodes.quantize},
}
"""Together, an engine's rehearsals launch all its kernels, in each way that a real job does."""


def rehearse(rehearsal: Rehearsal, gpu: Gpu | None, size: int | None = None) -> Figures:
    """Run a rehearsal in a temporary store, with its streams stalled so that a missing wait shows."""
    with tempfile.TemporaryDirectory() as folder, stalling():
        return rehearsal(Setting(Store(Path(folder)), gpu, size or (30 if interpreted() else 1200)))


def compare(engine: str, gpu: Gpu, size: int | None = None) -> None:
    """Raise an error unless the engine gets the CPU's figures. One from another package borrows `gnn`'s."""
    own = REHEARSALS.get("links" if engine == "embed" else engine, REHEARSALS["gnn"])
    for name, rehearsal in own.items():
        require_same(name, rehearse(rehearsal, gpu, size), rehearse(rehearsal, None, size))


def main(engine: str, number: str) -> int:
    try:
        gpus = find_gpus(Resources(device="cuda", gpus=(int(number),)))
        assert gpus
        compare(engine, gpus.assign(1)[0])
    except Exception as error:
        print(" ".join(f"{type(error).__name__}: {error}".split())[:500])
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
