"""Labels and the split.

Three artifacts come of them, so that each change repeats as little as it can and so that training
cannot see a test label: `split` (which nodes train and validate), `labels` (their classes, and the
list of classes) and `test` (the test nodes and their labels). Half of validation, by the hash of
the id, is the `judging` half: it has no say in training, and decides promotion.
"""

import json
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.ingest.cells import are_integers, without_zero_fraction
from graphmill.ingest.name_index import hash_names
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Draft, Facts

TRAIN, VALID, TEST, UNUSED, JUDGING = range(5)
SPLIT_NAMES = {"train": TRAIN, "training": TRAIN, "test": TEST, "testing": TEST}
SPLIT_NAMES |= dict.fromkeys(("valid", "val", "validation", "dev"), VALID)
MOST_CLASSES = 10_000
_MISSING_NUMBER = {"na", "n/a", "#n/a", "nan", "null", "none"}


def _by_hash(hashes: Array) -> Array:
    return np.array([TRAIN, TRAIN, TRAIN, VALID, TEST], np.int8)[hashes % np.uint64(5)]


class LabelWriter:
    """Collects the labelled nodes, a batch at a time, in 17 bytes each."""

    def __init__(self, origin: Path, remedy: str) -> None:
        self._origin, self._remedy = origin, remedy
        self._codes: dict[str, int] = {}
        self._batches: list[tuple[Array, Array, Array, Array]] = []

    def add(self, first: int, ids: pl.Series, labels: pl.Series, splits: Array | None) -> None:
        """ids and labels are text, null for no label. splits holds TRAIN and the like, if given."""
        known = labels.is_not_null()
        rows = known.arg_true().to_numpy().astype(np.int32)
        labels = without_zero_fraction(labels.filter(known))
        for label in labels.unique(maintain_order=True):
            self._codes.setdefault(label, len(self._codes))
        if len(self._codes) > MOST_CLASSES:
            raise InputError(
                f"{self._origin} has more than {MOST_CLASSES:,} different labels, too many for "
                f"classes. {self._remedy}"
            )
        codes = labels.replace_strict(self._codes, return_dtype=pl.Int32) if len(rows) else rows
        hashes = hash_names(ids.filter(known))
        chosen = _by_hash(hashes) if splits is None else splits[rows]
        self._batches.append((rows + first, np.asarray(codes), chosen, hashes))

    def finish(self, given_split: bool, split: Draft, labels: Draft, test: Draft) -> Facts:
        """Write the three artifacts. Returns the number of classes and notes for the user."""
        nodes, codes, splits, hashes = map(np.concatenate, zip(*self._batches, strict=True))
        names, notes = list(self._codes), []
        missing = self._missing_codes(names, np.unique(codes[splits != TEST]))
        splits[np.isin(codes, missing)] = UNUSED
        if len(missing) == len(names):
            raise InputError(f"{self._origin} has no labels. {self._remedy}")
        if not (splits == TRAIN).any():
            if given_split:
                raise InputError(
                    f"{self._origin}: no labelled node is in the training split. "
                    "Put some there, or leave the split out to have one made."
                )
            splits[splits != UNUSED] = TRAIN
            notes.append("There are too few labels to hold any out, so all of them train.")
        elif given_split and not (splits == VALID).any():
            held = (splits == TRAIN) & (_by_hash(hashes) == VALID)
            if 0 < held.sum() < (splits == TRAIN).sum():
                splits[held] = VALID
                notes.append(
                    "The split has no validation nodes, so a fifth of training is held out."
                )

        classes, numbers = _classes(names, np.unique(codes[splits <= VALID]))
        (labels / "classes.json").write_text(json.dumps(classes))
        counts = np.bincount(numbers[codes[splits == TRAIN]], minlength=len(classes))
        labels.facts |= {
            "task": "classification",
            "classes": len(classes),
            "largest_share": float(counts.max() / counts.sum()),
            "rarest": len(classes) - 1 - int(counts[::-1].argmin()),
        }
        splits[(splits == VALID) & (hashes >> np.uint64(63) == 1)] = JUDGING
        for name, which, members, values in (
            ("train", TRAIN, split, labels),
            ("valid", VALID, split, labels),
            ("judging", JUDGING, split, labels),
            ("test", TEST, test, test),
        ):
            np.save(members / f"{name}_nodes.npy", nodes[splits == which])
            np.save(members / f"{name}_hashes.npy", hashes[splits == which])
            np.save(values / f"{name}_labels.npy", numbers[codes[splits == which]])
            members.facts[name] = int((splits == which).sum())
        return {"classes": len(names) - len(missing), "notes": notes}

    @staticmethod
    def _missing_codes(names: list[str], seen: Array) -> list[int]:
        """Among numbers, NA and its like mean no label. Among words, NA may be North America."""
        others = pl.Series(
            [names[i] for i in seen if names[i].lower() not in _MISSING_NUMBER], dtype=pl.String
        )
        if not are_integers(others):
            return []
        return [code for code, name in enumerate(names) if name.lower() in _MISSING_NUMBER]


def _classes(names: list[str], seen: Array) -> tuple[list[int] | list[str], Array]:
    """The sorted classes among the `seen` codes, and each code's place among them, or -1."""
    texts = pl.Series([names[code] for code in seen])
    values = texts.cast(pl.Int64) if are_integers(texts) else texts
    numbers = np.full(len(names), -1, np.int32)
    numbers[seen[values.arg_sort().to_numpy()]] = np.arange(len(seen))
    return values.sort().to_list(), numbers
