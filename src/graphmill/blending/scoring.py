"""Calibrates or blends a model on validation data, scores it on every split, and saves some logits.

A mix is a weight for each component's logits, and a bias. `network` computes the first component.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Protocol

import numpy as np

from graphmill.blending.components import blended
from graphmill.blending.facts import LABELLED, NETWORK, BlendFacts, EvaluatedFacts, Mix, ScoredFacts
from graphmill.blending.fitting import Fitter, mixed
from graphmill.blending.graph_passes import spans
from graphmill.blending.propagation import Component
from graphmill.graph.diffusion import rows_at, spilled
from graphmill.objectives.evaluation import LogitsOf, gathered, score_splits
from graphmill.objectives.facts import Labelled
from graphmill.objectives.label_files import load_labels
from graphmill.objectives.objective import CHECKED_LEVEL, Objective
from graphmill.objectives.ranges import fit_ranges, range_coverage
from graphmill.objectives.regression import Regression
from graphmill.objectives.samples import HELD_OUT, sample_of
from graphmill.objectives.task import BlendedTask, task_of
from graphmill.objectives.threshold import Threshold
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.store.artifacts import Artifact


class OtherComponents(Protocol):
    """The components beside a network, on one graph."""

    @property
    def offered(self) -> list[str]: ...

    @property
    def hops(self) -> int: ...

    def prepared(self, names: Iterable[str], targets: NodeIds) -> dict[str, Component]:
        """Compute some components for sorted `targets`."""


def remembered(logits_of: LogitsOf, nodes: NodeIds, outputs: int, scratch: Path) -> LogitsOf:
    """Run a model once on sorted `nodes`, and return a look-up of its logits, which may lie in `scratch`."""
    logits = spilled(logits_of(nodes), len(nodes), outputs, scratch)

    def look_up(targets: NodeIds) -> Iterator[Rows]:
        for span in spans(len(targets), outputs):
            yield rows_at(logits, np.searchsorted(nodes, targets[span]))

    return look_up


def with_mix(mix: Mix, network: LogitsOf, others: OtherComponents | None) -> LogitsOf:
    names = [name for name in mix["weights"] if name != NETWORK]

    def logits_of(targets: NodeIds) -> Iterable[Rows]:
        components = others.prepared(names, targets) if others and names else {}
        return blended(mix, network(targets), components)

    return logits_of


@dataclass(frozen=True)
class Evaluation:
    """Fits and scores a model on one dataset. It writes to `scratch` and to the files that it is given."""

    objective: Objective
    dataset: Labelled
    layout: Artifact | None
    threshold: Threshold | None
    scratch: Path
    promotion_logits: Path | None = None
    """If set, scoring saves here the logits of the validation nodes that decide promotion."""
    calibrates: bool = True
    """If not, the logits only lose what the weights of rare classes have added to them."""

    def _fit(
        self, task: BlendedTask, network: LogitsOf, others: OtherComponents | None
    ) -> tuple[BlendFacts, Objective]:
        """Fit three mixes: `whole` of all components, `unlabelled` without labels, `alone` of the network."""
        valid = sample_of(self.dataset, "valid").under(self.layout)
        offered = others.offered if others else []
        rows = {NETWORK: gathered(valid.nodes, network, task.outputs)}
        if others and offered:
            ranks, everyone = np.argsort(np.argsort(valid.nodes)), slice(0, len(valid.nodes))
            for name, component in others.prepared(offered, np.sort(valid.nodes)).items():
                rows[name] = component(everyone)[ranks]
        shift = -task.weighting(load_labels(self.dataset.labels, "train", task.outputs))
        if not self.calibrates:
            plain: Mix = {"weights": {NETWORK: 1.0}, "bias": shift.tolist()}
            decided = task.with_decision_rule(mixed(plain, rows), valid.labels, self.threshold)
            return {"whole": plain, "unlabelled": plain, "alone": plain, "hops": 0}, decided
        # The half of validation that decides promotion must not be fitted to.
        stopping = {name: each[valid.stopping] for name, each in rows.items()}
        fitter = Fitter(task, stopping, valid.labels[valid.stopping], shift)
        whole = unlabelled = fitter.mix(offered)
        if set(LABELLED) & set(whole["weights"]):
            unlabelled = fitter.mix([name for name in offered if name not in LABELLED])
        alone = whole if len(whole["weights"]) == 1 else fitter.mix([])
        hops, logits = others.hops if others else 0, mixed(whole, rows)
        blend: BlendFacts = {"whole": whole, "unlabelled": unlabelled, "alone": alone, "hops": hops}
        return blend, task.with_decision_rule(logits, valid.labels, self.threshold)

    def _with_ranges(
        self, task: Regression, kept: Callable[[str], Path]
    ) -> tuple[Objective, float | None]:
        """Fit ranges to both held-out samples, and check on the test those of validation alone."""
        amounts = [task.amounts(np.load(kept(split))) for split in HELD_OUT]
        labels = [np.asarray(sample_of(self.dataset, split).labels) for split in HELD_OUT]
        of_valid = fit_ranges(amounts[0], labels[0], task.never_negative)
        coverage = range_coverage(of_valid, amounts[1], labels[1], CHECKED_LEVEL)
        ranges = fit_ranges(np.concatenate(amounts), np.concatenate(labels), task.never_negative)
        return replace(task, ranges=ranges), coverage

    def score(
        self, objective: Objective, model: LogitsOf, kept: Callable[[str], Path]
    ) -> EvaluatedFacts:
        """Score every split, and return the objective to store with the scores."""
        scores = score_splits(
            objective, self.layout, self.dataset, model, self.scratch, kept, self.promotion_logits
        )
        if isinstance(task := task_of(objective), Regression):
            objective, scores["interval_coverage"] = self._with_ranges(task, kept)
        return {**scores, "objective": asdict(objective)}

    def run(
        self, network: LogitsOf, others: OtherComponents | None, kept: Callable[[str], Path]
    ) -> ScoredFacts:
        """Fit any blend, score it, and save each sample's logits to `kept(split)`. `network` can rerun."""
        objective, blend = self.objective, None
        task = task_of(objective)
        if isinstance(task, BlendedTask):
            blend, objective = self._fit(task, network, others)
            network = with_mix(blend["whole"], network, others)
        return {**self.score(objective, network, kept), "blend": blend}
