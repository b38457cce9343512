"""Generate a large node-classification graph as x.npy, y.npy, edge_index.npy and split indices.

Degrees are heavy-tailed, and ids are shuffled. Communities of 400 nodes lie inside fields of 40,000:
60% of edges stay in the community, 25% in the field, and 15% go anywhere. A community has one of 32
classes, and a tenth of the labels are noise, so about 90% is the best possible. 1% of nodes train.

In the signed graph, each node has its class's center or the opposite, at random. A mean of raw features
then tells nothing, and only a network that passes hidden values along the edges gets beyond about 70%.
"""

import argparse
from pathlib import Path

import numpy as np
from numpy.lib.format import open_memmap

CLASSES, EDGES_PER_NODE, COMMUNITY, FIELD = 32, 8, 400, 40_000


def popularity(nodes: int, rng: np.random.Generator) -> np.ndarray:
    """A running total, over nodes numbered community by community."""
    return np.concatenate([[0], np.cumsum(np.minimum(rng.pareto(1.5, nodes) + 1, 3000))])


def draw_targets(
    source: np.ndarray, weight: np.ndarray, rng: np.random.Generator, far: float = 0.15
) -> np.ndarray:
    nodes = len(weight) - 1
    span = rng.choice([COMMUNITY, FIELD, nodes], len(source), p=[0.6, 0.4 - far, far])
    low = source // span * span
    drawn = rng.uniform(weight[low], weight[np.minimum(low + span, nodes)])
    return np.minimum(np.searchsorted(weight, drawn, "right") - 1, nodes - 1)


def write_edges(
    folder: Path, weight: np.ndarray, ids: np.ndarray, rng: np.random.Generator, far: float
) -> None:
    nodes, step = len(ids), 4_000_000
    edges = open_memmap(folder / "edge_index.npy", "w+", np.int32, (2, EDGES_PER_NODE * nodes))
    for at in range(0, edges.shape[1], step):
        source = np.arange(at, min(edges.shape[1], at + step)) // EDGES_PER_NODE
        edges[:, at : at + step] = ids[source], ids[draw_targets(source, weight, rng, far)]
    edges.flush()


def write_features(
    folder: Path, labels: np.ndarray, width: int, rng: np.random.Generator, signed: bool
) -> None:
    length = 3.0 if signed else 1.3
    centers = (rng.standard_normal((CLASSES, width)) * length / width**0.5).astype(np.float32)
    x, step = open_memmap(folder / "x.npy", "w+", np.float32, (len(labels), width)), 200_000
    for at in range(0, len(labels), step):
        rows = centers[labels[at : at + step]]
        if signed:
            rows *= rng.choice(np.float32([-1, 1]), (len(rows), 1))
        x[at : at + step] = rows + rng.standard_normal(rows.shape, np.float32)
    x.flush()


def make_graph(
    folder: Path,
    nodes: int = 4_000_000,
    width: int = 256,
    share: float = 0.01,
    region: float = 1.0,
    far: float = 0.15,
    signed: bool = False,
) -> None:
    """A `share` of the nodes train. All labelled nodes lie in the first `region` of the fields.

    The share `far` of the edges may go anywhere.
    """
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    weight = popularity(nodes, rng)
    ids = rng.permutation(nodes).astype(np.int32)
    write_edges(folder, weight, ids, rng, far)
    true = rng.integers(CLASSES, size=nodes // COMMUNITY + 1)[np.arange(nodes) // COMMUNITY]
    labels = np.empty(nodes, np.int64)
    labels[ids] = np.where(rng.random(nodes) < 0.1, rng.integers(CLASSES, size=nodes), true)
    np.save(folder / "y.npy", labels)
    write_features(folder, labels, width, rng, signed)
    count = round(share * nodes)
    labelled = rng.permutation(nodes if region == 1 else ids[: round(region * nodes)])
    splits = np.split(labelled, [count, count + count // 8, count + count // 4])
    for name, rows in zip(("train", "valid", "test"), splits, strict=False):
        np.save(folder / f"{name}_idx.npy", np.sort(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--nodes", type=int, default=4_000_000)
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--signed", action="store_true")
    make_graph(**vars(parser.parse_args()))
