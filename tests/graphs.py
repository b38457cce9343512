"""Small graphs for tests, in memory, as users' files and as artifacts."""

import json
from dataclasses import dataclass

import numpy as np
import torch

from graphmill.graph.csr import Graph
from graphmill.graph.csr_build import build_graph
from graphmill.store.artifacts import Artifact


@dataclass
class Sample:
    x: np.ndarray
    y: np.ndarray
    edges: np.ndarray
    """(E, 2) row numbers."""
    split: np.ndarray

    def write_arrays(self, folder):
        folder.mkdir(exist_ok=True, parents=True)
        for name, array in (("x", self.x), ("y", self.y), ("edge_index", self.edges.T)):
            np.save(folder / f"{name}.npy", array)
        for name in ("train", "valid", "test"):
            np.save(folder / f"{name}_idx.npy", np.flatnonzero(self.split == name))
        return folder

    def write_tables(self, folder, suffix=".csv", ids=None):
        import polars as pl

        folder.mkdir(exist_ok=True, parents=True)
        ids = np.arange(len(self.x)) if ids is None else np.asarray(ids)
        columns = {
            "id": ids,
            "label": [None if y < 0 else int(y) for y in self.y],
            "split": self.split,
        }
        columns |= {f"f{j}": column for j, column in enumerate(self.x.T)}
        ends = {"source": ids[self.edges[:, 0]], "target": ids[self.edges[:, 1]]}
        for name, frame in (("nodes", pl.DataFrame(columns)), ("edges", pl.DataFrame(ends))):
            if suffix == ".parquet":
                frame.write_parquet(folder / f"{name}{suffix}")
            else:
                frame.write_csv(
                    folder / f"{name}{suffix}", separator="\t" if suffix == ".tsv" else ","
                )
        return folder


def planted(nodes=300, width=8, classes=3, degree=4, seed=0):
    """Neighbors mostly share a class, and the features alone are a weak hint."""
    rng = np.random.default_rng(seed)
    y = np.arange(nodes) % classes
    x = (0.5 * np.eye(classes, width)[y] + 0.5 * rng.standard_normal((nodes, width))).astype(
        np.float32
    )
    source = rng.integers(nodes, size=nodes * degree)
    same = (source + classes * rng.integers(1, 12, len(source))) % (nodes // classes * classes)
    target = np.where(rng.random(len(source)) < 0.9, same, rng.integers(nodes, size=len(source)))
    split = rng.choice(["train", "valid", "test"], nodes, p=[0.5, 0.25, 0.25])
    return Sample(x, y, np.column_stack([source, target]), split)


def neighbor_sets(edges, nodes, directed=False):
    sets = [set() for _ in range(nodes)]
    for source, target in np.asarray(edges).tolist():
        sets[target].add(source)
        if not directed:
            sets[source].add(target)
    return sets


def edge_artifact(folder, edges, nodes, directed=False, memory=1 << 30):
    folder.mkdir(exist_ok=True, parents=True)
    build_graph(
        [np.ascontiguousarray(edges, np.int32).reshape(-1, 2)],
        nodes,
        directed,
        folder,
        folder,
        memory,
    )
    return Artifact("edges", "", folder, {})


def disk_graph(folder, edges, nodes, **options):
    return Graph(edge_artifact(folder, edges, nodes, **options).path)


def lists_of(graph):
    return [part.tolist() for part in np.split(graph.neighbors.read(), graph.offsets[1:-1])]


def pyg_layers(weights):
    from torch_geometric.nn import SAGEConv

    layers = []
    for i in range(len(weights) // 2):
        own, neighbors = weights[f"layers.{i}.weight"].chunk(2, dim=1)
        layers.append(SAGEConv(own.shape[1], own.shape[0]))
        layers[-1].load_state_dict(
            {
                "lin_r.weight": own,
                "lin_l.weight": neighbors,
                "lin_l.bias": weights[f"layers.{i}.bias"],
            }
        )
    return layers


def full_graph_outputs(layers, x, edges, directed=False):
    """Each layer's output by PyG, on the whole graph at once."""
    pairs = [(u, v) for v, each in enumerate(neighbor_sets(edges, len(x), directed)) for u in each]
    index, outputs = torch.tensor(pairs, dtype=torch.long).reshape(-1, 2).T, [torch.as_tensor(x)]
    for layer in layers:
        out = layer(outputs[-1], index)
        outputs.append(out if layer is layers[-1] else out.relu())
    return outputs[1:]


def calibrated(logits, model):
    """Return the probabilities that a model without a blend makes of its network's logits."""
    mix = json.loads((model.path / "manifest.json").read_text())["facts"]["blend"]["whole"]
    return (mix["weights"]["network"] * logits + torch.tensor(mix["bias"])).softmax(1).detach()
