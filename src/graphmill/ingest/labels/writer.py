"""Collects a graph's labels, decides the task and the split, and writes them.

Three artifacts come of them, so that each change repeats as little as it can and so that training
cannot see a test label: `split` (which nodes train and validate), `labels` (their classes, and the
list of classes) and `test` (the test nodes and their labels). Half of validation, by the hash of
the id, is for `promotion`: training never sees it, and it decides whether a version is promoted.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.ingest.columns.cell_values import list_lengths
from graphmill.ingest.ids.name_index import hash_names
from graphmill.ingest.labels.cells import LabelCells, from_array, from_column, from_lists, without
from graphmill.ingest.labels.flags import LONG_ROW, PIECE_CELLS, FlagRows
from graphmill.ingest.labels.lists import LabelLists
from graphmill.ingest.labels.names import MOST_CLASSES, Vocabulary, blank_codes
from graphmill.ingest.labels.no_label import NoLabel, nodes_counted
from graphmill.ingest.labels.targets import SPLIT_FILES, WRITERS, LabelSet, Targets
from graphmill.ingest.labels.task import LabelColumn, too_many_classes
from graphmill.ingest.source import NodeSource
from graphmill.ingest.splits.splitter import BETWEEN, TEST, UNUSED, Splitter
from graphmill.objectives.facts import HeldOutFacts, LabelFacts, SplitFacts
from graphmill.objectives.objective import task_class
from graphmill.runtime.arrays import NO_NODES, Array, NodeIds, cut_by_cost, offsets_of
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Draft
from graphmill.tables.array_file import ArrayFile
from graphmill.tables.cells import as_names, without_zero_fraction
from graphmill.tables.table_file import TableFile, quoted

LARGEST_AMOUNT = 1e149
"""The squared errors of up to 2^31 such amounts still have a finite sum."""


def _pieces(column: pl.Series) -> list[tuple[int, int]]:
    """Cut a column into ranges of rows that are small enough to take apart, however long its cells."""
    if column.dtype == pl.String:
        sizes = column.str.len_bytes() // 4
    elif column.dtype in (pl.List, pl.Array):
        sizes = list_lengths(column)
    else:
        return [(0, len(column))]
    return cut_by_cost(offsets_of(sizes.fill_null(0).to_numpy()), PIECE_CELLS)


class LabelWriter:
    """Collects the labelled nodes, a batch at a time, in 13 to 25 bytes each. Tags go to a file.

    A cell such as [0,1,0] can be a class, flags or tags, and only the whole file shows which. So each
    reading that is still possible is kept until `finish`.
    """

    def __init__(self, origin: Path, remedy: str, source: NodeSource) -> None:
        self._origin, self._remedy, self._named = origin, remedy, source.known_task
        self._task: str | None = self._named and task_class(self._named).reads_as
        self._options, self._in_table = source.options, source.form == "tables"
        self.notes: list[str] = []
        self._no_label = NoLabel(source.options.no_label)
        self._flags = FlagRows(self._task, source.options.no_label)
        self._vocabulary, self._tags = Vocabulary(), LabelLists()
        self._numeric, self._several = self._task != "classification", False
        self._rows, self._negatives = 0, 0
        self._too_large: tuple[int, float] | None = None
        self._place: Callable[[int], str] = lambda row: f"{origin}, row {row}"
        self._fields: list[list[Array]] = [[] for _ in range(5)]
        """The batches of the labelled nodes' rows, id hashes, given splits, codes and amounts."""

    def add_cells(
        self,
        first: int,
        ids: pl.Series,
        cells: pl.DataFrame,
        table: TableFile,
        splits: Array | None,
    ) -> None:
        """Take a batch of a table's label columns. `splits` holds TRAIN and the like, if given."""
        self._place, column = table.place, cells.to_series()
        if cells.width > 1:
            self._add_nodes(first, ids, self._flags.add_columns(first, cells, table), splits)
            return
        if column.dtype not in (pl.List, pl.Array) or self._task == "regression":
            if not column.dtype.is_numeric():
                column = as_names(column, table)
        elif column.dtype.inner.is_nested():  # type: ignore[attr-defined]
            raise InputError(
                f"{table.path}: column {quoted(column.name)} holds {column.dtype}. "
                "It needs integers, text, or a plain list of either."
            )
        labelled = [
            self._add_column(first + start, column[start:stop], table)
            for start, stop in _pieces(column)
        ]
        self._add_nodes(first, ids, np.concatenate(labelled), splits)

    def add_array(self, rows: slice, ids: pl.Series, y: ArrayFile, splits: Array | None) -> None:
        """Take some rows of an array of labels."""
        if len(y.shape) == 2 and (y.shape[1] > 1 or (y.shape[1] and self._task == "multilabel")):
            labelled = self._flags.add_array(rows, y)
        else:
            cells = from_array(y, y[rows].reshape(-1), self._task, self._no_label)
            self._negatives += 0 if cells.amounts is None else int((cells.amounts < 0).sum())
            labelled = self._add_single(rows.start, cells, np.zeros(len(ids), bool))
        self._add_nodes(rows.start, ids, labelled, splits)

    def _add_column(self, first: int, column: pl.Series, table: TableFile) -> Array:
        """Take a piece of one column. Returns a mask of the rows that may have a label."""
        widths = self._flags.add_column(first, column)
        column = without(column, widths > LONG_ROW)
        if not (column.dtype.is_nested() or self._task == "multilabel"):
            cells = from_column(column, self._task, self._no_label, table, first)
            return self._add_single(first, cells, widths > 0)
        labelled, rows, tags = from_lists(column, self._task, self._no_label, table, first)
        self._several, codes = True, self._vocabulary.code(tags)
        if self._vocabulary.overflowed:
            raise too_many_classes(self._origin, self._remedy)
        self._tags.append(first + rows, 2 * codes)
        return labelled | (widths > 0)

    def _add_single(self, first: int, cells: LabelCells, flagged: Array) -> Array:
        names, amounts = cells
        self._numeric = self._numeric and amounts is not None
        labelled: Array = flagged | names.is_not_null().to_numpy()
        if amounts is not None:
            labelled |= ~np.isnan(amounts)
            large = np.abs(amounts, dtype=float) > LARGEST_AMOUNT
            if self._too_large is None and large.any():
                self._too_large = first + int(large.argmax()), float(amounts[large][0])
        if self._task != "regression":
            self._fields[3].append(self._vocabulary.code(names.filter(labelled)))
        if self._numeric and amounts is not None:
            self._fields[4].append(amounts[labelled])
        return labelled

    def _add_nodes(self, first: int, ids: pl.Series, labelled: Array, splits: Array | None) -> None:
        self._rows, rows = self._rows + len(ids), np.flatnonzero(labelled).astype(np.int32)
        given = np.zeros(len(rows), np.int8) if splits is None else splits[rows]
        batch = rows + first, hash_names(ids.filter(labelled)), given
        for field, values in zip(self._fields, batch, strict=False):
            field.append(values)

    def _read_flags(self, nodes: NodeIds) -> LabelSet | None:
        if not (found := self._flags.reading(self._place)):
            return None
        (task, names, notes), (known, hot) = found, self._flags.among(nodes)
        if len(names) > MOST_CLASSES:
            raise too_many_classes(self._origin, self._remedy)
        self.notes += notes
        names, blank = without_zero_fraction(pl.Series(names)).to_list(), np.zeros(len(names), bool)
        if task == "classification":
            return LabelSet(task, hot >= 0, hot, names, blank, self._flags.no_label)
        cause = "An empty flag or -1 means unknown. Write 0 where a node lacks a label."
        cause = cause if self._flags.unknown else ""
        return LabelSet(task, known, self._flags.lists, names, blank, self._flags.no_label, cause)

    def _blank_codes(self, names: list[str], seen: Array, counts: Array) -> Array:
        """Return a mask of the codes that mean no label, and count them for the notes."""
        blank = blank_codes(names, seen, self._no_label.words)
        self._no_label.guessed.clear()
        guessed = {names[code]: int(counts[code]) for code in np.flatnonzero(blank)}
        self._no_label.guessed.update(guessed)
        return blank

    def _read_tags(self, nodes: NodeIds, seen: Array) -> LabelSet:
        if self._task == "classification":
            raise InputError(
                f"{self._origin}: the labels are lists, and not one-hot ones. Give one class for each "
                "node, or pass --task multilabel."
            )
        names, everyone = self._vocabulary.names, np.ones(len(nodes), bool)
        counts = (self._tags.code_counts(nodes, among, len(names)) for among in (seen, everyone))
        blank = self._blank_codes(names, next(counts) > 0, next(counts))
        known = ~self._tags.only_of(nodes, blank) if blank.any() else everyone
        return LabelSet("multilabel", known, self._tags, names, blank, self._no_label)

    def _read_single(self, codes: Array, amounts: Array, seen: Array) -> LabelSet:
        may_be_names = self._in_table and not self._options.label_column
        numbers = amounts if self._numeric else None
        column = LabelColumn(
            self._origin, self._remedy, may_be_names, self._vocabulary, codes, numbers
        )
        task, names = self._task or column.task(seen), self._vocabulary.names
        if task == "regression":
            if self._too_large:
                raise InputError(
                    f"{self._place(self._too_large[0])}: the label {self._too_large[1]:g} is too large "
                    f"to learn, since its square overflows. The limit is {LARGEST_AMOUNT:g}. Mend it, "
                    "rescale the labels, or pass --no-label if it means no label."
                )
            no_codes = np.zeros(0, bool)
            return LabelSet(task, ~np.isnan(amounts), amounts, [], no_codes, self._no_label)
        if self._vocabulary.overflowed:
            raise too_many_classes(self._origin, self._remedy)
        bins = len(names) + 1  # the first is for the code -1
        counts = (np.bincount(each + 1, minlength=bins)[1:] for each in (codes[seen], codes))
        blank = self._blank_codes(names, next(counts) > 0, next(counts))
        cause = (
            f"In an array, a negative number means no label ({nodes_counted(self._negatives)}). "
            "If the classes are -1 and +1, save them as 0 and 1."
        )
        cause = cause if self._negatives else ""
        known = ~np.append(blank, True)[codes]
        return LabelSet(task, known, codes, names, blank, self._no_label, cause)

    def notes_on_nodes(self) -> list[str]:
        """Say, once it has finished, how many nodes have no label, and how many no split."""
        notes = []
        if self._unlabelled:
            notes.append(
                f"Nodes without a label ({self._unlabelled:,} of {self._rows:,}) only pass on their "
                "features, and get predictions."
            )
        if self._unused:
            notes.append(
                f"Labelled nodes that are in no split ({self._unused:,}) are neither learned from nor "
                "scored."
            )
        return notes

    def finish(
        self, splitter: Splitter, split: Draft, labels: Draft, test: Draft
    ) -> tuple[SplitFacts, LabelFacts, HeldOutFacts, int]:
        """Write the three artifacts. Returns their facts, and the number of classes."""
        fields = (self._fields.pop(0) for _ in range(5))  # each is freed once it is joined
        joined = (np.concatenate(each or [NO_NODES]) for each in fields)
        nodes, hashes, given, codes, amounts = joined
        if not len(nodes):
            raise InputError(f"{self._origin} has no labels. {self._remedy}")
        given = given if splitter.by_row is None else splitter.by_row[nodes]
        seen = ~np.isin(splitter.first_guess(hashes, given), (TEST, BETWEEN))
        parsed = self._read_flags(nodes) or (
            self._read_tags(nodes, seen)
            if self._several
            else self._read_single(codes, amounts, seen)
        )
        del codes, amounts, seen
        remedy = " ".join([*parsed.no_label.notes(), self._remedy])
        if not (count := int(parsed.known.sum())):
            raise InputError(f"{self._origin} has no labels. {remedy}")
        splits = np.full(len(nodes), UNUSED, np.int8)
        kept = slice(None) if count == len(nodes) else parsed.known  # a slice copies nothing
        splits[kept] = splitter.split(nodes[kept], hashes[kept], given[kept])
        between = np.flatnonzero(splits == BETWEEN)
        splits[between] = UNUSED
        self.notes += parsed.no_label.notes()
        self._unlabelled, self._unused = self._rows - count, int((splits[kept] == UNUSED).sum())
        task, positive = self._named or parsed.task, self._options.positive_label
        if positive is not None and parsed.task != "classification":
            raise InputError(
                f"--positive-label names one of a task's classes, but the labels in {self._origin} are "
                f"for --task {task}. Leave it out."
            )
        facts: LabelFacts = {"task": task, "classes": 0}
        targets = Targets(
            self._origin, remedy, nodes, splits, between, positive, labels, test, facts, self.notes
        )
        total = WRITERS[parsed.task](targets, parsed)
        for which, name in SPLIT_FILES.items():
            draft = test if which == TEST else split
            np.save(draft / f"{name}_nodes.npy", nodes[splits == which])
            np.save(draft / f"{name}_hashes.npy", hashes[splits == which])
        train, valid, promotion, tested = (int((splits == which).sum()) for which in SPLIT_FILES)
        sizes: SplitFacts = {"train": train, "valid": valid, "promotion": promotion}
        return sizes, facts, {"test": tested}, total
