"""Results reach frames and SQL tables as they reach files, with reasons and features by name."""

import os
import signal
import sqlite3
import subprocess
import sys
import traceback
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from exports import LAPSE, Library
from forked import until
from graphs import planted
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from servers import PASSWORD, holds_secret

import graphmill
from graphmill import InputError, load_model
from graphmill.prediction.reasons import pick_largest
from graphmill.runtime import errors
from graphmill.tables.fetching.catalogue import read_catalogue
from graphmill.tables.fetching.local import local
from graphmill.tables.fetching.sql_tables import identifier
from graphmill.tables.writing.sql_outputs import write_table

ODD = 'x"; DROP TABLE mine; -- %s $1 é'


@pytest.fixture
def lapse(train_trees, store, tmp_path):
    train_trees(Library(readers=300).export(tmp_path / "data", 500), name="lapse")
    return load_model("lapse", store.root)


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, tmp_path):
    """Its address, and a function that runs a statement there and returns the rows."""
    server = request.getfixturevalue("postgres") if request.param == "postgres" else None

    def run(query):
        connection = (
            server.connect()
            if server
            else sqlite3.connect(tmp_path / "out.db", isolation_level=None)
        )
        with closing(connection), closing(connection.cursor()) as cursor:
            cursor.execute(query)
            return cursor.fetchall() if query.startswith("SELECT") else None

    run("CREATE TABLE mine (id int)")
    return (server.address if server else tmp_path / "out.db"), run


def test_python_returns_and_takes_frames(lapse, train_trees, tmp_path):
    lapse.predict(tmp_path / "all.parquet")
    assert_frame_equal(everyone := lapse.predict(), pl.read_parquet(tmp_path / "all.parquet"))
    for ids in (
        [7, 3],
        np.array([7, 3]),
        pl.DataFrame({"id": [7, 3]}),
        pd.DataFrame({"reader_id": [7, 3]}),
    ):
        assert_frame_equal(lapse.predict(ids=ids), everyone[[7, 3]])
    assert lapse.export().columns == ["id", "time", "embedding"]
    labels = everyone.select("id", label=pl.col("id") % 2)
    result = train_trees(tmp_path / "data", {"entity": "readers", "labels": labels}, name="odd")
    assert sum(result["dataset"][x] for x in ("train", "valid", "test")) == len(labels)


def test_errors_in_python_name_arguments_and_show_no_inner_frames(
    lapse, train, tmp_path, monkeypatch
):
    monkeypatch.setattr(errors, "speaks_of_flags", False)
    calls = {
        "^reasons is 99": lambda: lapse.predict(reasons=99),
        "^batch_size is 0": lambda: graphmill.SageConfig(batch_size=0),
        "label_column": lambda: train(
            planted().write_tables(tmp_path / "g"), read=graphmill.ReadOptions(label_column="no")
        ),
    }
    for pattern, call in calls.items():
        with pytest.raises(InputError, match=pattern) as raised:
            call()
        assert "--" not in str(raised.value) and len(traceback.format_exception(raised.value)) < 10
    text = "Pass --no-blend (--no-label), or run `graphmill models promote m@1 --pin`."
    expected = "Pass blend=False (no_label), or run `graphmill models promote m@1 --pin`."
    assert errors.naming_arguments(text) == expected


def test_a_callback_gets_each_epochs_figures(without_prefect, store, tmp_path):
    seen, limits = [], graphmill.Resources(store=store.root, device="cpu")
    data, config = planted().write_tables(tmp_path / "g"), graphmill.SageConfig(epochs=3, hidden=8)
    result = graphmill.flows.train_sage(data, config, resources=limits, on_epoch=seen.append)
    assert [(x["stage"], x["epoch"]) for x in seen] == [("train", 1), ("train", 2), ("train", 3)]
    assert [x["loss"] for x in seen] == result["loss_by_epoch"]


@given(st.integers(0, 99), st.integers(1, 6), st.integers(1, 9))
def test_the_largest_parts_are_those_of_a_plain_sort(seed, wanted, columns):
    parts = np.random.default_rng(seed).integers(-3, 4, (20, columns)).astype(np.float32)
    found = np.full((20, wanted), -1, np.int32)
    pick_largest(0, 20, parts, found, np.zeros((20, wanted), np.float32))
    for row, own in zip(parts, found, strict=True):
        assert own[own >= 0].tolist() == [
            x for x in np.argsort(-abs(row), stable=True)[:wanted] if row[x]
        ]


def test_reasons_are_the_features_that_explain_names_with_their_exported_values(lapse):
    rows, features = lapse.predict(reasons=3, probabilities=True), lapse.export(features=True)
    assert_frame_equal(rows.drop("reasons"), lapse.predict(probabilities=True))
    assert (
        features["id"].equals(rows["id"]) and (rows["reasons"].str.count_matches("; ") == 2).all()
    )
    for at in (0, 100, len(rows) - 1):
        summaries = lapse.explain(rows["id"][at], top=3)["summaries"]
        for cause, text in zip(summaries, rows["reasons"][at].split("; "), strict=True):
            assert text.startswith(f"{cause['name']} = ") and text.endswith(
                f"({cause['direction']})"
            )
            assert features[cause["name"]][at] == pytest.approx(cause["value"])


def test_a_gnn_and_a_model_of_nodes_give_reasons_too(train, train_trees, store, tmp_path):
    train(planted(300).write_tables(tmp_path / "g"), name="nodes")
    nodes = load_model("nodes", store.root)
    for row in nodes.predict(ids=[5, 2], reasons=3).to_dicts():
        assert nodes.explain(row["id"])["features"][0]["name"] in row["reasons"]
    data, out = Library(readers=200).export(tmp_path / "data", 500), tmp_path / "out.parquet"
    train_trees(data, LAPSE, name="gnn", model="gnn", hidden=8, predictions=out, reasons=2)
    assert pl.read_parquet(out)["reasons"].str.contains(r"^\w+\..*\); \w+\.").all()
    with pytest.raises(InputError, match="reads no features"):
        load_model("gnn", store.root).export(features=True)


def test_a_table_equals_the_frame_and_keeps_its_views_and_is_never_read_as_data(
    lapse, database, store
):
    (address, run), table = database, identifier(ODD)
    expected = lapse.predict().select("id", "probability")
    lapse.predict(address, table=ODD, ids=[1])
    run(f"CREATE VIEW risky AS SELECT id, probability FROM {table}")
    assert lapse.predict(address, table=ODD) == len(expected)
    assert np.allclose(run("SELECT * FROM risky ORDER BY id"), expected.to_numpy())
    assert list(read_catalogue(local(store, address))["tables"]) == ["mine"]
    run("DROP VIEW risky")
    assert lapse.export(address, table=ODD) == run(f"SELECT count(embedding) FROM {table}")[0][0]
    for out, named, cause in ((address, "mine", "did not write"), (address, None, "--table")):
        with pytest.raises(InputError, match=cause):
            lapse.predict(out, table=named)
    assert run("SELECT count(*) FROM mine") == [(0,)]


def test_a_job_writes_a_table_and_keeps_no_password(
    train_trees, postgres, store, tmp_path, monkeypatch
):
    monkeypatch.delenv("PGPASSWORD")
    postgres.run("CREATE SCHEMA scores")
    address, data = postgres.address.replace("me@", f"me:{PASSWORD}@"), tmp_path / "data"
    result = train_trees(
        Library(readers=300).export(data, 500), predictions=address, table="scores.lapse"
    )
    assert result["predictions"] == {
        "path": postgres.address,
        "model": "data@1",
        "table": "scores.lapse",
    }
    postgres.run("SELECT model, probability FROM scores.lapse")
    assert not holds_secret(store.root, PASSWORD)
    assert PASSWORD not in repr(graphmill.Retraining(predictions=address))


WRITER = """
import sys, time, pathlib, pyarrow as pa
from graphmill.store.store import Store
from graphmill.tables.writing.sql_outputs import write_table

read = pa.ipc.open_stream
def stalling(source):
    def batches():
        yield from (reader := read(source))
        pathlib.Path(sys.argv[2], "stalled").touch()
        time.sleep(100)
    return pa.RecordBatchReader.from_batches(pa.schema({"id": pa.int64(), "new": pa.int64()}), batches())
pa.ipc.open_stream = stalling
rows = {"id": pa.array(range(300_000)), "new": pa.array(range(300_000))}
write_table(Store(pathlib.Path(sys.argv[2], "store")), pathlib.Path(sys.argv[1]), "scores", [rows])
"""


@pytest.mark.parametrize("columns", [["id"], ["id", "new"]], ids=["other columns", "the same"])
def test_a_kill_while_a_table_is_written_leaves_the_old_one_whole(
    database, store, tmp_path, columns
):
    address, run = database
    write_table(store, address, "scores", [dict.fromkeys(columns, pa.array([1, 2]))])
    with subprocess.Popen([sys.executable, "-c", WRITER, address, tmp_path]) as writer:
        until(lambda: (tmp_path / "stalled").exists() or writer.poll() is not None)
        os.kill(writer.pid, signal.SIGKILL)
    assert writer.returncode == -signal.SIGKILL
    assert run("SELECT * FROM scores ORDER BY id") == [(x,) * len(columns) for x in (1, 2)]
