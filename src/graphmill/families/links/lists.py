"""Makes users' lists under a request's filter and cap, with any reasons, in batch and live."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.engines.links.pair_features import UserBatch
from graphmill.engines.links.reasons import evidence_for, reasons_for
from graphmill.engines.links.recommender import Recommender, probabilities
from graphmill.families.links.catalogue import Catalogue
from graphmill.families.links.names import Side
from graphmill.prediction.explanation_facts import by_weight
from graphmill.prediction.requests import RecommendRequest
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Facts
from graphmill.tables.writing.result_file import Columns

MANY_USERS = 256


@dataclass
class ListMaker:
    model: Recommender
    items: Side
    request: RecommendRequest
    made: int = 0
    short: int = 0
    """So many lists have been made, and so many of them have fewer items than were asked for."""

    @staticmethod
    def of(
        model: Recommender,
        items: Side,
        catalogue: Catalogue,
        request: RecommendRequest,
        candidates: NodeIds | None,
        users: int,
    ) -> "ListMaker":
        pair_features, allowed = model.pair_features, None
        if candidates is not None:
            allowed = np.bincount(candidates, minlength=len(items)) > 0
        if request.where is not None:
            allowed = catalogue.matching(request.where) & (
                pair_features.statistics.eligible if allowed is None else allowed
            )
        narrowed = pair_features.narrowed(
            allowed, catalogue.cap(request.max_per), users >= MANY_USERS
        )
        return ListMaker(
            replace(model, pair_features=narrowed.excluding(request.exclude_known)), items, request
        )

    @property
    def places(self) -> int:
        return max(1, min(self.request.top, self.model.pair_features.offered))

    def _reasons(self, causes: Array) -> pa.Array:
        names = (
            pl.Series(self.items.whole.take(pa.array(x, mask=x < 0))).cast(pl.String)
            for x in causes.T
        )
        joined = pl.select(pl.concat_str(names, separator="; ", ignore_nulls=True))
        return joined.to_series().to_arrow().cast(pa.string())

    def __call__(self, users: UserBatch, ids: pa.Array) -> Columns:
        """Return a row for each place in some users' lists."""
        found, logits = self.model.recommend(users, self.places)
        owners, ranks = np.nonzero(kept := found >= 0)
        self.made += len(found)
        self.short += int((kept.sum(axis=1) < self.request.top).sum())
        columns = {
            "id": ids.take(owners),
            "rank": pa.array(ranks + 1),
            "item": self.items.whole.take(found[kept]),
            "score": pa.array(probabilities(logits[kept])),
        }
        if count := self.request.reasons:
            columns["reasons"] = self._reasons(
                reasons_for(self.model, users, found, logits, count)[0][kept]
            )
        return columns

    def note_short(self) -> None:
        request, left = self.request, self.model.pair_features.offered
        cause = "no more are left"
        if request.where is not None:
            cause = f"--where leaves {left:,} items, and {cause} of those"
        if self.short:
            cap = f" under --max-per {request.max_per}" if request.max_per else ""
            note(
                f"{self.short:,} of {self.made:,} users get fewer than {request.top:,} items: {cause}{cap}."
            )


def explanation(model: Recommender, items: Side, user: int, top: int) -> Facts:
    """Explain a user's best item by the kinds of evidence, and by the user's own items."""
    batch = model.pair_features.users(np.array([user], np.int32))
    found, logits = model.recommend(batch, 1)
    if (item := int(found[0, 0])) < 0:
        raise InputError(
            "That user has every item already, so there is no recommendation to explain."
        )
    causes, weights = (each[0, 0] for each in reasons_for(model, batch, found, logits, top))
    own = zip(items.whole.take(causes[causes >= 0]).to_pylist(), weights.tolist(), strict=False)
    evidence = evidence_for(model, batch, item).items()
    return {
        "prediction": items.whole[item].as_py(),
        "score": float(probabilities(logits)[0, 0]),
        "features": by_weight([{"name": name, "weight": weight} for name, weight in evidence], top),
        "neighbors": by_weight([{"id": name, "weight": weight} for name, weight in own], top),
    }
