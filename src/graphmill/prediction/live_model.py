"""Keeps a model open for quick answers: `OpenVersion` for the service, `LiveModel` for Python users."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import polars as pl
import pyarrow as pa

from graphmill.engines.gnn.user_code import NetworkCode, naming
from graphmill.prediction.choice import Choice
from graphmill.prediction.family import SCORE_PAIRS, Live, OpenModel, Source, Workspace
from graphmill.prediction.opening import open_model
from graphmill.prediction.requests import (
    PredictRequest,
    QueryRequest,
    RecommendRequest,
    answers_of,
    check_top,
)
from graphmill.runtime.errors import InputError, public
from graphmill.runtime.memory import release_memory
from graphmill.tables.writing.result_file import Columns


class OpenVersion:
    """One version with its data open, which may add to the store, and is kept from clean-up until `close`.
    It answers in Arrow columns, to `lanes` threads at a time."""

    def __init__(
        self,
        workspace: Workspace,
        choice: Choice,
        network: NetworkCode | None,
        source: Source | None = None,
        accept_changes: bool = False,
    ) -> None:
        self.choice, self._network, store = choice, network, workspace.store
        with ExitStack() as stack, store.reading(), naming(network):
            stack.enter_context(store.holding([choice.version.path, choice.night.path]))
            opened = open_model(workspace, choice, source, accept_changes)
            live = opened.live()
            stack.enter_context(store.holding([each.path for each in opened.artifacts]))
            self._held = stack.pop_all()
        self._opened: OpenModel[Any] | None = opened
        self._live: Live | None = live
        self._model, self.name, self.lanes = opened.model, opened.model.name, live.lanes
        self.origin, self.has_own_data = opened.origin, opened.has_own_data
        self._lock = threading.Semaphore(self.lanes)
        release_memory()

    @property
    def description(self) -> str:
        return self.name if self.has_own_data else f"{self.name} on the data of {self.origin}"

    def examples(self) -> dict[str, dict[str, Any]]:
        with self._beside_the_lanes() as opened:
            return opened.examples()

    def warm_up(self) -> None:
        with self._in_a_lane() as live:
            live.warm_up()

    def close(self) -> None:
        with ExitStack() as every_lane:
            for _ in range(self.lanes):
                every_lane.enter_context(self._lock)
            self._opened = self._live = None
            self._held.close()
        release_memory()

    @contextmanager
    def _in_a_lane(self) -> Iterator[Live]:
        with self._lock:
            if self._live is None:
                raise InputError(f"{self.name} has been closed. Open it again.")
            yield self._live

    @contextmanager
    def _beside_the_lanes(self) -> Iterator[OpenModel[Any]]:
        """Yield the model for a slow request. It takes no lock, so the caller must keep the version open."""
        assert self._opened
        with self._opened.workspace.store.running(), naming(self._network):
            yield self._opened

    def predict(self, request: PredictRequest) -> Columns:
        command = SCORE_PAIRS if SCORE_PAIRS in self._model.offers else "predict"
        self._model.require(command, str, **vars(request))
        with self._in_a_lane() as live:
            return live.predict(request)

    def recommend(self, request: RecommendRequest) -> Columns:
        self._model.require("recommend")
        check_top(request.top, "top")
        with self._in_a_lane() as live:
            return live.recommend(request)

    def query(self, request: QueryRequest) -> Columns:
        self._model.require("query")
        check_top(request.top, "top")
        with self._in_a_lane() as live:
            return live.query(request)

    def similar(self, name: str, top: int, kind: str | None) -> list[dict[str, Any]]:
        self._model.require("similar", str, kind=kind)
        with self._beside_the_lanes() as opened:
            return answers_of(opened.similar(name.strip(), top, kind))

    def explain(self, name: str, time: object, top: int) -> dict[str, Any]:
        self._model.require("explain", str, time=time)
        with self._beside_the_lanes() as opened:
            return opened.explain(name, time, top)


def _frame(columns: Columns) -> pl.DataFrame:
    return pl.DataFrame(pa.table(columns))


class LiveModel:
    """One version of a model, kept open so that each answer takes milliseconds. Get it from `Model.open`.

    Rows are lists of dictionaries, or polars or pandas frames. They go through the model's own
    encoders, and are not stored. Each answer is a polars frame. Any thread may call it.
    """

    def __init__(self, opened: OpenVersion) -> None:
        self._opened = opened

    def __repr__(self) -> str:
        return f"<LiveModel {self._opened.name}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Free the memory, and let clean-up remove the version again."""
        self._opened.close()

    @public
    def predict(
        self,
        ids: Any = None,
        *,
        nodes: Any = None,
        edges: Any = None,
        rows: Mapping[str, Any] | None = None,
        pairs: Any = None,
        time: object = None,
        probabilities: bool = False,
        interval: float | None = None,
    ) -> pl.DataFrame:
        """Return `id`, `prediction` and `confidence` for each id, or a `score` for each pair.

        Args:
            ids: The nodes or entities to score, stored or new. Default: the new ones.
            nodes: New rows of the node table.
            edges: New rows of the edge table.
            rows: For a database, new rows by the name of their table.
            pairs: For a model of links or of triples, the links to score.
            time: For a database, the moment of the prediction. Default: now.
            probabilities: Add a column for each class.
            interval: For amounts, add `lower` and `upper`: a range that holds this share, such as 0.8.
        """
        request = PredictRequest(ids, nodes, edges, rows, pairs, time, probabilities, interval)
        return _frame(self._opened.predict(request))

    @public
    def recommend(
        self,
        ids: Any,
        *,
        edges: Any = None,
        top: int = 10,
        candidates: Any = None,
        exclude_known: bool | None = None,
        where: str | None = None,
        max_per: str | None = None,
        reasons: int | None = None,
    ) -> pl.DataFrame:
        """Return `id`, `rank`, `item` and `score` for each user's best items.

        Args:
            ids: The users, stored or new.
            edges: Pairs that came after training, such as the items in a basket.
            top: The number of items for each user.
            candidates: The only items to choose from.
            exclude_known: Whether to leave out a user's own items. Default: as in training.
            where: A condition in SQL on the items' columns, such as "price < 20". Only those that meet it.
            max_per: The most items in a list that may share a column's value, such as brand=2.
            reasons: Add a column `reasons`, with up to this many of the user's items that led to each.
        """
        request = RecommendRequest(
            ids, top, candidates, exclude_known, edges, None, None, where, max_per, reasons
        )
        return _frame(self._opened.recommend(request))

    @public
    def query(
        self,
        *,
        subject: str | int | None = None,
        relation: str | int | None = None,
        object: str | int | None = None,
        top: int = 10,
        kind: str | None = None,
        exclude_known: bool = False,
        known: str | Sequence[str] | None = None,
        candidates: Any = None,
    ) -> pl.DataFrame:
        """Return the `id` and the `score` of the best answers in a knowledge graph.

        Args:
            subject: Find tails for this entity.
            relation: The relation, if the model has more than one.
            object: Find heads for this entity.
            top: The number of answers.
            kind: Allow only the entities of this kind.
            exclude_known: Leave out the answers that the model's data holds already.
            known: Leave out only the answers of these splits, such as ["train"].
            candidates: A list of the only entities that may be answers.
        """
        query = QueryRequest(subject, relation, object, top, kind, exclude_known, known, candidates)
        return _frame(self._opened.query(query))
