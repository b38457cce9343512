"""Reads labels that are rows of 0 and 1 (one-hot or multilabel), and may spill them to a temporary file."""

from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from graphmill.ingest.columns.cell_values import as_numbers
from graphmill.ingest.labels.lists import LabelLists
from graphmill.ingest.labels.no_label import NoLabel, nodes_counted
from graphmill.objectives.tags import UNKNOWN
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.tables.array_file import ArrayFile, wrong_shape
from graphmill.tables.cells import as_names
from graphmill.tables.table_file import TableFile, listed, quoted

PIECE_CELLS = 1 << 19
"""Wide labels are converted about this many values at a time."""
LONG_ROW = 50
"""A longer list of 0 and 1 is surely flags, so it is not also kept as a name or as tags."""
STRIP_COLUMNS = 512
"""Reading an array by strips of columns maps few pages at once, even if it is stored by column."""
NOT_A_FLAG = 2

_VALUE = r"(?:-?(?:0|[1-9][0-9]*)(?:\.[0-9]*)?|nan|na|null|none|true|false|\?)"
_MORE = rf"(?:[\s,;|]+{_VALUE})"
_BRACKETED = rf"[\[({{]\s*{_VALUE}{_MORE}+[\s,]*[\])}}]|[\[({{]\s*[\])}}]"


def _as_flags(numbers: Array) -> Array:
    """Return 0, 1, UNKNOWN for NaN or -1, and NOT_A_FLAG for any other number."""
    flags = np.full(numbers.shape, NOT_A_FLAG, np.int8)
    flags[numbers == 0], flags[numbers == 1] = 0, 1
    flags[(numbers == -1) | (numbers != numbers)] = UNKNOWN
    return flags


class FlagRows:
    """Reads label cells as flags where they can be, and at the end says whether all of them were."""

    def __init__(self, task: str | None, no_label: Iterable[object] | None) -> None:
        self._task, self.no_label, self.lists = task, NoLabel(no_label), LabelLists()
        self.columns: list[str] | None = None
        """The flags' names, if each has a column of its own."""
        self.unknown = 0
        self._may_be_flags, self._is_fixed_width, self._text = task != "regression", False, False
        self._nodes, self._hot = list[NodeIds](), list[Array]()
        self._widths, self._first_rows = Counter[int](), dict[int, int]()
        """How many rows have each number of flags, and the first. Width -1 is a row of something else."""
        self._empty_rows, self._first_with_several = 0, -1

    def _add(self, first: int, widths: Array, rows: Array, places: Array, flags: Array) -> Array:
        """Take each row's width, and the flags that are not 0. Returns the widths, 0 if all unknown."""
        ones, unknown = (
            np.bincount(rows[flags == value], minlength=len(widths)) for value in (1, UNKNOWN)
        )
        widths = np.where(unknown == widths, 0, widths)
        widths[rows[flags == NOT_A_FLAG]] = -1
        distinct = np.unique(widths, return_index=True, return_counts=True)
        for width, row, count in zip(*distinct, strict=True):
            if width:
                self._widths[int(width)] += int(count)
                self._first_rows.setdefault(int(width), first + int(row))
        labelled = widths > 0
        rows, places, flags = (each[labelled[rows]] for each in (rows, places, flags))
        self.lists.append(first + rows, 2 * places + (flags == UNKNOWN))
        hot = np.full(len(widths), -1, np.int32)
        hot[rows[flags == 1]] = places[flags == 1]
        self._nodes.append((first + np.flatnonzero(labelled)).astype(np.int32))
        self._hot.append(hot[labelled])
        self.unknown += int(unknown[labelled].sum())
        self._empty_rows += int((ones[labelled] == 0).sum())
        if self._first_with_several < 0 and (several := labelled & (ones > 1)).any():
            self._first_with_several = first + int(several.argmax())
        # Ordinary labels show themselves at once, and then cost nothing more here.
        self._may_be_flags = set(self._widths) != {-1}
        return widths

    def _add_matrix(self, first: int, flags: Array) -> Array:
        self._is_fixed_width = True
        rows, places = np.nonzero(flags)
        widths = np.full(len(flags), flags.shape[1])
        return self._add(first, widths, rows, places, flags[rows, places])

    def add_array(self, rows: slice, y: ArrayFile) -> Array:
        """Take some rows of a matrix. Returns a mask of those that have a label."""
        expected = (
            "one label for each node, or rows of 0 and 1 for classes or for --task multilabel"
        )
        if self._task == "regression" or y.dtype.kind == "U":
            raise wrong_shape(y, expected)
        step, widths = max(1, PIECE_CELLS // y.shape[1]), []
        for first in range(rows.start, rows.stop, step):
            piece = slice(first, min(first + step, rows.stop))
            starts = range(0, y.shape[1], STRIP_COLUMNS)
            numbers = np.hstack([y[piece, at : at + STRIP_COLUMNS] for at in starts])
            flags = _as_flags(self.no_label.blank_numbers(numbers))
            if (flags == NOT_A_FLAG).any():
                row, column = np.argwhere(flags == NOT_A_FLAG)[0]
                raise InputError(
                    f"{y.path}, row {first + row}, column {column}: {numbers[row, column]} is neither "
                    f"0 nor 1. Save it as {expected}."
                )
            widths.append(self._add_matrix(first, flags))
        return np.concatenate(widths) > 0

    def _flags_in(self, frame: pl.DataFrame, table: TableFile, first: int) -> Array:
        numbers, strays = as_numbers(frame, table, first)
        if strays:
            texts = (self.no_label.blank_names(as_names(frame[name], table)) for name in strays)
            frame = frame.with_columns(map(self.no_label.blank_words, texts))
            numbers, strays = as_numbers(frame, table, first)
        flags = _as_flags(self.no_label.blank_numbers(numbers))
        for name, row in strays.items():
            flags[row, frame.columns.index(name)] = NOT_A_FLAG
        return flags

    def add_columns(self, first: int, frame: pl.DataFrame, table: TableFile) -> Array:
        """Take a batch of several label columns. Returns a mask of the rows that have a label."""
        self.columns, step = frame.columns, max(1, PIECE_CELLS // len(frame))
        rule = f"Several label columns ({listed(frame.columns)}) must each hold 0 or 1"
        if self._task == "regression":
            raise InputError(f"{table.path}: {rule}. For amounts, name one with --label-column.")
        flags = np.empty(frame.shape, np.int8)
        for at in range(0, frame.width, step):
            flags[:, at : at + step] = self._flags_in(frame[:, at : at + step], table, first)
        if flags.max() == NOT_A_FLAG:
            row, column = divmod(int(flags.argmax()), frame.width)
            raise InputError(
                f"{table.place(first + row)}: column {quoted(frame.columns[column])} is "
                f"{quoted(frame[row, column])}. {rule}. Mend the cell, pass --no-label if it means "
                "unknown, or name one column with --label-column."
            )
        step = max(1, PIECE_CELLS // frame.width)
        starts = range(0, len(flags), step)
        widths = [self._add_matrix(first + at, flags[at : at + step]) for at in starts]
        return np.concatenate(widths) > 0

    def _numbers(self, values: pl.Series) -> Array:
        if values.dtype.is_numeric() or values.dtype == pl.Boolean:
            return values.cast(pl.Float64).to_numpy()
        text = values.cast(pl.String)
        numbers = text.cast(pl.Float64, strict=False).to_numpy(writable=True)
        if len(words := np.flatnonzero(np.isnan(numbers))):
            meanings = dict.fromkeys(self.no_label.words, np.nan) | {"false": 0.0, "true": 1.0}
            lower = self.no_label.blank_names(text[words]).fill_null("nan").str.to_lowercase()
            numbers[words] = lower.replace_strict(meanings, default=float(NOT_A_FLAG)).to_numpy()
        return numbers

    def _split_text(self, text: pl.Series) -> tuple[pl.Series, Array]:
        """Return the cells that are lists of numbers as lists, and a mask of those that hold other text."""
        # Without brackets, 1,0 is a number in much of the world.
        bare = f"{_VALUE}{_MORE}{{{1 if self._task == 'multilabel' else 2},}}"
        is_list = text.str.contains(f"(?i)^(?:{_BRACKETED}|{bare})$").fill_null(False)
        words = self.no_label.blank_words(self.no_label.blank_names(text.set(is_list, None)))
        lists = text.set(~is_list, None).str.extract_all(r"[^\s,;|\[\](){}]+")
        return lists, words.is_not_null().to_numpy()

    def add_column(self, first: int, column: pl.Series) -> Array:
        """Take a piece of one column of lists or of text. Returns how many flags each cell has."""
        if not (self._may_be_flags and column.dtype in (pl.List, pl.Array, pl.String)):
            return np.zeros(len(column), np.int64)
        self._is_fixed_width, self._text = column.dtype == pl.Array, column.dtype == pl.String
        lists = column.arr.to_list() if self._is_fixed_width else column
        others = np.zeros(len(column), bool)
        if self._text:
            lists, others = self._split_text(column)
        lengths = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
        filled = lists.filter(lengths > 0)
        numbers = self._numbers(filled.explode()) if lengths.any() else lengths[:0]
        flags, ends = _as_flags(self.no_label.blank_numbers(numbers)), np.cumsum(lengths)
        found = np.flatnonzero(flags)
        rows = np.searchsorted(ends, found, "right")
        places = found - (ends - lengths)[rows]
        return self._add(first, np.where(others, -1, lengths), rows, places, flags[found])

    def _common_width(self, place: Callable[[int], str]) -> int | None:
        """Return the number of flags if every label is a row of them, and refuse if only most are."""
        widths = Counter({width: count for width, count in self._widths.items() if width > 0})
        if not widths:
            return None
        ((width, _),) = widths.most_common(1)
        if len(self._widths) == 1:
            return width if width > 1 or self._is_fixed_width else None
        # A list of three or more flags repeats a value, which a list of tags has no reason to do.
        most = sum(count for each, count in widths.items() if each > 2) > self._widths[-1]
        if max(widths) > LONG_ROW or (most and not (self._text and self._task == "classification")):
            row = min(row for each, row in self._first_rows.items() if each != width)
            raise InputError(
                f"{place(row)}: the label is not a list of {width:,} values of 0 or 1, as "
                f"{widths[width]:,} others are. Mend it, or leave it empty."
            )
        return None

    def reading(self, place: Callable[[int], str]) -> tuple[str, list[str], list[str]] | None:
        """Return the task, the flags' names and any notes, or None if the labels are not flags."""
        if (width := self._common_width(place)) is None:
            return None
        names, several = self.columns or list(map(str, range(width))), self._first_with_several >= 0
        if self._task == "classification" and several:
            if self._text and width <= LONG_ROW:
                return None  # each combination is a class, as any other text is
            raise InputError(
                f"{place(self._first_with_several)}: the node has several labels, so they are not "
                "one-hot classes. Mend the row, or pass --task multilabel."
            )
        one_hot = not (several or self._empty_rows or self.unknown or self.columns) and width > 1
        if self._task == "classification" or (one_hot and not self._task):
            by = "its column" if self.columns else f"the position of the 1, from 0 to {width - 1:,}"
            note = f"The labels are one-hot, so a node's class is {by}."
            if not self._task:
                note += " To read them as flags, pass --task multilabel."
            if self._empty_rows:
                note += f" A row without a 1 is no label ({nodes_counted(self._empty_rows)})."
            return "classification", names, [note]
        notes = []
        if self.unknown:
            notes.append(
                f"Unknown flags ({self.unknown:,}) count in neither training nor the metrics. "
                "The other flags of their nodes do."
            )
        if not (several or self._task) and width > 1:
            notes.append(
                "No node has more than one flag set. To read the flags as one-hot classes, "
                "pass --task classification."
            )
        return "multilabel", names, notes

    def among(self, nodes: NodeIds) -> tuple[Array, Array]:
        """Return a mask of the sorted `nodes` that have flags, and the position of each one's 1, or -1."""
        places = np.searchsorted(nodes, np.concatenate(self._nodes))
        labelled, hot = np.zeros(len(nodes), bool), np.full(len(nodes), -1, np.int32)
        labelled[places], hot[places] = True, np.concatenate(self._hot)
        return labelled, hot
