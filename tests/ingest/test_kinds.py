"""`--kinds` says what a node table's columns hold."""

import numpy as np
import polars as pl
import pytest
from graphs import planted
from reading import assert_refused, keys, matrix_of, read, tables

from graphmill import InputError, ReadOptions, load_model
from graphmill.cli.job_file import read_job_file


def with_column(folder, cells, name="a"):
    rows = (f'{i},train,{i % 2},"{cell}"\n' for i, cell in enumerate(cells))
    return tables(folder, f"id,split,label,{name}\n" + "".join(rows), "source,target\n0,1\n")


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("category", [10, 30, 10, ""], [[1, 0], [0, 1], [1, 0], [0, 0]]),
        ("category", [1, 2, 3], np.eye(3)),
        ("number", [1, 2, "5+", "5+"], [[1, 0], [2, 0], [0, 1], [0, 1]]),
        ("number", range(10**6, 10**6 + 30), range(10**6, 10**6 + 30)),
        ("date", [19700102, 19700201], [1, 31]),
        ("vector", ["1 200", "3 400"], [[1, 200], [3, 400]]),
    ],
)
def test_a_column_is_read_as_its_kind(store, tmp_path, kind, cells, expected):
    found = matrix_of(read(store, with_column(tmp_path, cells), kinds={"a": kind}, scale=False))
    np.testing.assert_allclose(found, np.reshape(expected, (len(cells), -1)))


def test_the_kind_text_equals_text_columns(store, tmp_path):
    folder = with_column(tmp_path, ["red", "blue", "red"])
    assert keys(read(store, folder, kinds={"a": "text"})) == keys(
        read(store, folder, text_columns="a")
    )


def test_a_category_is_not_taken_for_the_time(store, tmp_path):
    folder = with_column(tmp_path / "data", 2000 + np.arange(200) // 20, "year")
    (folder / "nodes.csv").write_text(pl.read_csv(folder / "nodes.csv").drop("split").write_csv())
    (folder / "edges.csv").write_text("source,target\n0,199\n")
    assert read(store, folder).record.facts["time"]["column"] == "year"
    found = read(store, folder, kinds={"year": "category"})
    assert "time" not in found.record.facts and found.shape.width == 10


@pytest.mark.parametrize(
    ("options", "phrase"),
    [
        ({"kinds": {"aa": "category"}}, "Did you mean 'a'?"),
        ({"kinds": {"a": "word"}}, "Use one of number, category, date, text, vector"),
        ({"kinds": "a"}, "as zip=category"),
        ({"kinds": "a=number,a=date"}, "two kinds"),
        ({"kinds": {"a": "category"}, "text_columns": "a"}, "as text and as category"),
        ({"kinds": {"label": "category"}}, "--task"),
        ({"kinds": {"a": "number"}}, "line 3: column 'a' is 'blue', which is not a number"),
        ({"kinds": {"a": "date"}}, "which is not a date"),
    ],
)
def test_a_wrong_column_or_kind_is_refused(store, tmp_path, options, phrase):
    assert_refused(store, with_column(tmp_path, ["red", "blue", "red"]), phrase, **options)


def test_kinds_are_refused_for_lists_and_for_arrays(store, tmp_path):
    with pytest.raises(InputError, match="--kinds needs a node table"):
        read(store, planted().write_arrays(tmp_path / "arrays"), kinds={"a": "category"})
    folder = tables(tmp_path / "lists", edges="source,target")
    (folder / "nodes.csv").unlink()
    pl.DataFrame({"id": [1, 2], "label": [0, 1], "a": [[1], [2]]}).write_parquet(
        folder / "nodes.parquet"
    )
    assert_refused(store, folder, "cannot be read as a category", kinds={"a": "category"})


def test_flags_a_job_file_and_python_give_the_same_kinds(cli, store, tmp_path):
    (job := tmp_path / "a.toml").write_text('job = "sage"\ndata = "d"\nkinds = { a = "category" }')
    assert read_job_file(job).arguments["read"] == ReadOptions(kinds={"a": "category"})
    folder = with_column(tmp_path / "data", [1, 2, 3, 1])
    status, text = cli("ingest", folder, "--store", store.root, "--kinds", "a=category")
    assert status == 0 and "category, 3 values" in text


@pytest.mark.parametrize("served", [False, pytest.param(True, marks=pytest.mark.server)])
def test_a_version_reads_new_data_by_its_kinds(train, tmp_path, served):
    sample, out = planted(), tmp_path / "out.parquet"
    data = sample.write_tables(tmp_path / "data")
    nodes = pl.read_csv(data / "nodes.csv").with_columns(zip=np.arange(len(sample.y)) % 5)
    nodes.write_csv(data / "nodes.csv")
    result = train(data, read=ReadOptions(kinds={"zip": "category"}))
    assert result["dataset"]["features"] == sample.x.shape[1] + 5
    model = load_model(result["model_path"])
    model.predict(out)
    own = pl.read_parquet(out)
    model.predict(out, data=(nodes.drop("label"), pl.read_csv(data / "edges.csv")))
    np.testing.assert_allclose(pl.read_parquet(out)["confidence"], own["confidence"], atol=1e-3)
    assert train(data, warm_start=True)["dataset"]["features"] == sample.x.shape[1] + 1
