"""Trains, stores and runs the small network that turns a pair's features into its log-odds."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.engines.links.kernels.network import run_network
from graphmill.runtime.arrays import Array, Rows

HIDDEN = 32
"""The first of these units is linear, and starts as the score that a model without examples has."""
BATCH, STEPS, CHECKS = 512, 4000, 20
RATE, DECAY = 0.01, 0.02
FEWEST_PAIRS, MOST_GRADIENT = 30, 30
CHECKED_SHARE = 8
"""One example in this many is kept aside, to choose when to stop."""


@dataclass(frozen=True)
class Examples:
    features: Rows
    """(pairs, features)"""
    occurred: Array
    weights: Rows
    """Each pair stands for this many that were not drawn."""

    def write(self, path: Path) -> None:
        np.save(path, np.column_stack([self.features, self.occurred, self.weights]))

    @staticmethod
    def read(path: Path) -> "Examples":
        rows = np.load(path)
        return Examples(rows[:, :-2], rows[:, -2] > 0, rows[:, -1])

    @staticmethod
    def joined(parts: list["Examples"]) -> "Examples":
        columns = zip(*((x.features, x.occurred, x.weights) for x in parts), strict=True)
        return Examples(*map(np.concatenate, columns))


@dataclass(frozen=True)
class Ranker:
    """Holds the two layers' weights: first is (units, features), and second is (units,)."""

    first: Rows
    second: Rows

    @staticmethod
    def linear(weights: Rows) -> "Ranker":
        """Return a ranker whose score is a weighted sum of the features."""
        first = np.zeros((4, len(weights)), np.float32)  # the kernel takes units four at a time
        first[0] = weights
        return Ranker(first, np.eye(1, 4, dtype=np.float32)[0])

    def __call__(self, features: Rows, count: int | None = None) -> Rows:
        """Score the first `count` columns, which must be followed by room for a strip; or else all."""
        if count is None:
            count, features = features.shape[1], np.pad(features, ((0, 0), (0, 64)))
        out = np.empty(count + 64, np.float32)
        run_network(features, count, self.first, self.second, out)
        return out[:count]

    def write(self, path: Path) -> None:
        np.save(path, np.column_stack([self.first, self.second]))

    @staticmethod
    def read(path: Path) -> "Ranker":
        both = np.load(path)
        return Ranker(np.ascontiguousarray(both[:, :-1]), np.ascontiguousarray(both[:, -1]))


def logits_of(first: Rows, second: Rows, features: Rows) -> tuple[Rows, Rows]:
    """Return the logits of rows of features, and the hidden units."""
    hidden = features @ first.T
    np.maximum(hidden[:, 1:], 0, out=hidden[:, 1:])
    return hidden @ second, hidden


def gradients_of(first: Rows, second: Rows, batch: Examples) -> tuple[Rows, Rows]:
    """Return the gradients of the weighted logistic loss. Each logit's is capped at MOST_GRADIENT."""
    logits, hidden = logits_of(first, second, batch.features)
    errors = 0.5 + 0.5 * np.tanh(0.5 * logits) - batch.occurred
    d_logits = (batch.weights * errors).clip(max=MOST_GRADIENT)
    d_hidden = np.outer(d_logits, second)
    d_hidden[:, 1:] *= hidden[:, 1:] > 0
    return d_hidden.T @ batch.features, d_logits @ hidden


def _loss(first: Rows, second: Rows, examples: Examples) -> float:
    logits = logits_of(first, second, examples.features)[0]
    return float(examples.weights @ (np.logaddexp(0, logits) - logits * examples.occurred))


def fit_ranker(examples: Examples | None, prior: Rows, seed: int) -> Ranker:
    """Train by AdamW on the logistic loss, and keep the weights that did best on the examples kept aside.

    With fewer than FEWEST_PAIRS examples of either outcome, it returns the prior untrained.
    prior: the weights of a linear score to start from. Column 0 of the features is all ones.
    """
    first, second = np.zeros((HIDDEN, len(prior)), np.float32), np.zeros(HIDDEN, np.float32)
    first[0], second[0] = prior, 1
    if not examples or min(examples.occurred.sum(), (~examples.occurred).sum()) < FEWEST_PAIRS:
        return Ranker(first, second)
    random, rows = np.random.default_rng(seed), examples.features
    center, spread = rows.mean(axis=0, dtype=float), rows.std(axis=0, dtype=float)
    scale = np.where(spread > 1e-4, 1 / np.maximum(spread, 0.05), 0)
    center[0], scale[0] = 0, 1
    order = random.permutation(len(rows))
    checked, order = order[: len(order) // CHECKED_SHARE], order[len(order) // CHECKED_SHARE :]
    rows = (rows - center.astype(np.float32)) * scale.astype(np.float32)
    aside = Examples(rows[checked], examples.occurred[checked], examples.weights[checked])
    groups = order[examples.occurred[order]], order[~examples.occurred[order]]
    # The pairs that occurred are few, so they are drawn more often, and weigh less for it.
    sizes = BATCH // 4, BATCH - BATCH // 4
    factors = [len(groups[k]) / sizes[k] * sizes[0] / len(groups[0]) for k in range(2)]
    shares = np.repeat(factors, sizes).astype(np.float32)
    first[0, 1:] = (prior * spread)[1:]
    expected = examples.weights @ np.exp(rows @ first[0] - first[0, 0])
    first[0, 0] = -np.log(expected / examples.occurred.sum())
    first[1:] = random.standard_normal(first[1:].shape) / np.sqrt(len(prior))
    steps = min(STEPS, max(CHECKS * 20, 30 * len(groups[0]) // sizes[0]))
    drawn = np.hstack([random.choice(groups[k], (steps, sizes[k])) for k in range(2)])
    moments = [np.zeros((2, *layer.shape), np.float32) for layer in (first, second)]
    best = _loss(first, second, aside), first.copy(), second.copy()
    for step, some in enumerate(drawn, 1):
        batch = Examples(rows[some], examples.occurred[some], examples.weights[some] * shares)
        rate = RATE * min(1, step / 50) * (1 - (step - 1) / steps)
        gradients = gradients_of(first, second, batch)
        layers = first, second
        for layer, (mean, square), gradient in zip(layers, moments, gradients, strict=True):
            mean += 0.1 * (gradient - mean)
            square += 0.01 * (gradient * gradient - square)
            layer -= rate * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-6)
            layer[1:] *= 1 - rate * DECAY
        second[0] = 1
        if step % (steps // CHECKS) == 0:
            loss = _loss(first, second, aside)
            if loss < best[0]:
                best = loss, first.copy(), second.copy()
    first = best[1] * scale
    first[:, 0] -= first @ center
    return Ranker(first.astype(np.float32), best[2])
