"""Recommends items and scores pairs live. A request's new pairs count for its users, and are not stored."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.engines.links.held_out import are_pairs
from graphmill.engines.links.recommender import probabilities
from graphmill.families.links.lists import ListMaker
from graphmill.families.links.names import times_in, unknown_among
from graphmill.families.links.scoring import PairScoring
from graphmill.graph.pair_facts import REVERSE, SIDES, WEAK, end_of, is_dated
from graphmill.graph.pair_lists import PairEntries
from graphmill.ingest.ids.reading import normal_ids
from graphmill.ingest.pairs.facts import Columns as Roles
from graphmill.ingest.pairs.roles import pair_columns
from graphmill.ingest.pairs.source import NONE, LinkOptions
from graphmill.ingest.pairs.tables import order_keys, pair_weights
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
        self._name, self._catalogue = reference(opened.version), opened.catalogue(self._sides[1])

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
            time_column=time if is_dated(self._shape) else NONE,
            order_column=time if self._shape.get("ordered") else None,
            weight_column=weight if self._shape["weighted"] else NONE,
            split_column=NONE,
        )
        roles, times = pair_columns(table, options), None
        if column := roles["time"]:
            cells = table.column(column), table, 0
            times = order_keys(*cells) if options.order_column else times_in(*cells, self._shape)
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
        # Where pairs seldom recur, one that comes without its time is the stored event.
        if (
            shape["timed"]
            and pair_features.plan.exclude_known
            and (times is None or not is_dated(shape))
        ):
            is_stored = are_pairs(pair_features.pairs, pair_features.mask, sources, targets)
        if shape.get(
            "ordered"
        ):  # they follow the stored steps, in their given order or else in the rows'
            steps = pl.DataFrame({"user": owners, "order": rows if times is None else times})
            ranks = steps.select(pl.col("order").rank("dense").over("user")).to_series().to_numpy()
            times = (
                pair_features.pairs.take(sources, pair_features.mask, most=1).next_steps + ranks - 1
            )
        elif times is None:
            times = np.full(len(table), end_of(shape, shape["served"]))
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
        self.recommend(RecommendRequest(["-1"], top=1, reasons=1))
        self._catalogue.matching("abs(1) = 1")

    def recommend(self, request: RecommendRequest) -> Columns:
        edges, allowed = request.edges, None
        if not (users := as_names("ids", request.ids)):
            raise FieldError("ids", "ids is empty. Give some users.")
        users, numbers = self._look_up(0, users, "ids")
        if request.candidates is not None:
            with about("candidates"):
                names = pl.Series(as_names("candidates", request.candidates), dtype=pl.String)
                allowed = self._opened.candidates(normal_ids(names), "candidates")
        with about("max_per"):
            self._catalogue.cap(request.max_per)
        with about("where"):
            lists = ListMaker.of(
                self._model, self._sides[1], self._catalogue, request, allowed, len(users)
            )
        pair_features, batches = lists.model.pair_features, []
        with about("edges"):
            added = self._added(edges, users, numbers) if edges is not None and len(edges) else None
        if (lost := (numbers < 0) & (True if added is None else added.lengths == 0)).any():
            unknown = unknown_among(pl.Series(users), -lost.astype(np.int32))
            note(f"{self._name} does not know {unknown}. They get what suits a new user.")
        user_ids = id_column(users, self._sides[0].integers)
        for some in pair_features.batches(numbers, GROUP):
            new_pairs = added and added._replace(offsets=added.offsets[some.start : some.stop + 1])
            batches.append(
                lists(pair_features.users(numbers[some], added=new_pairs), user_ids[some])
            )
        if request.where is not None or request.max_per:
            lists.note_short()
        return {name: pa.concat_arrays([each[name] for each in batches]) for name in batches[0]}

    def predict(self, request: PredictRequest) -> Columns:
        pairs = () if request.pairs is None else request.pairs
        with about("pairs"):
            if not len(table := GivenRows("pairs", pairs)):
                raise InputError("pairs is empty. Give some.")
            _, ends, times = self._read(table)
        times = times if is_dated(self._shape) else None
        ends[0], sources = self._look_up(0, ends[0], "pairs")
        ends[1], targets = self._look_up(1, ends[1], "pairs")
        if lost := int(((sources < 0) | (targets < 0)).sum()):
            unknown = f"an id that {self._name} does not know"
            note(f"{lost:,} pairs have {unknown}, and are scored as such.")
        source, target = (id_column(ends[x], self._sides[x].integers) for x in (0, 1))
        scores = pa.array(probabilities(self._model.score(sources, targets, times)))
        return {"source": source, "target": target, "score": scores}
