"""Packing: one ordered pass over the features serves the uncached rows of many coming batches.

The pass goes a stretch of the matrix at a time, and writes each stretch's wanted rows grouped by
request. A batch then reads a few long runs of the pack, not a page for each row.
"""

import threading
from pathlib import Path

import numpy as np

from graphmill.graph.features import DiskFeatures, Features, empty_rows
from graphmill.graph.row_file import MERGE_GAP
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.arrays import NodeIds, cut_by_cost, offsets_of
from graphmill.runtime.memory import MIB

STRETCH_BYTES = 32 * MIB
BUCKET_ROWS = 16


def _read_cost(rows: NodeIds, row_bytes: int) -> int:
    """The bytes that an ordered pass reads for sorted rows, with a seek counted as MERGE_GAP."""
    steps = np.diff(rows).astype(np.int64) * row_bytes
    return int(np.minimum(steps, MERGE_GAP + row_bytes).sum())


def packing_pays(features: Features, requests: list[NodeIds]) -> bool:
    """Whether one pass, a write and a read move fewer bytes than a pass for each request."""
    row_bytes = 4 * features.width
    direct = sum(_read_cost(rows, row_bytes) for rows in requests)
    return min(direct, len(features) * row_bytes) + 2 * sum(map(len, requests)) * row_bytes < direct


def write_pack(
    features: Features, requests: list[NodeIds], path: Path, stop: threading.Event
) -> DiskFeatures:
    """Copy the rows of sorted `requests` to a pack, and overwrite each with its places there."""
    wanted = np.zeros(len(features) // BUCKET_ROWS + 1, np.int64)
    for rows in requests:
        np.add.at(wanted, rows // BUCKET_ROWS, 1)
    totals = offsets_of(wanted)
    stretches = cut_by_cost(totals, max(1, STRETCH_BYTES // (4 * features.width)))
    edges = np.array([0] + [end for _, end in stretches]) * BUCKET_ROWS
    cuts = [np.searchsorted(rows, edges) for rows in requests]
    staged = empty_rows(
        max(totals[end] - totals[begin] for begin, end in stretches), features.width
    )
    with RowWriter(path, np.float32, (features.width,)) as writer:
        for i in range(len(stretches)):
            if stop.is_set():
                break
            runs = [rows[cut[i] : cut[i + 1]] for rows, cut in zip(requests, cuts, strict=True)]
            features.take(np.concatenate(runs), staged)
            place = writer.rows
            for run in runs:
                run[:] = np.arange(place, place + len(run))
                place += len(run)
            writer.append(staged[: place - writer.rows])
    return DiskFeatures(path)
