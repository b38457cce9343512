"""Reads a table file's first rows, and guesses from them which kind of value each column holds."""

from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cache, cached_property, lru_cache, reduce
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.graph.snapshot import NEVER
from graphmill.ingest.columns.cell_values import as_lists, as_text, numbers_and_strays
from graphmill.ingest.columns.codes import are_codes
from graphmill.ingest.columns.kinds import id_like, kind_of_cells, vector_width
from graphmill.ingest.columns.profile import ANOTHER_ID
from graphmill.ingest.columns.stray_words import NO_VALUE
from graphmill.ingest.database.cells import column_codes, joined_codes, key_codes, open_file
from graphmill.ingest.database.names import is_named_as_id, is_named_as_time
from graphmill.ingest.source import ReadOptions
from graphmill.ingest.text.ngrams import is_prose
from graphmill.ingest.times.parsing import are_steps, read_times
from graphmill.runtime.arrays import Array
from graphmill.runtime.memory import MIB
from graphmill.tables.table_file import UNNAMED

SAMPLE_ROWS, SAMPLE_BYTES = 50_000, 8 * MIB
KEPT_COLUMNS, KEPT_KEYS = 8, 200_000
"""The hashes of this many sampled columns are kept, and those of a key of up to this many rows."""
MOSTLY = 0.9
"""A column is of a kind if this share of its filled cells are."""
FEW_VALUES, MANY_ROWS = 20, 20_000
SPREADSHEET_DAYS = 30_000, 55_000
"""A spreadsheet that has lost a date's format shows a number in this range."""


class TablePreview:
    def __init__(self, name: str, path: Path, spelling: ReadOptions) -> None:
        self.name, self.file = name, open_file(path, spelling)
        self.columns, self._cells = self.file.columns, dict[str, pl.Series]()
        self._codes: dict[tuple[bool, *tuple[str, ...]], Array] = {}
        self.notes: list[str] = []
        # Each table is compared with every other, which asks the same of it again and again.
        self._column_codes = lru_cache(KEPT_COLUMNS)(self._hash)
        self._is_unique, self.times_in = cache(self._all_differ), cache(self._find_times)
        self._kept_keys: dict[tuple[bool, *tuple[str, ...]], Array] = {}

    @cached_property
    def sample(self) -> pl.DataFrame:
        frames, size = list[pl.DataFrame](), 0.0
        for first, frame in self.file.batches(self.columns, SAMPLE_ROWS):
            frames.append(frame)
            size += frame.estimated_size()
            if first + len(frame) >= SAMPLE_ROWS or size > SAMPLE_BYTES:
                break
        return pl.concat(frames or [pl.DataFrame()], how="vertical_relaxed")[:SAMPLE_ROWS]

    def is_plain(self, column: str) -> bool:
        """Return whether a column's cells could be keys."""
        dtype = self.sample[column].dtype
        return not (dtype.is_nested() or dtype in (pl.Binary, pl.Object, pl.Boolean))

    def _hash(self, column: str) -> Array:
        return column_codes(self.sample[column], self.file)[0]

    def codes(self, columns: Iterable[str]) -> Array:
        return reduce(joined_codes, map(self._column_codes, columns))

    def _all_differ(self, *columns: str) -> bool:
        codes = np.sort(self.codes(columns))
        return bool(codes.all() and np.diff(codes).all())

    def is_unique(self, columns: list[str]) -> bool:
        """Return whether each of the first rows has its own value in these columns."""
        return self._is_unique(*columns)

    def all_codes(self, columns: list[str], loose: bool) -> Iterator[Array]:
        """Yield the hashes of the keys in all rows. Those of a small table are read only once."""
        if (loose, *columns) in self._kept_keys:
            yield self._kept_keys[loose, *columns]
            return
        kept, rows = [np.empty(0, np.uint64)], 0
        for _, frame in self.file.batches(columns):
            codes = key_codes([frame[name] for name in columns], self.file, loose)[0]
            rows += len(codes)
            kept += [codes] if rows <= KEPT_KEYS else []
            yield codes
        if rows <= KEPT_KEYS:
            self._kept_keys[loose, *columns] = np.concatenate(kept)

    def distinct_codes(self, columns: list[str], loose: bool = False) -> Array:
        """Return the hashes of the keys in some of the rows, ascending."""
        if (loose, *columns) not in self._codes:
            is_single = len(columns) == 1
            cells = [self.cells(name) if is_single else self.sample[name] for name in columns]
            codes = np.unique(key_codes(cells, self.file, loose)[0])
            self._codes[loose, *columns] = codes[codes != 0]
        return self._codes[loose, *columns]

    def is_mostly_filled(self, column: str) -> bool:
        return len(_filled(self.sample[column])) >= MOSTLY * len(self.sample)

    def cells(self, column: str) -> pl.Series:
        """Return some of a column's cells. If the first rows leave it empty, later ones are read."""
        if column not in self._cells:
            self._cells[column] = self._find_cells(column)
        return self._cells[column]

    def _find_cells(self, column: str) -> pl.Series:
        if self.sample[column].dtype in (pl.Binary, pl.Object) or len(_filled(self.sample[column])):
            return self.sample[column]
        later = (frame[column] for _, frame in self.file.batches([column]))
        return next((each for each in later if len(_filled(each))), self.sample[column])

    def _find_times(self, column: str) -> str | None:
        """Return "date" or "step" if a column holds such times."""
        cells = self.cells(column)
        if cells.dtype in (pl.Date, pl.Datetime):
            return "date"
        if not self.is_plain(column) or cells.dtype.is_temporal() or not len(_filled(cells)):
            return None
        if cells.dtype == pl.String:
            some = cells[:2000] if len(_filled(cells[:2000])) else cells
            if kind_of_cells(some) == "date":
                return "date"
        if not is_named_as_time(column) or is_named_as_id(column):
            return None
        times, odd = read_times(cells, self.file, 0)
        if len(odd) > (1 - MOSTLY) * len(cells) or (times == NEVER).all():
            return None
        return "step" if are_steps(times, cells) else "date"

    def holds_unread_times(self, column: str) -> bool:
        """Return whether a column that holds no dates seems meant to, since it has no durations or words."""
        if not self.is_plain(column) or _filled(self.sample[column]).is_empty():
            return False
        cells = _filled(self.sample[column])
        numbers, text = cells.cast(pl.Float64, strict=False), cells.cast(pl.String)
        if numbers.count() == len(cells):
            return bool(numbers.is_between(*SPREADSHEET_DAYS).all())
        is_duration = text.str.contains(r"^[-+]?[\d:.,]+\s*[a-zA-Z]{0,7}$")
        return 2 * int((text.str.contains(r"\d") & ~is_duration).sum()) > len(cells)

    def holds_numbers(self, column: str) -> bool:
        """Return whether a column holds numbers, apart from a few cells that stand for none."""
        cells = self.cells(column)
        values, strays = numbers_and_strays([cells], self.file, 0)
        words = Counter(strays["text"])
        odd = sum(count for word, count in words.items() if word.lower() not in NO_VALUE)
        is_mostly_numbers = odd <= (1 - MOSTLY) * (np.isfinite(values).sum() + odd)
        return bool(is_mostly_numbers and not are_codes(words, values[:, 0]))

    def kind(self, column: str) -> tuple[str | None, str]:
        """Return a column's kind and why, or None and why it is no feature."""
        cells = self.cells(column)
        if cells.dtype.is_nested():
            inner = getattr(cells.dtype, "inner", cells.dtype)
            if (inner.is_numeric() or inner == pl.Boolean) and vector_width(cells):
                return _kind_of_lists(cells)
            if inner == pl.String:
                return "text", "lists of words"
        if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object):
            return None, "neither numbers nor text"
        if column.startswith(UNNAMED):
            return None, "no name"
        filled = _filled(cells)
        if not len(filled):
            return None, "empty"
        if self.times_in(column) == "date":
            return "date", "dates, which an example sees only once they have passed"
        distinct = filled.n_unique()
        repeats = distinct <= max(FEW_VALUES, len(filled) // 2)
        if is_named_as_id(column) and repeats:
            return "category", "ids of no table here"
        if is_named_as_id(column):
            return None, "an id of each row's own"
        if self.holds_numbers(column):
            return (None, ANOTHER_ID) if id_like([cells], self.file) else ("number", "")
        if cells.dtype == pl.String and kind_of_cells(cells) == "vector":
            return _kind_of_lists(cells)
        # If hardly any of many rows has a text to itself, the texts are the names of things.
        are_names = len(filled) >= MANY_ROWS and filled.is_unique().sum() < len(filled) // 50
        if distinct > max(FEW_VALUES, len(filled) // 20) and is_prose(filled) and not are_names:
            return "text", "several words in each cell"
        return ("category", "") if repeats else (None, "nearly every row has its own value")


def _kind_of_lists(cells: pl.Series) -> tuple[str | None, str]:
    """Lists of numbers are vectors only if they have one length. Integers are otherwise a row's tags."""
    lists = as_lists(cells)
    lengths = lists.list.len() if lists.dtype == pl.List else lists.arr.len()
    lengths = lengths.filter(lengths > 0)
    if lengths.n_unique() == 1:
        return "vector", "lists of numbers"
    if (lists.explode().cast(pl.Float64, strict=False) % 1 == 0).all():
        return "text", "lists of integers of varying length, which are read as words"
    # An embedding with a few broken cells stays a vector, so that those are refused by line.
    if (lengths == lengths.median()).sum() >= MOSTLY * len(lengths):
        return "vector", "lists of numbers"
    return None, "lists of numbers of varying length"


def _filled(cells: pl.Series) -> pl.Series:
    if cells.dtype == pl.String:
        return as_text(cells).drop_nulls()
    return (cells.fill_nan(None) if cells.dtype.is_float() else cells).drop_nulls()
