"""Checks the labels of each kind of task, and writes them and the classes to the drafts, split by split."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from graphmill.ingest.labels.names import Classes, ClassName, classes_from
from graphmill.ingest.labels.no_label import (
    NoLabel,
    nodes_counted,
    spellings,
    suspect_amount_notes,
    suspect_class_notes,
)
from graphmill.ingest.splits.splitter import PROMOTION, TEST, TRAIN, UNUSED, VALID
from graphmill.objectives.facts import LabelFacts
from graphmill.objectives.label_files import CLASSES, save_labels
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Draft
from graphmill.tables.table_file import listed, quoted

SPLIT_FILES = {TRAIN: "train", VALID: "valid", PROMOTION: "promotion", TEST: "test"}
LEARNED = [TRAIN, VALID, PROMOTION]
"""The splits whose classes are the model's."""
ENOUGH_TO_TRAIN = 20
"""With fewer training nodes, they may all be alike by accident, as in a first small trial."""
CLEARLY_RARE = 1 / 3
"""The class 0, false or no is scored only if it has less than this share of the nodes."""
_NO_AND_YES = [{"0", "1"}, {"-1", "1"}, {"false", "true"}, {"no", "yes"}]
_YES = "1", "true", "yes"


def positive_class(
    origin: Path, names: list[ClassName], sizes: Array, given: object | None
) -> int | None:
    """Return the class that average precision and ROC AUC score: the `given` one, or one of two.

    `sizes` counts each class's training and validation nodes.
    """
    if given is not None:
        texts = [str(name) for name in names]
        alike = (number for number, text in enumerate(texts) if text in spellings(given))
        number = texts.index(str(given)) if str(given) in texts else next(alike, None)
        if number is None:
            raise InputError(
                f"{origin}: --positive-label {quoted(given)} is not a class of the training and "
                f"validation nodes. Name one of {listed(names)}."
            )
        return number
    if len(names) != 2:
        return None
    lower = [str(name).lower() for name in names]
    if set(lower) in _NO_AND_YES:
        yes = int(lower[1] in _YES)
        return 1 - yes if sizes[1 - yes] < CLEARLY_RARE * sizes.sum() else yes
    return int(sizes[1] <= sizes[0])


@dataclass(frozen=True)
class LabelSet:
    task: str
    known: Array
    """A mask of the collected nodes that have a label."""
    values: Any
    """An array of their amounts or of their codes, or the `LabelLists` of their codes."""
    names: list[str]
    blank: Array
    """Each code's name, and a mask of the codes that mean no label."""
    no_label: NoLabel
    cause: str = ""
    """Why the labels would all be alike, if that is known."""


@dataclass
class Targets:
    """Writes the labels of the nodes in `splits` to the `labels` and `test` drafts.

    Each `write_` method returns the number of classes in the file, and adds to `facts` and `notes`.
    """

    origin: Path
    remedy: str
    nodes: NodeIds
    splits: Array
    between: Array
    """These places among the nodes are in no split, and their labels are kept beside the test's."""
    positive: object | None
    labels: Draft
    test: Draft
    facts: LabelFacts
    notes: list[str] = field(default_factory=list)

    @property
    def _split_files(self) -> dict[int, tuple[Draft, str]]:
        return {
            which: (self.test if which == TEST else self.labels, name)
            for which, name in SPLIT_FILES.items()
        }

    def _save(self, targets: Array) -> None:
        for which, (draft, name) in self._split_files.items():
            save_labels(draft, name, targets[self.splits == which])
        if len(self.between):
            np.save(self.test / "between_nodes.npy", self.nodes[self.between])
            save_labels(self.test, "between", targets[self.between])

    def _require_variety(
        self, in_training: bool, anywhere: bool, shared: str, cause: str = ""
    ) -> None:
        """Refuse labels that are all alike. `shared` says what every node has."""
        if not anywhere:
            raise InputError(
                f"{self.origin}: every labelled node has {shared}, so there is nothing to learn. "
                f"{cause or self.remedy}"
            )
        if not in_training:
            count = int(np.count_nonzero(self.splits == TRAIN))
            problem = f"training split ({nodes_counted(count)}) has only {shared}"
            remedy = "Put nodes with other labels into it, or label more nodes."
            if count >= ENOUGH_TO_TRAIN:
                raise InputError(
                    f"{self.origin}: the {problem}, so there is nothing to learn. {remedy}"
                )
            self.notes.append(f"The {problem}, so a model can learn little. {remedy}")

    def _describe(self, classes: Classes, sizes: Array, outcome: str) -> None:
        """Write the list of classes, and its notes. `sizes` counts the nodes by split and class."""
        if not sizes[TRAIN].any():
            raise InputError(f"{self.origin} has no labels in the training split. {self.remedy}")
        (self.labels / CLASSES).write_text(json.dumps(classes.names))
        self.facts["classes"] = learned = len(classes.names)
        totals = dict(zip(classes.names + classes.others, sizes.sum(axis=0).tolist(), strict=True))
        self.notes += classes.notes + suspect_class_notes(totals)
        in_test = zip(classes.others, sizes[TEST, learned:], strict=True)
        if tested := [name for name, size in in_test if size]:
            self.notes.append(
                f"Classes that only the test split has ({len(tested):,}, in "
                f"{sizes[TEST, learned:].sum():,} of its labels) {outcome}: {listed(tested)}."
            )
        if unused := [name for name, size in totals.items() if not size]:
            self.notes.append(
                f"Labels that no node has ({len(unused):,}) are not among the classes: {listed(unused)}."
            )

    def write_amounts(self, parsed: LabelSet) -> int:
        amounts = parsed.values
        training, used = amounts[self.splits == TRAIN], amounts[self.splits != UNUSED]
        varies = bool(training.min() < training.max()), bool(used.min() < used.max())
        self._require_variety(*varies, f"the label {training[0]:g}")
        with np.errstate(over="ignore", invalid="ignore"):
            if not np.isfinite(used.std()):  # the squares are too large for 16 or 32 bits
                amounts, training = amounts.astype(float), training.astype(float)
        self.notes += suspect_amount_notes(used)
        (self.labels / CLASSES).write_text("[]")
        self.facts |= {
            "classes": 1,
            "mean": float(training.mean()),
            "scale": float(training.std()) or 1.0,
            "least": float(training.min()),
            "largest_share": float((training == np.quantile(training, 0.5, method="lower")).mean()),
        }
        self._save(amounts)
        return 0

    def write_classes(self, parsed: LabelSet) -> int:
        codes, names, blank = parsed.values, parsed.names, parsed.blank
        masks = ((self.splits == which) & (codes >= 0) for which in range(max(SPLIT_FILES) + 1))
        by_code = np.stack([np.bincount(codes[mask], minlength=len(names)) for mask in masks])
        classes = classes_from(names, by_code[LEARNED].sum(axis=0) > 0, blank)
        sizes, learned = np.zeros((len(by_code), classes.total), np.int64), len(classes.names)
        np.add.at(sizes.T, classes.numbers[:-1][~blank], by_code.T[~blank])
        self._describe(classes, sizes, "always count as wrong")
        self._require_variety(
            len(np.flatnonzero(sizes[TRAIN])) > 1,
            len(np.flatnonzero(sizes[list(SPLIT_FILES)].sum(axis=0))) > 1,
            f"one class, {quoted(classes.names[sizes[TRAIN].argmax()])}",
            parsed.cause,
        )
        learned_sizes = sizes[LEARNED, :learned].sum(axis=0)
        number = positive_class(self.origin, classes.names, learned_sizes, self.positive)
        self.facts |= {
            "largest_share": float(sizes[TRAIN].max() / sizes[TRAIN].sum()),
            "positive": learned - 1 if number is None else number,
            "positive_label": None if number is None else classes.names[number],
        }
        self._save(np.where(classes.numbers < learned, classes.numbers, -1)[codes])
        return int(np.count_nonzero(sizes.any(axis=0)))

    def write_tags(self, parsed: LabelSet) -> int:
        nodes, lists, names = self.nodes, parsed.values, parsed.names
        seen = lists.code_counts(nodes, np.isin(self.splits, LEARNED), len(names)) > 0
        classes = classes_from(names, seen, parsed.blank)
        tally = lists.write(nodes, self.splits, classes, self._split_files)
        sizes, unknown = tally[..., 0], tally[..., 1]
        if not sizes.any():
            raise InputError(f"{self.origin} has no labels. {self.remedy}")
        self._describe(classes, sizes, "are left out of the metrics")
        known = np.bincount(self.splits, minlength=len(tally))[:, None] - unknown

        def varied(splits: list[int]) -> bool:
            having = sizes[splits].sum(axis=0)
            return bool(((having > 0) & (having < known[splits].sum(axis=0))).any())

        varies = varied([TRAIN]), varied(list(SPLIT_FILES))
        self._require_variety(*varies, "the same set of labels", parsed.cause)
        return int(np.count_nonzero(sizes.any(axis=0)))


WRITERS = {
    "classification": Targets.write_classes,
    "multilabel": Targets.write_tags,
    "regression": Targets.write_amounts,
}
