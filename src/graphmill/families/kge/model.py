"""Stored knowledge-graph embeddings: what they offer, and what promotion asks of them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

from graphmill.families.kge.facts import KgeVersion, KgeVersionFacts
from graphmill.objectives.facts import ChanceFacts
from graphmill.prediction.family import SCORE_PAIRS, TrainedModel, Workspace

if TYPE_CHECKING:
    from graphmill.families.kge.open_model import OpenEmbeddings


class KgeModel(TrainedModel[KgeVersionFacts]):
    purpose, learns_from = "embeds the entities that it was trained on", "triples"
    why_unscored = "no validation triple could be ranked"
    offers: ClassVar = {
        "query": (),
        SCORE_PAIRS: ("pairs", "skip_unknown"),
        "export": ("relations",),
        "similar": ("kind",),
    }

    def open(self, workspace: Workspace, night: KgeVersion) -> "OpenEmbeddings":
        from graphmill.families.kge.open_model import OpenEmbeddings

        return OpenEmbeddings(self, workspace)

    @property
    def id_kinds(self) -> Sequence[str] | None:
        return self.facts["kinds"]

    @property
    def metric(self) -> str:
        return "mrr"

    @property
    def chance(self) -> ChanceFacts | None:
        """Return the MRR of guessing. Each triple gives two ranks, each uniform over the n entities."""
        items, n = self.facts["evaluated_triples"]["valid"], self.facts["dataset"]["entities"]
        score = self.facts["metrics"]["valid"]["mrr"]
        if not items or score is None:
            return None
        mean = (math.log(n) + 0.5772 + 0.5 / n) / n  # the harmonic number, over n
        spread = math.sqrt(max(0, math.pi**2 / 6 / n - mean**2) / (2 * items))
        return {"items": items, "score": score, "expected": mean, "spread": spread}
