"""Copies the feature rows of many coming requests to a pack file, in one ordered pass.

The pass goes a stretch of the matrix at a time, and writes each stretch's wanted rows grouped by
request. Each then reads a few long runs of the pack, not a page for each row.
"""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from graphmill.graph.features import DiskFeatures, Features
from graphmill.graph.row_file import MERGE_GAP
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.arrays import NodeIds, cut_by_cost, offsets_of
from graphmill.runtime.direct_io import PAGE
from graphmill.runtime.memory import MIB

STRETCH_BYTES = 48 * MIB
"""Shared among the requests, this is the length of the runs that each reads."""
BUCKET_ROWS = 16


def _read_cost(rows: NodeIds, row_bytes: int) -> int:
    """Return the bytes that an ordered pass reads for sorted rows, with a seek counted as MERGE_GAP."""
    steps = np.diff(rows).astype(np.int64) * row_bytes
    return int(np.minimum(steps, MERGE_GAP + row_bytes).sum())


def packing_pays(features: Features, requests: list[NodeIds]) -> bool:
    """Return whether one pass, a write and a read move fewer bytes than a pass for each request."""
    row_bytes = features.dtype.itemsize * features.width
    direct = sum(_read_cost(rows, row_bytes) for rows in requests)
    return min(direct, len(features) * row_bytes) + 2 * sum(map(len, requests)) * row_bytes < direct


def write_pack(
    features: Features,
    requests: list[NodeIds],
    path: Path,
    dtype: DTypeLike,
    proceed: Callable[[], bool] = lambda: True,
) -> DiskFeatures:
    """Write the rows of sorted `requests` to `path`. Each request is overwritten with its rows' new places.

    `proceed` is called before each stretch. It may wait, or return False to leave the pack unfinished.
    """
    wanted = np.zeros(len(features) // BUCKET_ROWS + 1, np.int64)
    for rows in requests:
        np.add.at(wanted, rows // BUCKET_ROWS, 1)
    totals, row_bytes = offsets_of(wanted), np.dtype(dtype).itemsize * features.width
    stretches = cut_by_cost(totals, max(1, STRETCH_BYTES // row_bytes))
    edges = np.array([0] + [end for _, end in stretches]) * BUCKET_ROWS
    cuts = [np.searchsorted(rows, edges) for rows in requests]
    longest = int(max(totals[end] - totals[begin] for begin, end in stretches))
    with RowWriter(path, dtype, (features.width,), None, longest * row_bytes + PAGE) as writer:
        for i in range(len(stretches)):
            if not proceed():
                break
            runs = [rows[cut[i] : cut[i + 1]] for rows, cut in zip(requests, cuts, strict=True)]
            features.take(np.concatenate(runs), writer.room())
            place = writer.rows
            for run in runs:
                run[:] = np.arange(place, place + len(run))
                place += len(run)
            writer.advance(place - writer.rows)
            writer.flush()
    return DiskFeatures(path)
