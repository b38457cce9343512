"""The simple rules that a model of links must beat. Each is a weighted sum of the ranker's features."""

import numpy as np

from graphmill.engines.links.kernels import order
from graphmill.engines.links.kernels.candidates import (
    ALLOCATED,
    BEST_WALK,
    COMMON,
    RECENT_WALKS,
    WALKS,
)
from graphmill.engines.links.pair_features import PairFeatures
from graphmill.engines.links.ranker import Ranker
from graphmill.runtime.arrays import Rows

TIE = 1e-4
POWERS = 0, 0.25, -0.25
"""A rule of neighbors or of transitions is tried times each of these powers of the item's popularity."""

Rules = dict[str, Rows]


def variants_of(pair_features: PairFeatures) -> dict[str, list[Rows]]:
    """Return each rule's weights under each of the settings that validation chooses among.

    The first is the usual one, and scores single pairs.
    """
    rows, form, plan = pair_features.rows, pair_features.form, pair_features.plan
    alone, decayed = np.eye(rows.width, dtype=np.float32), range(form.depth - 4, form.depth - 1)
    counts = [0, *(decayed if form.timed else ())]
    by_steps = [rows.rhythm + each for each in (order.SLOW, order.MEDIUM) if plan.rhythm]
    neighbors = (
        [COMMON, ALLOCATED] if form.shared else [WALKS, RECENT_WALKS if form.timed else BEST_WALK]
    )

    def scaled(*read: int) -> list[Rows]:
        return [alone[x] + np.float32(power) * alone[rows.target] for power in POWERS for x in read]

    variants = {
        "popularity": [
            alone[rows.target + each] for each in dict.fromkeys([form.popularity, *counts])
        ],
        "repeats": [
            *alone[[rows.pair] if plan.exclude_known else [*np.add(rows.pair, counts), *by_steps]]
        ],
        "common_neighbors": scaled(*neighbors),
    }
    if plan.transitions:
        variants["transitions"] = scaled(
            rows.transitions + order.LATELY, rows.transitions + order.NEXT
        )
    return variants


def with_ties(pair_features: PairFeatures, weights: Rows) -> Rows:
    """Let popularity settle a rule's ties."""
    weights = weights.copy()
    weights[pair_features.rows.popularity] += TIE
    return weights


def ranker_of(pair_features: PairFeatures, weights: Rows) -> Ranker:
    return Ranker.linear(with_ties(pair_features, weights))
