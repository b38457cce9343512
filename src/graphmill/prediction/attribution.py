"""The arithmetic that explanations of nodes and of databases share."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphmill.objectives.task import Task
from graphmill.runtime.arrays import Rows
from graphmill.store.artifacts import Facts

STEPS, QUICK_STEPS = 12, 2
"""Gradients are taken at this many points for one prediction, and for a ranking over many."""


def directions(task: Task, logits: Rows) -> Rows:
    """Return the weight of each logit in what is explained, for each row.

    That is an amount, the likeliest tag's log-odds, or the predicted class's lead over the others.
    """
    chosen = np.zeros_like(logits)
    best = getattr(task, "choose", lambda rows: rows.argmax(axis=1))(logits)
    chosen[np.arange(len(logits)), best] = 1
    if not task.exclusive_classes or task.outputs < 2:
        return chosen * np.float32(task.scale)
    others = np.where(chosen > 0, -np.inf, logits)
    others = np.exp(others - others.max(axis=1, keepdims=True))
    return chosen - others / others.sum(axis=1, keepdims=True)  # type: ignore[no-any-return]


def integrated(
    gradients_at: Callable[[list[Rows]], Sequence[Rows]],
    usual: list[Rows],
    given: list[Rows],
    steps: int,
) -> list[Rows]:
    """Return integrated gradients: each cell's part in the change from `usual` inputs to the `given`."""
    gaps = [(end - start).astype(np.float32) for end, start in zip(given, usual, strict=True)]
    totals = [np.zeros_like(each) for each in gaps]
    for share in ((np.arange(steps) + 0.5) / steps).tolist():
        point = [start + np.float32(share) * gap for start, gap in zip(usual, gaps, strict=True)]
        for total, each in zip(totals, gradients_at(point), strict=True):
            total += each
    return [total * gap / np.float32(steps) for total, gap in zip(totals, gaps, strict=True)]


def shared_out(parts: Rows, gaps: Rows) -> Rows:
    """Share each column's part in a mean among the rows that pull the mean that way.

    parts: (columns,)   gaps: (rows, columns), how far each row is from the usual
    """
    pulls = np.maximum(0, gaps * np.sign(gaps.sum(axis=0)))
    return parts * pulls / np.maximum(pulls.sum(axis=0), 1e-30)  # type: ignore[no-any-return]


def described(task: Task, logits: Rows, classes: list[Any]) -> Facts:
    """Return one row's columns of predictions, and for tags the one that is explained."""
    arrays, _ = task.columns(logits, classes, False)
    columns = {name: array[0].as_py() for name, array in arrays.items()}
    return columns | ({"tag": classes[int(logits.argmax())]} if task.scored_by_tag else {})
