"""An index that goes on from an earlier one has the triples of one that is read afresh."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from histories import FORMS, GrowingTable
from triples import named

from graphmill import InputError, TripleOptions
from graphmill.families.kge import history as triple_history
from graphmill.families.kge.history import History
from graphmill.ingest.triples import split
from graphmill.ingest.triples.layout import PARTS
from graphmill.ingest.triples.source import locate_triples
from graphmill.ingest.triples.stage import index_triples
from graphmill.runtime.memory import GIB, Budget
from graphmill.store.store import Store

BUDGET = Budget(GIB, 0)


class Nights:
    def __init__(self, store, data, **options):
        self.store, self.source = store, locate_triples(data, TripleOptions(**options))
        self.index = self.read()

    def read(self):
        self.index = index_triples(self.store, self.source, BUDGET)
        self.store = replace(self.store, last_run=(self.index.path.name,))
        return self.index

    def check(self):
        grown = self.read()
        fresh = index_triples(Store(self.store.root.with_name("fresh")), self.source, BUDGET)
        for part in PARTS:
            assert named(grown, part) == named(fresh, part)
        for fact in fresh.facts.keys() - {"kept", "reading"}:
            assert grown.facts[fact] == fresh.facts[fact]
        return grown.facts["kept"]


def some_triples(rng, count, entities):
    ends, days = rng.integers(entities, size=(2, count)), rng.integers(entities, size=count)
    return pl.DataFrame(
        {
            "subject": [f"e{each}" for each in ends[0]],
            "relation": rng.choice(["r", "s"], count),
            "object": [f"e{each}" for each in ends[1]],
            "day": pl.Series(days).set(pl.Series(days % 17 == 0), None),
        }
    )


@pytest.mark.parametrize("seed", range(9))
def test_any_history_gives_the_splits_of_a_fresh_reading(store, tmp_path, monkeypatch, seed):
    monkeypatch.setattr(split, "PILE", 200)
    rng, form, folder = np.random.default_rng(seed), FORMS[seed % 3], tmp_path / "data"
    stems = ("train", "valid", "test")[: 1 + seed // 3]
    tables = [GrowingTable(folder, stem, form, rng) for stem in stems]
    for table in tables:
        table.append(some_triples(rng, 700, 40))
    nights = Nights(store, folder, time_column="day" if seed in (0, 1) else None)
    for night in range(5):
        table, before = tables[rng.integers(len(tables))], sum(len(x.frame) for x in tables)
        entities = pl.read_parquet(nights.index / "entities.parquet")
        table.append(some_triples(rng, 30, 45 + 5 * night))
        if is_edited := rng.random() < 0.25:
            table.change(lambda frame: frame[1:], 0)
        kept = sum(nights.check().values())
        assert kept == (0 if is_edited or form == "parquet" else before)
        now = pl.read_parquet(nights.index / "entities.parquet")
        assert not kept or now[: len(entities)].equals(entities)


def test_a_grown_index_has_its_own_key_and_is_found_again(store, tmp_path):
    table = GrowingTable(tmp_path, "facts", "csv", rng := np.random.default_rng(0))
    table.append(some_triples(rng, 700, 40))
    nights = Nights(store, table.path)
    table.append(some_triples(rng, 30, 50))
    grown = nights.read()
    assert grown.key != index_triples(store, nights.source, BUDGET).key
    assert nights.read() == grown and nights.index.cached


def test_n_triples_are_read_from_where_they_ended(store, tmp_path):
    def lines(numbers):
        return "".join(f'<u:{x % 31}> <u:r> _:b{x % 37} .\n<u:{x}> <u:r> "a" .\n' for x in numbers)

    (path := tmp_path / "facts.nt").write_text(lines(range(200)))
    nights = Nights(store, path)
    path.write_text(lines(range(230)))
    assert nights.check() == {"facts.nt": 200}
    path.write_text(lines(range(230)) + "<u:1> <u:r>\n")
    with pytest.raises(InputError, match=r"line 46[12]"):
        nights.read()


def test_users_and_items_may_turn_out_to_share_ids_later(store, tmp_path):
    table = GrowingTable(tmp_path, "facts", "parts", np.random.default_rng(0))
    table.append(pl.DataFrame({"user": np.arange(600) % 29, "item": 100 + np.arange(600) % 31}))
    nights = Nights(store, table.path)
    for user, is_kept, kinds in (
        (30, True, None),
        (100, False, ["user", "item"]),
        (31, True, None),
    ):
        table.append(pl.DataFrame({"user": [user], "item": [200 + user]}))
        assert bool(nights.check()) == is_kept and (
            not kinds or nights.index.facts["kinds"] == kinds
        )


def test_a_history_knows_what_was_trained_on(store, tmp_path, monkeypatch):
    monkeypatch.setattr(triple_history, "CHUNK", 64)
    some_triples(rng := np.random.default_rng(0), 900, 40).write_parquet(tmp_path / "a.parquet")
    index = Nights(store, tmp_path / "a.parquet").index
    history, trained = History(index), {*map(tuple, np.load(index / "train.npy").tolist())}
    for count in (2000, 5, 0):
        asked = rng.integers([40, 2, 40], size=(count, 3), dtype=np.int32)
        expected = [tuple(each) in trained for each in asked.tolist()]
        assert history.has_trained(history.hashes(asked)).tolist() == expected
