"""Today's triples beside an earlier version's: which names it knows, and which triples it has learned.

A triple is known by the hash of its three names.
"""

from collections.abc import Iterator
from itertools import chain, pairwise
from pathlib import Path

import numpy as np

from graphmill.engines.kge.inheritance import PARENT_NUMBERS
from graphmill.graph.grouping import write_grouped
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.facts import Index, IndexFacts, SplitSizes
from graphmill.ingest.ids.name_index import composed, hash_names
from graphmill.ingest.ids.node_ids import stored_names
from graphmill.ingest.triples.layout import (
    ENTITIES,
    ENTITY_TABLE_FILES,
    INHERITED,
    PARTS,
    RELATIONS,
)
from graphmill.ingest.triples.split import hash_triples
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.memory import MIB, Budget
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.version_facts import Version

PILE = 1 << 22
"""Hashes compared at once."""
SIEVE = 1 << 22
NAME_BYTES = 20
"""Each entity of each side takes this much memory while they are matched."""


def _places(ascending: Array, wanted: Array) -> Array:
    """Return the place of each wanted value in `ascending`, or -1."""
    order, places = np.argsort(wanted), np.empty(len(wanted), np.int64)
    places[order] = np.searchsorted(ascending, wanted[order]).clip(max=len(ascending) - 1)
    return np.where(ascending[places] == wanted, places, -1) if len(ascending) else places


class History:
    """The names and the training triples of an index or of a version, as hashes."""

    def __init__(self, artifact: Artifact) -> None:
        self._artifact = artifact
        self._names = [
            np.concatenate([hash_names(composed(each)) for each in stored_names(artifact / file)])
            for file in (ENTITIES, RELATIONS)
        ]

    def hashes(self, triples: NodeIds) -> Array:
        return hash_triples(triples, *self._names)

    def trained(self) -> Iterator[Array]:
        """Yield the hashes of the training triples, with those that only its ancestors had."""
        yield from (self.hashes(rows) for _, rows in RowFile(self._artifact / "train.npy").scan())
        if (inherited := self._artifact / INHERITED).exists():
            yield from (rows.copy() for _, rows in RowFile(inherited).scan())

    def has_trained(self, hashes: Array) -> Array:
        """Return a mask of the hashes that were trained on. A filter on their low bits saves look-ups."""
        ascending, sieve = np.sort(hashes), np.zeros(SIEVE, bool)
        sieve[hashes % SIEVE] = True
        likely = (chunk[sieve[(chunk % SIEVE).view(np.int64)]] for chunk in self.trained())
        found = (chunk[_places(ascending, chunk) >= 0] for chunk in likely)
        return np.isin(hashes, np.concatenate(list(found)))

    def numbers_in(self, other: "History") -> tuple[NodeIds, NodeIds]:
        """Return the other's number for each entity and each relation, or -1."""
        found = []
        for ours, theirs in zip(self._names, other._names, strict=True):
            order = np.append(np.argsort(theirs).astype(np.int32), np.int32(-1))
            ascending = theirs[order[:-1]]
            pieces = (ours[at : at + PILE] for at in range(0, len(ours), PILE))
            found.append(np.concatenate([order[_places(ascending, each)] for each in pieces]))
        return found[0], found[1]


def only_renames(version: Version, other: Version) -> bool:
    """Return whether two versions differ in their tables of entities, and in no weight or triple."""
    ours, theirs = (
        {name: x["xxh3"] for name, x in each.files.items()} for each in (version, other)
    )
    differing = {name for name, _ in ours.items() ^ theirs.items()}
    return bool(differing) and differing <= {*ENTITY_TABLE_FILES}


def _piles(history: History, count: int, path: Path) -> Iterator[Array]:
    """Yield the hashes of the training triples, in `count` sorted piles by their remainders."""
    sizes, plain = np.zeros(count, np.int64), path.with_suffix(".plain")

    def piles_of(hashes: Array) -> Array:
        return (hashes % np.uint64(count)).view(np.int64)

    with RowWriter(plain, np.uint64) as writer:
        for hashes in history.trained():
            writer.append(hashes)
            sizes += np.bincount(piles_of(hashes), minlength=count)
    chunks = (
        (each.view(np.int32).reshape(-1, 2), piles_of(each)) for _, each in RowFile(plain).scan()
    )
    offsets, file = write_grouped(path, 2, sizes, chunks).tolist(), RowFile(path)
    plain.unlink()
    path.unlink()
    for span in pairwise(offsets):
        (pile := file.read(*span).reshape(-1).view(np.uint64)).sort()
        yield pile


def _write_retired(path: Path, old: History, new: History, triples: int) -> None:
    """Write the hashes of the triples that `old` was trained on and `new` is not."""
    piles = (_piles(each, -(-triples // PILE), path.with_name("piles.npy")) for each in (old, new))
    with RowWriter(path, np.uint64) as writer:
        for before, now in zip(*piles, strict=True):
            for at in range(0, len(before), PILE // 4):
                some = before[at : at + PILE // 4]
                nearest = now.take(np.searchsorted(now, some), mode="clip") if len(now) else ~some
                writer.append(some[nearest != some])


def write_aligned_index(index: Index, parent: Version, budget: Budget, draft: Draft) -> IndexFacts:
    """Write the index with each name's number in the parent. What the parent learned stays in training."""
    entities = index.facts["summary"]["entities"] + parent.facts["dataset"]["entities"]
    held = index.facts["valid"] + index.facts["test"]
    budget.require(NAME_BYTES * entities + 64 * held + 256 * MIB, "a warm start")
    old, new = History(parent), History(index)
    for file, numbers in zip(PARENT_NUMBERS, new.numbers_in(old), strict=True):
        np.save(draft / file, numbers)
    parts = {part: np.load(index / f"{part}.npy") for part in PARTS[1:]}
    learned = old.has_trained(np.concatenate([new.hashes(each) for each in parts.values()]))
    masks = dict(
        zip(
            parts,
            np.split(learned, np.cumsum([len(each) for each in parts.values()])),
            strict=False,
        )
    )
    moved = np.concatenate([parts[part][masks[part]] for part in ("valid", "test")])
    for part, triples in parts.items():
        np.save(draft / f"{part}.npy", triples[~masks[part]])
    for file in (ENTITIES, RELATIONS, *["train.npy"] * (not len(moved))):
        draft.adopt(index, file)
    if len(moved):
        with RowWriter(draft / "train.npy", np.int32, (3,)) as writer:
            for triples in chain(
                (rows for _, rows in RowFile(index / "train.npy").scan()), [moved]
            ):
                writer.append(triples)
    most = max(index.facts["train"], parent.facts["dataset"]["train"])
    _write_retired(draft / INHERITED, old, new, most)
    valid, test, stopping, judging = (int((~mask).sum()) for mask in masks.values())
    sizes: SplitSizes = {"train": index.facts["train"] + len(moved), "valid": valid, "test": test}
    return {
        **index.facts,
        **sizes,
        "stopping": stopping,
        "judging": judging,
        "set_aside": len(moved),
        "summary": {**index.facts["summary"], **sizes},
    }
