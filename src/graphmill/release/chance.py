"""Whether a version's validation score could have come about by chance."""

import math
from dataclasses import dataclass
from typing import Any

from graphmill.engines.links.facts import JUDGED_BY
from graphmill.model_facts import KgeVersion, is_kge, is_link_model
from graphmill.store.version_facts import Version

DEVIATIONS = 2.33
"""A model that has learned nothing gets this far above chance one time in a hundred."""


@dataclass(frozen=True)
class Chance:
    items: int
    score: float
    expected: float
    """The mean score of predictions that have nothing to do with the labels."""
    spread: float

    @property
    def clearly_beaten(self) -> bool:
        return self.score > self.expected + DEVIATIONS * self.spread + 1e-9

    @property
    def beaten(self) -> bool:
        return self.score > self.expected + 1e-9


def _of_random_ranks(version: KgeVersion) -> Chance | None:
    """Return the MRR of guessing. Each triple gives two ranks, each uniform over the n entities."""
    items, n = version.facts["evaluated_triples"]["valid"], version.facts["dataset"]["entities"]
    if not items or (score := version.facts["metrics"]["valid"]["mrr"]) is None:
        return None
    mean = (math.log(n) + 0.5772 + 0.5 / n) / n  # the harmonic number, over n
    variance = max(0, math.pi**2 / 6 / n - mean**2)
    return Chance(items, score, mean, math.sqrt(variance / (2 * items)))


def chance_of(version: Version) -> Chance | None:
    """Return None where there is no validation data, or the version is too old to have the figures."""
    if is_kge(version):
        return _of_random_ranks(version)
    if is_link_model(version) and "chance" not in version.facts:
        facts, by_chance = version.facts, version.facts["ndcg_by_chance"]
        score, users = facts["metrics"]["valid"][JUDGED_BY], facts["evaluated"]["valid"]["users"]
        return Chance(users, score, *by_chance) if by_chance and score is not None else None
    found = dict[str, Any](version.facts).get("chance")
    return Chance(**found) if found else None
