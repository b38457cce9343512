"""`graphmill.load_dataset`: ingests a graph into the store, and holds it in memory for PyG or for DGL."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from graphmill.families.nodes.dgl_library import import_dgl
from graphmill.families.nodes.model import NodeModel
from graphmill.graph.csr import Graph
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.ids.node_ids import all_names
from graphmill.ingest.nodes.stage import ingest
from graphmill.ingest.source import ReadOptions, locate
from graphmill.objectives.label_files import CLASSES, labelled
from graphmill.objectives.objective import choose_objective
from graphmill.objectives.task import task_of
from graphmill.runtime.errors import InputError, public
from graphmill.runtime.memory import READERS_BYTES
from graphmill.runtime.resources import Resources, budget_of, store_folder
from graphmill.store.durable import read_json
from graphmill.store.registry import find_version
from graphmill.store.store import Store
from graphmill.tables.fetching.local import as_local

_MASKS = {"train": "train_mask", "valid": "val_mask", "promotion": "val_mask", "test": "test_mask"}


class GraphData:
    """Get it from `load_dataset`. Node i is `ids[i]`, and class i is `classes[i]`."""

    def __init__(self, dataset: Dataset) -> None:
        ids, nodes = dataset.ids, dataset.shape.nodes
        kind = str if ids.facts["kind"] == "text" else int
        batches = all_names(ids.path, ids.facts)
        self.ids: list[Any] = [kind(name) for names in batches for name in names]
        self.classes: list[Any] = read_json(dataset.labels / CLASSES)
        graph = Graph(dataset.edges.path)
        targets = np.repeat(np.arange(nodes), np.diff(graph.offsets))
        self._edges = torch.from_numpy(np.stack([graph.neighbors.read(), targets]))
        task = task_of(choose_objective(dataset.labels.facts, None))
        y = task.unlabelled(nodes)
        masks = {name: np.zeros(nodes, bool) for name in _MASKS.values()}
        for split, name in _MASKS.items():
            rows, labels = labelled(dataset, split)
            y[rows], masks[name][rows] = task.dense(labels), True
        with dataset.open_features() as features:
            self._x, self._y = torch.from_numpy(features.read()), torch.from_numpy(y)
        self._masks = {name: torch.from_numpy(mask) for name, mask in masks.items()}

    def to_pyg(self) -> Any:
        from torch_geometric.data import Data

        return Data(self._x, self._edges, y=self._y, **self._masks)

    def to_dgl(self) -> Any:
        graph = import_dgl().graph(tuple(self._edges), num_nodes=len(self._x))
        graph.ndata.update({"feat": self._x, "label": self._y} | self._masks)
        return graph


@public
def load_dataset(
    data: Any = None,
    *,
    like: str | Path | None = None,
    read: ReadOptions | None = None,
    resources: Resources | None = None,
) -> GraphData:
    """Read a graph into memory, as a training job would read it.

    Args:
        data: A folder with the nodes and the edges, or their frames.
        like: A model whose encoders to use, so that the features suit it.
        read: How to read the files, where their usual names and forms do not say.
        resources: The store, the memory budget and the device.
    """
    resources = resources or Resources()
    store = Store(store_folder(resources.store))
    with store.running(), as_local(store, data) as files:
        source = locate(files, read or ReadOptions())
        if like:
            version = find_version(store, like)
            if not NodeModel.owns(version):
                raise InputError(f"{like} is no model of nodes, so it has no encoders for a graph.")
            source = replace(source, encoders=version.facts["read"]["encoders"])
        return GraphData(ingest(store, source, budget_of(resources, READERS_BYTES)))
