"""Small tables of pairs for tests, and reading a model's lists back under the user's ids."""

import json
from pathlib import Path

import numpy as np
import polars as pl
from databases import BUDGET, day

from graphmill import load_model
from graphmill.graph.pair_facts import EVERYTHING, PART, REVERSE, TEST, VALID, side_of
from graphmill.graph.pair_lists import PairLists
from graphmill.ingest.pairs import stage
from graphmill.ingest.pairs.source import LinkOptions, locate_pairs

GROUPS = 6


def tastes(users=240, items=120, each=10, seed=0, timed=False):
    """Return pairs in which user u chooses among the items i with i % GROUPS == u % GROUPS."""
    random = np.random.default_rng(seed)
    chosen = [
        (f"u{user}", f"i{GROUPS * place + user % GROUPS}")
        for user in range(users)
        for place in random.choice(items // GROUPS, each, replace=False)
    ]
    frame = pl.DataFrame(chosen, ["user", "item"], orient="row")
    times = pl.Series([day(x) for x in random.integers(300 * 24, size=len(frame)) / 24])
    return frame.with_columns(time=times) if timed else frame


def journeys(users=400, items=150, each=9, seed=0):
    """Return pairs in order, in which the next item mostly follows the last by one or two, in a ring."""
    random = np.random.default_rng(seed)
    strides = random.choice([1, 2, 37], (users, each), p=[0.6, 0.3, 0.1])
    places = (random.integers(items, size=(users, 1)) + strides.cumsum(axis=1)) % items
    rows = [
        (f"u{at}", f"i{x}", step) for at, own in enumerate(places) for step, x in enumerate(own)
    ]
    return pl.DataFrame(rows, ["user", "item", "position"], orient="row")


def read_pairs_of(store, data, **options):
    """Read a table of pairs without any table beside it, and train nothing."""
    source = locate_pairs(data, LinkOptions(**options))
    files = stage.identify(store, source)
    roles = store.run(stage.roles_stage(source, files))
    return stage.read_pairs(store, source, files, roles, {}, BUDGET)


def group_of(column):
    return pl.col(column).str.slice(1).cast(int) % GROUPS


def shape_of(result):
    return json.loads((Path(result["model_path"]) / "manifest.json").read_text())["facts"]["shape"]


def stored_pairs(result):
    """Return the source, target and split of each entry that leads from its list's owner."""
    folder, shape = Path(result["model_path"]), shape_of(result)
    everyone = np.arange(shape["sources"], dtype=np.int32)
    lists = PairLists(folder, shape).take(everyone, EVERYTHING)
    lists = lists.where(lists.tags & REVERSE == 0)
    sources, targets = (
        pl.read_parquet(folder / f"{side_of(shape, side)}.parquet").to_series()
        for side in ("sources", "targets")
    )
    splits = [{VALID: "valid", TEST: "test"}.get(part, "train") for part in lists.tags & PART]
    found = {"source": sources[lists.owners], "target": targets[lists.targets], "split": splits}
    return pl.DataFrame(found | ({"time": lists.times} if shape["timed"] else {}))


def recommended(result, out, **options):
    load_model(result["model_path"]).recommend(out, **options)
    return pl.read_parquet(out)


def learned(result):
    """Return the bytes of all that a model has learned, with each vector under its item's id."""
    folder = Path(result["model_path"])
    names, counts = (
        pl.read_parquet(folder / "targets.parquet").to_series(),
        np.load(folder / "counts.npy"),
    )
    rows = zip(names, np.load(folder / "vectors.npy"), counts, strict=True)
    rankers = {each.name: each.read_bytes() for each in folder.glob("ranker-*")}
    return rankers | {name: row.tobytes() for name, row, count in rows if count}
