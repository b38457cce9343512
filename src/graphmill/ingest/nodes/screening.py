"""Chooses a node table's time column, and takes it and late columns out of the caller's `roles` in place."""

from dataclasses import replace

import numpy as np
import polars as pl

from graphmill.ingest.columns.cell_values import as_text
from graphmill.ingest.columns.encoders import columns_of
from graphmill.ingest.columns.table_features import TableFeatures
from graphmill.ingest.facts import ColumnEncoder
from graphmill.ingest.ids.name_index import hash_names
from graphmill.ingest.nodes.column_roles import NodeColumns, chosen_columns
from graphmill.ingest.nodes.kept_cells import KeptCells
from graphmill.ingest.nodes.row_sample import UNMARKED, HashedSample, RowSampler, single_columns
from graphmill.ingest.nodes.time_choice import (
    FEWEST_LABELLED,
    FEWEST_TO_PREDICT,
    MOSTLY_LATER,
    OtherTimeError,
    choose_time,
)
from graphmill.ingest.source import NO_TIME, NodeSource
from graphmill.ingest.splits.splitter import Splitter
from graphmill.ingest.splits.time_column import holds_times, is_named_as_event, is_named_as_time
from graphmill.runtime.arrays import Array
from graphmill.tables.table_file import TableFile, quoted


def _named_time(columns: list[pl.Series], table: TableFile) -> str | None:
    """Return the column whose name and cells are those of times, preferring one named as an event."""
    named = [x for x in columns if is_named_as_time(x.name) and len(x) >= FEWEST_LABELLED]
    found = [each.name for each in named if holds_times(each, table)]
    return max(found, key=is_named_as_event, default=None)


class Screening:
    """Chooses the time column from the first rows, and checks that choice on a sample of all rows."""

    def __init__(
        self,
        table: TableFile,
        source: NodeSource,
        roles: NodeColumns,
        first_rows: dict[str, pl.Series],
        time: str | None,
    ) -> None:
        """Change `roles` in place: set its time, and take that and known late columns out of its features.

        `time` is the column of times, or NO_TIME, if an earlier attempt has shown which.
        """
        self._table, self._source, self._roles, self._first_rows = table, source, roles, first_rows
        options, time_is_unset = source.options, source.options.time_column is None
        self._trusted = chosen_columns(table, options.fixed_columns, "--fixed-columns")
        self.late = {name: source.late[name] for name in roles.features if name in source.late}
        self._may_choose = time_is_unset and source.labelled and not (time or source.time)
        possible = (name for name in roles.features if roles.kinds.get(name, "date") == "date")
        candidates = [first_rows[name] for name in possible] if self._may_choose else []
        self._named_time = _named_time(candidates, table)
        if time_is_unset and source.time:
            remedy = f"The model was trained with it, so add it, or pass --time-column {NO_TIME}."
            roles.time = table.require(source.time["column"], remedy)
        elif time_is_unset and not source.encoders:
            roles.time = None if time == NO_TIME else time or self._named_time
        taken = {*self.late, roles.time} if time_is_unset else {*self.late}
        roles.left_out |= self.late
        roles.features = [name for name in roles.features if name not in taken]

    def start_sample(self, features: TableFeatures) -> None:
        vectors = columns_of([each for each in features.encoders if each["kind"] == "vector"])
        scalars = {x for x in self._roles.features if not self._first_rows[x].dtype.is_nested()}
        names = [name for name in features.columns if name in scalars and name not in vectors]
        self._sampler = RowSampler(self._table, single_columns(names))

    def _are_labelled(self, label: pl.Series) -> Array:
        no_label = list(self._source.options.no_label or ())
        if label.dtype == pl.String or (no_label and not label.dtype.is_nested()):
            label = as_text(label).replace(no_label, None)
        elif label.dtype.is_float():
            label = label.fill_nan(None)
        return label.is_not_null().to_numpy()

    def add(self, frame: pl.DataFrame, names: pl.Series, cells: KeptCells) -> None:
        marks = np.full(len(frame), UNMARKED, np.int8)
        if cells.labels.width:
            labelled = self._are_labelled(cells.labels.to_series())
            marks[labelled] = 0 if cells.splits is None else cells.splits[labelled]
        self._sampler.add(cells.first, frame, hash_names(names), cells.times, marks)

    def finish_sample(
        self, encoders: list[ColumnEncoder], earlier: HashedSample | None
    ) -> HashedSample:
        return self._sampler.finish(encoders, earlier, self._trusted)

    def check_time(self, sample: HashedSample, splitter: Splitter) -> None:
        """Raise `OtherTimeError` if the time that the first rows suggested is not the right one."""
        self._has_split = splitter.given
        if not self._may_choose:
            return
        if splitter.by_row is not None:
            marks = np.where(sample.marks == UNMARKED, UNMARKED, splitter.by_row[sample.rows])
            sample = replace(sample, marks=marks)
        time = choose_time(sample, self._named_time, splitter.given)
        if self._source.encoders:
            self.late |= {time: "it is the nodes' time, and is no feature"} if time else {}
        elif time != self._roles.time:
            raise OtherTimeError(time)

    def check_lasting(self, sample: HashedSample, later_edges: float) -> None:
        """Raise `OtherTimeError` if a guessed time only says when nodes began, long before their edges.

        The labels of such nodes, as of accounts, sum up what they did since. Unless the table shows
        that the newest are to be predicted, splitting by that time would only hide the graph.
        """
        time = self._roles.time
        has_unlabelled = (sample.marks == UNMARKED).sum() >= FEWEST_TO_PREDICT
        may_drop = self._may_choose and not self._source.encoders
        is_guess = may_drop and time and not is_named_as_event(time)
        if is_guess and later_edges > MOSTLY_LATER and not (has_unlabelled or self._has_split):
            raise OtherTimeError(None)

    def notes(self, encoders: list[ColumnEncoder]) -> list[str]:
        used = set(columns_of(encoders))
        return [
            f"Column {quoted(name)} of {self._table.path.name} is left out, since it seems to be filled "
            f"in later: {why}. To trust it, name it in --fixed-columns."
            for name, why in self.late.items()
            if name not in used
        ]
