"""Reading the new nodes and edges of a request, with a model's own encoders."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from graphmill.families.nodes.facts import NodeVersion
from graphmill.graph.snapshot import NEVER
from graphmill.ingest.columns.cell_values import as_numbers
from graphmill.ingest.columns.encoders import Gaps, encode, is_one_block, width_of
from graphmill.ingest.columns.gap_notes import gap_notes
from graphmill.ingest.columns.scaling import scaled
from graphmill.ingest.columns.table_features import renamed, spell_as_trained
from graphmill.ingest.facts import ColumnEncoder
from graphmill.ingest.ids.reading import normal_ids
from graphmill.ingest.nodes.column_roles import edge_columns, id_column
from graphmill.ingest.nodes.extras import TEXT_LENGTH
from graphmill.ingest.source import NO_TIME, ReadOptions
from graphmill.ingest.splits.time_column import TimeColumn
from graphmill.ingest.text.stages import text_vectors
from graphmill.ingest.text_encoder import sentence_encoder, uses_sentences
from graphmill.ingest.times.parsing import as_moments
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note_each
from graphmill.store.store import Store
from graphmill.tables.given_rows import GivenRows, about, as_matrix
from graphmill.tables.table_file import quoted

NEEDED = "The model was trained with it, so add it. It may be null."


@dataclass(frozen=True)
class NewNodes:
    names: list[str]
    rows: Rows
    """These are the features that need no edges. Those that come from the structure are zeros."""
    times: Array


@dataclass(frozen=True)
class NewEdges:
    columns: list[str]
    names: list[str]
    """All the sources come first, and then all the targets."""
    times: Array | None
    values: Rows
    """Each edge has its weight, followed by its encoded columns."""


def normal_names(names: list[str]) -> list[str]:
    """Do as `normal_ids`, without the fixed cost of a column where no name has a decimal mark."""
    is_plain = not any("." in each or "," in each for each in names)
    return names if is_plain else normal_ids(pl.Series(names)).to_list()


def _vectors(table: GivenRows, encoder: ColumnEncoder, others: set[str]) -> Array:
    """Return the rows of a matrix of features: each node's one list, or else its columns of numbers."""
    width, names = encoder["width"], encoder.get("names", [])
    free = [name for name in table.columns if name not in others]
    listed = [name for name in free if isinstance(table.rows[0].get(name), list)]
    name = next((x for x in ("features", "x") if x in free), listed[0] if listed else "features")
    if names:  # each node has a list of names, or a number for some
        cells = [
            dict.fromkeys(map(str, row[name]), 1)
            if isinstance(row.get(name), list)
            else {x.removeprefix(f"{name}."): y for x, y in row.items()}
            for row in table.rows
        ]
        found = as_matrix([[each.get(x, 0) for x in names] for each in cells], width)
    elif name in free:
        found = as_matrix([row.get(name) for row in table.rows], width)
    else:
        found = table.plain_numbers(free) if len(free) == width else None
    if found is None:
        raise InputError(f"{table.field}: each needs {quoted(name)}, a list of {width:,} numbers.")
    return found


class NodeRowReader:
    def __init__(self, store: Store, version: NodeVersion) -> None:
        facts, read = version.facts, version.facts["read"]
        self.options = ReadOptions(**facts["given"]["read"])
        self.time, named = read.get("time"), self.options.time_column
        if named == NO_TIME:
            named = None
        self.time_column = self.time["column"] if self.time else named
        self._edge_time = facts.get("edge_time") or self.time_column
        self.extras = read["extras"]
        is_bare = read["encoders"][0]["kind"] == "structure"
        self.from_structure = is_bare and not self.extras["texts"]
        self._encoders = read["encoders"] if not is_bare or self.from_structure else []
        named = self.options.text_encoder
        uses = named and self.extras["texts"] and uses_sentences(named)
        self._sentences = sentence_encoder(store, str(named)) if uses else None
        self.total_width = read["width"]
        """The features of `--features-from` follow this many."""
        own = self.total_width - width_of(self.extras["edges"])
        self.width = own // (2 if self.extras["weight"] else 1)

    def _open(self, field: str, given: Any, encoders: list[ColumnEncoder]) -> GivenRows:
        table = GivenRows(field, given)
        table.day_first = self.options.day_first
        spell_as_trained(table, encoders)
        return table

    def _times(self, table: GivenRows, name: str) -> Array:
        if self.time_column and not self.time:  # release 0.2 took years and months for steps
            return as_moments(table.column(name), table, 0)
        return TimeColumn(table, name, self.time and self.time["clock"]).read(table.column(name), 0)

    def _encoded(
        self, table: GivenRows, encoders: list[ColumnEncoder], taken: set[str]
    ) -> Iterator[Rows]:
        gaps = Gaps()
        if is_one_block(encoders) and not all(map(table.find, encoders[0]["columns"])):
            others = [x for x in table.columns if x not in taken]
            if any(isinstance(table.rows[0].get(name), list) for name in others):
                encoders = [encoders[0] | {"kind": "matrix", "columns": []}]
        encoders = [renamed(each, table, NEEDED) for each in encoders]
        taken = taken | {name for each in encoders for name in each["columns"]}
        for each in encoders:
            if each["kind"] == "structure":
                yield np.zeros((len(table), each["width"]), np.float32)
            elif each["kind"] == "matrix":
                yield scaled(_vectors(table, each, taken), each)
            elif (
                each["kind"] == "numbers"
                and not each["dates"]
                and (values := table.plain_numbers(each["columns"])) is not None
            ):
                yield scaled(values, each)
                yield np.zeros((len(table), len(each["missing"])), np.float32)
            else:
                frame = pl.DataFrame([table.column(name) for name in each["columns"]])
                yield from encode([each], frame, table, 0, gaps)
        note_each(gap_notes(table.field, encoders, gaps, len(table)) if +gaps.unseen else ())

    def nodes(self, given: Any) -> NewNodes:
        with about("nodes"):
            table = self._open("nodes", () if given is None else given, self._encoders)
            if not len(table):
                return NewNodes([], np.empty((0, self.width), np.float32), np.empty(0, np.int64))
            key = table.find(self.options.id_column or "") or id_column(table, None, "")
            names, times = normal_names(table.names(key)), np.full(len(table), NEVER)
            if self.time_column:
                times = self._times(table, table.require(self.time_column, NEEDED))
            pieces = list(self._encoded(table, self._encoders, {key}))
            length = TEXT_LENGTH if self._encoders else 1.0
            for name, width in self.extras["texts"].items():
                texts = table.column(table.require(name, NEEDED))
                pieces.append(length * text_vectors(texts, width, self._sentences))
            return NewNodes(names, np.hstack(pieces, dtype=np.float32), times)

    def edges(self, given: Any) -> NewEdges:
        with about("edges"):
            encoders, options = self.extras["edges"], self.options
            table = self._open("edges", () if given is None else given, encoders)
            if not len(table):
                return NewEdges([], [], None, np.empty((0, 1 + width_of(encoders)), np.float32))
            ends = [table.find(x or "") for x in (options.source_column, options.target_column)]
            columns = list(filter(None, ends)) if all(ends) else edge_columns(table, ReadOptions())
            assert columns
            time, weights = table.find(self._edge_time or ""), np.ones((len(table), 1))
            if weight := self.extras["weight"]:
                cells = table.column(table.require(weight, NEEDED)).to_frame()
                weights = np.nan_to_num(as_numbers(cells, table, 0)[0], nan=1)
            values = self._encoded(table, encoders, {*columns}) if encoders else ()
            return NewEdges(
                columns,
                normal_names(table.names(columns[0]) + table.names(columns[1])),
                self._times(table, time) if time else None,
                np.hstack([weights, *values], dtype=np.float32),
            )
