"""A database that keeps the last run's rows gives the snapshot of one that is read afresh."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from databases import day, read_database, save, store_tables, whole_snapshot
from histories import FORMS, GrowingTable

from graphmill import InputError
from graphmill.ingest.database import tables
from graphmill.ingest.text import ngrams
from graphmill.store.store import Store

SCHEMA = '[tables.orders.kinds]\nremark = "text"\namount = "number"\n'


class Shop:
    def __init__(self, store, folder, form, seed=0):
        self.store, self.folder, self.rng, self.count = (
            store,
            folder,
            np.random.default_rng(seed),
            0,
        )
        save(folder, {"customers": store_tables()["customers"]}, SCHEMA)
        self.orders = GrowingTable(folder, "orders", form, self.rng)
        for _ in range(6):
            self.grow(100)
        self.read()

    def grow(self, count=20):
        rng, numbers = self.rng, np.arange(self.count, self.count + count)
        self.count += count
        columns = {
            "order_id": numbers,
            "customer_id": [f"c{x}" for x in rng.integers(42, size=count)],
            "placed_at": [day(x) for x in numbers // 3],
            "amount": [str(x) if x else "lots" for x in rng.integers(90, size=count)],
            "remark": [f"it came after {x} days" for x in rng.integers(9, size=count)],
        }
        self.orders.append(pl.DataFrame(columns))

    def edit(self):
        self.orders.change(
            lambda x: x.with_columns(remark=pl.lit("lost")), self.orders.some_batch()
        )

    def remove(self):
        self.orders.change(lambda x: x[1:], self.orders.some_batch())

    def read(self):
        database = read_database(self.store, self.folder)
        snapshot = whole_snapshot(self.store, database)
        used = (*database.parts.values(), *snapshot.parts.values())
        self.store = replace(self.store, last_run=tuple(each.path.name for each in used))
        return database.record.facts, snapshot

    def check(self):
        (facts, grown), store = self.read(), Store(self.store.root.with_name("fresh"))
        fresh = whole_snapshot(store, database := read_database(store, self.folder))
        for fact in facts.keys() - {"parts", "kept"}:
            assert facts[fact] == database.record.facts[fact]
        assert grown.parts.keys() == fresh.parts.keys() and "vectors/orders/remark" in grown.parts
        for role, part in fresh.parts.items():
            for file in part.files:
                assert (grown.parts[role] / file).read_bytes() == (part / file).read_bytes()
        return facts["kept"].get(self.orders.path.name, 0)


@pytest.mark.parametrize("seed", range(5))
def test_any_history_gives_the_snapshot_of_a_fresh_reading(store, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(tables, "RUN_ROWS", 150)
    shop = Shop(store, tmp_path / "shop", form := FORMS[seed % 3], seed)
    for change in shop.rng.permutation(["grow", "grow", "grow", "edit", "remove"]):
        before = len(shop.orders.frame)
        getattr(shop, change)()
        kept = shop.check()
        if form == "parts":
            assert kept >= before - 260
        else:
            assert kept == before * (form == "csv" and change == "grow")


def test_only_new_texts_are_turned_into_vectors(store, tmp_path, monkeypatch):
    shop, counts, hashed = Shop(store, tmp_path / "shop", "csv"), [], ngrams.hashed_ngrams
    monkeypatch.setattr(ngrams, "hashed_ngrams", lambda x, n: counts.append(len(x)) or hashed(x, n))
    shop.grow()
    shop.read()
    assert counts == [20]


def test_many_small_runs_are_joined_again(store, tmp_path, monkeypatch):
    monkeypatch.setattr(tables, "MOST_SMALL_RUNS", 2)
    shop, kept = Shop(store, tmp_path / "shop", "csv"), []
    for _ in range(4):
        shop.grow()
        kept.append(shop.check())
    assert kept == [600, 620, 0, 660]


def test_a_new_row_that_repeats_an_old_key_is_named(store, tmp_path):
    shop = Shop(store, tmp_path / "shop", "csv")
    (shop.folder / "schema.toml").write_text('[tables.orders]\nkey = "order_id"\n' + SCHEMA)
    shop.orders.append(shop.orders.batches[0][4:5])
    with pytest.raises(InputError, match=r"line 602: .* repeated; it is also on line 6\."):
        shop.read()
