"""An open model of links. New pairs count for their users, and the items stay as they were trained."""

from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.engines.links.recommender import best_lists, probabilities
from graphmill.graph.pair_facts import REVERSE, SIDES, WEAK, end_of
from graphmill.graph.pair_lists import Lists
from graphmill.ingest.pairs.facts import Columns as Roles
from graphmill.ingest.pairs.roles import pair_columns
from graphmill.ingest.pairs.source import NONE, LinkOptions
from graphmill.ingest.pairs.tables import pair_times, pair_weights
from graphmill.ingest.sources.given_rows import GivenRows, about, as_names
from graphmill.ingest.times.parsing import are_steps
from graphmill.prediction.pairs.names import unknown_among
from graphmill.prediction.pairs.opened import OpenLinks
from graphmill.prediction.result_file import Columns, id_column
from graphmill.runtime.arrays import Array, NodeIds, offsets_of
from graphmill.runtime.errors import FieldError, InputError
from graphmill.runtime.progress import note
from graphmill.store.registry import reference

GROUP = 64


class LivePairs:
    def __init__(self, opened: OpenLinks) -> None:
        self._opened, self._shape = opened, opened.problem.shape
        self._sides, self._model = [opened.side(side) for side in SIDES], opened.recommender()
        self._name, self._items = reference(opened.version), self._sides[1].whole

    def _numbers(self, side: int, names: list[str]) -> NodeIds:
        return self._sides[side].numbers(pl.Series(names, dtype=pl.String))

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
            times = pair_times(cells := table.column(column), table, 0)
            if are_steps(times, cells) != self._shape["steps"]:
                raise InputError(f"{table.field}: write {column} like the times of training.")
        return roles, [table.names(roles["source"]), table.names(roles["target"])], times

    def _added(self, edges: Any, users: list[str]) -> Lists:
        """Return each user's entries among the new pairs. A pair without a time is the newest."""
        shape, table = self._shape, GivenRows("edges", edges)
        (roles, ends, times), count = self._read(table), len(table)
        times = np.full(count, end_of(shape, shape["served"])) if times is None else times
        weights = np.full(count, np.nan, np.float32)
        if column := roles["weight"]:
            weights = pair_weights(table.column(column).to_frame(), column, table, 0)
        weights[np.isnan(weights)] = shape["usual_weight"]
        least = self._opened.version.facts["given"]["read"]["min_weight"]
        tags = (WEAK * ((weights <= 0) | (weights < (least or 0)))).astype(np.uint8) * shape[
            "weighted"
        ]
        owners, others, rows = ends[0], ends[1], np.arange(count)
        if shape["shared"]:
            owners, others, rows = owners + others, others + owners, np.tile(rows, 2)
            tags = np.concatenate([tags, tags | np.uint8(REVERSE * shape["directed"])])
        targets, by_user = self._numbers(1, others), {user: list[int]() for user in users}
        entries = [
            at for at, owner in enumerate(owners) if owner in by_user and owner != others[at]
        ]
        for at in (each for each in entries if targets[each] >= 0):
            by_user[owners[at]].append(at)
        if lost := int((targets[entries] < 0).sum()):
            note(f"{lost:,} new pairs are left out, since {self._name} does not know their item.")
        kept = np.array([at for user in users for at in by_user[user]], np.int64)
        return Lists(
            offsets_of(np.array([len(by_user[user]) for user in users])),
            targets[kept],
            tags[kept],
            times[rows[kept]][: None if shape["timed"] else 0],
            weights[rows[kept]][: None if shape["weighted"] else 0],
        )

    def warm_up(self) -> None:
        self.recommend(["\0"], None, 1, None, None)

    def recommend(
        self, ids: Any, edges: Any, top: int, candidates: Any, exclude_known: bool | None
    ) -> Columns:
        if not (users := as_names("ids", ids)):
            raise FieldError("ids", "ids is empty. Give some users.")
        model, numbers = self._model, self._numbers(0, users)
        if candidates is not None:
            with about("candidates"):
                names = pl.Series(as_names("candidates", candidates), dtype=pl.String)
                model = self._opened.recommender(None, self._opened.candidates(names, "candidates"))
        describer = model.describer.excluding(exclude_known)
        top, found = max(1, min(top, len(self._items))), []
        with about("edges"):
            added = self._added(edges, users) if edges is not None and len(edges) else None
        if (lost := (numbers < 0) & (True if added is None else added.lengths == 0)).any():
            unknown = unknown_among(pl.Series(users), -lost.astype(np.int32))
            note(f"{self._name} does not know {unknown}. They get what suits a new user.")
        for some in describer.batches(numbers, GROUP):
            own = added and added._replace(offsets=added.offsets[some.start : some.stop + 1])
            described = describer.users(numbers[some], added=own)
            found.append(best_lists(describer, described, top, [model.rankers["lists"]]))
        items, logits = (np.concatenate([each[side][0] for each in found]) for side in range(2))
        owners, ranks = np.nonzero(kept := items >= 0)
        return {
            "id": id_column(users, self._sides[0].integers).take(owners),
            "rank": pa.array(ranks + 1),
            "item": self._items.take(items[kept]),
            "score": pa.array(probabilities(logits[kept])),
        }

    def score(self, pairs: Any) -> Columns:
        with about("pairs"):
            if not len(table := GivenRows("pairs", pairs)):
                raise InputError("pairs is empty. Give some.")
            _, ends, times = self._read(table)
        sources, targets = (self._numbers(side, ends[side]) for side in range(2))
        if lost := int(((sources < 0) | (targets < 0)).sum()):
            note(
                f"{lost:,} pairs have an id that {self._name} does not know, and are scored as such."
            )
        named = (id_column(x, side.integers) for x, side in zip(ends, self._sides, strict=True))
        scores = pa.array(probabilities(self._model.score(sources, targets, times)))
        return dict(zip(("source", "target"), named, strict=True)) | {"score": scores}
