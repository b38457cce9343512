"""Keeps each node's tags in a temporary file, and writes them to the drafts once the split is known."""

import os
import weakref
from collections.abc import Iterator
from contextlib import ExitStack
from tempfile import SpooledTemporaryFile

import numpy as np

from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.labels.names import NO_LABEL, Classes
from graphmill.objectives.label_files import labels_file, offsets_file
from graphmill.runtime.arrays import Array, NodeIds, offsets_of
from graphmill.runtime.memory import MIB
from graphmill.store.artifacts import Draft

HELD_BYTES = 16 * MIB
"""Lists up to this size stay in memory."""


class LabelLists:
    """Stores (node's row, entry) pairs. The entry for code c is 2c, or 2c + 1 if it is unknown."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(HELD_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lengths: list[int] = []

    def append(self, rows: Array, entries: Array) -> None:
        """Add all the pairs of some nodes that follow the earlier ones."""
        self._file.seek(0, os.SEEK_END)
        self._file.write(np.concatenate([rows, entries], dtype=np.int32).data)
        self._lengths.append(len(rows))

    def scan(self, nodes: NodeIds) -> Iterator[tuple[Array, Array]]:
        """Yield batches of places in the sorted `nodes`, which must hold every row, and entries."""
        self._file.seek(0)
        for length in filter(None, self._lengths):
            rows, entries = np.frombuffer(self._file.read(8 * length), np.int32).reshape(2, -1)
            yield np.searchsorted(nodes, rows), entries

    def code_counts(self, nodes: NodeIds, among: Array, codes: int) -> Array:
        """Return how often each code occurs on the nodes in the mask `among`."""
        counts = np.zeros(2 * codes, np.int64)
        for places, entries in self.scan(nodes):
            counts += np.bincount(entries[among[places]], minlength=2 * codes)
        return counts[::2]

    def only_of(self, nodes: NodeIds, codes: Array) -> Array:
        """Return a mask of the nodes that have codes, and only those in the mask `codes`."""
        some, others = np.zeros((2, len(nodes)), bool)
        for places, entries in self.scan(nodes):
            some[places], others[places[~codes[entries // 2]]] = True, True
        return some & ~others

    def write(
        self, nodes: NodeIds, splits: Array, classes: Classes, targets: dict[int, tuple[Draft, str]]
    ) -> Array:
        """Write each split's tags as `objectives.tags.Tags` holds them, to its draft and under its name.

        Returns (splits, classes.total, 2): how many nodes have each class, and for how many it is unknown.
        """
        span, lengths = 2 * classes.total, np.zeros(len(nodes), np.int32)
        tally = np.zeros((max(targets) + 1, span), np.int64)
        with ExitStack() as stack:
            writers = {
                which: stack.enter_context(
                    RowWriter(draft / labels_file(name), np.int16, buffer_bytes=MIB)
                )
                for which, (draft, name) in targets.items()
            }
            for places, entries in self.scan(nodes):
                numbers = classes.numbers[entries // 2]
                keys = np.sort((places * span + 2 * numbers + entries % 2)[numbers != NO_LABEL])
                places, entries = np.divmod(keys[np.diff(keys, prepend=-1) > 0], span)
                split_of, kept = splits[places], entries < 2 * len(classes.names)
                np.add.at(tally, (split_of, entries), 1)
                np.add.at(lengths, places[kept], np.int32(1))
                for which, writer in writers.items():
                    writer.append(entries[kept & (split_of == which)].astype(np.int16))
        for which, (draft, name) in targets.items():
            np.save(draft / offsets_file(name), offsets_of(lengths[splits == which]))
        return tally.reshape(len(tally), -1, 2)
