"""A model that stays open, as users hold it."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import polars as pl
import pyarrow as pa

from graphmill.engines.gnn.user_code import NetworkCode, naming
from graphmill.model_facts import as_node_model, is_kge, is_link_model, is_node_model, is_relational
from graphmill.prediction.data.choice import Choice
from graphmill.prediction.data.given import Source
from graphmill.prediction.data.scored import Scored, open_scored
from graphmill.prediction.explain.any_model import check_explainable, explain_scored
from graphmill.prediction.live.pairs import LivePairs
from graphmill.prediction.live.triples import LiveTriples
from graphmill.prediction.result_file import Columns
from graphmill.runtime.errors import FieldError, InputError
from graphmill.runtime.memory import Budget, release_memory
from graphmill.store.registry import reference
from graphmill.store.store import Store

if TYPE_CHECKING:
    from graphmill.prediction.live.database import LiveDatabase
    from graphmill.prediction.live.nodes import LiveNodes


def _live(scored: Scored) -> "LiveNodes | LiveDatabase | LivePairs | LiveTriples":
    if is_kge(version := scored.version):
        from graphmill.prediction.links import Links

        return LiveTriples(Links(version, scored.budget))
    if is_link_model(version):
        return LivePairs(scored.opened)
    if is_relational(version):
        from graphmill.prediction.live.database import LiveDatabase

        return LiveDatabase(scored.store, scored.opened)
    from graphmill.prediction.live.nodes import LiveNodes

    return LiveNodes.of(scored.opened, as_node_model(version))


def _check_top(top: int) -> None:
    if top < 1:
        raise FieldError("top", f"top is {top}, but must be at least 1.")


class OpenVersion:
    """One version with its data open. It answers in columns, to `lanes` callers at a time."""

    def __init__(
        self,
        store: Store,
        choice: Choice,
        budget: Budget,
        network: NetworkCode | None,
        source: Source | None = None,
        accept_changes: bool = False,
    ) -> None:
        self.choice, self.version, self._network = choice, choice.version, network
        self.name = reference(choice.version)
        with ExitStack() as stack, store.reading(), naming(network):
            stack.enter_context(store.holding([choice.version.path, choice.night.path]))
            scored = open_scored(store, choice, source, budget, None, accept_changes)
            if is_node_model(choice.version):
                from graphmill.prediction.node_outputs import laid_out

                scored = replace(scored, opened=laid_out(scored.opened))
            stack.enter_context(store.holding([each.path for each in scored.artifacts]))
            self._opened: Any = _live(scored)
            self._scored: Scored | None = scored
            self._held = stack.pop_all()
        self.origin, self.is_own = scored.origin, scored.is_own
        self.lanes: int = getattr(self._opened, "lanes", 1)
        self._lock = threading.Semaphore(self.lanes)
        release_memory()

    @property
    def description(self) -> str:
        return self.name if self.is_own else f"{self.name} on the data of {self.origin}"

    def warm_up(self) -> None:
        """Load or compile the kernels, so that the first request need not wait for them."""
        with self._using() as opened:
            opened.warm_up()

    def close(self) -> None:
        with ExitStack() as every_lane:
            for _ in range(self.lanes):
                every_lane.enter_context(self._lock)
            self._opened = self._scored = None
            self._held.close()
        release_memory()

    @contextmanager
    def _using(self) -> Iterator[Any]:
        with self._lock:
            if self._opened is None:
                raise InputError(f"{self.name} has been closed. Open it again.")
            yield self._opened

    def predict(
        self,
        ids: Any = None,
        nodes: Any = None,
        edges: Any = None,
        rows: Mapping[str, Any] | None = None,
        pairs: Any = None,
        time: object = None,
        probabilities: bool = False,
    ) -> Columns:
        given = {
            "ids": ids,
            "nodes": nodes,
            "edges": edges,
            "rows": rows,
            "pairs": pairs,
            "time": time,
        }
        given["probabilities"] = probabilities or None
        if is_kge(self.version) or is_link_model(self.version):
            what, taken = "links", ["pairs"]
        elif is_relational(self.version):
            what, taken = "a database", ["ids", "rows", "time", "probabilities"]
        else:
            what, taken = "nodes", ["ids", "nodes", "edges", "probabilities"]
        for name, value in given.items():
            if name not in taken and not (
                value is None or (isinstance(value, list | dict) and not value)
            ):
                raise FieldError(
                    name,
                    f"{name} does not suit {self.name}, a model of {what}. It takes {', '.join(taken)}.",
                )
        with self._using() as opened:
            if what == "links":
                return opened.score(() if pairs is None else pairs)  # type: ignore[no-any-return]
            return opened.predict(*(given[name] for name in taken))  # type: ignore[no-any-return]

    def recommend(
        self, ids: Any, edges: Any, top: int, candidates: Any, exclude_known: bool | None
    ) -> Columns:
        _check_top(top)
        with self._using() as opened:
            if not isinstance(opened, LivePairs):
                raise InputError(f"{self.name} was not trained to recommend.")
            return opened.recommend(ids, edges, top, candidates, exclude_known)

    def similar(self, name: str, top: int, kind: str | None) -> list[dict[str, Any]]:
        """This and `explain` take no lane, so the caller must keep the version open meanwhile."""
        from graphmill.prediction.similar import most_similar

        assert self._scored
        with self._scored.store.running(), naming(self._network):
            return most_similar(self._scored, name, top, kind)

    def explain(self, name: str, time: object, top: int) -> dict[str, Any]:
        check_explainable(self.version, time)
        assert self._scored
        with self._scored.store.running(), naming(self._network):
            return explain_scored(self._scored, name, time, top)

    def query(
        self,
        subject: object,
        relation: object,
        object: object,
        top: int,
        kind: str | None,
        exclude_known: bool,
        known: str | Sequence[str] | None,
        candidates: Any,
    ) -> Columns:
        _check_top(top)
        with self._using() as opened:
            if not isinstance(opened, LiveTriples):
                raise InputError(f"{self.name} was not trained on triples, so it answers no query.")
            ends = {"subject": subject, "object": object}
            return opened.query(ends, relation, top, kind, (exclude_known, known), candidates)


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
        """
        return _frame(self._opened.predict(ids, nodes, edges, rows, pairs, time, probabilities))

    def recommend(
        self,
        ids: Any,
        *,
        edges: Any = None,
        top: int = 10,
        candidates: Any = None,
        exclude_known: bool | None = None,
    ) -> pl.DataFrame:
        """Return `id`, `rank`, `item` and `score` for each user's best items.

        Args:
            ids: The users, stored or new.
            edges: Pairs that came after training, such as the items in a basket.
            top: The number of items for each user.
            candidates: The only items to choose from.
            exclude_known: Whether to leave out a user's own items. Default: as in training.
        """
        return _frame(self._opened.recommend(ids, edges, top, candidates, exclude_known))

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
        rest = top, kind, exclude_known, known, candidates
        return _frame(self._opened.query(subject, relation, object, *rest))
