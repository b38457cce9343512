"""A hash table that numbers its keys as they first appear. A key is 64 or 96 bits of a name's hash.

A slot is a row of uint32 words: the key's two or three, and then its number plus 1, or 0 if it is empty.
"""

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.direct_io import page_buffer
from graphmill.runtime.kernels.jit import address_of, inline, no_alloc_kernel, prefetch_bytes
from graphmill.runtime.threads import over_ranges


@inline
def _home(slots: Array, word: np.uint32) -> np.uint64:
    """Return a key's first slot. It rises with the word, so that growing a table is one ordered pass."""
    return np.uint64(word) * np.uint64(len(slots)) >> np.uint64(32)


@inline
def _find(slots: Array, keys: Array, i: int) -> np.uint64:
    """Return the slot that holds keys[i], or the empty one where it would go."""
    prefetch_bytes(address_of(slots, _home(slots, keys[min(i + 16, len(keys) - 1), 0])), 128)
    at, last = _home(slots, keys[i, 0]), np.uint64(slots.shape[1] - 2)
    a, b, c = keys[i, 0], keys[i, 1], keys[i, last]
    while slots[at, -1] and (slots[at, 0] != a or slots[at, 1] != b or slots[at, last] != c):
        at = at + np.uint64(1) if at < np.uint64(len(slots) - 1) else np.uint64(0)
    return at


@no_alloc_kernel
def _number(slots: Array, keys: Array, count: int, out: NodeIds) -> int:
    """Set out[i] to each key's number, adding new keys to `slots`. Return the new count of keys."""
    for i in range(len(keys)):
        at = _find(slots, keys, i)
        if not slots[at, -1]:
            slots[at, -1] = count = count + 1
            for word in range(keys.shape[1]):
                slots[at, word] = keys[i, word]
        out[i] = np.int64(slots[at, -1]) - 1
    return count


@no_alloc_kernel
def _look_up(start: int, stop: int, slots: Array, keys: Array, out: NodeIds) -> None:
    for i in range(start, stop):
        out[i] = np.int64(slots[_find(slots, keys, i), -1]) - 1


@no_alloc_kernel
def _move(old: Array, slots: Array) -> None:
    for i in range(len(old)):
        if old[i, -1]:
            at = _find(slots, old, i)
            for word in range(old.shape[1]):
                slots[at, word] = old[i, word]


class HashTable:
    """Takes (N, words) uint32 keys. `number` adds to the table, and the caller must `resize` it in time."""

    def __init__(self, words: int, size: int) -> None:
        self.count, self.slots = 0, np.zeros((0, words + 1), np.uint32)
        self.resize(size)

    def resize(self, size: int) -> None:
        old, cells = self.slots, size * self.slots.shape[1]
        self.slots = page_buffer(4 * cells).view(np.uint32)[:cells].reshape(size, -1)
        _move(old, self.slots)

    def number(self, keys: Array) -> NodeIds:
        """Return each key's number. A new key gets the next one."""
        out = np.empty(len(keys), np.int32)
        self.count = _number(self.slots, keys, self.count, out)
        return out

    def look_up(self, keys: Array) -> NodeIds:
        """Return each key's number, or -1."""
        out = np.empty(len(keys), np.int32)
        over_ranges(_look_up, len(out), 16, self.slots, keys, out)
        return out
