"""`predict --ids` for a model of nodes: gives the logits of each id in a user's file, in its order."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.families.nodes.facts import NodeVersion
from graphmill.families.nodes.live.model import LiveNodes
from graphmill.families.nodes.scoring.outputs import Scoring
from graphmill.graph.diffusion import rows_at, spilled
from graphmill.graph.features import chunk_rows
from graphmill.ingest.ids.node_ids import all_names, index_of, names_at
from graphmill.ingest.ids.reading import filled_ids
from graphmill.ingest.ids.spellings import Spellings
from graphmill.ingest.nodes.column_roles import id_column, usual_id
from graphmill.ingest.source import ReadOptions
from graphmill.prediction.requests import BatchRequest
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note_each
from graphmill.tables.file_kinds import require_table
from graphmill.tables.name_table import NameText, open_names
from graphmill.tables.table_file import quoted

NODES_FOR_EACH_ID = 500
"""With more ids than one for this many nodes, passes over the files cost less than scattered reads."""


def _read(scoring: Scoring, path: Path, read: ReadOptions) -> tuple[pl.Series, NodeIds]:
    """Return a file's ids as the graph spells them, and their input rows."""
    table = open_names(require_table(path), read.encoding, separator=read.separator)
    ids = scoring.graph["ids"]
    index = index_of(ids)
    if isinstance(table, NameText):
        first = table.first_line
        is_named = usual_id(first) or read.id_column in first or first[0].lower().endswith("id")
        is_named = (is_named and table.header_evidence >= 0) or table.header_evidence > 0
        table.use_header(bool(is_named and (index.rows(pl.Series(first)) < 0).all()))
    column = table.columns[0]
    if table.has_header and len(table.columns) > 1:
        column = table.find(read.id_column or "") or id_column(table, None, "")
    batches = [filled_ids(table, x, [column], first)[0] for first, x in table.batches([column])]
    if not batches:
        raise InputError(f"--ids: {path} has no rows. Give an id on each line.")
    names = pl.concat(batches)
    spellings = Spellings(lambda: all_names(ids.path, ids.facts), "the graph")
    rows, notes = spellings.complete(names, index.rows(names), path.name)
    note_each(notes)
    for row in (lost := np.flatnonzero(rows < 0))[:1].tolist():
        raise InputError(
            f"{table.place(row)}: {quoted(names[row])} is not a node of the graph ({len(lost):,} of "
            f"{len(rows):,} ids). Remove the row, or pass a graph that has it with --data."
        )
    return names_at(ids, rows) if notes else names, rows


def _from_neighborhoods(scoring: Scoring, version: NodeVersion, names: pl.Series) -> Rows | None:
    """Return the logits of a few nodes, unless their neighborhoods would not give them exactly."""
    if scoring.dataset or len(names) * NODES_FOR_EACH_ID > scoring.nodes:
        return None
    network = scoring.engine.local(scoring)
    if not (network and network.is_local and not network.reads_all and LiveNodes.fits(scoring)):
        return None
    return LiveNodes(scoring, version, network, exact=True).exact_logits(names.to_list())


def asked_logits(
    scoring: Scoring, request: BatchRequest
) -> tuple[pl.Series, NodeIds, Iterator[Rows]]:
    """Return the ids, their input rows and their logits.

    A few are scored from their neighborhoods if that is exact, and others by a pass that spills to scratch.
    """
    assert request.ids
    names, rows = _read(scoring, request.ids, request.read)
    if (logits := _from_neighborhoods(scoring, scoring.version, names)) is not None:
        return names, rows, iter([logits])
    targets, places = np.unique(scoring.positions(rows), return_inverse=True)
    with scoring.store.scratch() as scratch:
        on_disk = spilled(scoring.logits(targets), len(targets), scoring.objective.outputs, scratch)
    step = chunk_rows(on_disk.width)
    return names, rows, (rows_at(on_disk, places[x : x + step]) for x in range(0, len(rows), step))
