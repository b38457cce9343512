"""Matches today's names and triples with an earlier version's, and writes the index for a warm start.

A triple is known by the hash of its three names.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from graphmill.engines.kge.inheritance import PARENT_NUMBERS
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.facts import Index, IndexFacts, SplitSizes
from graphmill.ingest.ids.name_index import composed, hash_names
from graphmill.ingest.ids.node_ids import stored_names
from graphmill.ingest.triples.layout import (
    ENTITIES,
    ENTITY_TABLE_FILES,
    INHERITED,
    LESSON,
    PARTS,
    RELATIONS,
)
from graphmill.ingest.triples.records import hash_triples
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import kernel
from graphmill.runtime.memory import MIB, Budget
from graphmill.runtime.threads import ahead
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.version_facts import Version
from graphmill.training.loop import REPLAYED_FROM, REPLAYED_SHARE

CHUNK = 1 << 20
"""This many hashes are compared at once."""
NAME_BYTES = 20
"""Each entity of the index and of the parent takes this much memory while they are matched."""


def _places(ascending: Array, wanted: Array) -> Array:
    """Return the place of each wanted value in `ascending`, or -1."""
    order, places = np.argsort(wanted), np.empty(len(wanted), np.int64)
    places[order] = np.searchsorted(ascending, wanted[order]).clip(max=len(ascending) - 1)
    return np.where(ascending[places] == wanted, places, -1) if len(ascending) else places


@kernel
def _mark_shared(ours: Array, theirs: Array, found: Array) -> None:
    """Set `found[i]` if `ours[i]` is among `theirs`. Both ascend, and ours[-1] <= theirs[-1]."""
    at = 0
    for i in range(len(ours)):
        while theirs[at] < ours[i]:
            at += 1
        found[i] |= theirs[at] == ours[i]


class History:
    """The names and the training triples of an index or of a version, as hashes.

    Triples are stored nearly in the order of their hashes, so a chunk of them covers a narrow range.
    """

    def __init__(self, artifact: Artifact) -> None:
        self._names = [
            np.concatenate([hash_names(composed(x)) for x in ahead(stored_names(artifact / file))])
            for file in (ENTITIES, RELATIONS)
        ]
        paths = [x for name in ("train.npy", INHERITED) if (x := artifact / name).exists()]
        self._chunks = [(x, at) for x in map(RowFile, paths) for at in range(0, len(x), CHUNK)]
        self._ranges: dict[int, Array] = {}
        self._last = -1, np.empty(0, np.uint64)

    def hashes(self, triples: NodeIds) -> Array:
        return hash_triples(triples, *self._names)

    def _chunk(self, number: int) -> Array:
        if self._last[0] != number:
            file, first = self._chunks[number]
            rows = file.read(first, min(len(file), first + CHUNK))
            ascending = self.hashes(rows) if rows.ndim > 1 else rows
            ascending.sort()
            self._last, self._ranges[number] = (number, ascending), ascending[[0, -1]]
        return self._last[1]

    def trained(self) -> Iterator[Array]:
        """Yield the training triples' hashes in sorted chunks, with those that only its ancestors had."""
        return map(self._chunk, range(len(self._chunks)))

    def has_trained_sorted(self, ascending: Array) -> Array:
        """Do as `has_trained` for sorted hashes, skipping the chunks whose range holds none of them."""
        found = np.zeros(len(ascending), bool)
        for number in range(len(self._chunks)):
            if number not in self._ranges:
                self._chunk(number)
            least, most = self._ranges[number]
            start = np.searchsorted(ascending, least)
            in_range = slice(start, np.searchsorted(ascending, most, "right"))
            if in_range.start < in_range.stop:
                _mark_shared(ascending[in_range], self._chunk(number), found[in_range])
        return found

    def has_trained(self, hashes: Array) -> Array:
        """Return a mask of the hashes that were trained on."""
        order, found = np.argsort(hashes), np.empty(len(hashes), bool)
        found[order] = self.has_trained_sorted(hashes[order])
        return found

    def numbers_in(self, other: "History") -> tuple[NodeIds, NodeIds]:
        """Return the other's number for each entity and each relation, or -1."""
        found = []
        for ours, theirs in zip(self._names, other._names, strict=True):
            if np.array_equal(ours[: len(theirs)], theirs):  # an index that has only grown
                found.append(np.arange(len(ours), dtype=np.int32))
                found[-1][len(theirs) :] = -1
                continue
            order = np.append(np.argsort(theirs).astype(np.int32), np.int32(-1))
            ascending = theirs[order[:-1]]
            pieces = (ours[at : at + CHUNK] for at in range(0, len(ours), CHUNK))
            found.append(np.concatenate([order[_places(ascending, each)] for each in pieces]))
        return found[0], found[1]


def only_renames(version: Version, other: Version) -> bool:
    """Return whether two versions differ in their tables of entities, and in no weight or triple."""
    ours, theirs = ({(x, y["xxh3"]) for x, y in each.files.items()} for each in (version, other))
    differing = {name for name, _ in ours ^ theirs}
    return bool(differing) and differing <= {*ENTITY_TABLE_FILES}


def _write_retired(path: Path, old: History, new: History) -> None:
    """Write the hashes of the triples that `old` was trained on and `new` is not."""
    with RowWriter(path, np.uint64) as writer:
        for ascending in ahead(old.trained()):
            writer.append(ascending[~new.has_trained_sorted(ascending)])


def _write_lesson(path: Path, index: Index, old: History, new: History, seed: int) -> int:
    """Write the training triples that `old` lacks, among a random share of the others. Return how many."""
    random = np.random.default_rng(seed)
    with RowWriter(path, np.int32, (3,)) as writer:
        for _, triples in RowFile(index / "train.npy").scan(CHUNK):
            is_new = ~old.has_trained(new.hashes(triples))
            writer.append(triples[is_new | (random.random(len(triples), "f4") < REPLAYED_SHARE)])
    return writer.rows


def write_aligned_index(index: Index, parent: Version, budget: Budget, draft: Draft) -> IndexFacts:
    """Write the index with the parent's numbers for its names. Held-out triples that it learned are dropped
    from stopping and promotion, and move from validation and test into training."""
    entities = index.facts["summary"]["entities"] + parent.facts["dataset"]["entities"]
    held = index.facts["valid"] + index.facts["test"]
    budget.require(NAME_BYTES * entities + 64 * held + 256 * MIB, "a warm start")
    old, new = History(parent), History(index)
    for file, numbers in zip(PARENT_NUMBERS, new.numbers_in(old), strict=True):
        np.save(draft / file, numbers)
    parts = {part: np.load(index / f"{part}.npy") for part in PARTS[1:]}
    learned = old.has_trained(np.concatenate([new.hashes(each) for each in parts.values()]))
    ends = np.cumsum([len(each) for each in parts.values()])
    masks = dict(zip(parts, np.split(learned, ends), strict=False))
    moved = np.concatenate([parts[part][masks[part]] for part in ("valid", "test")])
    for part, triples in parts.items():
        np.save(draft / f"{part}.npy", triples[~masks[part]])
    for file in (ENTITIES, RELATIONS):
        draft.adopt(index, file)
    if len(moved):
        with RowWriter(draft / "train.npy", np.int32, (3,)) as writer:
            for _, triples in RowFile(index / "train.npy").scan():
                writer.append(triples)
            writer.append(moved)
    else:
        draft.adopt(index, "train.npy")
    _write_retired(draft / INHERITED, old, new)
    valid, test, stopping, promotion = (int((~mask).sum()) for mask in masks.values())
    sizes: SplitSizes = {"train": index.facts["train"] + len(moved), "valid": valid, "test": test}
    facts: IndexFacts = {
        **index.facts,
        **sizes,
        "stopping": stopping,
        "promotion": promotion,
        "set_aside": len(moved),
        "summary": {**index.facts["summary"], **sizes},
    }
    if index.facts["train"] >= REPLAYED_FROM:
        facts["lesson"] = _write_lesson(draft / LESSON, index, old, new, int(parent.key, 16))
    return facts
