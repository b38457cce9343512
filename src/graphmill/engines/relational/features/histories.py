"""Gathers the lists that examples read, in pieces that fit the processor's cache, and summarizes them."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from graphmill.engines.relational.features import kernels
from graphmill.engines.relational.features.facts import Feature, Formula, History, Step
from graphmill.engines.relational.features.formulas import evaluate
from graphmill.engines.relational.features.neighborhoods import neighborhood_codes
from graphmill.engines.relational.features.reading import Reader, RowSet, take
from graphmill.runtime.arrays import Array, NodeIds, Rows, cut_by_cost, offsets_of
from graphmill.runtime.threads import for_each, thread_count
from graphmill.sampling.temporal.mapped import RowSource

PIECE_ROWS, LEAST_PIECE, EXAMPLE_ROWS = 1 << 17, 1 << 14, 4
"""A piece has about this many rows, of which an example counts as a few."""
_STATISTICS = *kernels.STATISTICS, "distinct", "decayed"


class Asked(NamedTuple):
    """Examples in the order of the row that owns their list, and then of their cutoffs."""

    owners: NodeIds
    cutoffs: Array
    places: Array
    """Each has this row of the output."""


class Trace(NamedTuple):
    """The rows of a table that went into one column of one example, with their values."""

    column: int
    table: str
    rows: NodeIds
    times: Array
    values: Array


@dataclass(frozen=True)
class _Piece:
    """Some groups, as `kernels` describes them, with their records."""

    rows: Array
    examples: Array
    records: Array
    known: Array

    def sorted_by(self, known: Array) -> "_Piece":
        order = kernels.order_within(self.rows, known)
        return _Piece(self.rows, self.examples, take(RowSource(self.records), order), known[order])


def lists_of(history: History) -> tuple[Step, ...]:
    return tuple(step for step in history.route if step.kind == "list")


class HistorySummaries:
    """Computes the features of one history. They are given by their columns in the output."""

    def __init__(self, reader: Reader, history: History, features: dict[int, Feature]) -> None:
        self._reader, self._history, self._lists = reader, history, lists_of(history)
        self.route = history.route[: -len(self._lists)]
        """This leads to the row that owns the list."""
        self._lengths = [at for at, each in features.items() if each.statistic == "length"]
        ends = sorted({end for each in features.values() for end in each.window} - {0})
        spans, wanted = [0, *ends], dict[tuple[bool, Formula], list[list[int]]]()
        for at, each in features.items():
            if each.statistic != "length":
                is_distinct = each.statistic == "distinct"
                statistic = _STATISTICS.index(each.statistic)
                row = [statistic, *map(spans.index, each.window), at]
                wanted.setdefault((is_distinct, each.formula), []).append(row)
        self._spans = np.array(spans, np.int64)
        self._wanted = {key: np.array(rows, np.int32) for key, rows in wanted.items()}

    def fill(self, asked: Asked, out: Rows, traces: list[Trace] | None) -> None:
        _, table, link = self._lists[0]
        source, firsts, ends = self._reader.known_lists(table, link, asked.owners, asked.cutoffs)
        for column in self._lengths:
            out[asked.places, column] = ends - firsts
        if not self._wanted:
            return
        # A group starts at a whole block, so an example's sums do not depend on which others are asked.
        starts = firsts + ((ends - firsts) // self._history.block - 1).clip(0) * self._history.block
        is_new = (starts[1:] != starts[:-1]) | (asked.owners[1:] != asked.owners[:-1])
        examples = np.concatenate([[0], np.flatnonzero(is_new) + 1, [len(starts)]])
        starts = starts[examples[:-1]]
        lengths = ends[examples[1:] - 1] - starts
        costs = offsets_of(lengths) + EXAMPLE_ROWS * examples

        def work(groups: tuple[int, int]) -> None:
            rows = offsets_of(lengths[slice(*groups)])
            records = take(source, kernels.spread_out(starts[slice(*groups)], rows))
            known = self._reader.tables[table].known(records.view(np.int64)[:, 0])
            piece = _Piece(rows, examples[groups[0] : groups[1] + 1], records, known)
            for each in self._with_second_list(piece) if self._lists[1:] else [piece]:
                self._summarize(each, asked, out, traces)

        size = min(PIECE_ROWS, max(LEAST_PIECE, int(costs[-1]) // (2 * thread_count())))
        for_each(work, cut_by_cost(costs, size))

    def _with_second_list(self, piece: _Piece) -> Iterator[_Piece]:
        """Put in each row's place those that link to it. One is known no sooner than that row."""
        (_, parent, _), (_, table, link) = self._lists
        owners = piece.records[:, self._reader.tables[parent].layout.row]
        source, firsts, stops = self._reader.lists(table, link, owners)
        lengths = np.minimum(stops - firsts, self._history.block)
        offsets = offsets_of(lengths)
        for start, stop in cut_by_cost(offsets[piece.rows], PIECE_ROWS):
            low, high = piece.rows[start], piece.rows[stop]
            places = kernels.spread_out(firsts[low:high], offsets[low : high + 1] - offsets[low])
            records = take(source, places)
            known = self._reader.tables[table].known(records.view(np.int64)[:, 0])
            known = np.maximum(known, np.repeat(piece.known[low:high], lengths[low:high]))
            rows = offsets[piece.rows[start : stop + 1]] - offsets[low]
            yield _Piece(rows, piece.examples[start : stop + 1], records, known).sorted_by(known)

    def _read(
        self, piece: _Piece, cells: RowSet, shapes: list[Array], operation: str, *arguments: int
    ) -> Array:
        """Evaluate an operation on cells, or `shape` (a depth and a code), or `gap` (a visit's span)."""
        if operation == "shape":
            return np.equal(shapes[arguments[0] - 1], arguments[1]).astype(np.float32)
        if operation != "gap":
            return cells.read(operation, *arguments)  # type: ignore[arg-type]
        gaps = np.empty(len(piece.known), np.float32)
        kernels.find_gaps(piece.rows, piece.known, arguments[0], gaps)
        return gaps

    def _summarize(
        self, piece: _Piece, asked: Asked, out: Rows, traces: list[Trace] | None
    ) -> None:
        table, some = self._lists[-1].table, slice(piece.examples[0], piece.examples[-1])
        if gate := self._history.gate:
            opening = self._reader.tables[table].opening(piece.records, gate)
            piece = piece.sorted_by(np.maximum(piece.known, opening))
        cutoffs, places = asked.cutoffs[some], asked.places[some]
        groups = piece.rows, piece.examples - some.start
        marks = np.empty((len(cutoffs), len(self._spans)), np.int32)
        kernels.find_marks(*groups, piece.known, cutoffs, self._spans, marks)
        # Each row is read as it stood when it became known, which is the same for every cutoff.
        cells = RowSet(self._reader, table, piece.records, piece.known, None)
        edges = self._history.edges
        shapes = neighborhood_codes(self._reader, table, edges, cells.numbers()) if edges else []
        for (is_distinct, formula), wanted in self._wanted.items():
            if is_distinct:
                codes = cells.codes(*(formula[2] if formula[0] == "if" else formula)[1:])
                if formula[0] == "if":  # as an aggregate with a FILTER is
                    codes = codes * (np.abs(evaluate(formula[1], cells.read, len(codes))) > 0)
                kernels.count_distinct(*groups, marks, codes, wanted, places, out)
                values = np.where(codes, 1.0, np.nan) if traces is not None else codes
            else:
                values = evaluate(
                    formula, partial(self._read, piece, cells, shapes), len(piece.known)
                )
                lists = *groups, piece.known, cutoffs, marks, values
                is_decayed = wanted[:, 0] == _STATISTICS.index("decayed")
                if not is_decayed.all():
                    kernels.summarize(*lists, wanted[~is_decayed], places, out)
                for _, start, _, column in wanted[is_decayed].tolist():
                    kernels.decay(*lists, self._spans[start], places, out[:, column])
            for statistic, start, end, column in wanted.tolist() if traces is not None else ():
                is_whole = _STATISTICS[statistic] == "decayed"
                rows = slice(0 if is_whole else marks[0, start], marks[0, end])
                traces.append(  # type: ignore[union-attr]
                    Trace(column, table, cells.numbers()[rows], cells.times[rows], values[rows])
                )
