"""Describes what an example sees of a database, as plain records that a model keeps. It loads no kernel.

A view is a tree of visits along links. The sampler turns it into blocks, which are matrices of encoded
rows, and each block's columns are listed as spans.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise, starmap
from typing import TYPE_CHECKING, Literal, NamedTuple, NotRequired, TypedDict

if TYPE_CHECKING:
    from graphmill.runtime.arrays import Array, NodeIds

RECENT_DAYS = 1, 7, 30, 90, 365
"""An entity's history counts its rows in each of these spans."""
CALENDAR = 4
"""The hour of the day and the day of the week each take a sine and a cosine."""
OUTLYING = 3
"""A vector's column is scaled down if its spread is this many times that of nine in ten others."""

Gates = dict[str, tuple[str, int]]
"""Each column is seen only so long after the date in another column or, under "", its row's time."""


class Mask(TypedDict):
    """What examples must not see of a table. Links are named among the columns."""

    left_out: list[str]
    known_after: Gates
    unlisted: list[str]
    """These links may be followed from a row, but not back to all the rows that have them."""
    lag: int
    """Its rows are seen this much later than their times say."""


class TableEncoder(TypedDict):
    timed: bool
    numbers: dict[str, tuple[float, float, bool]]
    """Each has its center, its scale, and whether an empty cell is flagged."""
    dates: list[str]
    categories: dict[str, list[int]]
    """Each has the hashes of the values that get a column."""
    shares: NotRequired[dict[str, list[float]]]
    """Each of those values is in this share of the rows."""
    vectors: dict[str, tuple[int, float]]
    """Each has its width, and the factor that gives it a usual length."""
    known_after: NotRequired[Gates]
    lag: NotRequired[int]


class Visit(TypedDict):
    """A step along one link, with the steps that go on from it.

    root     the example's own row
    join     the one row that a link leads to; its columns lie beside those of the row that has the link
    mean     the mean of the rows that link here, for each of `rows`
    history  a mean from the example's own row, with counts of its recent rows
    branch   the rows that link here, each with a row of its own in a further block
    """

    kind: Literal["root", "join", "mean", "history", "branch"]
    table: str
    link: str
    rows: list[int]
    next: list["Visit"]


class ViewFacts(TypedDict):
    encoders: dict[str, TableEncoder]
    root: Visit
    calendar: bool
    """Whether the root's block ends with the hour and the weekday of the example."""
    periods: NotRequired[int]
    """If it forecasts several, the root's block ends with the period, as a number and as flags."""


def subjects_of(view: ViewFacts, rows: "NodeIds", periods: "Array | int") -> "Array":
    """Return what the sampler takes for these rows of the entity, asked about these periods from 0."""
    return rows.astype("int64") * view["periods"] + periods if "periods" in view else rows


class Span(NamedTuple):
    """Some neighboring columns of a block, which come from one column of a table."""

    table: str
    column: str
    kind: Literal["seen", "number", "category", "vector"]
    width: int
    link: str = ""
    """The last link on the way to the row is named as `table.column`. The example's own row has none."""


def spans_of(table: str, encoder: TableEncoder) -> list[Span]:
    """List the columns of one encoded row. The first says that the row is seen."""
    numbers, categories = encoder["numbers"].items(), encoder["categories"].items()
    return [
        Span(table, "", "seen", 1),
        *([Span(table, "(age)", "number", 1)] if encoder["timed"] else []),
        *(Span(table, name, "number", 2 if gaps else 1) for name, (_, _, gaps) in numbers),
        *(Span(table, name, "number", 2) for name in encoder["dates"]),
        *(Span(table, name, "category", len(codes)) for name, codes in categories),
        *(Span(table, name, "vector", width) for name, (width, _) in encoder["vectors"].items()),
    ]


def width_of(spans: list[Span]) -> int:
    return sum(each.width for each in spans)


def with_columns(spans: list[Span]) -> Iterator[tuple[Span, slice]]:
    ends = pairwise(accumulate((span.width for span in spans), initial=0))
    return zip(spans, starmap(slice, ends), strict=True)


def counts_of(visit: Visit, encoders: dict[str, TableEncoder]) -> int:
    """Return how many counts of rows come before a visit's means."""
    has_recent = visit["kind"] == "history" and encoders[visit["table"]]["timed"]
    return 1 + len(RECENT_DAYS) if has_recent else 1


def has_vectors(visit: Visit, rows: int) -> bool:
    """Return whether the mean over `rows` rows has vectors. They are wide, so only the second longest has."""
    return rows == visit["rows"][-2:][0]


def row_spans(
    visit: Visit, encoders: dict[str, TableEncoder], vectors: bool = True, joined_from: str = ""
) -> list[Span]:
    """List the columns of a visited row, followed by those of all that lies beside it."""
    encoded = spans_of(visit["table"], encoders[visit["table"]])
    link = visit["link"] and f"{joined_from or visit['table']}.{visit['link']}"
    spans = [span._replace(link=link) for span in encoded if vectors or span.kind != "vector"]
    for step in visit["next"]:
        if step["kind"] == "join":
            spans += row_spans(step, encoders, True, visit["table"])
        else:
            counts, back = counts_of(step, encoders), f"{step['table']}.{step['link']}"
            spans.append(Span(step["table"], "(count)", "number", counts, back))
            for rows in step["rows"] if step["kind"] != "branch" else ():
                spans += row_spans(step, encoders, has_vectors(step, rows))
    return spans


def _visits(visit: Visit, parent: str) -> Iterator[tuple[Visit, str]]:
    """Yield each visit with the table that holds its link."""
    yield visit, parent if visit["kind"] == "join" else visit["table"]
    for step in visit["next"]:
        yield from _visits(step, visit["table"])


def columns_read(view: ViewFacts) -> dict[str, set[str]]:
    """Return, by table, the columns and links that a view reads."""
    read = dict[str, set[str]]()
    for visit, holder in _visits(view["root"], ""):
        spans = spans_of(visit["table"], view["encoders"][visit["table"]])
        read.setdefault(visit["table"], set()).update(each.column for each in spans)
        read.setdefault(holder, set()).add(visit["link"])
    return read


def read_too_early(view: ViewFacts, masks: dict[str, Mask]) -> list[str]:
    """List as `table.column` what a view sees although the masks hide it."""
    found = []
    for table, columns in columns_read(view).items():
        if mask := masks.get(table):
            gated = view["encoders"][table].get("known_after", {})
            late = [*mask["left_out"], *(name for name in mask["known_after"] if name not in gated)]
            found += [f"{table}.{name}" for name in late if name in columns]
    return found


class ViewBlock(NamedTuple):
    """A matrix with a row for each example, or for each row that a branch reaches."""

    visit: Visit
    owner: int
    """Each of its rows belongs to one of this block's. The root's block has -1."""
    spans: list[Span]


def _branches(visit: Visit) -> Iterator[Visit]:
    for step in visit["next"]:
        yield from [step] if step["kind"] == "branch" else _branches(step)


def blocks_of(view: ViewFacts) -> list[ViewBlock]:
    """List the blocks in the order that the sampler makes them, which puts each after its owner."""
    blocks: list[ViewBlock] = []

    def add(visit: Visit, owner: int) -> None:
        blocks.append(ViewBlock(visit, owner, row_spans(visit, view["encoders"])))
        number = len(blocks) - 1
        for branch in _branches(visit):
            add(branch, number)

    add(view["root"], -1)
    if view["calendar"]:
        blocks[0].spans.append(Span(view["root"]["table"], "(time)", "number", CALENDAR))
    if "periods" in view:
        blocks[0].spans.append(
            Span(view["root"]["table"], "(period)", "number", 1 + view["periods"])
        )
    return blocks
