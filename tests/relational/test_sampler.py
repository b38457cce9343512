"""The temporal sampler against a plain reference, and against the future, on random schemas."""

import math
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from databases import day, read_database, save, schema_of, whole_snapshot
from hypothesis import given, settings
from hypothesis import strategies as st

from graphmill.engines.relational.pooling import plain_pool, pool
from graphmill.graph import time_lists
from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import ALWAYS, DAY, NEVER, OFFSETS, RECORDS
from graphmill.ingest.database.cells import column_codes
from graphmill.ingest.database.masks import masks_of
from graphmill.runtime.arrays import offsets_of
from graphmill.sampling.temporal import mapped
from graphmill.sampling.temporal.facts import RECENT_DAYS, has_vectors
from graphmill.sampling.temporal.paths import fit_view
from graphmill.sampling.temporal.sampler import TemporalSampler
from graphmill.store.artifacts import Draft
from graphmill.store.store import Store

DAYS, START = 40, int(np.datetime64(day(0), "ms").astype(np.int64))
TYPES = {
    "id": pl.Int64,
    "at": pl.Datetime,
    "done": pl.Datetime,
    "x": pl.Float64,
    "kind": pl.String,
    "v": pl.List(pl.Float32),
}


class World:
    """Table t0 is the entity. Each other table has its own time, one through a link, or none."""

    def __init__(self, seed):
        self.random = random = np.random.default_rng(seed)
        count = int(random.integers(2, 5))
        self.links, self.times, self.rows, self.next_id = {}, {}, {}, 30
        for i in range(count):
            targets = [0] * (i == 1) + random.integers(count, size=random.integers(3)).tolist()
            own = self.links[f"t{i}"] = {f"l{j}": f"t{each}" for j, each in enumerate(targets)}
            through = [x for x, target in own.items() if self.times.get(target) == "at"]
            self.times[f"t{i}"] = (
                "at"
                if i == 1
                else [None, "at", *through * bool(i)][random.integers(2 + len(through) * bool(i))]
            )
        for name in self.links:
            self.rows[name] = [self.new_row(name, key, 0) for key in range(random.integers(8, 30))]

    def new_row(self, name, key, earliest):
        random = self.random

        def sometimes(value):
            return None if random.random() < 0.1 else value

        return {
            "id": key,
            "at": (sometimes if not earliest else lambda x: x)(
                day(random.integers(earliest, DAYS))
            ),
            "done": sometimes(day(random.integers(DAYS))),
            "x": sometimes(float(np.float32(random.standard_cauchy()))),
            "kind": str(random.choice(["a", "b", "c"])),
            "v": random.standard_normal(3).tolist(),
        } | {link: sometimes(int(random.integers(12))) for link in self.links[name]}

    def time_of(self, name, row):
        """Return a row's time in days. One without any is always seen, and one with a dangling link never."""
        if (how := self.times[name]) in (None, "at") or row[how] is None:
            return (row["at"] - day(0)).days if how == "at" and row["at"] else -math.inf
        target = self.find(self.links[name][how], row[how])
        return self.time_of(self.links[name][how], target) if target else math.inf

    def find(self, name, key):
        return next((row for row in self.rows[name] if row["id"] == key), None)

    def read(self, store, folder, late=None):
        text, tables = "", {}
        for name, links in self.links.items():
            how = self.times[name]
            text += f"[tables.{name}]\nkey = 'id'\n"
            text += f"time = {'false' if not how else repr(how if how == 'at' else f'{how}.at')}\n"
            text += "ignore = ['at']\n" * (how != "at")
            text += "kinds = { done = 'date', x = 'number', kind = 'category', v = 'vector' }\n"
            text += (late or {}).get(name, "")
            text += f"[tables.{name}.links]\n" + "".join(f"{x} = '{y}'\n" for x, y in links.items())
            tables[name] = pl.DataFrame(self.rows[name], TYPES | dict.fromkeys(links, pl.Int64))
        return whole_snapshot(store, read_database(store, save(folder, tables, text, "parquet")))

    def rewrite_future(self, cutoff):
        """Change, delete and add rows at or after the cutoff. The entity's own rows of that moment stay."""
        future = {
            name: [self.time_of(name, row) >= cutoff + (name == "t0") for row in rows]
            for name, rows in self.rows.items()
        }
        for name, rows in self.rows.items():
            how, earliest, kept = self.times[name], cutoff + (name == "t0"), []
            for row, later in zip(rows, future[name], strict=True):
                if not later:
                    late = row["done"] and row["done"] >= day(earliest)
                    kept.append(row | ({"done": None} if late else {}))
                elif self.random.random() < 0.6 or not kept:
                    kept.append(
                        self.new_row(name, row["id"], earliest)
                        | ({} if how == "at" else {how: row[how]})
                    )
            for _ in range(5 * (how == "at")):
                self.next_id += 1
                kept.insert(
                    self.random.integers(len(kept) + 1), self.new_row(name, self.next_id, earliest)
                )
            self.rows[name] = kept


def octaves(value):
    whole = math.floor(math.log2(1 + value))
    return whole + (1 + value) / 2**whole - 1


class Reference:
    """What an example sees, by looking through every row."""

    def __init__(self, world, view, cutoff):
        self.world, self.view, self.cutoff, self.blocks = world, view, cutoff, {}

    def encode(self, table, row, cutoff, vectors):
        encoder, time = self.view["encoders"][table], self.world.time_of(table, row) if row else 0
        seen, row = bool(row), row or self.world.rows[table][0]
        out = [
            1,
            *[octaves((cutoff - time) * 1440) if seen and time > -math.inf else 0]
            * encoder["timed"],
        ]
        for name, (center, scale, gaps) in encoder["numbers"].items():
            value = 0 if row[name] is None else (row[name] - center) / scale
            out += [math.copysign(octaves(abs(value)), value), *[row[name] is None] * gaps]
        for name in encoder["dates"]:
            age = cutoff - (row[name] - day(0)).days if row[name] else 0
            out += [1, octaves(age * 1440)] if age >= 1 else [0, 0]
        for name, codes in encoder["categories"].items():
            out += [int(column_codes(pl.Series([row[name]]), None)[0][0]) >> 32 == x for x in codes]
        for name, (_, gain) in encoder["vectors"].items() if vectors else ():
            out += [each * gain for each in row[name]]
        return np.array(out, float) * seen

    def row(self, visit, row, vectors=True):
        world, table = self.world, visit["table"]
        cutoff = self.cutoff + (visit["kind"] == "root") / DAY
        row = row if row and world.time_of(table, row) < cutoff else None
        out = [self.encode(table, row, cutoff, vectors)]
        for step in visit["next"]:
            if step["kind"] == "join":
                out.append(self.row(step, row and world.find(step["table"], row[step["link"]])))
                continue
            dated = [
                (world.time_of(step["table"], x), x)
                for x in world.rows[step["table"]]
                if row and x[step["link"]] == row["id"]
            ]
            timed = self.view["encoders"][step["table"]]["timed"]
            dated = [x for x in dated if x[0] < self.cutoff and not (timed and x[0] == -math.inf)]
            dated.sort(key=lambda x: x[0])
            spans = RECENT_DAYS if timed and step["kind"] == "history" else ()
            out.append(
                np.log1p(
                    [len(dated), *(sum(x >= self.cutoff - y for x, _ in dated) for y in spans)]
                )
            )
            for most in step["rows"]:
                count = min(most, len(dated))
                chosen = (
                    dated[len(dated) - count :]
                    if timed
                    else [dated[i * len(dated) // count] for i in range(count)]
                )
                if step["kind"] == "branch":
                    self.blocks.setdefault(id(step), []).extend(
                        [self.row(step, x) for _, x in chosen]
                    )
                else:
                    rows = [
                        self.row(step, x, has_vectors(step, most)) for _, x in chosen or [(0, None)]
                    ]
                    out.append(np.mean(rows, axis=0))
        return np.concatenate(out)


def sampled(snapshot, view, rows, cutoffs, memory=1 << 30):
    sampler = TemporalSampler(snapshot, view, memory)
    return sampler, sampler.sample(np.array(rows, np.int32), START + DAY * np.array(cutoffs))


@settings(max_examples=12)
@given(st.integers(0, 10**6))
def test_the_blocks_equal_those_of_a_plain_reference(seed):
    world = World(seed)
    with tempfile.TemporaryDirectory() as home:
        snapshot = world.read(Store(Path(home, "store")), Path(home, "db"))
        view, _ = fit_view(snapshot, "t0", NEVER, (), 3, (3, 2))
        rows, cutoffs = world.random.integers(8, size=5), world.random.integers(DAYS, size=5)
        sampler, sample = sampled(snapshot, view, rows, cutoffs)
    for i, (row, cutoff) in enumerate(zip(rows, cutoffs, strict=True)):
        reference = Reference(world, view, int(cutoff))
        reference.blocks[id(view["root"])] = [reference.row(view["root"], world.rows["t0"][row])]
        for block, found in zip(sampler.blocks, sample.cut(i, i + 1).blocks, strict=True):
            expected = np.reshape(reference.blocks.get(id(block.visit), []), (-1, found.shape[1]))
            np.testing.assert_allclose(found, expected, rtol=2e-3, atol=4e-3)


@given(st.integers(0, 10**6), st.integers(5, DAYS - 5))
def test_nothing_at_or_after_an_examples_time_changes_what_it_sees(seed, cutoff):
    world, seen, later = World(seed), [], []
    keys = [row["id"] for row in world.rows["t0"] if world.time_of("t0", row) <= cutoff]
    with tempfile.TemporaryDirectory() as home:
        for name in ("before", "after"):
            snapshot = world.read(Store(Path(home, "store")), Path(home, name))
            view, _ = fit_view(snapshot, "t0", START + cutoff * DAY, (), 3, (3, 2))
            first = view if name == "before" else first  # noqa: F821
            rows = [[row["id"] for row in world.rows["t0"]].index(key) for key in keys]
            seen.append(sampled(snapshot, first, rows, [cutoff] * len(rows))[1])
            later.append(snapshot.rows("t1").key)
            world.rewrite_future(cutoff)
    assert later[0] != later[1]
    for before, after in zip(*(x.blocks + x.offsets for x in seen), strict=True):
        np.testing.assert_array_equal(before, after)


@settings(max_examples=12)
@given(st.integers(0, 10**6), st.integers(5, DAYS - 5))
def test_cells_that_are_overwritten_or_not_yet_known_change_nothing(seed, cutoff):
    world, seen, late, kinds = World(seed), [], {}, {}
    for name, links in world.links.items():
        columns = ["x", "kind", "v", *(each for each in links if each != world.times[name])]
        moving, waiting, *_ = kinds[name] = world.random.permutation(columns).tolist()
        late[name] = f"overwritten = ['{moving}']\nknown_after = {{ {waiting} = 'done' }}\n"
    keys = [row["id"] for row in world.rows["t0"] if world.time_of("t0", row) <= cutoff]
    with tempfile.TemporaryDirectory() as home:
        view, store = None, Store(Path(home, "store"))
        for export in ("own day", "later"):
            snapshot = world.read(store, Path(home, export), late)
            masks = masks_of(schema_of(Path(home, export)), False)
            view = view or fit_view(snapshot, "t0", START + cutoff * DAY, (), 3, (3, 2), masks)[0]
            rows = [[row["id"] for row in world.rows["t0"]].index(key) for key in keys]
            seen.append(sampled(snapshot, view, rows, [cutoff] * len(rows))[1])
            for name, (moving, waiting, *_) in kinds.items():
                for row in world.rows[name]:
                    is_waiting = not row["done"] or row["done"] >= day(cutoff)
                    other = world.new_row(name, row["id"], 0)
                    row |= {x: other[x] for x in [moving, *[waiting] * is_waiting]}
            world.rewrite_future(cutoff)
    for before, after in zip(*(x.blocks + x.offsets for x in seen), strict=True):
        np.testing.assert_array_equal(before, after)


def test_the_encoders_are_fitted_to_earlier_rows_alone(store, tmp_path):
    world, encoders = World(3), []
    for row in world.rows["t1"]:
        row["done"] = None
    for name in ("before", "after"):
        snapshot = world.read(store, tmp_path / name)
        encoders.append(
            [
                fit_view(snapshot, "t0", x, (), 1, (2,))[0]["encoders"]["t1"]
                for x in (START + 20 * DAY, NEVER)
            ]
        )
        world.rewrite_future(20)
    assert encoders[0][0] == encoders[1][0] and encoders[0][1] != encoders[1][1]


@pytest.mark.parametrize("seed", range(3))
def test_reading_the_files_through_small_windows_changes_no_bit(store, tmp_path, monkeypatch, seed):
    snapshot = World(seed).read(store, tmp_path / "db")
    view, asked = (
        fit_view(snapshot, "t0", NEVER, (), 3, (4, 3))[0],
        (list(range(8)) * 2, [20] * 8 + [39] * 8),
    )
    whole, mapping = sampled(snapshot, view, *asked)[1], mapped.MappedFile
    monkeypatch.setattr(mapped, "MappedFile", lambda path, _: mapping(path, 150))
    for one, other in zip(whole.blocks, sampled(snapshot, view, *asked)[1].blocks, strict=True):
        np.testing.assert_array_equal(one, other)


@pytest.mark.parametrize("memory", [1 << 20, 2000])
def test_lists_are_in_time_order_whatever_the_memory(tmp_path, memory):
    random, words = np.random.default_rng(0), np.zeros((3000, 4), np.int32)
    times = words.view(np.int64)[:, 0]
    times[:], words[:, 2], words[:, 3] = (
        random.integers(-50, 50, 3000),
        range(3000),
        random.geometric(0.1, 3000) % 40 - 1,
    )
    times[::97], times[::89] = NEVER, ALWAYS
    np.save(tmp_path / "rows.npy", words)
    facts = time_lists.write_lists(
        RowFile(tmp_path / "rows.npy"), 3, 45, memory, Draft(tmp_path), True
    )
    kept = words[(words[:, 3] >= 0) & (times != NEVER) & (times != ALWAYS)]
    expected = kept[np.lexsort([kept.view(np.int64)[:, 0], kept[:, 3]])]
    assert np.array_equal(np.load(tmp_path / RECORDS), expected) and facts["entries"] == len(kept)
    assert np.array_equal(
        np.load(tmp_path / OFFSETS), offsets_of(np.bincount(kept[:, 3], minlength=45))
    )


@given(st.integers(0, 1000), st.integers(1, 70))
def test_pooling_equals_the_plain_one_in_values_and_gradients(seed, width):
    random = np.random.default_rng(seed)
    offsets = offsets_of(random.integers(5, size=9)).astype(np.int32)
    values = random.standard_normal((offsets[-1], width + 1)).astype(np.float32)
    values[::3, -1] *= 30
    above, found = torch.from_numpy(random.standard_normal((9, width)).astype(np.float32)), []
    for function in (pool, plain_pool):
        means = function(rows := torch.tensor(values, requires_grad=True), offsets)
        found.append((means, *torch.autograd.grad(means, rows, above)))
    torch.testing.assert_close(*found, rtol=1e-4, atol=1e-4)
