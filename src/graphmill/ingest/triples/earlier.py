"""Reads an earlier index's triples as records again, for an index that reads only the added rows."""

from collections.abc import Iterator

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.ingest.facts import Index
from graphmill.ingest.source import SPLITS
from graphmill.ingest.triples.layout import LEARNED, TIMES, UNDATED
from graphmill.ingest.triples.records import BIN_SHIFT, as_records
from graphmill.ingest.triples.time_split import with_times
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.threads import ahead


class EarlierSplit:
    """Gives one split's records, which lie in the order of their hashes, a range of bins at a time."""

    def __init__(self, index: Index, split: str, entities: Array, relations: Array) -> None:
        """`entities` and `relations` are the hashes of the names."""
        self._file, times = RowFile(index / f"{split}.npy"), index / TIMES.format(split)
        self._times = RowFile(times) if times.exists() else None
        from_training = split in (*index.facts["reading"]["held"], UNDATED)
        given = 0 if from_training else LEARNED.get(split) or SPLITS.index(split)
        self._chunks = ahead(self._records(entities, relations, given))
        self._held = np.empty((0, 6 if self._times is not None else 4), np.int32)

    def __len__(self) -> int:
        return len(self._file)

    def _records(self, entities: Array, relations: Array, given: int) -> Iterator[NodeIds]:
        for first, triples in self._file.scan(1 << 18):
            records = as_records(triples, entities, relations, given)
            if self._times is not None:
                records = with_times(records, self._times.read(first, first + len(records)))
            yield records

    def take_below(self, end: int) -> Iterator[NodeIds]:
        """Yield the records that are left in the bins before `end`."""
        while not len(self._held) or self._held[-1, 3] >> BIN_SHIFT < end:
            yield self._held
            self._held = next(self._chunks, self._held[:0])
            if not len(self._held):
                return
        count = np.searchsorted(self._held[:, 3] >> BIN_SHIFT, end)
        yield self._held[:count]
        self._held = self._held[count:]
