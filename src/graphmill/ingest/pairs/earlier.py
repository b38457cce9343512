"""Reuses the spill and the ids of the job's last run, so that only the rows added since are parsed."""

from itertools import accumulate, pairwise

import numpy as np
import polars as pl

from graphmill.ingest.ids.node_ids import stored_names
from graphmill.ingest.pairs.facts import ReadPairs, SpillFacts
from graphmill.ingest.pairs.names import EMPTY, Names
from graphmill.ingest.pairs.spill import Spill, spilled
from graphmill.ingest.source import SPLITS
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.threads import ahead
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Store


def numbers_file(side: str) -> str:
    """Name the file that maps each id's number in the spill to its final number."""
    return f"{side}-numbers.npy"


class EarlierPairs:
    """Copies the last run's ids and spilled pairs into this run's. The last run's files are only read."""

    def __init__(self, store: Store, pairs: ReadPairs) -> None:
        kept: Artifact[SpillFacts] = store.require(pairs.facts["parts"]["spill"])
        self._pairs, self._kept, self.facts = pairs, kept, kept.facts
        files = kept.facts["files"]
        splits = [each for each in SPLITS if each in files]
        ends = accumulate((files[each]["used"] for each in splits), initial=0)
        self._ranges = dict(zip(splits, pairwise(ends), strict=True))
        self._numbers: list[NodeIds] = []

    def _are_needed(self, side: str, numbers: NodeIds, ends: slice) -> Array:
        """Return a mask of the earlier ids to keep: all but those that only the side's table had."""
        listed = self._pairs / f"{side}-rows.npy"
        if not listed.exists():
            return np.ones(numbers.max() + 1, bool)
        needed = np.append(np.load(listed) < 0, False)  # the last place is for an empty id
        for chunk in spilled(self._kept.path, 0, max(stop for _, stop in self._ranges.values())):
            needed[numbers[chunk.ends[:, ends]]] = True
        return needed[:-1]

    def add_names(self, sides: list[Names]) -> None:
        """Add the earlier ids that are still in use to each side's names, and note their new numbers."""
        for number, names in enumerate(sides):
            numbers = np.load(self._kept / numbers_file(names.side))
            ends = slice(number, number + 1) if len(sides) > 1 else slice(None)
            needed = self._are_needed(names.side, numbers, ends)
            new_numbers, at = np.full(len(needed) + 1, -1, np.int32), 0
            for batch in ahead(stored_names(self._pairs / f"{names.side}.parquet")):
                wanted = needed[at : at + len(batch)]
                if wanted.any():
                    added = names.add(batch.filter(pl.Series(wanted)))
                    new_numbers[at : at + len(batch)][wanted] = added[:, 0]
                at += len(batch)
            if (numbers < 0).any():
                new_numbers[-1] = names.add(pl.Series([EMPTY]))[0, 0]
            self._numbers.append(new_numbers[numbers])

    def copy(self, split: str, spill: Spill) -> None:
        """Append the earlier pairs of one of the user's files to `spill`. Call `add_names` first."""
        for chunk in ahead(spilled(self._kept.path, *self._ranges[split])):
            for side in (0, -1):
                chunk.ends[:, side] = self._numbers[side].take(chunk.ends[:, side])
            spill.append(chunk)
