"""Says which row of the matrix of features holds each kind of feature."""

import numpy as np

from graphmill.engines.links.kernels import candidates as kernels
from graphmill.engines.links.kernels import order
from graphmill.engines.links.kernels.activity import ActivityFormat
from graphmill.engines.links.plan import CandidateSettings
from graphmill.runtime.arrays import Array, Rows


class FeatureRows:
    """Each attribute is the first row of a kind. Those before `cosine` hold logarithms."""

    def __init__(self, form: ActivityFormat, has_content: bool, plan: CandidateSettings) -> None:
        first = kernels.first_activity_row(form)
        self.pair, self.source, self.target, self.transitions = (
            first + k * form.columns for k in range(4)
        )
        self.rhythm = self.transitions + order.TRANSITION_ROWS * plan.transitions
        self.cosine = self.rhythm + order.RHYTHM_ROWS * plan.rhythm
        self.sequence = self.cosine + 1 + has_content + form.shared * (7 if has_content else 4)
        self.width = self.sequence + plan.sequence + 1
        self.common = kernels.COMMON if form.shared else kernels.WALKS
        self.popularity = self.target + form.popularity
        self.of_items = [
            *range(self.target, self.transitions),
            *[self.rhythm + order.RECURS] * plan.rhythm,
        ]
        self.floors = np.full(self.cosine, 0.05, np.float32)
        walks = kernels.WALKS, kernels.BEST_WALK, kernels.RECENT_WALKS, kernels.WALK_SHARE
        self.floors[[*walks, *range(self.transitions, self.rhythm)]] = 1e-3

    def kinds(self) -> dict[str, list[int]]:
        """Return the rows of each kind of evidence about a pair, under a name for users."""
        kinds = {
            "chosen along with the user's items": [*range(1, self.pair)],
            "the user's own pairs with it": [
                *range(self.pair, self.source),
                *range(self.rhythm, self.cosine),
            ],
            "its popularity": [*range(self.target, self.transitions)],
            "follows the user's last items": [*range(self.transitions, self.rhythm)],
            "like the user's items": [*range(self.cosine, self.sequence)],
            "the sequence model": [*range(self.sequence, self.width - 1)],
        }
        return {name: rows for name, rows in kinds.items() if rows}

    def forget_targets(self, features: Rows, unknown: Array) -> None:
        """Overwrite the `unknown` columns of `features`, as if nothing were known of those pairs' targets."""
        for row in [*range(1, self.source), *range(self.target, self.cosine)]:
            features[row, unknown] = kernels.fast_log(self.floors[row])
        features[self.cosine : -1, unknown] = 0
