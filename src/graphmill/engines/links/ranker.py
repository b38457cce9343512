"""Trains, stores and runs the small network that turns a pair's features into its log-odds."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.engines.links.kernels.network import run_network
from graphmill.runtime.arrays import Array, Rows

HIDDEN = 32
"""The first of these units is linear, and starts as the score that a model without examples has."""
BATCH, LEAST_STEPS, MOST_STEPS, PASSES = 1024, 500, 2000, 15
"""Each pair that occurred is drawn about PASSES times, within those bounds on the steps."""
RATE, DECAY = 0.006, 0.5
FEWEST_PAIRS, MOST_GRADIENT = 30, 30
PHASES = 0.1, 0.2, 0.7
"""Each of these shares of the steps draws its examples by the chances that the network then gives them."""
NOISE = 0.3


@dataclass(frozen=True)
class Examples:
    features: Rows
    """(pairs, features)"""
    occurred: Array
    weights: Rows
    """Each pair stands for this many that were not drawn."""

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


def _drawn(
    examples: Examples, chances: Array, listed: float, count: int, random: np.random.Generator
) -> tuple[Array, Rows]:
    """Draw examples in proportion to their likely gradients. Return them, with weights that make up for that.

    Only a share `listed` of all pairs gets into a list, so those that are less likely count for less.
    """
    order = np.argsort(chances[:: 1 + len(chances) // 50_000])
    some = order * (1 + len(chances) // 50_000)
    totals = np.cumsum(examples.weights[some], dtype=float)
    edge = chances[some[np.searchsorted(totals, (1 - listed) * totals[-1])]] * (listed < 1)
    wanted = examples.weights * np.sqrt(chances / (chances + edge))
    odds = np.where(examples.occurred, 1, chances.clip(1e-4) ** 0.75)
    drawn = random.permutation(
        np.repeat(np.arange(len(odds)), random.multinomial(count, wanted * odds / (wanted @ odds)))
    )
    return drawn, (1 / odds).astype(np.float32)


def fit_ranker(
    examples: Examples | None, prior: Rows, noisy: list[int], listed: float, seed: int
) -> Ranker:
    """Train by AdamW on the logistic loss. With under FEWEST_PAIRS of either outcome, return the prior.

    prior: the weights of a linear score to start from. Column 0 of the features is all ones.
    noisy: these features get NOISE, since their exact values would tell which item a pair has
    listed: the share of all pairs that matters most, or 1 if all matter alike
    """
    first, second = np.zeros((HIDDEN, len(prior)), np.float32), np.zeros(HIDDEN, np.float32)
    first[0], second[0] = prior, 1
    if not examples or min(examples.occurred.sum(), (~examples.occurred).sum()) < FEWEST_PAIRS:
        return Ranker(first, second)
    random, rows, occurred = np.random.default_rng(seed), examples.features, examples.occurred
    sample = rows[:: 1 + len(rows) // 100_000]
    center, spread = sample.mean(axis=0, dtype=float), sample.std(axis=0, dtype=float)
    scale = np.where(spread > 1e-4, 1 / np.maximum(spread, 0.05), 0).astype(np.float32)
    center[0], scale[0] = 0, 1
    rows = (rows - center.astype(np.float32)) * scale
    first[0, 1:] = (prior * spread)[1:]
    first[0, 0] = -np.log(examples.weights @ np.exp(rows @ first[0] - first[0, 0]) / occurred.sum())
    first[1:] = random.standard_normal(first[1:].shape) / np.sqrt(len(prior))
    steps, step = min(MOST_STEPS, max(LEAST_STEPS, 3 * PASSES * int(occurred.sum()) // BATCH)), 0
    moments, noise = (
        [np.zeros((2, *x.shape), np.float32) for x in (first, second)],
        np.zeros((4 * BATCH, len(prior)), np.float32),
    )
    noise[:, noisy] = NOISE * scale[noisy] * random.standard_normal((len(noise), len(noisy)))
    for phase, share in enumerate(PHASES):
        logits = np.hstack(
            [logits_of(first, second, x)[0] for x in np.array_split(rows, 1 + len(rows) // 4096)]
        )
        chances, count = 1 / (1 + np.exp(-logits.clip(-30, 30), dtype=float)), int(share * steps)
        drawn, weights = _drawn(examples, chances, listed if phase else 1, count * BATCH, random)
        for some in drawn.reshape(count, BATCH):
            step += 1
            features = rows.take(some, axis=0) + noise[random.integers(3 * BATCH) :][:BATCH]
            gradients = gradients_of(
                first, second, Examples(features, occurred[some], weights[some])
            )
            rate = RATE * min(1, step / 50) * (1 - (step - 1) / steps)
            for layer, (mean, square), gradient in zip(
                (first, second), moments, gradients, strict=True
            ):
                mean += 0.1 * (gradient - mean)
                square += 0.01 * (gradient * gradient - square)
                layer -= rate * mean / (np.sqrt(square / (1 - 0.99**step)) + 1e-6)
                layer[1:] *= 1 - rate * DECAY
            second[0] = 1
    first *= scale
    first[:, 0] -= first @ center
    return Ranker(first, second)
