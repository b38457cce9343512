"""Defines the interface of a task, which holds all that differs between kinds of prediction.

Planning a job imports the tasks, so they import torch, numba and pyarrow only inside their methods.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from graphmill.objectives.facts import LabelFacts
from graphmill.objectives.metrics import Figures
from graphmill.objectives.objective import Objective, task_class
from graphmill.objectives.threshold import Threshold
from graphmill.runtime.arrays import Array, Rows
from graphmill.store.artifacts import Artifact, Facts

if TYPE_CHECKING:
    import torch

LossOf = Callable[["torch.Tensor", "Array | torch.Tensor"], "torch.Tensor"]
"""Takes some training nodes' logits and their places in the labels, and returns each one's loss."""
WORST_ERRORS = 10


class Task(Objective, ABC):
    """An objective's record, with the behavior of its task. Its labels are an array, or `Tags`."""

    reads_as: ClassVar[str]
    """The built-in task whose reader takes these labels from the user's files."""
    chance_nodes: ClassVar[int] = 100_000
    """The size of the sample that chance is measured on: it has 100 nodes of a class of one in 1,000."""
    exclusive_classes: ClassVar[bool] = False
    """Whether a softmax of the logits gives probabilities, as consistency training needs."""
    smooths_labels: ClassVar[bool] = True
    scored_by_tag: ClassVar[bool] = False
    """Whether there are too many logits to hold, so that they are scored one column at a time."""

    @classmethod
    @abstractmethod
    def defaults(cls, labels: LabelFacts) -> Facts:
        """Return the record's metric and further fields, given the facts of a dataset's labels."""

    @property
    def metrics(self) -> Collection[str]:
        """List the metrics that `--metric` may choose. By default that is only the task's own."""
        return [self.metric]

    def refusal(self, metric: str) -> str:
        """Say why a metric cannot be chosen, and what can."""
        return f"--metric {metric} does not suit {self.task}. Use {' or '.join(self.metrics)}."

    def targets(self, labels: Any) -> Any:
        """Return the training nodes' labels in the form that `loss` takes."""
        return labels

    @abstractmethod
    def loss(self, labels: Any, smoothing: float, device: "torch.device") -> LossOf:
        """Return the training loss, given the `targets` of all training nodes."""

    @property
    def summary_width(self) -> int:
        return self.outputs

    def summarize(self, logits: Rows, labels: Array) -> Rows:
        """Return each node's summary: the `summary_width` numbers that `figures` needs of it."""
        return logits

    @abstractmethod
    def figures(self, summaries: Rows, labels: Array, wanted: Collection[str]) -> Figures:
        """Score some nodes' summaries. A costly metric, or the loss, may be left out unless `wanted`."""

    @property
    def score_name(self) -> str:
        return self.metric

    def score(self, metrics: Facts) -> float | None:
        """Return the chosen metric on a scale where higher is better and 1 is perfect."""
        return metrics.get(self.metric)

    def evidence(self, labels: Any) -> int:
        """Return how many of the labels the metric rests on."""
        return len(labels)

    def error_noise(self, labels: Any) -> float:
        """Return by what share the error varies between samples because a few labels are far out."""
        return 0.0

    def chance_sample(self, labels: Any) -> tuple["Task", Array | slice, Array]:
        """Return a task, its outputs and their labels that are quick to score, for chance and intervals."""
        return self, slice(None), labels

    @classmethod
    def label_bytes(cls, parts: Iterable[Artifact]) -> int:
        """Return the memory that the labels in these artifacts take, beyond a number for each node."""
        return 0

    def rescaling(self, old: Objective) -> tuple[float, float]:
        """Return the factor and the shift that turn an older version's outputs into today's."""
        return 1.0, 0.0

    @abstractmethod
    def columns(self, logits: Rows, classes: list[Any], probabilities: bool) -> tuple[Facts, Rows]:
        """Return the Arrow columns of a file of predictions, and the probabilities if they are wanted."""

    def unlabelled(self, nodes: int) -> Array:
        """Return PyG's `y` for this many nodes without labels."""
        return np.full(nodes, np.nan, np.float32)

    def dense(self, labels: Any) -> Array:
        """Return labels as rows of PyG's `y`."""
        return np.asarray(labels)


class BlendedTask(Task):
    """A task whose logits can be calibrated, and blended or compared with those of simple rules."""

    gives_probabilities: ClassVar[bool] = True

    @abstractmethod
    def as_rows(self, labels: Any) -> Rows:
        """Return labels with a number for each output, which is NaN where it is unknown."""

    @abstractmethod
    def commonest(self, labels: Any) -> Array:
        """Return the best logits that are the same for every node, given the training labels."""

    def weighting(self, labels: Any) -> Array:
        """Return what the weights of the training loss have added to each logit."""
        return np.zeros(self.outputs)

    def usable(self, labels: Any) -> Array:
        """Return which of the labels the loss can take."""
        return np.ones(len(labels), bool)

    @property
    @abstractmethod
    def tree_loss(self) -> str:
        """Name the loss in LightGBM."""

    @abstractmethod
    def tree_targets(self, labels: Any) -> list[tuple[Array, Array]]:
        """Return the targets and the weights for each set of trees."""

    def estimates(self, logits: Rows) -> Rows:
        """Return what the logits expect of `as_rows`: probabilities, or amounts."""
        return logits

    def events(self, logits: Rows, labels: Any) -> tuple[Array, Array] | None:
        """Return the log-odds and the truth of whatever is flagged, or None if the task flags nothing."""
        return None

    def offsets_for(self, logits: Rows) -> list[float] | None:
        """Return the `offsets` that suit the metric, given some nodes' calibrated logits."""
        return None

    def with_decision_rule(self, logits: Rows, labels: Any, threshold: Threshold | None) -> Self:
        """Return the task with its `offsets` and `cut`, chosen on validation's calibrated logits."""
        events = self.events(logits, labels)
        cut = threshold.cut(*events) if threshold and events else None
        return replace(self, offsets=self.offsets_for(logits) if len(logits) else None, cut=cut)

    @abstractmethod
    def errors(self, logits: Rows, labels: Any, classes: list[Any]) -> tuple[Array, list[Facts]]:
        """Return the rows of the worst errors, the worst first, and what was wrong in each."""


def blended_task(objective: Objective) -> BlendedTask:
    """Return the task of an objective that is known to have baselines."""
    task = task_of(objective)
    assert isinstance(task, BlendedTask)
    return task


def task_of(objective: Objective) -> Task:
    task: Task = task_class(objective.task)(**vars(objective))
    return task
