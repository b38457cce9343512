"""Packs triples into records of four int32 words: (subject, relation, object, tag).

The tag is 29 bits of a hash of the three names, then two for the split. Triples are ordered and held
out by that hash, so neither depends on the file's order.
"""

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import address_of, inline, kernel, mix, prefetch

HASH_BITS, BINS, BIN_SHIFT = 29, 1 << 16, 15
"""A tag's highest bits are its bin."""


@inline
def _hash_of(subject: np.uint64, relation: np.uint64, tail: np.uint64) -> np.uint64:
    return mix(mix(mix(subject) ^ relation) ^ tail)  # type: ignore[no-any-return]


@kernel
def hash_triples(triples: NodeIds, entities: Array, relations: Array) -> Array:
    """Hash each triple, from the hashes of its entities' and its relation's names."""
    out = np.empty(len(triples), np.uint64)
    for i in range(len(triples)):
        later = triples[min(i + 16, len(triples) - 1)]
        prefetch(address_of(entities, later[0]))
        prefetch(address_of(entities, later[2]))
        subject, tail = entities[triples[i, 0]], entities[triples[i, 2]]
        out[i] = _hash_of(subject, relations[triples[i, 1]], tail)
    return out


@kernel
def make_records(
    ends: NodeIds,
    relations: NodeIds,
    end_hashes: Array,
    relation_hashes: Array,
    splits: Array,
    bins: Array,
) -> NodeIds:
    """Return a record for each triple, and count them in `bins` by the hash's highest bits."""
    out = np.empty((len(ends), 4), np.int32)
    for i in range(len(ends)):
        bits = _hash_of(end_hashes[i, 0], relation_hashes[i, 0], end_hashes[i, 1])
        out[i, 0], out[i, 1], out[i, 2] = ends[i, 0], relations[i, 0], ends[i, 1]
        out[i, 3] = 4 * np.int64(bits >> np.uint64(64 - HASH_BITS)) + splits[i]
        bins[out[i, 3] >> BIN_SHIFT] += 1
    return out


@kernel
def as_records(triples: NodeIds, entities: Array, relations: Array, split: int) -> NodeIds:
    """Do as `make_records` for numbered triples, given the hashes of all names."""
    out, hashes = np.empty((len(triples), 4), np.int32), hash_triples(triples, entities, relations)
    for i in range(len(triples)):
        out[i, 0], out[i, 1], out[i, 2] = triples[i, 0], triples[i, 1], triples[i, 2]
        out[i, 3] = 4 * np.int64(hashes[i] >> np.uint64(64 - HASH_BITS)) + split
    return out
