"""A column of the users' or items' table that sums up the pairs is no feature."""

import numpy as np
import polars as pl
import pytest
from databases import day, save
from pairs import GROUPS, learned, tastes

from graphmill import LinkOptions

IN_DATABASE = {"entity": "users", "item": "items", "events": "ratings"}


def export(timed):
    """Return the tables, and the columns of each that hold their value as of the export."""
    random, pairs = np.random.default_rng(0), tastes(300, timed=True)
    pairs = pairs.filter(random.random(len(pairs)) < 0.8)
    pairs = pairs.with_columns(rating=random.integers(1, 6, len(pairs)))
    users = pairs.group_by("user").agg(a=pl.len(), b=pl.col("time").max()).sort("user")
    items = pairs.group_by("item").agg(c=pl.len(), d=pl.col("rating").mean()).sort("item")
    tables = {
        "users": users.with_columns(
            age=random.integers(18, 80, len(users)),
            joined=pl.Series([day(-each) for each in random.integers(1, 90, len(users))]),
        ),
        "items": items.with_columns(shelf=pl.col("item").str.slice(1).cast(int) % GROUPS),
        "ratings": pairs,
    }
    if not timed:
        tables |= {"ratings": pairs.drop("time"), "users": tables["users"].drop("b", "joined")}
    return tables, ["a", "b", "c", "d"] if timed else ["a", "c", "d"]


@pytest.mark.parametrize("timed", [True, False])
@pytest.mark.parametrize("options", [{}, IN_DATABASE])
def test_a_model_equals_one_without_the_columns_that_know_the_future(
    train_links, tmp_path, timed, options
):
    tables, late = export(timed)
    honest = {name: table.drop(late, strict=False) for name, table in tables.items()}
    found, expected = (
        train_links(save(tmp_path / name, each), epochs=1, read=LinkOptions(**options))
        for name, each in (("export", tables), ("honest", honest))
    )
    assert learned(found) == learned(expected)
    assert len(found["rows"]) == len(expected["rows"])
    said = [each for each in found["notes"] if "later" in each]
    assert all(any(f".{x} " in text or f"'{x}'" in text for text in said) for x in late)
    assert not any("later" in each for each in expected["notes"])


def test_a_trusted_column_stays_a_feature(train_links, tmp_path):
    folder = save(tmp_path / "data", export(False)[0])
    result = train_links(folder, epochs=1, read=LinkOptions(fixed_columns="a,d"))
    left_out = [x["column"] for x in result["columns"] if x["read as"].startswith("left out")]
    assert left_out == ["c"]


def test_the_columns_that_a_schema_calls_late_are_no_features(train_links, tmp_path):
    tables, late = export(True)
    tables = {name: table.drop(late, strict=False) for name, table in tables.items()}
    schemas = {
        "late": '[tables.items]\noverwritten = ["shelf"]\n[tables.users]\nknown_after = { age = "9d" }',
        "ignored": '[tables.items]\nignore = ["shelf"]\n[tables.users]\nignore = ["age"]',
    }
    found, expected = (
        train_links(save(tmp_path / name, tables, text), epochs=1, read=LinkOptions(**IN_DATABASE))
        for name, text in schemas.items()
    )
    assert learned(found) == learned(expected)
