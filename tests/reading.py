"""Reading users' files in tests, and looking at what came of them."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest

from graphmill import InputError, ReadOptions
from graphmill.ingest.nodes.stage import ingest
from graphmill.ingest.source import locate
from graphmill.objectives.label_files import labelled
from graphmill.objectives.tags import Tags
from graphmill.prediction.id_columns import IdReader
from graphmill.runtime.memory import Budget

NODES = "id,label,split,a,b\nu,cat,train,1,2\nv,dog,train,3,4.5\nw,cat,valid,5,6\nx,,,7,8\n"
EDGES = "source,target\nu,v\nv,w\n"


def read(store, folder, **options):
    return ingest(store, locate(folder, ReadOptions(**options)), Budget(1 << 30, 0))


def tables(folder, nodes=NODES, edges=EDGES):
    folder.mkdir(exist_ok=True)
    for name, text in (("nodes.csv", nodes), ("edges.csv", edges)):
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def keys(dataset):
    """Return the keys of the parts that a job uses. `cells` records the files as they were saved."""
    return {name: each.key for name, each in dataset.parts.items() if name != "cells"}


def ids_of(dataset):
    return IdReader(dataset.ids).take(dataset.shape.nodes).to_pylist()


def matrix_of(dataset):
    with dataset.open_features() as features:
        return features.read()


def assert_refused(store, folder, *phrases, **options):
    with pytest.raises(InputError) as refusal:
        read(store, folder, **options)
    assert all(phrase in str(refusal.value) for phrase in phrases), refusal.value
    assert not [
        each for name in ("artifacts", "scratch", "inputs") for each in store.root.glob(f"{name}/*")
    ]


def classes_of(dataset):
    return json.loads((dataset.labels / "classes.json").read_text())


def labels_of(dataset):
    """Return each row's label, from all splits. Tags are lists of 1, 0, and -1 for unknown."""
    found = {}
    for name in ("train", "valid", "promotion", "test"):
        rows, labels = labelled(dataset, name)
        labels = labels.flags(np.arange(len(rows))) if isinstance(labels, Tags) else labels
        found |= zip(rows.tolist(), labels.tolist(), strict=True)
    return found


def readme_commands():
    """The README's commands in order, after the one that copies the samples."""
    blocks = (Path(__file__).parents[1] / "README.md").read_text().split("```")[1::2]
    shown = re.findall(r"(?m)^(?:\$ )?graphmill (.*)", "".join(blocks))
    return [["samples"], *(shlex.split(line, comments=True) for line in shown)]
