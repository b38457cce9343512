"""Predicts any number of tags for each node. An unknown flag counts in neither the loss nor a metric."""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from graphmill.objectives.facts import LabelFacts
from graphmill.objectives.metrics import RANKERS, UNKNOWN, Figures, flagged, tag_figures
from graphmill.objectives.task import WORST_ERRORS, BlendedTask, LossOf, Task
from graphmill.runtime.arrays import Array, Rows, offsets_of
from graphmill.store.artifacts import Artifact, Facts

if TYPE_CHECKING:
    from graphmill.objectives.tags import Tags

CHANCE_TAGS = 20


class MultiLabel(BlendedTask):
    reads_as, chance_nodes, scored_by_tag = "multilabel", 10_000, True
    metrics = "accuracy", "macro_f1", *RANKERS
    tree_loss = "binary"

    @classmethod
    def defaults(cls, labels: LabelFacts) -> Facts:
        return {"metric": "average_precision"}

    def loss(self, labels: "Tags", smoothing: float, device: Any) -> LossOf:
        """Return the binary cross-entropy, summed over the tags that are known for each node."""
        import torch
        from torch.nn.functional import binary_cross_entropy_with_logits

        width, longest = labels.width, int(np.diff(labels.offsets).max(initial=0))
        offsets = torch.from_numpy(labels.offsets).to(device)
        entries = torch.from_numpy(labels.entries).to(device)
        masked = bool(np.bitwise_or.reduce(labels.entries) & 1)

        def flags_of(examples: Array | torch.Tensor) -> torch.Tensor:
            if not isinstance(examples, torch.Tensor):
                return torch.from_numpy(labels.flags(examples)).to(device)
            # No shape depends on the batch's values, so a GPU can record and replay the step.
            places = offsets[examples][:, None] + torch.arange(longest, device=device)
            padding = places >= offsets[examples + 1][:, None]
            listed = entries[places.masked_fill_(padding, 0)]
            columns = (listed >> 1).long().masked_fill_(padding, width)
            flags = torch.zeros(len(examples), width + 1, dtype=torch.int8, device=device)
            return flags.scatter_(1, columns, (1 - 2 * (listed & 1)).to(torch.int8))[:, :width]

        def each(logits: torch.Tensor, examples: Array | torch.Tensor) -> torch.Tensor:
            flags = flags_of(examples)
            losses = binary_cross_entropy_with_logits(logits, flags.float(), reduction="none")
            return (losses.masked_fill(flags == UNKNOWN, 0) if masked else losses).sum(1)

        return each

    def figures(self, summaries: Rows, labels: Array, wanted: Collection[str]) -> Figures:
        return tag_figures(zip(summaries.T, labels.T, strict=True), wanted, self.cut)

    def chance_sample(self, labels: "Tags") -> tuple[Task, Array, Array]:
        """Keep the commonest tags. A tag that nearly all nodes have counts as rare."""
        from graphmill.graph.features import chunk_rows

        nodes, counts, step = len(labels), labels.counts(), chunk_rows(labels.width)
        kept = np.argsort(-np.minimum(counts, nodes - counts), kind="stable")[:CHANCE_TAGS]
        pieces = np.split(np.arange(nodes), range(step, nodes, step))
        flags = np.concatenate([labels.flags(rows)[:, kept] for rows in pieces])
        return replace(self, outputs=len(kept)), kept, flags

    @classmethod
    def label_bytes(cls, parts: Iterable[Artifact]) -> int:
        files = (item for part in parts for item in part.files.items())
        lists = ("labels.npy", "offsets.npy")
        return sum(file["bytes"] for name, file in files if name.endswith(lists))

    def columns(self, logits: Rows, classes: list[Any], probabilities: bool) -> tuple[Facts, Rows]:
        import pyarrow as pa

        odds, chosen = self.estimates(logits), flagged(logits, self.cut)
        names = pa.array(classes).take(np.nonzero(chosen)[1])
        prediction = pa.LargeListArray.from_arrays(offsets_of(chosen.sum(axis=1)), names)
        confidence = pa.array(np.where(chosen, odds, 1 - odds).min(axis=1))
        return {"prediction": prediction, "confidence": confidence}, odds

    def unlabelled(self, nodes: int) -> Array:
        return np.full((nodes, self.outputs), np.nan, np.float32)

    def dense(self, labels: "Tags") -> Array:
        flags = labels.flags()
        return np.where(flags == UNKNOWN, np.float32(np.nan), flags)

    def as_rows(self, labels: "Tags") -> Rows:
        return self.dense(labels)

    def commonest(self, labels: "Tags") -> Array:
        present, unknown = np.bincount(labels.entries, None, 2 * self.outputs).reshape(-1, 2).T
        return np.log((present + 0.5) / (len(labels) - unknown - present + 0.5))  # type: ignore[no-any-return]

    def tree_targets(self, labels: "Tags") -> list[tuple[Array, Array]]:
        return [(flags == 1, flags != UNKNOWN) for flags in labels.flags().T]

    def estimates(self, logits: Rows) -> Rows:
        return np.exp(-np.logaddexp(0, -logits))

    def events(self, logits: Rows, labels: "Tags") -> tuple[Array, Array] | None:
        flags = labels.flags()
        return logits[flags != UNKNOWN], flags[flags != UNKNOWN] == 1

    def errors(self, logits: Rows, labels: "Tags", classes: list[Any]) -> tuple[Array, list[Facts]]:
        flags = labels.flags()
        wrong = np.abs(logits) * ((flagged(logits, self.cut) != flags) & (flags != UNKNOWN))
        tags, amounts = wrong.argmax(axis=1), wrong.max(axis=1)
        worst = np.argsort(-amounts, kind="stable")[: min(WORST_ERRORS, np.count_nonzero(amounts))]
        return worst, [
            {
                "tag": classes[tags[row]],
                "has it": bool(flags[row, tags[row]]),
                "probability": float(self.estimates(logits[row])[tags[row]]),
            }
            for row in worst
        ]
