"""Tries cheaply whether a GNN would add to the trees, without loading torch.

An untrained network of the same form reads each example's subgraph. If a linear model of its outputs
explains some of the trees' errors on validation, then the subgraphs hold something that the features miss.
"""

import numpy as np

from graphmill.engines.relational.facts import TrialFacts
from graphmill.engines.relational.feed import Feed, examples_of
from graphmill.engines.relational.plan import Memory, fitting_batch
from graphmill.engines.relational.trees.forest import TreeModel
from graphmill.engines.relational.trees.table import FeatureTable
from graphmill.objectives.label_files import labelled
from graphmill.objectives.samples import sample_places
from graphmill.objectives.task import BlendedTask, blended_task
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.memory import Budget
from graphmill.sampling.temporal.sampler import TemporalSample

EXAMPLES, HIDDEN, INPUTS = 6000, 16, 192
"""Each split gives this many examples, each block this many hidden values, and the best INPUTS are fitted."""
LEAST_GAIN, SURE = 0.01, 2
"""The errors' squares must fall by this share, and by this many standard errors."""


class _RandomNetwork:
    def __init__(self, sample: TemporalSample) -> None:
        random, self._layers = np.random.default_rng(0), []
        for rows in sample.blocks:
            spreads = rows.std(axis=0) if len(rows) else np.zeros(rows.shape[1])
            gains = (spreads > 1e-3) / spreads.clip(0.1) / max(1, (spreads > 1e-3).sum()) ** 0.5
            weights = (gains[:, None] * random.normal(size=(len(gains), HIDDEN))).astype(np.float32)
            self._layers.append((weights, rows.sum(axis=0) / max(1, len(rows)) @ weights))

    def __call__(self, sample: TemporalSample) -> Rows:
        """Return, for each example, the mean over each block of its cells and of their hidden values."""
        outputs = [
            [rows, np.maximum(rows @ weights - center, 0)]
            for rows, (weights, center) in zip(sample.blocks, self._layers, strict=True)
        ]
        for at in range(len(outputs) - 1, 0, -1):
            rows, offsets = np.hstack(outputs.pop()), sample.offsets[at]
            sizes, means = np.diff(offsets), np.zeros((len(offsets) - 1, rows.shape[1]), np.float32)
            if len(rows):
                means[sizes > 0] = (
                    np.add.reduceat(rows, offsets[:-1][sizes > 0]) / sizes[sizes > 0, None]
                )
            outputs[sample.owners[at]].append(means)
        return np.hstack(outputs[0])


def _errors(task: BlendedTask, logits: Rows, truth: Rows) -> Array:
    """Return the errors of the estimates. A few large amounts must not decide."""
    errors = np.nan_to_num(truth - task.estimates(logits))
    limit = np.inf if task.gives_probabilities else np.quantile(np.abs(errors), 0.95)
    errors = errors.clip(-limit, limit)
    return errors - errors.mean(axis=0)  # type: ignore[no-any-return]


def try_network(table: FeatureTable, trees: TreeModel, budget: Budget) -> TrialFacts:
    problem, task, network = table.problem, blended_task(table.problem.objective), None
    batch, found = fitting_batch(problem.view, 512), []
    feed = Feed(
        problem.snapshot,
        problem.view,
        Memory.of(budget, problem.snapshot, problem.view, 2 * EXAMPLES, batch),
    )
    shift = task.weighting(labelled(problem.labelled, "train")[1])
    for split in ("train", "valid"):
        numbers, labels = labelled(problem.labelled, split)
        places = np.flatnonzero(table.has(numbers))
        places, outputs = places[sample_places(len(places), EXAMPLES)], []
        for sample in feed.batches(*examples_of(problem, numbers[places]), batch):
            network = network or _RandomNetwork(sample)
            outputs.append(network(sample).astype(np.float16))
        logits = trees.logits(table.rows(numbers[places]), None) - shift
        found.append((np.concatenate(outputs), _errors(task, logits, task.as_rows(labels[places]))))
    (inputs, errors), (held_out, held_errors) = found
    inputs, held_out = inputs.astype(np.float32), held_out.astype(np.float32)
    center, spreads = inputs.mean(axis=0), inputs.std(axis=0).clip(0.05)
    links = np.square(errors.T.astype(np.float32) @ inputs / spreads).sum(axis=0)
    best = np.argsort(-links, kind="stable")[:INPUTS]
    inputs, held_out = (
        ((x[:, best] - center[best]) / spreads[best]).clip(-4, 4) for x in (inputs, held_out)
    )
    gram = (inputs.T @ inputs).astype(float) + 0.5 * len(inputs) * np.eye(len(best))
    explained = (held_out - held_out.mean(axis=0)) @ np.linalg.solve(gram, inputs.T @ errors)
    gains = (np.square(held_errors) - np.square(held_errors - explained)).sum(axis=1)
    gain = float(gains.mean() / (np.square(held_errors).sum(axis=1).mean() or 1))
    is_sure = gains.mean() > SURE * gains.std() / len(gains) ** 0.5
    return {"gain": round(gain, 4), "promising": bool(gain > LEAST_GAIN and is_sure)}
