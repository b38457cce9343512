"""Writes edges' messages (rows of source, target, weight and values) to a draft, without repeats.

Beside each file of messages lie their hashes in ascending order, for later edges to be looked up in.
"""

from contextlib import ExitStack
from pathlib import Path
from typing import Any, Self

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import kernel, mix
from graphmill.store.artifacts import Artifact, Draft

_MESSAGES, _HASHES = "messages-", "hashes-"
SORTING_BYTES = 48
"""A hash takes this much memory while it is sorted."""


def message_files(home: Artifact) -> list[Path]:
    """List the files of messages. Each growth of the edges adds one."""
    return [home / name for name in home.files if name.startswith(_MESSAGES)]


def hash_files(home: Artifact) -> list[Path]:
    return [home / name for name in home.files if name.startswith(_HASHES)]


@kernel
def _hash_words(words: Array, out: Array) -> None:
    for i in range(len(words)):
        state = mix(out[i])
        for word in words[i]:
            state = mix(state ^ np.uint64(word))
        out[i] = state


def message_hashes(rows: Rows, times: Array | None) -> Array:
    """Hash each message's ends and values with its edge's time."""
    out = np.zeros(len(rows), np.uint64) if times is None else times.astype(np.uint64)
    _hash_words(np.ascontiguousarray(rows).view(np.uint32), out)
    return out


def are_among(hashes: Array, lists: list[Array]) -> Array:
    """Return a mask of the hashes that are in one of some ascending lists."""
    found = np.zeros(len(hashes), bool)
    for each in filter(len, lists):
        found |= each[np.searchsorted(each, hashes).clip(max=len(each) - 1)] == hashes
    return found


class MessageWriter:
    """On exit, gives a draft the distinct messages that were appended, and any `earlier` artifact's files."""

    def __init__(self, draft: Draft, width: int, earlier: Artifact | None, memory: int) -> None:
        self._draft, self._earlier, self._memory = draft, earlier, memory
        self._name = f"{len(message_files(earlier)) if earlier else 0:06}.npy"
        self._raw = draft / "all-messages.npy", draft / "all-hashes.npy"
        self._writers = (
            RowWriter(self._raw[0], np.float32, (3 + width,)),
            RowWriter(self._raw[1], np.uint64),
        )
        self._open = ExitStack()

    def __enter__(self) -> Self:
        for each in self._writers:
            self._open.enter_context(each)
        return self

    def append(self, rows: Rows, times: Array | None) -> None:
        self._writers[0].append(rows)
        self._writers[1].append(message_hashes(rows, times))

    def _first_occurrences(self, count: int) -> Array:
        """Write the distinct hashes, a range at a time. Return a bit for each message that is the first."""
        ranges, bits = 1 + SORTING_BYTES * count // self._memory, np.zeros(count // 8 + 1, np.uint8)
        earlier = hash_files(self._earlier) if self._earlier else []
        with RowWriter(self._draft / f"{_HASHES}{self._name}", np.uint64) as writer:
            for number in range(ranges):
                hashes, places = [np.empty(0, np.uint64)], [np.empty(0, np.int64)]
                for first, scanned in RowFile(self._raw[1]).scan():
                    chosen = np.flatnonzero((scanned >> 32) * ranges >> 32 == number)
                    hashes.append(scanned[chosen])
                    places.append(first + chosen)
                distinct, firsts = np.unique(np.concatenate(hashes), return_index=True)
                is_new = np.ones(len(distinct), bool)
                for _, known in (block for path in earlier for block in RowFile(path).scan()):
                    start = np.searchsorted(distinct, known[0])
                    stop = np.searchsorted(distinct, known[-1], "right")
                    is_new[start:stop] &= ~are_among(distinct[start:stop], [known])
                writer.append(distinct[is_new])
                kept = np.concatenate(places)[firsts[is_new]]
                np.add.at(bits, kept >> 3, (1 << (kept & 7)).astype(np.uint8))
        self._distinct = writer.rows
        return bits

    def __exit__(self, *failure: Any) -> None:
        self._open.__exit__(*failure)
        if failure[0]:
            return
        count = self._writers[0].rows
        bits = self._first_occurrences(count)
        path = self._draft / f"{_MESSAGES}{self._name}"
        if self._earlier and not self._distinct:
            (self._draft / f"{_HASHES}{self._name}").unlink()
        elif self._distinct == count:
            self._raw[0].rename(path)
        else:
            file = RowFile(self._raw[0])
            with RowWriter(path, np.float32, file.shape[1:]) as writer:
                for first, rows in file.scan():
                    places = np.arange(first, first + len(rows))
                    writer.append(rows[bits[places >> 3] >> (places & 7) & 1 == 1])
        for each in self._raw:
            each.unlink(missing_ok=True)
        if self._earlier:
            for name in self._earlier.files:
                self._draft.adopt(self._earlier, name)
