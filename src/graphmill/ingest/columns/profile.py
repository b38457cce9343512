"""Infers what each column of a table holds, and fits encoders to it.

A column of scalars is taken for numbers until its cells show otherwise, wherever in the file that is.
"""

import numpy as np
import polars as pl

from graphmill.ingest.columns.categories import ValueCounts
from graphmill.ingest.columns.cell_values import as_vectors
from graphmill.ingest.columns.codes import SLIPS, are_codes
from graphmill.ingest.columns.encoders import read_cells, refuse_cell
from graphmill.ingest.columns.kinds import id_like, kind_of_cells, vector_width
from graphmill.ingest.columns.scaling import Moments
from graphmill.ingest.columns.stray_words import FEW_WORDS, StrayWords, vary
from graphmill.ingest.facts import ColumnEncoder
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.tables.cells import by_name
from graphmill.tables.table_file import TableFile, listed, quoted

LARGEST = 1e150
"""Beyond this, a column's variance overflows."""
COUNTING_BYTES = 24 * MIB
"""What all the text columns together may hold while their values are counted."""
ANOTHER_ID = "large, distinct integers, like an id"


class Profile:
    """Collects column statistics. Add every row, and `begin_again` for as long as `misread` is true."""

    def __init__(
        self,
        table: TableFile,
        sample: list[pl.Series],
        scale: bool | None,
        requested: bool,
        declared: dict[str, str] | None = None,
    ) -> None:
        """`sample` has the candidate features. If the user `requested` them, none is dropped.

        A column that the user has `declared` to be of a kind stays of that kind, or is refused.
        """
        self._declared = declared or {}
        self._table, self._scale, self._requested = table, scale, requested
        self.left_out: dict[str, str] = {}
        self.notes: list[str] = []
        self._kinds: dict[str, str] = {}
        self._widths: dict[str, int] = {}
        for column in sample:
            if wanted := self._declared.get(column.name):
                self._kinds[column.name] = _kind_as_declared(column, wanted, table)
            elif kind := _kind_of_type(column.dtype):
                self._kinds[column.name] = kind
            else:
                self.left_out[column.name] = "neither numbers nor text"
        frame, self._new_kinds = pl.DataFrame(sample), dict[str, str]()
        while True:
            self.begin_again()
            self.add(0, frame)
            if not self.misread(final=False):
                break
        numbers = [each for each in sample if self._kinds.get(each.name) == "number"]
        numbers = [each for each in numbers if each.name not in self._declared]
        if ids := [] if requested else id_like(numbers, table):
            self.left_out |= dict.fromkeys(ids, ANOTHER_ID)
            self._kinds = {name: kind for name, kind in self._kinds.items() if name not in ids}
            self.notes.append(
                f"Left out of the features as ids, since each row has its own integer: {listed(ids)}. "
                "To use such a column, name it in --feature-columns."
            )
            self.begin_again()
            self.add(0, frame)

    @property
    def columns(self) -> list[str]:
        return list(self._kinds)

    @property
    def clean(self) -> bool:
        """Return whether every cell so far has been what its column was taken for."""
        return not (self._words or self._too_large or self._new_kinds)

    def leave_out(self, reasons: dict[str, str]) -> None:
        """Give some columns no encoder. The others get those that they would have had without them."""
        for name in reasons:
            del self._kinds[name]
            self._words.pop(name, None)
        self.left_out |= reasons

    def _of_kind(self, *kinds: str) -> list[str]:
        return [name for name, kind in self._kinds.items() if kind in kinds]

    def begin_again(self) -> None:
        """Forget the rows seen, and take each column for what they showed it to be."""
        self._kinds, self._new_kinds = self._kinds | self._new_kinds, {}
        self._scalars, self._dates = self._of_kind("number", "date"), set(self._of_kind("date"))
        self._places = {name: i for i, name in enumerate(self._scalars)}
        self._moments, self._rows = Moments(len(self._scalars)), 0
        self._varied = np.zeros(len(self._scalars), bool)
        self._words: dict[str, StrayWords] = {}
        self._coded = set[str]()
        self._too_large: dict[str, tuple[int, pl.Series]] = {}
        self._vectors = {name: Moments(self._widths[name]) for name in self._of_kind("vector")}
        texts = self._of_kind("text")
        room = max(MIB // 16, COUNTING_BYTES // max(1, len(texts)))
        self._texts = {
            name: ValueCounts(room, self._requested or name in self._declared) for name in texts
        }

    def add(self, first: int, frame: pl.DataFrame) -> None:
        self._rows += len(frame)
        columns = by_name(frame)
        if self._scalars:
            self._add_scalars(first, columns)
        for name in self._of_kind("empty list"):
            self._reclassify("vector", columns[name])
        for name, moments in self._vectors.items():
            moments.add(as_vectors(columns[name], self._widths[name], self._table, first))
        for name, counts in self._texts.items():
            counts.add(columns[name], self._table)

    def _reclassify(self, kind: str, column: pl.Series) -> None:
        if column.name not in self._new_kinds and (kind != "vector" or vector_width(column)):
            self._new_kinds[column.name] = kind
            self._widths[column.name] = vector_width(column) if kind == "vector" else 1

    def _add_scalars(self, first: int, columns: dict[str, pl.Series]) -> None:
        scalars = [columns[name] for name in self._scalars]
        values, strays = read_cells(scalars, self._dates, self._table, first)
        for (name,), found in strays.partition_by("column", as_dict=True).items():
            is_guess = self._kinds[name] == "number" and name not in self._declared
            if is_guess and not self._moments.counts[self._places[name]]:
                kind = kind_of_cells(columns[name])
                if kind != "number":
                    self._reclassify(kind, columns[name])
            self._words.setdefault(name, StrayWords()).add(found["text"], found["row"] + first)
            counts = dict(found["text"].value_counts().iter_rows())
            if name not in self._dates and are_codes(counts, values[:, self._places[name]]):
                self._coded.add(name)
        self._moments.add(values)
        for at in np.flatnonzero(self._moments.largest > LARGEST).tolist():
            if self._scalars[at] not in self._too_large:
                row = int((abs(values[:, at]) > LARGEST).argmax())
                self._too_large[self._scalars[at]] = first + row, scalars[at][row : row + 1]
        if not self._varied.all():
            self._varied |= vary(values)

    def _check_declared(self, name: str, words: StrayWords, has_none: bool) -> None:
        """Refuse a column that should hold numbers or dates, unless its other cells are a few words."""
        if has_none or len(words.counts) > FEW_WORDS:
            row, text = words.first_odd
            raise InputError(
                f"{self._table.place(row)}: column {quoted(name)} is {quoted(text)}, which is not a "
                f"{self._declared[name]}.\nMend its cells, or give it another kind in --kinds."
            )

    def misread(self, final: bool) -> bool:
        """Return whether some column is not what it was taken for, so that the rows must be seen again.

        A cell that is wrong for a column of numbers or dates is refused here.
        """
        for name, words in self._words.items():
            at = self._places[name]
            numbers, varied = int(self._moments.counts[at]), bool(self._varied[at])
            if name in self._declared:
                self._check_declared(name, words, has_none=final and not numbers)
                continue
            if name in self._new_kinds or (varied and words.stand_for_nothing):
                continue
            is_code = name in self._coded and words.count > SLIPS
            if varied and numbers > 9 * words.count and not (self._requested or is_code):
                if final:
                    row, text = words.first_odd
                    expected = "a date" if name in self._dates else "a number"
                    raise refuse_cell(self._table, row, 0, pl.Series(name, [text]), expected)
            elif final or not words.usually_mean_nothing:
                self._new_kinds[name] = "text"
                if varied and numbers > words.count and not self._requested:
                    self.notes.append(
                        f"Column {quoted(name)} is read as text, though most of its cells are numbers "
                        f"or dates, because others hold the likes of {quoted(words.first_odd[1])}."
                    )
        for name, (row, cell) in self._too_large.items():
            if name not in self._new_kinds:
                raise refuse_cell(self._table, row, 0, cell, "a finite number below 1e150")
        return bool(self._new_kinds)

    def notes_on_words(self) -> list[str]:
        return [
            f"In column {quoted(name)}, {listed(list(words.counts))} is read as no value "
            f"({words.count:,} of {self._rows:,} cells)."
            for name, words in self._words.items()
        ]

    def _numbers(self) -> list[ColumnEncoder]:
        counts = self._moments.counts
        self.left_out |= {self._scalars[i]: "empty" for i in np.flatnonzero(counts == 0)}
        is_used = np.array([name in self._kinds for name in self._scalars], bool)
        if not len(kept := np.flatnonzero((counts > 0) & is_used)):
            return []
        names, table = [self._scalars[i] for i in kept], self._table
        encoder: ColumnEncoder = {
            "kind": "numbers",
            "columns": names,
            "width": len(names),
            "dates": [name for name in names if name in self._dates],
            "missing": np.flatnonzero(counts[kept] < self._rows).tolist(),
        }
        if self._words:
            encoder["blanks"] = {name: sorted(words.counts) for name, words in self._words.items()}
        if encoder["dates"] and table.day_first is not None:
            encoder["day_first"] = table.day_first
        if not table.typed and table.decimal_mark is not None:
            encoder["decimal_mark"] = table.decimal_mark
        return [{**encoder, **self._moments.scaler(self._scale, kept)}]

    def encoders(self) -> list[ColumnEncoder]:
        reasons = self.left_out.items()
        self.left_out = {name: why for name, why in reasons if name not in self._kinds}
        self.left_out |= dict.fromkeys(self._of_kind("empty list"), "empty")
        found = self._numbers()
        for name, moments in self._vectors.items():
            missing = [0] if moments.counts[0] < self._rows else []
            width = self._widths[name]
            shape: ColumnEncoder = {"kind": "vector", "columns": [name], "width": width}
            found.append({**shape, "missing": missing, **moments.scaler(self._scale)})
        for name in self._of_kind("text"):
            counts = self._texts[name]
            if why := counts.why_useless(self._rows):
                self.left_out[name] = why
            else:
                found.append(counts.encoder(name))
        return found


def _kind_as_declared(column: pl.Series, wanted: str, table: TableFile) -> str:
    """Return a profile's own name for the kind that the user gave, unless the column's type rules it out."""
    usual = _kind_of_type(column.dtype)
    suits = {
        "empty list": wanted == "vector",
        "date": wanted in ("date", "category"),
        "number": True,
    }
    if not (usual and suits[usual]):
        raise InputError(
            f"{table.path}: column {quoted(column.name)} holds {column.dtype}, which cannot be read "
            f"as a {wanted}. Give it another kind in --kinds."
        )
    return {"category": "text", "vector": "empty list"}.get(wanted, wanted)


def _kind_of_type(dtype: pl.DataType) -> str | None:
    """Return what a column of this type is taken for at first, or None if it can be no feature."""
    if dtype.is_nested():
        inner = getattr(dtype, "inner", dtype)
        return "empty list" if inner.is_numeric() or inner == pl.Boolean else None
    if dtype in (pl.Binary, pl.Object):
        return None
    return "date" if dtype in (pl.Date, pl.Datetime) else "number"
