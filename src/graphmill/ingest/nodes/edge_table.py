"""Reads an edge table's rows as pairs of node numbers, with any times. It writes no file.

A row whose end matches no node is refused by the end of the pass, or dropped if the user asks.
The first pass also fills any `EdgeHistory` that was given to `watch`.
"""

from collections.abc import Iterator, Sequence
from contextlib import nullcontext, suppress

import numpy as np
import polars as pl

from graphmill.graph.snapshot import ALWAYS, NEVER
from graphmill.ingest.facts import EdgeTableFacts
from graphmill.ingest.ids.name_index import NameIndex
from graphmill.ingest.ids.reading import normal_ids, read_ids
from graphmill.ingest.ids.spellings import Spellings
from graphmill.ingest.nodes.column_roles import edge_columns, open_table
from graphmill.ingest.nodes.edge_history import EdgeHistory
from graphmill.ingest.nodes.reader import Description, UnknownEnds
from graphmill.ingest.source import NO_TIME, NodeSource
from graphmill.ingest.splits.time_column import TimeColumn, row_time
from graphmill.ingest.times.timeline import are_strays
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import ahead
from graphmill.store.inputs import InputFile
from graphmill.tables.row_counts import COMMENTS, REPEATS, UNKNOWN
from graphmill.tables.table_file import TableFile, quoted
from graphmill.tables.text_file import TextFile
from graphmill.tables.text_layout import MARKED, WHITESPACE

MOST_LOST = 1 << 21
FIRST_ROWS = 1024


class EdgeTable:
    """Call `settle` once the nodes are read. Each call of `batches` is then one pass over the file."""

    def __init__(self, source: NodeSource, nodes: TableFile, id_column: str) -> None:
        self._options, self._nodes, self._id = source.options, nodes, id_column
        self.table = table = open_table(source.files["edges"], source.options, of_edges=True)
        self.ends, self._notes = edge_columns(table, source.options), list[str]()
        self.time: TimeColumn | None = None
        self.history: EdgeHistory | None = None
        self._node_times: Array | None = None
        self._is_watched = False
        self.continues = False
        """Whether `batches` gives only the edges that were added since an earlier reading."""
        self._before, self._lost_before = (0, 0), [np.empty(0, np.uint64)]
        self._lost: list[Array] | None = None
        self._respelled, self._example = 0, ""

    def settle(self, index: NameIndex, spellings: Spellings, time: TimeColumn | None) -> list[str]:
        """Find the ends, and any column of times. Call this once the nodes and their `time` are read."""
        self._index, self._spellings, self._must_have_times = index, spellings, bool(time)
        self._node_unit = time.unit if time else None
        self.ends = ends = self.ends or self._settle_header()
        name = self.table.find(time.name) if time else None
        if not name and self._options.time_column != NO_TIME:
            name = self._found_time(ends)
        self.time = TimeColumn(self.table, name, time.clock if time else None) if name else None
        return ends

    def _found_time(self, ends: list[str]) -> str | None:
        table = self.table
        others = [each for each in table.columns if each not in ends and table.has_header]
        for _, frame in table.batches(others, FIRST_ROWS) if others else ():
            columns = [frame[name][:FIRST_ROWS] for name in others]
            with nullcontext() if self._must_have_times else suppress(InputError):
                return row_time(columns, table)
            break
        return None

    def drop_index(self) -> None:
        del self._index, self._spellings

    def watch(self, history: EdgeHistory, node_times: Array | None) -> None:
        """Have the first pass fill a history. An edge without a column of times is as new as its ends."""
        self.history, self._node_times = history, node_times

    def track(self, file: InputFile, earlier: EdgeTableFacts | None, lost: Array | None) -> None:
        """Continue an `earlier` reading if rows were only added. `lost` is what its `lost_ends` returned."""
        earlier = None if earlier and earlier["respelled"] else earlier
        self.table.continue_from(file, earlier["coverage"] if earlier else None)
        if earlier and self.table.only_added:
            if self.time:
                self.time.clock = earlier["clock"]
            self.continues, self._before = True, (earlier["unknown"], earlier["comments"])
            if lost is not None:
                self._lost_before = [lost]
            elif any(self._before):
                self._lost_before = []

    def facts(self) -> EdgeTableFacts:
        return {
            "coverage": self.table.coverage(),
            "unknown": self._unknown.count,
            "comments": self._comments,
            "respelled": self._respelled,
            "clock": self.time.clock if self.time else None,
        }

    def lost_ends(self) -> Array | None:
        """Return the hashes of the ends that named no node, if the edges were read and those were few."""
        return np.unique(np.concatenate(self._lost)) if self._lost else None

    def _note_lost(self, names: pl.Series) -> None:
        if self._lost and sum(map(len, self._lost)) < MOST_LOST:
            self._lost.append(np.unique(self._index.hashes(names)))
        else:
            self._lost = None

    def _settle_header(self) -> list[str]:
        """Decide on the header. A first line without usual names is an edge if it is like the others."""
        table = self.table
        assert isinstance(table, TextFile)
        names = normal_ids(pl.Series(table.first_line[:2]))
        known, evidence = self._index.rows(names) >= 0, table.header_evidence
        if not (known.any() or evidence):
            known = self._spellings.rows(names) >= 0
        table.use_header(not known.all() if evidence > 0 else not (known.any() or evidence))
        table.sure_of_header = True
        if not table.has_header:
            self._notes.append(
                f"The first line of {table.path.name} was read as an edge. If it is a header, pass --header."
            )
        return edge_columns(table, self._options) or []

    def _cause(self, lost: pl.Series) -> str:
        """Guess why most ends are unknown, from the first batch that has any."""
        if not len(lost := lost.drop_nulls().unique(maintain_order=True).head(1000)):
            return ""
        others = [each for each in self._nodes.columns if each != self._id][:100]
        matched = dict[str, set[str]]()
        for _, frame in self._nodes.batches(others) if others else ():
            for column in (frame[name] for name in others):
                if not column.dtype.is_nested() and column.dtype != pl.Binary:
                    names = read_ids(column, self._nodes)
                    hits = names.filter(names.is_in(lost.implode()))
                    matched.setdefault(column.name, set()).update(hits)
        best = max(matched, key=lambda name: len(matched[name]), default=None)
        if best and 2 * len(matched[best]) > len(lost):
            return (
                f"Most edge ends match column {quoted(best)} of {self._nodes.path.name}, "
                f"not {quoted(self._id)}. Pass --id-column {best}."
            )
        return ""

    def _comments_among(self, sources: pl.Series, pairs: NodeIds) -> Array:
        """Return a mask of an edge list's comments. `#a b` is an edge if `#a` is a node."""
        if not (isinstance(self.table, TextFile) and self.table.delimiter == WHITESPACE):
            return np.zeros(len(pairs), bool)
        marked = sources.str.contains(MARKED).to_numpy() & (pairs[:, 0] < 0)
        struck_out = self._index.rows(sources.str.strip_chars_start("#%/")) >= 0
        return marked & (struck_out | (pairs[:, 1] < 0))  # type: ignore[no-any-return]

    def _rows(self, names: pl.Series, end: str) -> NodeIds:
        exact = self._index.rows(names)
        where = f"{self.table.path.name}, column {end}"
        rows, notes = self._spellings.complete(names, exact, where)
        if notes:
            self._respelled += int((rows != exact).sum())
            self._example = self._example or notes[0].partition(" For example, ")[2]
        return rows

    def _times(self, first: int, frame: pl.DataFrame, pairs: NodeIds) -> Array | None:
        """Return the edges' own times, if any. The first pass fills the history; later ones blank strays."""
        times, column, history = None, self.time, self.history
        if column:  # if the nodes have no times, these serve only the checks, so none is refused
            with nullcontext() if self._must_have_times else suppress(InputError):
                times = column.read(frame[column.name], first)
        if history and not self._is_watched:
            if times is None and self._node_times is not None:
                ends = np.where(pairs < 0, NEVER, self._node_times[pairs])
                latest = np.where(ends == NEVER, ALWAYS, ends).max(axis=1)
                history.add(first, frame, pairs, np.where(latest == ALWAYS, NEVER, latest))
            elif times is not None:
                history.add(first, frame, pairs, times)
        elif history and times is not None:
            times = np.where(are_strays(times, history.span), NEVER, times)
        return times if column and column.clock else None

    def batches(
        self, columns: Sequence[str] = ()
    ) -> Iterator[tuple[int, pl.DataFrame, Array, NodeIds, Array | None]]:
        """Yield each batch's first row, its cells, a mask of its edges, their pairs, and any times."""
        ends, table, drop = self.ends or [], self.table, self._options.unknown_nodes == "drop"
        self._unknown = unknown = UnknownEnds(table.path, drop, self._before[0])
        self._comments, self._lost = self._before[1], [*self._lost_before]
        self._respelled, watching = 0, None if self._is_watched else self.history
        wanted = [*ends, *([self.time.name] if self.time else []), *columns]
        wanted += watching.columns if watching else []
        skipped = table.known_rows if self.continues else 0
        with Bar("read edges", max(1, table.rows_estimate() - skipped)) as bar:
            for first, frame in ahead(table.batches(wanted, skip_known=self.continues)):
                names = [read_ids(frame[name], table, null_words=False) for name in ends]
                pairs = np.column_stack(list(map(self._rows, names, ends)))
                lost = (pairs[:, 0] < 0) | (pairs[:, 1] < 0)
                comments = self._comments_among(names[0], pairs) if lost.any() else lost
                if (lost & ~comments).any() and not unknown.first:
                    row, side = (int(i) for i in np.argwhere((pairs < 0) & ~comments[:, None])[0])
                    name, nodes = names[side][row], self._nodes.path.name
                    problem = "is empty" if name is None else f"{quoted(name)} is not in {nodes}"
                    unknown.first = f"{table.place(first + row)}: {ends[side]} {problem}"
                    by_end = (each.filter(pairs[:, i] < 0) for i, each in enumerate(names))
                    strays = pl.concat(list(by_end))
                    if len(strays) >= len(frame) and (cause := self._cause(strays)):
                        raise InputError(f"{unknown.first}.\n{cause}")
                for side in (0, 1) if lost.any() else ():
                    self._note_lost(names[side].filter(pairs[:, side] < 0))
                self._comments += int(comments.sum())
                unknown.count += int((lost & ~comments).sum())
                times = self._times(first, frame, pairs)
                if lost.any():
                    pairs, times = pairs[~lost], None if times is None else times[~lost]
                yield first, frame, ~lost, pairs, times
                bar.advance(len(frame))
        unknown.settle()
        if watching:
            watching.finish(self.time.unit if self.time else self._node_unit)
            self._is_watched = True

    def describe(self, distinct: int, repeated: int, used: list[str]) -> Description:
        table, unknown = self.table, self._unknown
        roles = dict(zip(self.ends or (), ("source", "target"), strict=False))
        roles |= {self.time.name: "time"} if self.time and self.time.name not in used else {}
        respelled = (
            f"{self._respelled:,} ends in {table.path.name} are spelled otherwise in "
            f"{self._nodes.path.name}, and are joined to those nodes. For example, {self._example}"
        )
        roles = dict.fromkeys(used, "averaged over each node's edges") | roles
        left_out = {COMMENTS: self._comments, UNKNOWN: unknown.count, REPEATS: repeated}
        return Description(
            table.described({name: roles.get(name, "not read") for name in table.columns}),
            table.notes + self._notes + unknown.notes + ([respelled] if self._respelled else []),
            [table.row_count(distinct, left_out)],
        )
