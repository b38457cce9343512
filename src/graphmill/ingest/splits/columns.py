"""Finds and reads a split that a table gives in its own columns: one of names, or a flag for each split."""

import re
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from graphmill.ingest.columns.cell_values import as_numbers
from graphmill.ingest.splits.splitter import SPLIT_NAMES, TEST, TRAIN, UNUSED
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.tables.cells import as_names, first_true
from graphmill.tables.table_file import TableFile, listed, plain_name, quoted

_NO_SPLIT = dict.fromkeys(("", "na", "n/a", "nan", "null", "none"), UNUSED)
_USUAL = re.compile(r".*split.*|(data|sub)?set|fold|partition|mask|phase|usage")
_WORDS = "|".join(SPLIT_NAMES)
_FLAG = re.compile(rf"(is|in|mask)?({_WORDS})(mask|set|split|idx)?")


def _coded(column: pl.Series, table: TableFile) -> pl.Series:
    """Return TRAIN and the like, and null for a cell that names no split."""
    names = as_names(column, table).str.to_lowercase().fill_null("")
    return names.replace_strict(SPLIT_NAMES | _NO_SPLIT, default=None, return_dtype=pl.Int8)


def as_splits(column: pl.Series, table: TableFile, first: int) -> Array:
    splits = _coded(column, table)
    row = first_true(splits.is_null())
    if row is not None:
        is_guessed = plain_name(column.name) != "split"
        raise InputError(
            f"{table.place(first + row)}: split {quoted(column[row])} in column "
            f"{quoted(column.name)} is not known. Write train, valid or test, or leave the cell empty."
            + (" If it is no split, pass --ignore-columns." if is_guessed else "")
        )
    return splits.to_numpy()


def holds_splits(column: pl.Series, table: TableFile) -> bool:
    """Return whether a column under another name than `split` holds the names of splits."""
    if column.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return False
    if str(column[0] or "").strip().lower() not in SPLIT_NAMES | _NO_SPLIT:
        return False  # which spares a wide table a look at each column
    found = set(_coded(column, table).unique()) - {UNUSED}
    usual = _USUAL.fullmatch(plain_name(column.name))
    if usual:  # a word that is no split is refused when the column is read
        return TRAIN in found or (bool(found) and None not in found)
    return {TRAIN, TEST} <= found and None not in found


@dataclass
class SplitColumns:
    names: str | None = None
    flags: dict[str, int] = field(default_factory=dict)
    """This maps each column to the split whose nodes it marks."""

    @property
    def columns(self) -> list[str]:
        return [self.names] if self.names else list(self.flags)

    def read(self, frame: pl.DataFrame, table: TableFile, first: int) -> Array | None:
        if not self.flags:
            return as_splits(frame[self.names], table, first) if self.names else None
        values, strays = as_numbers(frame[self.columns], table, first)
        marked = values == 1
        odd = (marked.sum(axis=1) > 1) | ~(marked | (values == 0) | np.isnan(values)).all(axis=1)
        for row in [*strays.values(), *np.flatnonzero(odd)[:1].tolist()]:
            raise InputError(
                f"{table.place(first + row)}: the columns {listed(self.columns)} give the split, so "
                "each must be true or false, and at most one true. Mend the row."
            )
        splits = np.array(list(self.flags.values()), np.int8)
        is_train_or_not = len(splits) == 1 and plain_name(self.columns[0]).startswith("istrain")
        rest = TEST if is_train_or_not else UNUSED if TRAIN in splits else TRAIN
        return np.where(marked.any(axis=1), splits[marked.argmax(axis=1)], np.int8(rest))


def find_split(sample: list[pl.Series], table: TableFile, needed: bool) -> SplitColumns:
    """Look for a split among the first rows of the columns that would otherwise be features."""
    named = [each.name for each in sample if holds_splits(each, table)]
    marking, bare = dict[str, int](), dict[str, int]()
    for column in (each for each in sample if not each.dtype.is_nested()):
        if found := _FLAG.fullmatch(plain_name(column.name)):
            values, strays = as_numbers(column.to_frame(), table, 0)
            if not strays and np.isin(values[~np.isnan(values)], (0, 1)).all():
                (marking if found[1] or found[3] else bare)[column.name] = SPLIT_NAMES[found[2]]
    if len(bare) > 1 and not marking:  # in a bag of words, "train" and "test" mark few rows
        frame = pl.DataFrame([each for each in sample if each.name in bare])
        marks = (as_numbers(frame, table, 0)[0] == 1).sum(axis=1)
        marking = bare if marks.max() == 1 and marks.mean() > 0.5 else {}
    if len(named) > 1 and needed:
        raise InputError(
            f"{table.path} could have its split in {listed(named, ' or ')}. Name one with "
            "--split-column, and the others with --ignore-columns."
        )
    return SplitColumns(named[0]) if named else SplitColumns(flags=marking)
