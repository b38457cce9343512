"""The promotion gate, on nights when the data is broken."""

import numpy as np
import polars as pl
import pytest
from graphs import planted
from triples import ring, write

import graphmill
from graphmill import InputError
from graphmill.cli.main import main

SAMPLE, RNG = planted(1200), np.random.default_rng(0)


def night(folder, nodes=None, edges=None):
    """Write the sample, with its tables changed by `nodes` and `edges`."""
    SAMPLE.write_tables(folder)
    for name, change in (("nodes.csv", nodes), ("edges.csv", edges)):
        if change:
            change(pl.read_csv(folder / name)).write_csv(folder / name)
    return folder


def shuffled(nodes):
    return nodes.with_columns(pl.col("label").shuffle(seed=0))


NIGHTS = {
    "shuffled labels": ({"nodes": shuffled}, "data@1 scores 0.3"),
    "forty nodes": ({"nodes": lambda nodes: nodes[:40]}, "the nodes went from 1,200 to 40"),
    "few edges": ({"edges": lambda edges: edges[:900]}, "the edges went from"),
    "few labels": (
        {
            "nodes": lambda nodes: nodes.with_columns(
                label=pl.when(pl.col("id") < 300).then("label")
            )
        },
        "the labelled nodes went from 1,200 to 300",
    ),
    "merged classes": (
        {"nodes": lambda nodes: nodes.with_columns(pl.col("label").clip(0, 1))},
        "no node is labelled '2' any more",
    ),
    "swapped classes": (
        {"nodes": lambda nodes: nodes.with_columns((pl.col("label") + 1) % 3)},
        "data@1 scores 0.0",
    ),
    "an empty column": (
        {"nodes": lambda nodes: nodes.with_columns(f7=None)},
        "all of the cells of 'f7' are empty",
    ),
    "a lost column": ({"nodes": lambda nodes: nodes.drop("f7")}, "data@1 cannot be run on it"),
}


@pytest.fixture
def run(train):
    read = graphmill.ReadOptions(unknown_nodes="drop")
    return lambda data, **more: train(data, **{"epochs": 25, "read": read} | more)


@pytest.mark.parametrize("warm", [False, True])
def test_no_bad_night_replaces_a_good_model_and_a_good_night_does(run, tmp_path, warm):
    data = tmp_path / "data"
    assert run(night(data))["metrics"]["test"]["accuracy"] > 0.9
    for name, (changes, phrase) in NIGHTS.items():
        decision = run(night(data, **changes), warm_start=warm, cold_every=0, epochs=5)["promotion"]
        assert (decision["promoted"], decision["current"]) == (False, 1), name
        for expected in (phrase, "--accept-changes", "graphmill models promote data@"):
            assert expected in decision["reason"], name
    with pytest.raises(InputError, match="class"):
        run(night(data, lambda nodes: nodes.with_columns(label=1)), warm_start=warm)
    good = run(night(data, edges=lambda edges: edges[50:]), warm_start=warm, margin=0.03)
    assert good["promoted"] and good["promotion"]["changes"] == []


def test_an_accepted_change_is_judged_again_without_training_but_chance_is_never_accepted(
    run, tmp_path
):
    data = tmp_path / "data"
    run(night(data))
    by_chance = run(night(data, shuffled), accept_changes=True)
    assert not by_chance["promoted"] and "does not beat chance" in by_chance["promotion"]["reason"]
    for name in ("swapped classes", "a lost column"):
        refused = run(night(data, **NIGHTS[name][0]))
        accepted = run(data, accept_changes=True)
        assert (refused["promoted"], accepted["promoted"]) == (False, True)
        assert [each["name"] for each in accepted["stages"] if not each["cached"]] == ["promote"]


def test_too_little_data_keeps_the_current_version_until_the_margin_allows_for_it(train, tmp_path):
    data = planted(200).write_tables(tmp_path / "data")
    assert train(data, epochs=1)["promoted"]
    kept = train(data, epochs=40)["promotion"]
    assert (kept["promoted"], kept["too_small"]) == (False, True)
    margin = float(kept["reason"].partition("--margin ")[2].split()[0])
    assert train(data, epochs=40, margin=margin)["promoted"]


def test_a_first_version_that_guesses_is_not_promoted_but_can_be_used(run, store, tmp_path, capsys):
    first = run(data := night(tmp_path / "data", shuffled), predictions=tmp_path / "nightly.csv")
    assert not first["promoted"] and "does not beat chance" in first["promotion"]["reason"]
    assert all(each["cached"] for each in run(data)["stages"])
    where = ["--store", str(store.root)]
    assert main(["predict", "data", "--out", str(tmp_path / "out.csv"), *where]) == 0
    assert "No version of data is promoted" in capsys.readouterr().err
    assert (main(["store", "verify", *where]), main(["store", "gc", "--keep", "1", *where])) == (
        0,
        0,
    )
    assert run(night(data))["promoted"]


def test_amounts_that_change_their_unit_are_refused(run, tmp_path):
    def amounts(unit):
        return lambda nodes: nodes.with_columns(label=unit * (pl.col("label") + pl.col("f0") / 9))

    run(night(tmp_path / "data", amounts(1)))
    assert (
        "changed implausibly" in run(night(tmp_path / "data", amounts(100)))["promotion"]["reason"]
    )


def test_no_bad_night_replaces_good_embeddings(train_kge, tmp_path):
    rows, path = ring(200), tmp_path / "facts.tsv"
    assert train_kge(write(path, rows), epochs=10)["promoted"]
    tails = RNG.permutation([row[2] for row in rows])
    for bad, phrase in (
        ([(*row[:2], tail) for row, tail in zip(rows, tails, strict=True)], "facts@1 scores 0.0"),
        (rows[:480], "the triples went from 2,400 to 480"),
        ([(f"x{s}", r, f"x{o}") for s, r, o in rows], "too small to judge by"),
    ):
        decision = train_kge(write(path, bad), epochs=10)["promotion"]
        assert not decision["promoted"] and phrase in decision["reason"]
    assert train_kge(path, epochs=10, accept_changes=True)["promoted"]
