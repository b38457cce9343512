"""Finding which of a request's rows of a database are stored already, so that each counts once."""

from bisect import bisect_left, bisect_right
from collections import Counter

import numpy as np

from graphmill.graph.scattered import ScatteredRows
from graphmill.graph.snapshot import OFFSETS, RECORDS, RecordLayout, Snapshot, role_of
from graphmill.ingest.database.facts import KEYS
from graphmill.runtime.arrays import Array, NodeIds


class StoredEvents:
    """Finds rows by their first link and their time, so that no table of events needs an index."""

    def __init__(self, snapshot: Snapshot, name: str) -> None:
        table = snapshot.tables[name]
        link, self._record = next(iter(table["links"])), RecordLayout.of(table)
        self._word, lists = self._record.links[link], snapshot.lists(name, link)
        self._offsets, self._lists = (ScatteredRows(lists / x, False) for x in (OFFSETS, RECORDS))
        keys = snapshot.parts.get(role_of("row-keys", name))
        self._keys = ScatteredRows(keys / KEYS, False) if keys else None

    def _time_at(self, place: int) -> int:
        return int(self._lists.take(np.array([place])).view(np.int64)[0, 0])

    def _of_same_moment(self, words: Array) -> Array:
        owner, time = int(words[self._word]), int(words.view(np.int64)[0])
        if not 0 <= owner < self._offsets.shape[0] - 1:
            return words[None][:0]
        places = range(*self._offsets.take(np.array([owner, owner + 1])))
        first = bisect_left(places, time, key=self._time_at)
        stop = bisect_right(places, time, key=self._time_at)
        return self._lists.take(np.array(places[first:stop], np.int64))

    def rows_of(self, new: Array, codes: Array | None, compared: list[int]) -> NodeIds:
        """Return the stored row that each new one is, or -1.

        A row is known by the hash of its key in `codes`, or without one by the `compared` int32 words.
        """
        rows, taken = np.full(len(new), -1, np.int32), Counter[bytes]()
        for at, words in enumerate(new):
            if not len(stored := self._of_same_moment(words)):
                continue
            numbers = stored[:, self._record.row]
            if codes is not None and self._keys:
                alike = numbers[self._keys.take(numbers) == codes[at]]
            else:  # each stored copy stands for one of the request's
                alike = numbers[(stored[:, compared] == words[compared]).all(axis=1)]
                alike = alike[taken[words[compared].tobytes()] :]
                taken[words[compared].tobytes()] += 1
            rows[at] = alike[0] if len(alike) else -1
        return rows
