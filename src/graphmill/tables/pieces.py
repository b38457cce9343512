"""Divides a table into pieces, so that a later reading can skip those that have not changed.

A piece is a Parquet part, or a range of a text file's bytes. Any other table is one piece.
"""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import PurePath

from graphmill.tables.facts import Coverage, PieceFacts


@dataclass
class RowTally:
    """Counts the rows that one pass over a table, or over a piece of it, has met so far."""

    parsed: int = 0
    """The rows that the parser cut into cells."""
    unparsed: Counter[str] = field(default_factory=Counter)
    """This counts, by reason, the lines that the parser passed over."""
    dropped: Counter[str] = field(default_factory=Counter)
    """This counts, by reason, the parsed rows that hold no data."""

    @property
    def rows(self) -> int:
        return self.parsed - self.dropped.total()

    def __add__(self, other: "RowTally") -> "RowTally":
        return RowTally(
            self.parsed + other.parsed, self.unparsed + other.unparsed, self.dropped + other.dropped
        )


@dataclass
class Piece:
    name: str = ""
    """This is a Parquet part's path within its folder."""
    checksum: str = ""
    span: tuple[int, int] | None = None
    """For a piece of a text file, this is its first byte and its length."""
    was: range | None = None
    """These are the rows that it had in the earlier reading, or that the piece which it replaces had."""
    known: bool = False
    """Whether it is unchanged since the earlier reading."""
    tally: RowTally = field(default_factory=RowTally)

    def facts(self) -> PieceFacts:
        tally = self.tally
        return {
            "name": self.name,
            "checksum": self.checksum,
            "parsed": tally.parsed,
            "unparsed": dict(+tally.unparsed),
            "dropped": dict(+tally.dropped),
        }


def tally_of(piece: PieceFacts) -> RowTally:
    return RowTally(piece["parsed"], Counter(piece["unparsed"]), Counter(piece["dropped"]))


def pieces_of(earlier: Coverage) -> list[Piece]:
    """Return the pieces of an earlier reading, all of them known."""
    pieces, first = [], 0
    for each in earlier["pieces"]:
        tally = tally_of(each)
        was = range(first, first + tally.rows)
        first = was.stop
        pieces.append(Piece(each["name"], each["checksum"], None, was, True, tally))
    return pieces


def arranged(parts: list[Piece], sizes: list[int], earlier: list[Piece]) -> list[Piece]:
    """Order `parts` as the `earlier` ones were, new ones last, and set their `was`, `known` and `tally`.

    A part is recognized by its content, whatever it is called now. One that has changed stands where
    its namesake stood or, since Spark renames what it rewrites, where one of its folder and size did.
    """
    places, free = dict[int, int](), dict(enumerate(earlier))
    marks = (
        lambda piece, _: (piece.name, piece.checksum),
        lambda piece, _: (PurePath(piece.name).parent, piece.checksum),
        lambda piece, _: piece.name,
        lambda piece, size: (PurePath(piece.name).parent, size),
    )
    for mark in marks:
        waiting = dict[object, list[int]]()
        for place, old in reversed(free.items()):
            waiting.setdefault(mark(old, old.tally.parsed), []).append(place)
        for i, part in enumerate(parts):
            if i not in places and (found := waiting.get(mark(part, sizes[i]))):
                old = free.pop(places.setdefault(i, found.pop()))
                part.was, part.known = old.was, part.checksum == old.checksum
                part.tally = old.tally if part.known else RowTally()
    return [parts[i] for i in sorted(range(len(parts)), key=lambda i: places.get(i, len(earlier)))]
