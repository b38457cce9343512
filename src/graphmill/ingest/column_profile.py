"""Finding out what each column holds, and fitting encoders to it."""

from collections import Counter

import numpy as np
import polars as pl

from graphmill.ingest.cell_values import DATE, VECTOR, as_lists, as_text, as_vectors
from graphmill.ingest.encoders import as_categories, read_scalars, refuse_cell
from graphmill.ingest.scaling import Moments
from graphmill.ingest.table_file import TableFile
from graphmill.store.artifacts import Facts

MOST_VALUES, MOST_TRACKED = 200, 20_000
"""Of a category: those that get a feature, and those beyond which it is free text."""
FEW_NUMBERS = 20


def _kind(column: pl.Series) -> str:
    """From a sample. A column of "numbers" may still turn out to be text."""
    dtype = column.dtype
    if dtype.is_nested():
        inner = getattr(dtype, "inner", dtype)
        return (
            "vector" if (inner.is_numeric() or inner == pl.Boolean) and column.count() else "other"
        )
    if dtype in (pl.Date, pl.Datetime):
        return "date"
    if dtype == pl.Binary or dtype == pl.Object:
        return "other"
    if (
        dtype.is_numeric()
        or dtype == pl.Boolean
        or column.head(4).cast(pl.String).cast(pl.Float64, strict=False).count()
    ):
        return "numbers"
    text = as_text(column).drop_nulls()
    if len(text) and text.str.contains(DATE).mean() > 0.9:  # type: ignore[operator]
        return "date"
    spelled = text.str.contains(
        r"^[-+]?\d{1,3}([\s,.]\d{3})*([.,]\d+)?$|^[-+]?\d+,\d+([eE][-+]?\d+)?$"
    )
    if len(text) and text.str.contains(VECTOR).all() and not spelled.all():
        return "vector"
    return "numbers"


class Profile:
    def __init__(
        self, table: TableFile, sample: pl.DataFrame, scale: bool | None, asked: bool
    ) -> None:
        """`sample` has the columns that may be features. If the user `asked` for them, none is dropped."""
        self._table, self._scale, self._asked = table, scale, asked
        kinds = {column.name: _kind(column) for column in sample}
        self.left_out = {
            name: "neither numbers nor text" for name, kind in kinds.items() if kind == "other"
        }
        self._dates = [name for name, kind in kinds.items() if kind == "date"]
        self._scalars = [name for name, kind in kinds.items() if kind in ("numbers", "date")]
        self._widths = {
            name: max(map(len, as_lists(sample[name].head(4096)).drop_nulls().head(1)), default=0)
            or max(map(len, as_lists(sample[name]).drop_nulls()))
            for name, kind in kinds.items()
            if kind == "vector"
        }
        self._strays = (
            read_scalars(sample[self._scalars], self._dates, table, 0)[1] if self._scalars else {}
        )
        self._texts: dict[str, Counter[str]] = {}
        self.begin_again()

    @property
    def columns(self) -> list[str]:
        return [*self._scalars, *self._widths, *self._texts]

    @property
    def misread(self) -> bool:
        """Whether some of what was taken as numbers has turned out to be text."""
        return bool(self._strays)

    def begin_again(self) -> None:
        self._texts = {name: Counter() for name in [*self._texts, *self._strays]}
        self._scalars = [name for name in self._scalars if name not in self._strays]
        self._dates, self._strays = [name for name in self._dates if name not in self._strays], {}
        self._moments, self._rows = Moments(len(self._scalars)), 0
        self._vectors = {name: Moments(width) for name, width in self._widths.items()}

    def add(self, first: int, frame: pl.DataFrame) -> None:
        self._rows += len(frame)
        if self._scalars:
            values, strays = read_scalars(frame[self._scalars], self._dates, self._table, first)
            self._strays |= strays
            self._moments.add(values)
            if np.isinf(self._moments.largest).any():
                row, at = np.argwhere(np.isinf(values))[0].tolist()
                raise refuse_cell(
                    self._table, first, row, frame[self._scalars[at]], "a finite number"
                )
        for name, moments in self._vectors.items():
            moments.add(as_vectors(frame[name], self._widths[name], self._table, first))
        for name, counts in self._texts.items():
            if len(counts) <= MOST_TRACKED or self._asked:
                found = (
                    as_categories(frame[name], self._table)
                    .drop_nulls()
                    .alias("value")
                    .value_counts()
                )
                counts.update(
                    {
                        value: n
                        for value, n in found.rows()
                        if value in counts or len(counts) <= MOST_TRACKED
                    }
                )

    def _check_not_mistyped(self, name: str, counts: Counter[str]) -> None:
        """Many numbers or dates with a few words among them are no category."""
        values = pl.Series(name, list(counts), pl.String)
        for dates in ([], [name])[: 1 + values.str.contains(DATE).any()]:
            numbers = read_scalars(values.to_frame(), dates, self._table, 0)[0][:, 0]
            known = ~np.isnan(numbers)
            rows = np.array(list(counts.values()))
            varied = known.sum() > FEW_NUMBERS or (numbers[known] % 1).any()
            if varied and rows[known].sum() > 0.9 * rows.sum():
                for first, frame in self._table.batches([name]):
                    for row in read_scalars(frame[[name]], dates, self._table, first)[1].values():
                        raise refuse_cell(
                            self._table, first, row, frame[name], "a date" if dates else "a number"
                        )

    def _category(self, name: str, counts: Counter[str], final: bool) -> list[Facts]:
        if final and not self._asked:
            self._check_not_mistyped(name, counts)
        if (len(counts) > MOST_TRACKED or 2 * len(counts) > counts.total()) and not self._asked:
            self.left_out[name] = "nearly every row has its own text"
            return []
        if len(counts) == 1 and counts.total() == self._rows:
            self.left_out[name] = "one value"
            return []
        values = sorted(sorted(counts, key=lambda each: (-counts[each], each))[:MOST_VALUES])
        return [
            {
                "kind": "category",
                "columns": [name],
                "width": len(values),
                "values": values,
                "of": len(counts),
            }
        ]

    def encoders(self, final: bool = True) -> list[Facts]:
        found: list[Facts] = []
        self.left_out = {
            name: why for name, why in self.left_out.items() if name not in self.columns
        }
        self.left_out |= {
            name: "empty"
            for name, n in zip(self._scalars, self._moments.counts, strict=True)
            if not n
        }
        if len(kept := np.flatnonzero(self._moments.counts)):
            names = [self._scalars[i] for i in kept]
            missing = np.flatnonzero(self._moments.counts[kept] < self._rows).tolist()
            dates = [name for name in self._dates if name not in self.left_out]
            found.append(
                {
                    "kind": "numbers",
                    "columns": names,
                    "width": len(names),
                    "dates": dates,
                    "missing": missing,
                }
                | self._moments.scaler(self._scale, kept)
            )
        for name, moments in self._vectors.items():
            missing = [0] * bool(moments.counts[0] < self._rows)
            found.append(
                {
                    "kind": "vector",
                    "columns": [name],
                    "width": self._widths[name],
                    "missing": missing,
                }
                | moments.scaler(self._scale)
            )
        return found + [
            each
            for name, counts in self._texts.items()
            for each in self._category(name, counts, final)
        ]
