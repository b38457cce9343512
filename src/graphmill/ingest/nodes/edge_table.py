"""An edge table's rows as pairs of node numbers, and why they do not match, where they do not."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from graphmill.ingest.facts import EdgeTableFacts
from graphmill.ingest.ids.name_index import NameIndex
from graphmill.ingest.nodes.column_roles import edge_columns, open_table
from graphmill.ingest.nodes.reader import Description, UnknownEnds
from graphmill.ingest.source import NodeSource
from graphmill.ingest.sources.cells import as_names, without_zero_fraction
from graphmill.ingest.sources.row_counts import COMMENTS, REPEATS, UNKNOWN
from graphmill.ingest.sources.table_file import TableFile, quoted
from graphmill.ingest.sources.text_file import TextFile
from graphmill.ingest.sources.text_layout import MARKED, WHITESPACE
from graphmill.ingest.splits.times import as_times
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import ahead
from graphmill.store.inputs import InputFile

MOST_LOST = 1 << 21
_SPELLINGS: dict[str, Callable[[pl.Series], list[pl.Series]]] = {
    "one file writes ids with a decimal point, as 7.0, and the other as 7. Save both as integers": (
        lambda names: [without_zero_fraction(names), names + ".0", names + ",0"]
    ),
    "one file has lost its ids' leading zeros, as spreadsheets drop them. Save both as text": (
        lambda names: [
            names.str.strip_chars_start("0"),
            *(names.str.zfill(n) for n in range(2, 20)),
        ]
    ),
    "the files differ in the ids' letter case. Write them alike": (
        lambda names: [names.str.to_lowercase(), names.str.to_uppercase(), names.str.to_titlecase()]
    ),
}


class EdgeTable:
    def __init__(self, source: NodeSource, nodes: TableFile, id_column: str) -> None:
        self._options, self._nodes, self._id = source.options, nodes, id_column
        self.table = table = open_table(source.files["edges"], source.options, of_edges=True)
        self.ends, self._notes = edge_columns(table, source.options), list[str]()
        self.time = table.find(source.options.time_column or "")
        self.continues = False
        """Whether `batches` gives only the edges that were added since an earlier reading."""
        self._before, self._lost_before = (0, 0), [np.empty(0, np.uint64)]
        self._lost: list[Array] | None = None

    def track(
        self, file: InputFile, index: NameIndex, earlier: EdgeTableFacts | None, lost: Array | None
    ) -> None:
        """Go on from an `earlier` reading if rows were only added. `lost` has its `lost_ends`."""
        self.settled_ends(index)
        self.table.continue_from(file, earlier["coverage"] if earlier else None)
        if earlier and self.table.only_added:
            self.continues, self._before = True, (earlier["unknown"], earlier["comments"])
            self._lost_before = (
                [lost] if lost is not None else [] if any(self._before) else self._lost_before
            )

    def facts(self) -> EdgeTableFacts:
        counts = self._unknown.count, self._comments
        return {"coverage": self.table.coverage(), "unknown": counts[0], "comments": counts[1]}

    def lost_ends(self) -> Array | None:
        """Return the hashes of the ends that named no node, if the edges were read and those were few."""
        return np.unique(np.concatenate(self._lost)) if self._lost else None

    def _note_lost(self, index: NameIndex, names: pl.Series) -> None:
        if self._lost and sum(map(len, self._lost)) < MOST_LOST:
            self._lost.append(np.unique(index.hashes(names)))
        else:
            self._lost = None

    def _settle_header(self, index: NameIndex) -> list[str]:
        """Decide on the header. A first line without usual names is an edge if it names a node."""
        table = self.table
        assert isinstance(table, TextFile)
        table.use_header(bool((index.rows(pl.Series(table.first_line[:2])) < 0).all()))
        table.sure_of_header, self.time = True, table.find(self._options.time_column or "")
        if not table.has_header:
            self._notes.append(
                f"The first line of {table.path.name} was read as an edge. If it is a header, pass --header."
            )
        return edge_columns(table, self._options) or []

    def _cause(self, index: NameIndex, lost: pl.Series, most: bool) -> str:
        """Guess why ends are unknown, from the first batch that has any."""
        lost = lost.drop_nulls().unique(maintain_order=True).head(1000)
        for cause, respell in _SPELLINGS.items() if len(lost) else ():
            if np.any([index.rows(each) >= 0 for each in respell(lost)], axis=0).mean() > 0.5:
                return f"It seems that {cause}."
        if not (most and len(lost)):
            return ""
        others = [each for each in self._nodes.columns if each != self._id][:100]
        matched = dict[str, set[str]]()
        for _, frame in self._nodes.batches(others) if others else ():
            for column in (frame[name] for name in others):
                if not column.dtype.is_nested() and column.dtype != pl.Binary:
                    names = as_names(column, self._nodes)
                    matched.setdefault(column.name, set()).update(
                        names.filter(names.is_in(lost.implode()))
                    )
        best = max(matched, key=lambda name: len(matched[name]), default=None)
        if best and 2 * len(matched[best]) > len(lost):
            return (
                f"Most edge ends match column {quoted(best)} of {self._nodes.path.name}, "
                f"not {quoted(self._id)}. Pass --id-column {best}."
            )
        return ""

    def _comments_among(self, sources: pl.Series, pairs: NodeIds, index: NameIndex) -> Array:
        """Return a mask of an edge list's comments. `#a b` is an edge if `#a` is a node."""
        if not (isinstance(self.table, TextFile) and self.table.delimiter == WHITESPACE):
            return np.zeros(len(pairs), bool)
        marked = sources.str.contains(MARKED).to_numpy() & (pairs[:, 0] < 0)
        struck_out = index.rows(sources.str.strip_chars_start("#%/")) >= 0
        return marked & (struck_out | (pairs[:, 1] < 0))  # type: ignore[no-any-return]

    def settled_ends(self, index: NameIndex) -> list[str]:
        self.ends = self.ends or self._settle_header(index)
        return self.ends

    def batches(
        self, index: NameIndex, columns: Sequence[str] = ()
    ) -> Iterator[tuple[int, pl.DataFrame, Array, NodeIds, Array | None]]:
        """Yield each batch's first row, its cells, a mask of its edges, their pairs, and any times."""
        ends, table, drop = (
            self.settled_ends(index),
            self.table,
            self._options.unknown_nodes == "drop",
        )
        self._unknown = unknown = UnknownEnds(table.path, drop, self._before[0])
        self._comments, self._lost = self._before[1], [*self._lost_before]
        wanted = [*ends, *filter(None, [self.time]), *columns]
        with Bar(
            "read edges", max(1, table.rows_estimate() - table.known_rows * self.continues)
        ) as bar:
            for first, frame in ahead(table.batches(wanted, skip_known=self.continues)):
                names = [as_names(frame[name], table) for name in ends]
                pairs = np.column_stack([index.rows(each) for each in names])
                lost = (pairs[:, 0] < 0) | (pairs[:, 1] < 0)
                comments = self._comments_among(names[0], pairs, index) if lost.any() else lost
                if (lost & ~comments).any() and not unknown.first:
                    row, side = (int(i) for i in np.argwhere((pairs < 0) & ~comments[:, None])[0])
                    name, nodes = names[side][row], self._nodes.path.name
                    problem = "is empty" if name is None else f"{quoted(name)} is not in {nodes}"
                    unknown.first = f"{table.place(first + row)}: {ends[side]} {problem}"
                    strays = pl.concat(
                        [each.filter(pairs[:, i] < 0) for i, each in enumerate(names)]
                    )
                    most = len(strays) >= len(frame)
                    if (most or not unknown.drop) and (cause := self._cause(index, strays, most)):
                        raise InputError(f"{unknown.first}.\n{cause}")
                for side in range(2 * lost.any()):
                    self._note_lost(index, names[side].filter(pairs[:, side] < 0))
                self._comments += int(comments.sum())
                unknown.count += int((lost & ~comments).sum())
                times = as_times(frame[self.time], table, first)[~lost] if self.time else None
                yield first, frame, ~lost, pairs[~lost] if lost.any() else pairs, times
                bar.advance(len(frame))
        unknown.settle()

    def describe(self, distinct: int, repeated: int, used: list[str]) -> Description:
        table, unknown = self.table, self._unknown
        roles = dict(zip(self.ends or (), ("source", "target"), strict=False)) | {self.time: "time"}
        roles = dict.fromkeys(used, "averaged over each node's edges") | roles
        left_out = {COMMENTS: self._comments, UNKNOWN: unknown.count, REPEATS: repeated}
        return Description(
            table.described({name: roles.get(name, "not read") for name in table.columns}),
            table.notes + self._notes + unknown.notes,
            [table.row_count(distinct, left_out)],
        )
