"""Nights of a node table with columns that are filled in later."""

import numpy as np
import polars as pl
import pytest
from payments import START, payments, save

from graphmill import InputError, load_model


def test_a_version_that_reads_a_late_column_is_neither_continued_nor_a_rival(
    train, tmp_path, monkeypatch
):
    with monkeypatch.context() as unchecked:
        unchecked.setattr("graphmill.ingest.nodes.table_times.late_by_hindsight", lambda *_: {})
        leaky = train(save(tmp_path / "data", *payments(290, late=True)), epochs=20)
    folder = save(tmp_path / "data", *payments(late=True))
    mended = train(folder, epochs=20, warm_start=True)
    assert mended["metrics"]["test"]["accuracy"] < leaky["metrics"]["test"]["accuracy"]
    assert (mended["parent"], mended["promoted"], [*mended["promotion"]["leaking"]]) == (
        None,
        True,
        ["data@1"],
    )
    assert set(mended["late_columns"]) == {"c1", "c2"} and mended["time_column"] == "date"
    assert train(folder, epochs=20, warm_start=True)["model"] == "data@2"
    warm = train(save(tmp_path / "data", *payments(310, late=True)), warm_start=True)
    assert warm["parent"] == "data@2" and set(warm["late_columns"]) == {"c1", "c2"}


def test_two_nights_prove_that_a_column_is_overwritten(train, tmp_path):
    def night(days):
        nodes, edges = payments(days)
        visits = np.random.default_rng(0).poisson(0.01, (4000, 400))[: len(nodes), days - 50 : days]
        return train(save(tmp_path / "data", nodes.with_columns(c3=visits.sum(axis=1)), edges))

    first, second, again, third = night(300), night(301), night(301), night(302)
    assert not first["late_columns"] and "changed since data@1" in second["late_columns"]["c3"]
    assert second["dataset"]["features"] == first["dataset"]["features"] - 1 and second["promoted"]
    assert again["model"] == second["model"] and "c3" in third["late_columns"]


def test_broken_last_days_are_not_scored(train, tmp_path, store):
    nodes, edges = payments()
    out = tmp_path / "predictions.csv"
    train(save(tmp_path / "data", nodes, edges), predictions=out)
    before, broken = (
        out.read_bytes(),
        save(tmp_path / "data", nodes, edges.filter(pl.col("date") < START + 295)),
    )
    with pytest.raises(InputError, match=r"edges\.csv has 0 rows"):
        train(broken, predictions=out)
    with pytest.raises(InputError, match=r"edges\.csv has 0 rows"):
        load_model("data", store.root).predict(out, data=broken)
    assert out.read_bytes() == before
