"""A packed model answers as the stored one does, with neither the store nor the data."""

import json
import shutil
import tempfile
import zipfile
from pathlib import Path

import polars as pl
import pytest
from exports import Library
from graphs import planted
from pairs import tastes
from polars.testing import assert_frame_equal

from graphmill import InputError, load_model


def answers(model, family):
    with model.open() as live:
        if family == "kge":
            return [model.export(), live.query(subject="u1")]
        if family == "links":
            return [model.recommend(), live.recommend(["u1"])]
        return [model.predict(), live.predict([3])]


@pytest.mark.parametrize("family", ["nodes", "relational", "links", "kge"])
def test_a_pack_answers_in_batch_and_live_and_names_no_path(
    family, train, train_trees, train_links, train_kge, store, tmp_path, tmp_path_factory, cli
):
    """The first three are rolled back, and so score a later version's data."""
    data, out = tmp_path / "data", tmp_path_factory.mktemp("sent") / "model.zip"
    for night in range(1 if family == "kge" else 2):
        if family == "nodes":
            train(planted(400 + 50 * night).write_tables(data), name="m", margin=1)
        elif family == "relational":
            train_trees(Library(readers=300).export(data, 500 + 10 * night), name="m", margin=1)
        else:
            data.mkdir(exist_ok=True)
            tastes()[: None if night else -50].write_csv(data / "train.csv")
            (train_links if family == "links" else train_kge)(data, name="m", margin=1)
    cli("models", "promote", "m@1", "--store", store.root)
    expected = answers(load_model("m", store.root), family)
    status, printed = cli("pack", "m", "--out", out, "--store", store.root)
    assert status == 0 and "It holds the data that it scores" in printed
    shutil.rmtree(data), shutil.rmtree(store.root)
    assert str(tmp_path).encode() not in out.read_bytes()
    for found, wanted in zip(answers(load_model(out), family), expected, strict=True):
        assert_frame_equal(found, wanted)
    assert cli("export", out, "--out", tmp_path / "vectors.parquet", "--store", store.root)[0] == 0
    assert json.loads(cli("models", "show", out, "--json")[1])["holds"]["files"]
    assert not store.root.exists()


def with_facts(**changes):
    def change(files):
        (name,) = (each for each in files if each.startswith("models") and "manifest" in each)
        manifest = json.loads(files[name])
        manifest["facts"] |= changes
        return files | {name: json.dumps(manifest)}

    return change


CHANGES = {
    "a file above": lambda files: files | {"../escaped": "x"},
    "an absolute path": lambda files: files | {"/escaped": "x"},
    "a way up from a model": lambda files: files | {"models/m/1/../../../../escaped": "x"},
    "code": lambda files: files | {"sitecustomize.py": "raise SystemExit"},
    "a changed weight": lambda files: {
        x: y[:-1] + b"?" if "weights" in x else y for x, y in files.items()
    },
    "a lost file": lambda files: {x: y for x, y in files.items() if "weights" not in x},
    "no contents": lambda files: {x: y for x, y in files.items() if x != "pack.json"},
    "another name": lambda files: (
        files | {"pack.json": '{"name": "../m", "version": 1, "data_of": 1}'}
    ),
    "a graph outside": with_facts(graph={"ids": "../../escaped"}),
    "a file of the receiver's": with_facts(data={"nodes": {"path": "/etc/hostname", "xxh3": ""}}),
    "a version named by a path": with_facts(name="../../escaped"),
    "compression": dict,
    "a cut": dict,
}


def test_a_damaged_or_hostile_pack_is_refused_and_leaves_nothing(
    train, store, tmp_path, monkeypatch
):
    train(planted(300).write_tables(tmp_path / "data"), name="m")
    load_model("m", store.root).pack(sound := tmp_path / "sound.zip")
    with zipfile.ZipFile(sound) as pack:
        files = {name: pack.read(name) for name in pack.namelist()}
    (temporary := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))
    for name, change in CHANGES.items():
        kind = zipfile.ZIP_DEFLATED if name == "compression" else zipfile.ZIP_STORED
        with zipfile.ZipFile(path := tmp_path / f"{name}.zip", "w", kind) as pack:
            for place, content in change(files).items():
                pack.writestr(place, content)
        if name == "a cut":
            path.write_bytes(path.read_bytes()[:-100])
        with pytest.raises(InputError, match=f"{name}.zip is damaged, or is no packed model"):
            load_model(path)
        assert not [*temporary.iterdir(), *tmp_path.rglob("escaped"), *Path("/").glob("escaped")], (
            name
        )
    with pytest.raises(InputError, match="exists, and is no packed model"):
        load_model("m", store.root).pack(tmp_path / "no contents.zip")


def test_values_that_look_like_the_senders_paths_stay_as_they_are(train_trees, store, tmp_path):
    def as_paths(rows):
        return rows.with_columns(contract=pl.lit(f"{tmp_path}/data/") + pl.col("contract"))

    data = Library(readers=300).export(
        tmp_path / "data", 500, schema="[tables.readers]", readers=as_paths
    )
    train_trees(data, name="m")
    (model := load_model("m", store.root)).pack(out := tmp_path / "model.zip")
    new = {
        "readers": [
            {
                "reader_id": 9999,
                "contract": f"{tmp_path}/data/yearly",
                "age": 30,
                "appetite": 0,
                "joined": "2020-01-01",
            }
        ]
    }
    with model.open() as stored, load_model(out).open() as packed:
        assert_frame_equal(packed.predict(rows=new), stored.predict(rows=new))
    assert_frame_equal(load_model(out).predict(data=data), model.predict(data=data))
