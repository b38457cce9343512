"""Samples a table's rows for the checks of late columns and last days, and saves or loads the sample.

The sample has the rows with the lowest hashes. So it is the same however a table is ordered or has grown,
and two nights' samples have the same nodes.
"""

import json
import re
from collections import Counter
from collections.abc import Container
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Literal

import numpy as np
import polars as pl

from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.columns.categories import as_categories
from graphmill.ingest.columns.encoders import read_cells
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.facts import ColumnEncoder
from graphmill.ingest.hindsight.sample import Activity, TableSample
from graphmill.ingest.ids.name_index import hash_names
from graphmill.ingest.ids.node_ids import RenumberedError
from graphmill.runtime.arrays import Array
from graphmill.tables.table_file import TableFile

NODE_SAMPLE = "node_sample.npz"
MOST_CELLS, MOST_ROWS, MOST_COLUMNS, MARKED_ROWS = 600_000, 30_000, 256, 4000
FAMILY = 32
"""This many columns such as word_0, word_1 and so on are one vector."""
UNMARKED = -1
_ARRAYS = "rows", "hashes", "times", "marks", "values"

Kind = Literal["number", "date", "category"]


def single_columns(names: list[str]) -> list[str]:
    """Leave out the columns that together are a vector. Of very many others, keep those at the ends."""
    stems = [re.sub(r"\d+$", "", name) for name in names]
    sizes = Counter(stems)
    found = [name for name, stem in zip(names, stems, strict=True) if sizes[stem] < FAMILY]
    half = MOST_COLUMNS // 2
    return found if len(found) <= MOST_COLUMNS else found[:half] + found[-half:]


def kinds_of(encoders: list[ColumnEncoder]) -> dict[str, Kind]:
    kinds = dict[str, Kind]()
    for each in encoders:
        if each["kind"] == "numbers":
            kinds |= dict.fromkeys(each["columns"], "number") | dict.fromkeys(each["dates"], "date")  # type: ignore[arg-type]
        elif each["kind"] == "category":
            kinds[each["columns"][0]] = "category"
    return kinds


@dataclass(frozen=True)
class HashedSample:
    """Rows in hash order. The first `even` are a uniform sample, and the rest are extra marked rows."""

    rows: Array
    hashes: Array
    times: Array
    marks: Array
    """A labelled node has its given split here, and an edge to an unknown node has 0."""
    values: Array
    """These are (rows, columns) numbers, days or categories' hashes, with NaN for an empty cell."""
    kinds: dict[str, Kind]
    even: int
    trusted: list[str]

    def take(self, chosen: Array | slice) -> "HashedSample":
        return replace(self, **{name: getattr(self, name)[chosen] for name in _ARRAYS})

    @property
    def columns(self) -> dict[str, Array]:
        return dict(zip(self.kinds, self.values.T, strict=True))

    def tested(self, *kinds: Kind) -> dict[str, Array]:
        """Return the columns of some kinds, but for those that the user trusts."""
        names = (name for name, kind in self.kinds.items() if kind in kinds)
        columns = self.columns
        return {name: columns[name] for name in names if name not in self.trusted}

    def for_hindsight(self, times: Array, end: int, activities: list[Activity]) -> TableSample:
        """`times` and the activities' owners have an entry for each of `rows`."""
        codes, dates = {}, {}
        for name, hashes in self.tested("category").items():
            codes[name] = np.nan_to_num(hashes).astype(np.int64)
        for name, days in self.tested("date").items():
            ticks = np.nan_to_num(days * DAY).round().astype(np.int64)
            dates[name] = np.where(np.isnan(days), NEVER, ticks)
        return TableSample(times, end, self.tested("number"), codes, dates, {}, activities)

    def save(self, path: Path) -> None:
        about = json.dumps([self.kinds, self.even, self.trusted])
        np.savez(path, about=about, **{name: getattr(self, name) for name in _ARRAYS})

    @staticmethod
    def load(path: Path) -> "HashedSample":
        with np.load(path) as file:
            kinds, even, trusted = json.loads(file["about"].item())
            arrays = {name: file[name] for name in _ARRAYS}
        return HashedSample(**arrays, kinds=kinds, even=even, trusted=trusted)


def kept_sample(dataset: Dataset) -> HashedSample | None:
    """Return the even sample of a node table, or None if it has no column to test."""
    sample = HashedSample.load(dataset.parts["cells"] / NODE_SAMPLE)
    return sample.take(slice(sample.even)) if sample.kinds.keys() - sample.trusted else None


def _decoded(frame: pl.DataFrame, kinds: dict[str, Kind], table: TableFile) -> Array:
    values, names = np.empty((len(frame), len(kinds))), list(kinds)
    scalars = [at for at, name in enumerate(names) if kinds[name] != "category"]
    if scalars:
        dates = {name for name in names if kinds[name] == "date"}
        values[:, scalars] = read_cells([frame[names[at]] for at in scalars], dates, table, 0)[0]
    for at in (at for at, name in enumerate(names) if kinds[name] == "category"):
        cells = as_categories(frame[names[at]], table)
        values[:, at] = np.where(cells.is_null(), np.nan, 1 + (hash_names(cells) >> np.uint64(12)))
    return values


class RowSampler:
    """Holds the sampled cells as they are written, until the whole table has shown what they are."""

    def __init__(self, table: TableFile, columns: list[str]) -> None:
        self._table, self._columns = table, columns
        self._even = min(MOST_ROWS, MOST_CELLS // min(len(table.columns), MOST_COLUMNS))
        self._marked = min(MARKED_ROWS, self._even)
        self._held = list[tuple[tuple[Array, Array, Array, Array], pl.DataFrame]]()
        self._limits = (np.uint64(2**64 - 1),) * 2

    def _is_wanted(self, hashes: Array, marks: Array) -> Array:
        """Return a mask of the rows whose hashes are still low enough for the sample."""
        return (hashes <= self._limits[0]) | ((marks != UNMARKED) & (hashes <= self._limits[1]))  # type: ignore[no-any-return]

    def _lower_limits(self, hashes: Array, marks: Array) -> None:
        groups = (hashes, self._even), (hashes[marks != UNMARKED], self._marked)
        self._limits = tuple(  # type: ignore[assignment]
            np.partition(group, count - 1)[count - 1] if len(group) >= count else limit
            for (group, count), limit in zip(groups, self._limits, strict=True)
        )

    def add(
        self, first: int, frame: pl.DataFrame, hashes: Array, times: Array | None, marks: Array
    ) -> None:
        times = np.full(len(frame), NEVER) if times is None else times
        if not len(kept := np.flatnonzero(self._is_wanted(hashes, marks))):
            return
        arrays = first + kept, hashes[kept], times[kept], marks[kept]
        cells = frame.select(self._columns)[kept] if self._columns else pl.DataFrame()
        self._held.append((arrays, cells))
        if sum(len(each[0]) for each, _ in self._held) > 1.5 * (self._even + self._marked):
            self._lower_limits(*(np.concatenate([x[at] for x, _ in self._held]) for at in (1, 3)))
            self._held = [self._thinned(*each) for each in self._held]
        else:
            self._held[-1] = self._thinned(*self._held[-1])

    def _thinned(
        self, arrays: tuple[Array, ...], frame: pl.DataFrame
    ) -> tuple[tuple[Array, Array, Array, Array], pl.DataFrame]:
        kept = self._is_wanted(arrays[1], arrays[3])
        rows, hashes, times, marks = (each[kept] for each in arrays)
        if self._columns:  # Arrow copies the cells, where polars would keep the whole batch alive
            frame = pl.DataFrame(frame.filter(kept).to_arrow())
        return (rows, hashes, times, marks), frame

    def finish(
        self,
        encoders: list[ColumnEncoder],
        earlier: HashedSample | None,
        trusted: Container[str] = (),
    ) -> HashedSample:
        """Return the sample, joined with `earlier`, a sample of the rows that were not read again."""
        kinds = {name: kind for name, kind in kinds_of(encoders).items() if name in self._columns}
        arrays = [each for each, _ in self._held]
        arrays.append((*np.empty((3, 0), np.int64), np.empty(0, np.int8)))  # type: ignore[arg-type]
        alike = groupby((frame for _, frame in self._held if len(frame)), lambda x: x.schema)
        values = [_decoded(pl.concat(list(frames)), kinds, self._table) for _, frames in alike]
        if not kinds:
            values = [np.empty((sum(len(each[0]) for each in arrays), 0))]
        if earlier and kinds.keys() - earlier.kinds.keys():
            raise RenumberedError
        if earlier:
            arrays.append((earlier.rows, earlier.hashes, earlier.times, earlier.marks))
            values.append(earlier.values[:, [[*earlier.kinds].index(name) for name in kinds]])
        rows, times, marks = (np.concatenate([each[at] for each in arrays]) for at in (0, 2, 3))
        hashes = np.concatenate([each[1].astype(np.uint64) for each in arrays])
        self._lower_limits(hashes, marks)
        self._held, order = [], np.argsort(hashes, kind="stable")
        cells = np.concatenate([np.empty((0, len(kinds))), *values])
        fixed = [name for name in kinds if name in trusted]
        whole = HashedSample(rows, hashes, times, marks, cells, kinds, self._even, fixed)
        return whole.take(order[self._is_wanted(hashes, marks)[order]])
