"""Opens GraphSAGE's inference, and spreads it over workers a layer at a time.

A range of nodes reaches most of a graph in two hops. So workers do not each run the whole network:
each computes its range of one layer, from all ranges of the layer before.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from graphmill.engines.sage.inference import SageInference
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.graph.features import Features
from graphmill.graph.ranges import RangeFacts, Tiles, row_ranges, stacked
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.store.artifacts import Artifact
from graphmill.training.loop import WEIGHTS
from graphmill.workers.pool import WorkerPool

_Ranges = list[Artifact[RangeFacts]]


@contextmanager
def sage_inference(scoring: Scoring) -> Iterator[SageInference]:
    with scoring.opened() as (edges, rows), scoring.store.scratch() as scratch:
        weights, memory = scoring.version / WEIGHTS, scoring.block_bytes()
        yield SageInference(edges, rows, weights, scratch, memory, scoring.gpu)


def _layer(scoring: Scoring, exact: bool, layer: int, earlier: _Ranges, nodes: NodeIds) -> Tiles:
    stack = ExitStack()
    inference = replace(stack.enter_context(sage_inference(scoring)), exact=exact)
    made = inference.one_layer(layer, nodes, stacked(earlier) if earlier else [])

    def tiles() -> Iterator[Rows]:
        with stack:
            yield from made.tiles

    return made._replace(tiles=tiles())


def logits_by_ranges(scoring: Scoring, pool: WorkerPool, exact: bool = False) -> Features:
    with sage_inference(scoring) as inference:
        layers, nodes = inference.stored_layers(), np.arange(scoring.nodes, dtype=np.int32)
    ranges: _Ranges = []
    for layer in layers:
        compute, inputs = partial(_layer, scoring, exact, layer, ranges), [*scoring.inputs, *ranges]
        # Each range reads the whole layer before, so a worker gets only one.
        ranges = row_ranges(
            pool, "predict-range", inputs, [layer, exact], nodes, compute, len(nodes)
        )
    logits = stacked(ranges)[0]
    if not exact and not all(np.isfinite(tile.sum()) for _, tile in logits.scan()):
        return logits_by_ranges(scoring, pool, exact=True)  # A hidden value overflowed float16.
    return logits
