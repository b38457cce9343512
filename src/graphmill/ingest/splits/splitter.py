"""Decides each labelled node's split: as given, by time, or by the hash of its id."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphmill.graph.snapshot import ALWAYS, NEVER
from graphmill.ingest.times.cutoffs import Given, describe_starts, split_starts, start_of_latest
from graphmill.ingest.times.parsing import shown_time
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError

TRAIN, VALID, TEST, UNUSED, PROMOTION, BETWEEN = range(6)
"""An example is BETWEEN if its window overlaps held-out ones. Only a model that is refitted learns it."""
SPLIT_NAMES = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST}
SPLIT_NAMES |= dict.fromkeys(("valid", "val", "validation", "dev", "eval"), VALID)


def split_by_hash(hashes: Array) -> Array:
    fifths = np.empty(len(hashes), np.int8)
    np.remainder(hashes, np.uint64(5), out=fifths, casting="unsafe")
    return np.array([TRAIN, TRAIN, TRAIN, VALID, TEST], np.int8)[fifths]


@dataclass
class Splitter:
    """Splits the nodes of the file `origin`, and adds to `notes`. If `given`, the user supplied a split."""

    origin: Path
    given: bool
    times: Array | None = None
    """Every node has an entry, whether or not it has a label. It may be ALWAYS or NEVER."""
    by_row: Array | None = None
    """Each node's split, where files beside the nodes give it."""
    notes: list[str] = field(default_factory=list)
    starts: Given = None, None
    steps: bool = False

    def first_guess(self, hashes: Array, given: Array) -> Array:
        """Guess each node's split, before it is known which cells hold no label."""
        return given if self.given or self.times is not None else split_by_hash(hashes)

    def _validate_latest(self, times: Array, splits: Array) -> Array:
        """Keep a given split. If it has no validation nodes, those are the latest of training."""
        (valid_from, test_from), training = self.starts, splits == TRAIN
        has_valid = (splits == VALID).any()
        if test_from is not None or (has_valid and valid_from is not None):
            raise InputError(
                f"{self.origin} has its own split, so --valid-from and --test-from cannot make one. "
                "Leave them out, or remove the split."
            )
        if valid_from is None and not has_valid:
            valid_from = start_of_latest(times[training], training.sum() / 5)
        if valid_from is not None and valid_from != NEVER:
            splits[training & (times >= valid_from)] = VALID
            start = shown_time(valid_from, self.steps)
            self.notes.append(f"The split has no validation nodes, so they are those from {start}.")
        return splits

    def _by_time(self, times: Array) -> Array:
        count = len(np.unique(times)) if self.starts == (None, None) else None
        if count is not None and count < 3:
            raise InputError(
                f"{self.origin}: the labelled nodes have {count} different times, too few to split by."
            )
        starts = split_starts(times, (0.2, 0.2), self.starts)
        splits = np.searchsorted(starts, times, "right").astype(np.int8)
        if not np.bincount(splits, minlength=3).all():
            first, last = (shown_time(each, self.steps) for each in (times.min(), times.max()))
            raise InputError(
                f"{self.origin}: --valid-from or --test-from leaves a split without labelled nodes, "
                f"whose times run from {first} to {last}. Mend it."
            )
        self.notes.append(describe_starts(*starts, self.steps))
        return splits

    def _in_time(self, times: Array, given: Array) -> Array:
        dated = (times != ALWAYS) & (times != NEVER)
        if not dated.any():
            raise InputError(f"{self.origin}: no labelled node has a time. Mend --time-column.")
        if count := int((~dated & (given != UNUSED)).sum()):
            self.notes.append(f"Labelled nodes without a time ({count:,}) are in no split.")
        splits, times = np.full(len(times), UNUSED, np.int8), times[dated]
        found = self._validate_latest(times, given[dated]) if self.given else self._by_time(times)
        splits[dated] = found
        return splits

    def split(self, nodes: NodeIds, hashes: Array, given: Array) -> Array:
        """Return the split of each of the labelled `nodes`. Half of validation is kept for promotion."""
        splits = self.first_guess(hashes, given).copy()
        if self.times is not None:
            splits = self._in_time(self.times[nodes], splits)
        if not (splits == TRAIN).any():
            if self.given:
                raise InputError(
                    f"{self.origin}: no labelled node is in the training split. "
                    "Put some there, or leave the split out to have one made."
                )
            splits[:] = TRAIN
            self.notes.append("There are too few labels to hold any out, so all of them train.")
        elif self.given and not (splits == VALID).any():
            held = (splits == TRAIN) & (split_by_hash(hashes) == VALID)
            if 0 < held.sum() < (splits == TRAIN).sum():
                splits[held] = VALID
                note = "The split has no validation nodes, so a fifth of training is held out."
                self.notes.append(note)
        splits[(splits == VALID) & (hashes >= np.uint64(2**63))] = PROMOTION
        return splits
