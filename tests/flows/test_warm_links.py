"""A recommender serves items that came out after its training pairs, on cold nights and warm ones."""

import numpy as np
import polars as pl
import pytest
from databases import day, save
from pairs import GROUPS, group_of, recommended


def releases(days):
    """Every other day each group gets a new item, which its users choose for about three weeks."""
    random, count = np.random.default_rng(0), 100 * days
    times, users = np.arange(count) / 100, random.integers(600, size=count)
    places = (times / 2 - random.exponential(6, count) + 40).clip(0).astype(int)
    groups = np.where(random.random(count) < 0.8, users, random.integers(600, size=count)) % GROUPS
    rows = zip(users, GROUPS * places + groups, times, strict=True)
    frame = [(f"u{user}", f"i{item}", day(time)) for user, item, time in rows]
    frame = pl.DataFrame(frame, ["user", "item", "time"], orient="row")
    return frame.unique(["user", "item"], keep="first", maintain_order=True)


def test_an_item_that_was_not_trained_is_no_closer_to_all_than_a_trained_one(train_links):
    folder = train_links(releases(100), epochs=None)["model_path"]
    vectors, counts = (np.load(f"{folder}/{name}.npy") for name in ("scene-vectors", "counts"))
    closeness = vectors @ vectors[counts > 0].mean(axis=0)
    assert (counts == 0).sum() > 20
    assert closeness[counts == 0].mean() < 1.3 * closeness[counts > 0].mean()
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), 1, atol=1e-4)


@pytest.mark.parametrize("replayed_from", [0, 10**6])
def test_a_warm_night_recommends_as_well_as_a_cold_one(
    train_links, tmp_path, monkeypatch, replayed_from
):
    monkeypatch.setattr("graphmill.engines.links.towers.REPLAYED_FROM", replayed_from)
    log, found = releases(120), {}
    for name, days in (("warm", 100), ("warm", 106), ("warm", 112), ("cold", 112)):
        data = save(tmp_path / name, {"pairs": log.filter(pl.col("time") < day(days))})
        found[name] = train_links(data, epochs=None, warm_start=True, margin=1)
    assert found["warm"]["parent"] == "warm@2"
    (inherited,) = (each["path"] for each in found["warm"]["stages"] if each["name"] == "inherit")
    assert replayed_from or 0.3 < np.load(f"{inherited}/changed-users.npy").mean() < 0.8
    future = log.filter(pl.col("time") >= day(112)).rename({"user": "id"})
    lists = {name: recommended(each, tmp_path / "out.parquet") for name, each in found.items()}
    hits = {name: len(each.join(future, on=["id", "item"])) for name, each in lists.items()}
    assert hits["warm"] > 0.95 * hits["cold"]
    assert lists["warm"].select(group_of("id") == group_of("item")).to_series().mean() > 0.75


def test_a_ranker_that_the_log_has_outgrown_is_trained_anew(train_links, tmp_path, caplog):
    log = releases(30)

    def parent(days, **more):
        data = save(tmp_path / "log", {"pairs": log.filter(pl.col("time") < day(days))})
        return train_links(data, warm_start=True, margin=1, **more)["parent"]

    assert [parent(20), parent(23), parent(26, cold_every=0)] == [None, "log@1", "log@2"]
    assert parent(27) is None and "since its ranker was trained" in caplog.text
    assert parent(30) == "log@4"
