"""A split is used in whichever usual form it is given."""

import json

import numpy as np
import polars as pl
import pytest
import torch
from graphs import planted
from reading import assert_refused, read

from graphmill.objectives.evaluation import labelled

SAMPLE, NAMES = planted(60), ("train", "valid", "test")
MASKS = {name: SAMPLE.split == name for name in NAMES}
ROWS = {name: np.flatnonzero(mask) for name, mask in MASKS.items()}
IDS = np.array([f"n{i}" for i in range(60)])


def rows_by_split(dataset):
    found = {name: labelled(dataset, name)[0].tolist() for name in (*NAMES, "promotion")}
    found["valid"] += found.pop("promotion")
    return {name: sorted(rows) for name, rows in found.items()}


def arrays(folder):
    for path in SAMPLE.write_arrays(folder).glob("*_idx.npy"):
        path.unlink()
    return np.arange(60)


def node_table(folder, ids=IDS, **columns):
    path = SAMPLE.write_tables(folder, ids=ids) / "nodes.csv"
    pl.read_csv(path).drop("split").with_columns(**columns).write_csv(path)
    return ids


def each_split(pattern, save):
    def write(folder, ids):
        for name in NAMES:
            path = folder / pattern.format(name.replace("valid", "val"))
            path.parent.mkdir(exist_ok=True)
            save(path, name, ids[ROWS[name]])

    return write


FILES = {
    "integer masks": each_split("{}_idx.npy", lambda to, name, _: np.save(to, MASKS[name] * 1)),
    "float masks": each_split("{}_mask.npy", lambda to, name, _: np.save(to, MASKS[name] * 1.0)),
    "tensors": each_split(
        "{}_mask.pt", lambda to, name, _: torch.save(torch.tensor(MASKS[name]), to)
    ),
    "ten masks": each_split(
        "{}_masks.npy", lambda to, name, _: np.save(to, [MASKS[name], *[~MASKS[name]] * 9])
    ),
    "row numbers": each_split("idx_{}.npy", lambda to, name, _: np.save(to, ROWS[name])),
    "lists": each_split("split/{}.txt", lambda to, _, ids: to.write_text("\n".join(map(str, ids)))),
    "tables": each_split(
        "{}.csv", lambda to, _, ids: pl.DataFrame({"y": 0, "id": ids}).write_csv(to)
    ),
    "one table": lambda folder, ids: (
        pl.DataFrame({"id": ids, "set": SAMPLE.split})
        .reverse()
        .write_parquet(folder / "splits.parquet")
    ),
    "masks as text": each_split(
        "{}_mask.csv", lambda to, name, _: np.savetxt(to, MASKS[name], "%d")
    ),
    "a name on each line": lambda folder, _: np.savetxt(folder / "split.txt", SAMPLE.split, "%s"),
    "an array of names": lambda folder, _: np.save(folder / "split.npy", SAMPLE.split),
    "json": lambda folder, ids: (folder / "split.json").write_text(
        json.dumps({name: ids[rows].tolist() for name, rows in ROWS.items()})
    ),
    "npz": lambda folder, _: np.savez(
        folder / "masks.npz", **{f"{k}_mask": v for k, v in MASKS.items()}
    ),
    "dictionary": lambda folder, _: torch.save(
        {name: torch.tensor(rows) for name, rows in ROWS.items()}, folder / "split_idx.pt"
    ),
}
GIVEN = {name: rows.tolist() for name, rows in ROWS.items()}


@pytest.mark.parametrize("graph", [arrays, node_table])
@pytest.mark.parametrize("form", FILES)
def test_files_beside_the_nodes_give_the_split(store, tmp_path, graph, form):
    FILES[form](tmp_path / "data", graph(tmp_path / "data"))
    assert rows_by_split(read(store, tmp_path / "data")) == GIVEN


@pytest.mark.parametrize(
    "columns",
    [
        {f"{name}_mask": mask for name, mask in MASKS.items()},
        {f"is_{name}": mask * 1 for name, mask in MASKS.items()},
        MASKS,
        {"Fold": SAMPLE.split},
        {"purpose": np.char.upper(SAMPLE.split)},
    ],
    ids=lambda columns: next(iter(columns)),
)
def test_columns_give_the_split_and_are_no_features(store, tmp_path, columns):
    node_table(tmp_path, **{name: pl.Series(cells) for name, cells in columns.items()})
    dataset = read(store, tmp_path)
    assert (rows_by_split(dataset), dataset.shape.width) == (GIVEN, 8)


def test_words_of_a_bag_and_a_kind_of_transport_are_no_split(store, tmp_path):
    rare = pl.int_range(60) % 10
    node_table(tmp_path, train=rare == 1, test=rare == 2, vehicle=pl.Series(["train", "bus"] * 30))
    assert read(store, tmp_path).shape.width == 12


def test_with_only_test_nodes_given_the_others_train(store, tmp_path):
    arrays(tmp_path)
    np.save(tmp_path / "test_mask.npy", MASKS["test"])
    found = rows_by_split(read(store, tmp_path))
    assert (found["test"], sum(map(len, found.values()))) == (GIVEN["test"], 60)


def test_numbers_that_could_be_ids_or_rows_are_refused_until_the_name_says(store, tmp_path):
    node_table(folder := tmp_path / "data", np.arange(60)[::-1])
    np.save(folder / "train_idx.npy", np.arange(20))
    assert_refused(store, folder, "train_idx.npy could hold ids or row numbers")
    (folder / "train_idx.npy").rename(folder / "train_ids.npy")
    found = rows_by_split(read(store, folder))
    assert sorted(found["train"] + found["valid"]) == list(range(40, 60))


@pytest.mark.parametrize(
    ("name", "text", "phrase"),
    [
        ("train_ids.txt", "n1\nn2\nnobody\n", "line 3: 'nobody' is not a node's id"),
        ("split.csv", "id,split\nn1,train\nn1,test\n", "also in the train split"),
        ("split.json", '{"train": ["n1"', "split.json cannot be read"),
    ],
)
def test_a_bad_split_file_is_refused(store, tmp_path, name, text, phrase):
    node_table(folder := tmp_path / "data")
    (folder / name).write_text(text)
    assert_refused(store, folder, phrase)


def test_files_that_look_meant_for_us_are_named_when_they_are_not_read(store, tmp_path):
    node_table(folder := tmp_path / "data")
    plain = read(store, folder)
    for name in ("labels.csv", "edge_weights.npy", "README.md", "nodes.csv.bak", "photo.png"):
        (folder / name).write_text("id,label\n")
    again = read(store, folder).record
    assert again.cached and again.facts["notes"][-1].endswith("'edge_weights.npy', 'labels.csv'.")
    (folder / "train.tsv").write_text("n1\tknows\tn2\nn2\tknows\tn3\n")
    beside_triples = read(store, folder)
    assert rows_by_split(beside_triples) == rows_by_split(plain)
    assert "No split is taken from 'train.tsv'" in " ".join(beside_triples.record.facts["notes"])
