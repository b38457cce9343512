"""Sets up the feature cache and loader for training's traces, or for fixed subgraphs to predict on."""

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from graphmill.graph.csr import Graph
from graphmill.graph.features import Features, ResidentFeatures
from graphmill.graph.layout import ORDER
from graphmill.runtime.arrays import NO_NODES, NodeIds
from graphmill.sampling.epochs import PREDICT_STREAM, EpochSampler
from graphmill.sampling.gather import Gatherer
from graphmill.sampling.loader import Loader
from graphmill.sampling.neighbor_cache import NeighborLists, list_bytes
from graphmill.sampling.plan import SampledBatches, SubgraphSampling
from graphmill.sampling.profile import EMBEDDING_NODES, HOT
from graphmill.sampling.sampler import Sampler
from graphmill.sampling.subgraph import subgraph_gatherer
from graphmill.sampling.traces import Trace, TraceSource
from graphmill.store.artifacts import Artifact

FillCache = Callable[[Features, NodeIds], tuple[Gatherer, bool]]
"""Caches the given rows, and returns their gatherer and whether it holds every row."""


def loader_for(
    features: Features, gatherer: Gatherer, scratch: Path, packing: bool, overlap: bool
) -> Loader:
    """Return a loader whose packs are no larger than the features, or a quarter of the free disk."""
    room = shutil.disk_usage(scratch).free // 4 // (features.dtype.itemsize * features.width)
    pack_folder = scratch if packing else None
    return Loader(features, gatherer, pack_folder, min(len(features), room), overlap)


def open_feed(
    samples: SampledBatches,
    features: Features,
    fill_cache: FillCache,
    epochs: int,
    scratch: Path,
    packing: bool = True,
    overlap: bool = True,
) -> tuple[TraceSource, Loader]:
    """Fill the feature cache, and return the traces and their loader. Both write files to `scratch`."""
    hot, sampler = np.load(samples.profile / HOT), None
    row_bytes = features.dtype.itemsize * features.width
    if len(samples.traces.facts["epoch_seconds"]) < epochs:
        # Sampling goes on beside training, on memory that the feature cache leaves or gives up.
        spare = samples.profile.facts["spare_bytes"]
        wanted = samples.sampler.neighbor_cache.facts["bytes"]
        given_up = min(len(hot) // 2, -(-max(0, wanted - spare) // row_bytes))
        hot = hot[given_up:]
        sampler = EpochSampler(samples.sampler, min(wanted, spare + given_up * row_bytes))
    gatherer, complete = fill_cache(features, hot)
    packs, embedded = packing and not complete, np.load(samples.profile / EMBEDDING_NODES)
    source = TraceSource(samples.traces, sampler, embedded, scratch if packs else None)
    return source, loader_for(features, gatherer, scratch, packs, overlap)


def _best_connected(graph: Graph, count: int) -> NodeIds:
    degrees = np.diff(graph.offsets).clip(max=2**16 - 1).astype(np.uint16)
    return np.sort(np.argsort(~degrees, kind="stable")[:count]).astype(np.int32)


def fixed_feed(
    graph: Graph,
    features: Features,
    layout: Artifact | None,
    sampling: SubgraphSampling,
    targets: NodeIds,
    room: int,
) -> tuple[Iterator[Trace], Loader]:
    """Return subgraphs around `targets`, in order, and their loader. A node always has the same sample.

    Half of `room` is for neighbor lists, and half for the features of the best-connected nodes.
    """
    share = room // 2
    # For few targets, filling a large cache would read more than it saves.
    cached = min(share // (features.dtype.itemsize * features.width), 10 * len(targets))
    hot = NO_NODES if isinstance(features, ResidentFeatures) else _best_connected(graph, cached)
    gatherer, _ = subgraph_gatherer(sampling, features, hot)
    capacity = list_bytes(graph.entries, share)
    window = 0 if capacity >= 4 * graph.entries else share - capacity
    input_rows = np.load(layout / ORDER) if layout else np.arange(graph.nodes, dtype=np.int32)
    sampler = Sampler(NeighborLists(graph, None, capacity), input_rows, sampling, window)
    size, stream = sampling.batch_size, (sampling.seed, PREDICT_STREAM)
    places = np.arange(len(targets), dtype=np.int32)
    seeds = ((places[at : at + size], targets[at : at + size], stream) for at in places[::size])
    return sampler.sample_all(seeds, None), Loader(features, gatherer, None, 0, overlap=True)
