"""Recommends items and scores pairs live. A request's new pairs count for its users, and are not stored."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.engines.links.held_out import are_pairs
from graphmill.engines.links.recommender import best_lists, probabilities
from graphmill.families.links.names import times_in, unknown_among
from graphmill.families.links.scoring import PairScoring, list_columns
from graphmill.graph.pair_facts import REVERSE, SIDES, WEAK, end_of
from graphmill.graph.pair_lists import PairEntries
from graphmill.ingest.ids.reading import normal_ids
from graphmill.ingest.pairs.facts import Columns as Roles
from graphmill.ingest.pairs.roles import pair_columns
from graphmill.ingest.pairs.source import NONE, LinkOptions
from graphmill.ingest.pairs.tables import pair_weights
from graphmill.prediction.family import Live
from graphmill.prediction.id_columns import id_column
from graphmill.prediction.requests import PredictRequest, RecommendRequest
from graphmill.runtime.arrays import Array, NodeIds, offsets_of
from graphmill.runtime.errors import FieldError, InputError
from graphmill.runtime.progress import note
from graphmill.store.registry import reference
from graphmill.tables.given_rows import GivenRows, about, as_names
from graphmill.tables.writing.result_file import Columns

GROUP = 64


class LivePairs(Live):
    def __init__(self, opened: PairScoring) -> None:
        self._opened, self._shape = opened, opened.problem.shape
        self._sides, self._model = [opened.side(side) for side in SIDES], opened.recommender()
        self._name, self._items = reference(opened.version), self._sides[1].whole

    def _look_up(self, side: int, names: list[str], field: str) -> tuple[list[str], NodeIds]:
        with about(field):
            given = normal_ids(pl.Series(names, dtype=pl.String))
            spelled, numbers = self._sides[side].look_up(given, field)
        return spelled.to_list(), numbers

    def _read(self, table: GivenRows) -> tuple[Roles, list[list[str]], Array | None]:
        """Return a table's columns, its two ends, and any times. Training's column names come first."""
        source, target, time = (table.find(x or "") for x in self._opened.version.facts["columns"])
        weight = table.find(self._opened.version.facts["given"]["read"]["weight_column"] or "")
        options = LinkOptions(
            source_column=target and source,
            target_column=source and target,
            time_column=time if self._shape["timed"] else NONE,
            weight_column=weight if self._shape["weighted"] else NONE,
            split_column=NONE,
        )
        roles, times = pair_columns(table, options), None
        if column := roles["time"]:
            times = times_in(table.column(column), table, 0, self._shape)
        return roles, [table.names(roles["source"]), table.names(roles["target"])], times

    def _weights(self, table: GivenRows, column: str | None) -> tuple[Array, Array]:
        """Return each new pair's weight, and the tag that says if it is too low to count."""
        weights = np.full(len(table), np.nan, np.float32)
        if column:
            weights = pair_weights(table.column(column).to_frame(), column, table, 0)
        weights[np.isnan(weights)] = self._shape["usual_weight"]
        least = self._opened.version.facts["given"]["read"]["min_weight"]
        is_weak = ((weights <= 0) | (weights < (least or 0))) & self._shape["weighted"]
        return weights, np.where(is_weak, WEAK, 0).astype(np.uint8)

    def _added(self, edges: Any, users: list[str], numbers: NodeIds) -> PairEntries:
        """Return the new pairs as each user's entries. One without a time is the newest."""
        shape, pair_features = self._shape, self._model.pair_features
        table = GivenRows("edges", edges)
        (roles, names, times), rows = self._read(table), np.arange(len(table))
        (owners, sources), (others, targets) = (self._look_up(x, names[x], "edges") for x in (0, 1))
        weights, tags = self._weights(table, roles["weight"])
        is_stored = np.zeros(len(table), bool)
        if times is None:
            times = np.full(len(table), end_of(shape, shape["served"]))
            # Where pairs seldom recur, one that comes without its time is the stored event.
            if shape["timed"] and pair_features.plan.exclude_known:
                is_stored = are_pairs(pair_features.pairs, pair_features.mask, sources, targets)
        if shape["shared"]:
            owners, others, rows = owners + others, others + owners, np.tile(rows, 2)
            tags = np.concatenate([tags, tags | np.uint8(REVERSE if shape["directed"] else 0)])
            targets = np.concatenate([targets, sources])
        by_user = {user: list[int]() for user in users}
        entries = [
            at
            for at, owner in enumerate(owners)
            if owner in by_user and not (shape["shared"] and owner == others[at])
        ]
        for at in (each for each in entries if targets[each] >= 0 and not is_stored[rows[each]]):
            by_user[owners[at]].append(at)
        if lost := int((targets[entries] < 0).sum()):
            note(f"{lost:,} new pairs are left out, since {self._name} does not know their item.")
        kept = np.array([at for user in users for at in by_user[user]], np.int64)
        added = PairEntries(
            offsets_of(np.array([len(by_user[user]) for user in users])),
            targets[kept],
            tags[kept],
            times[rows[kept]][: None if shape["timed"] else 0],
            weights[rows[kept]][: None if shape["weighted"] else 0],
        )
        stored = pair_features.pairs.take(numbers, pair_features.mask)
        gained = len(stored.with_added(added).targets) - len(stored.targets)
        if (repeats := len(entries) - lost - gained) > 0:
            note(f"{repeats:,} new pairs are stored already or are sent twice, and count once.")
        return added

    def warm_up(self) -> None:
        self.recommend(RecommendRequest(["-1"], top=1))

    def recommend(self, request: RecommendRequest) -> Columns:
        ids, edges, top, candidates = request.ids, request.edges, request.top, request.candidates
        if not (users := as_names("ids", ids)):
            raise FieldError("ids", "ids is empty. Give some users.")
        model, (users, numbers) = self._model, self._look_up(0, users, "ids")
        if candidates is not None:
            with about("candidates"):
                names = normal_ids(pl.Series(as_names("candidates", candidates), dtype=pl.String))
                model = self._opened.recommender(None, self._opened.candidates(names, "candidates"))
        pair_features = model.pair_features.excluding(request.exclude_known)
        top, batches = max(1, min(top, len(self._items))), []
        with about("edges"):
            added = self._added(edges, users, numbers) if edges is not None and len(edges) else None
        if (lost := (numbers < 0) & (True if added is None else added.lengths == 0)).any():
            unknown = unknown_among(pl.Series(users), -lost.astype(np.int32))
            note(f"{self._name} does not know {unknown}. They get what suits a new user.")
        for some in pair_features.batches(numbers, GROUP):
            new_pairs = added and added._replace(offsets=added.offsets[some.start : some.stop + 1])
            described = pair_features.users(numbers[some], added=new_pairs)
            batches.append(best_lists(pair_features, described, top, [model.rankers["lists"]]))
        items, logits = (np.concatenate([each[side][0] for each in batches]) for side in range(2))
        user_ids = id_column(users, self._sides[0].integers)
        return list_columns(user_ids, self._items, items, logits)

    def predict(self, request: PredictRequest) -> Columns:
        pairs = () if request.pairs is None else request.pairs
        with about("pairs"):
            if not len(table := GivenRows("pairs", pairs)):
                raise InputError("pairs is empty. Give some.")
            _, ends, times = self._read(table)
        ends[0], sources = self._look_up(0, ends[0], "pairs")
        ends[1], targets = self._look_up(1, ends[1], "pairs")
        if lost := int(((sources < 0) | (targets < 0)).sum()):
            unknown = f"an id that {self._name} does not know"
            note(f"{lost:,} pairs have {unknown}, and are scored as such.")
        source, target = (id_column(ends[x], self._sides[x].integers) for x in (0, 1))
        scores = pa.array(probabilities(self._model.score(sources, targets, times)))
        return {"source": source, "target": target, "score": scores}
