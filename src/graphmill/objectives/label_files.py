"""Writes and reads the files in which a dataset keeps each split's labels."""

from functools import reduce
from typing import TypeAlias

import numpy as np

from graphmill.objectives.facts import Labelled
from graphmill.objectives.tags import Tags
from graphmill.runtime.arrays import Array, NodeIds, offsets_of
from graphmill.store.artifacts import Artifact, Draft

CLASSES = "classes.json"

Labels: TypeAlias = Array | Tags
"""Each node's class number or amount, or its list of tags."""


def labels_file(split: str) -> str:
    """Name the file of a split's class numbers or amounts, or of its tags' entries."""
    return f"{split}_labels.npy"


def offsets_file(split: str) -> str:
    """Name the file that says where each node's tags start. Only a multi-label task has one."""
    return f"{split}_offsets.npy"


def load_labels(home: Artifact, split: str, outputs: int) -> Labels:
    """Read one split's labels for a model that has this many `outputs`."""
    values: Array = np.load(home / labels_file(split))
    offsets = home / offsets_file(split)
    return Tags(np.load(offsets), values, outputs) if offsets.exists() else values


def save_labels(draft: Draft, split: str, labels: Labels) -> None:
    if isinstance(labels, Tags):
        np.save(draft / offsets_file(split), labels.offsets)
    np.save(draft / labels_file(split), labels.entries if isinstance(labels, Tags) else labels)


def labelled(dataset: Labelled, split: str) -> tuple[NodeIds, Labels]:
    """Return a split's input rows, and their labels."""
    nodes_part, labels_part = (
        ("test", "test") if split in ("test", "between") else ("split", "labels")
    )
    nodes = np.load(dataset.parts[nodes_part] / f"{split}_nodes.npy")
    return nodes, load_labels(dataset.parts[labels_part], split, dataset.labels.facts["classes"])


def joined(first: Labels, second: Labels) -> Labels:
    """Return the labels of two sets of nodes, one after the other."""
    if isinstance(first, Tags) and isinstance(second, Tags):
        lengths = np.concatenate([np.diff(first.offsets), np.diff(second.offsets)])
        entries = np.concatenate([first.entries, second.entries])
        return Tags(offsets_of(lengths), entries, first.width)
    return np.concatenate([first, second])


def _splits_of(dataset: Labelled) -> list[str]:
    between = ["between"] if "between_nodes.npy" in dataset.test.files else []
    return ["train", "valid", "promotion", "test", *between]


def all_labelled(dataset: Labelled) -> tuple[NodeIds, Labels]:
    """Return the input rows and the labels of all splits, and of any that lie between the splits."""
    numbers, labels = zip(*(labelled(dataset, each) for each in _splits_of(dataset)), strict=True)
    return np.concatenate(numbers), reduce(joined, labels)


def labelled_hashes(dataset: Labelled) -> Array:
    """Return the hash of the id of each row of `all_labelled`."""
    homes = {
        x: dataset.test if x in ("test", "between") else dataset.split for x in _splits_of(dataset)
    }
    return np.concatenate([np.load(home / f"{name}_hashes.npy") for name, home in homes.items()])
