"""Estimates the memory that a job's labels and outputs take. Importing this loads no kernel."""

from graphmill.objectives.facts import Labelled
from graphmill.objectives.objective import task_class
from graphmill.runtime.memory import MIB

ALLOWANCE = 32 * MIB
"""Every stage's estimate has this much to spare, so that a few labels change no plan."""
SCORED_NODE_BYTES = 40
"""A node that is scored has its place, its label and its summary, and then is sorted."""


def beyond_allowance(size: int) -> int:
    return max(0, size - ALLOWANCE)


def tag_bytes(dataset: Labelled, *parts: str) -> int:
    """Return the size of the tags in a dataset's `labels` or `test`. Other tasks have none."""
    task = task_class(dataset.labels.facts["task"])
    return int(task.label_bytes(dataset.parts[part] for part in parts))


def scoring_bytes(dataset: Labelled) -> int:
    """Return what evaluating or comparing a model holds beside inference. Tags are copied once."""
    split = dataset.split.facts
    scored = split["valid"] + split["promotion"] + dataset.test.facts["test"]
    return beyond_allowance(2 * tag_bytes(dataset, "labels", "test") + SCORED_NODE_BYTES * scored)


def weight_bytes(size: int) -> int:
    """Return what inference holds for weights of this size: as read, as loaded, and rearranged."""
    return beyond_allowance(4 * size)
