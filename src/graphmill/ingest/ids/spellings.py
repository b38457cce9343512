"""Finds the ids that match no known id as they are written, but do under another spelling.

An exact match always comes first. The rest are compared in a loose form, which has neither letter
case, nor leading zeros, nor the marks that a spreadsheet adds to a number.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from graphmill.graph.pair_lists import find_hashes
from graphmill.ingest.ids.name_index import composed, hash_names
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.tables.cells import first_true, without_zero_fraction
from graphmill.tables.table_file import quoted

Batch = pl.Series | Sequence[pl.Series]
"""A batch has ids as `read_ids` gives them, or a column of them for each part of a longer key."""
UNKNOWN, SEVERAL = -1, -2
MANY = 20
"""If this many known ids differ only in their spelling, then spelling tells ids apart there."""
_ROUNDED = r"^\d[.,]\d{1,5}E\+(1[1-9]|[2-9]\d)$"
"""A spreadsheet shows a number of twelve digits or more like this, and saves what it shows."""


def _without_padding(names: pl.Series) -> pl.Series:
    return names.str.replace_all(r"^[\s'\u{200b}\u{feff}]+|[\s\u{200b}\u{feff}]+$", "")


def _without_number_marks(names: pl.Series) -> pl.Series:
    """Write 12.0, 1,200 and numpy's 1.200000000000000000e+01 as integers."""
    names = without_zero_fraction(names)
    if (grouped := names.str.contains(r"^[1-9]\d{0,2}(,\d{3})+$")).any():
        names = names.str.replace_all(",", "").zip_with(grouped, names)
    if (scientific := names.str.contains(r"^\d\.\d{6,}[eE]\+\d\d$")).any():
        values = names.cast(pl.Float64, strict=False)
        is_whole = (scientific & (values % 1 == 0) & (values < 2**53)).fill_null(False)
        names = values.cast(pl.Int64, strict=False).cast(pl.String).zip_with(is_whole, names)
    return names


def _without_leading_zeros(names: pl.Series) -> pl.Series:
    return names.str.replace(r"^0+([0-9]+)$", "${1}")


_DIFFERENCES: dict[str, Callable[[pl.Series], pl.Series]] = {
    "the spaces or quotes around them": _without_padding,
    "a decimal point or other marks of a number": _without_number_marks,
    "leading zeros": _without_leading_zeros,
    "letter case": lambda names: names.str.to_lowercase(),
}


def loose_form(names: pl.Series) -> pl.Series:
    """Return the form that all spellings of an id have in common."""
    for remove in _DIFFERENCES.values():
        names = remove(names)
    return composed(names)


def refuse_rounded(names: pl.Series, where: str) -> None:
    """Refuse ids that have lost their last digits, since many different ones then look the same."""
    if (row := first_true(names.str.contains(_ROUNDED))) is not None:
        raise InputError(
            f"{where}: {quoted(names[row])} seems to be a long id that a spreadsheet has rounded. "
            "Export the ids again, as text."
        )


def _columns(batch: Batch) -> list[pl.Series]:
    return [batch] if isinstance(batch, pl.Series) else list(batch)


def _joined(columns: Iterable[pl.Series]) -> pl.Series:
    return pl.select(pl.concat_str(list(columns), separator="::")).to_series()


def loose_hashes(batch: Batch) -> Array:
    """Return a hash of each id's loose form."""
    return hash_names(_joined(map(loose_form, _columns(batch))))


def _exact_hashes(columns: list[pl.Series]) -> Array:
    return hash_names(composed(_joined(columns)))


def _shown(parts: Sequence[str]) -> str:
    return quoted(", ".join(parts))


def _difference(given: Sequence[str], known: Sequence[str]) -> str:
    """Name the last difference that must be ignored for two ids to be alike."""
    first, second = pl.Series(given), pl.Series(known)
    for name, remove in _DIFFERENCES.items():
        first, second = remove(first), remove(second)
        if (composed(first) == composed(second)).all():
            return name
    return "their spelling"


def _merged(pieces: list[tuple[Array, NodeIds]]) -> tuple[Array, NodeIds]:
    """Return the distinct hashes of some pieces in ascending order, each with its row."""
    hashes, firsts = np.unique(np.concatenate([each[0] for each in pieces]), return_index=True)
    return hashes, np.concatenate([each[1] for each in pieces])[firsts]


@dataclass(frozen=True)
class Respelled:
    """The ids that were joined to a known one under another spelling."""

    hashes: Array
    """These are the hashes of the ids as they were written, ascending."""
    rows: NodeIds
    """Each is joined to the known id in this row."""
    cells: int = 0
    """This many of the unmatched cells were joined."""
    note: str = ""

    def rows_of_hashes(self, hashes: Array) -> NodeIds:
        """Return the known row of each hash, or -1."""
        return np.append(self.rows, np.int32(UNKNOWN))[find_hashes(self.hashes, hashes)]

    def rows_of(self, batch: Batch) -> NodeIds:
        """Return the known row of each id, or -1. The ids must have been hashed in the default way."""
        return self.rows_of_hashes(_exact_hashes(_columns(batch)))


NONE_RESPELLED = Respelled(np.empty(0, np.uint64), np.empty(0, np.int32))


class Spellings:
    """Indexes the known ids by loose form, in 12 bytes each, but only once an id is unmatched."""

    def __init__(self, known: Callable[[], Iterable[Batch]], table: str) -> None:
        """`known` yields the ids in the order of their rows, and `table` names their file in messages."""
        self._known, self._table = known, table

    @cached_property
    def _index(self) -> tuple[Array, NodeIds, Array]:
        """Return the hashes in ascending order, their rows, and a mask of those that the next repeats."""
        hashes = np.concatenate([np.empty(0, np.uint64), *map(loose_hashes, self._known())])
        rows = np.argsort(hashes).astype(np.int32)
        hashes.sort()
        return hashes, rows, np.append(hashes[1:] == hashes[:-1], False)

    def _known_at(self, row: int) -> list[str]:
        for columns in map(_columns, self._known()):
            if row < len(columns[0]):
                break
            row -= len(columns[0])
        return [each[row] for each in columns]

    def rows(self, batch: Batch) -> NodeIds:
        """Return the row of the one known id that each id is a spelling of, or UNKNOWN or SEVERAL."""
        hashes, rows, repeated = self._index
        places = find_hashes(hashes, loose_hashes(batch))
        found = np.full(len(places), UNKNOWN, np.int32)
        known = places[places >= 0]
        found[places >= 0] = np.where(repeated[known], SEVERAL, rows[known])
        return found

    def _is_chance(self, alike: int, unmatched: int) -> bool:
        """Among ids such as `aB3` and `Ab3`, a new one is often like a known one, and yet is another."""
        hashes, _, repeated = self._index
        if (twins := 2 * int(repeated.sum())) < MANY:
            return False
        return alike < MANY or alike / unmatched < min(0.9, 10 * twins / len(hashes))

    def _refusal(self, given: list[str], where: str) -> InputError:
        hashes, rows, _ = self._index
        at = int(np.searchsorted(hashes, loose_hashes([pl.Series([each]) for each in given])[0]))
        first, second = (self._known_at(int(row)) for row in sorted(rows[at : at + 2]))
        return InputError(
            f"{where}: {_shown(given)} is not in {self._table}, and could be {_shown(first)} or "
            f"{_shown(second)}, which differ only in {_difference(first, second)}. Write it as "
            f"{self._table} does."
        )

    def join(
        self,
        unmatched: Iterable[Batch],
        where: str,
        hashes_of: Callable[[list[pl.Series]], Array] = _exact_hashes,
    ) -> Respelled:
        """Join the ids that have no exact match. One that could be several known ids is refused.

        `where` names their file and column in messages, and `hashes_of` hashes them as they are written.
        """
        pieces, cells, distinct, alike = list[tuple[Array, NodeIds]](), 0, 0, 0
        example: tuple[list[str], int] | None = None
        ambiguous: list[str] | None = None
        for batch in unmatched:
            parts = {str(i): column for i, column in enumerate(_columns(batch))}
            frame = pl.DataFrame(parts).drop_nulls()
            if frame.is_empty():
                continue
            *columns, counts = frame.group_by(frame.columns, maintain_order=True).len()
            for names in columns:
                refuse_rounded(names, where)
            found = self.rows(columns)
            distinct, alike = distinct + len(found), alike + int((found != UNKNOWN).sum())
            for at in np.flatnonzero(found == SEVERAL)[:1].tolist():
                ambiguous = ambiguous or [each[at] for each in columns]
            if len(joined := np.flatnonzero(found >= 0)):
                columns = [each.gather(joined) for each in columns]
                example = example or ([each[0] for each in columns], int(found[joined[0]]))
                pieces.append((hashes_of(columns), found[joined]))
                if sum(len(each[0]) for each in pieces) > 2 * len(pieces[0][0]):
                    pieces = [_merged(pieces)]
                cells += int(counts.gather(joined).sum())
        if not alike or self._is_chance(alike, distinct):
            return NONE_RESPELLED
        if ambiguous:
            raise self._refusal(ambiguous, where)
        assert example
        given, known = example[0], self._known_at(example[1])
        hashes, rows = _merged(pieces)
        note = (
            f"{where}: {len(rows):,} ids are spelled otherwise in {self._table}, and are joined to "
            f"those. For example, {_shown(given)} is {_shown(known)}: they differ only in "
            f"{_difference(given, known)}."
        )
        return Respelled(hashes, rows, cells, note)

    def complete(self, names: pl.Series, rows: NodeIds, where: str) -> tuple[NodeIds, list[str]]:
        """Return a copy of `rows`, an exact lookup of `names`, with its -1s filled in; and any note."""
        lost = np.flatnonzero(rows == UNKNOWN)
        if not len(lost) or not (found := self.join([names.gather(lost)], where)).cells:
            return rows, []
        rows = rows.copy()
        rows[lost] = found.rows_of(names.gather(lost))
        return rows, [found.note]
