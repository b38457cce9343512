"""A model that stays open, as users hold it."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, Self

import polars as pl
import pyarrow as pa

from graphmill.engines.gnn.user_code import NetworkCode, naming
from graphmill.model_facts import as_node_model, is_kge, is_link_model, is_relational
from graphmill.prediction.live.pairs import LivePairs
from graphmill.prediction.live.triples import LiveTriples
from graphmill.prediction.result_file import Columns
from graphmill.runtime.errors import FieldError, InputError
from graphmill.runtime.memory import Budget, release_memory
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version

if TYPE_CHECKING:
    from graphmill.prediction.live.database import LiveDatabase
    from graphmill.prediction.live.nodes import LiveNodes


def _open(
    store: Store, version: Version, budget: Budget
) -> "LiveNodes | LiveDatabase | LivePairs | LiveTriples":
    if is_kge(version):
        from graphmill.prediction.links import Links

        return LiveTriples(Links(version, budget))
    if is_link_model(version):
        from graphmill.prediction.pairs.opened import OpenLinks

        return LivePairs(OpenLinks.of(version, budget))
    if is_relational(version):
        from graphmill.prediction.database_outputs import open_database
        from graphmill.prediction.live.database import LiveDatabase

        return LiveDatabase(store, open_database(store, version, None, budget, None))
    from graphmill.prediction.live.nodes import LiveNodes
    from graphmill.prediction.node_outputs import scoring_on

    nodes = as_node_model(version)
    return LiveNodes.of(scoring_on(store, nodes, None, budget), nodes)


def _check_top(top: int) -> None:
    if top < 1:
        raise FieldError("top", f"top is {top}, but must be at least 1.")


class OpenVersion:
    """One version with its data open. It answers in columns, to `lanes` callers at a time."""

    def __init__(
        self, store: Store, version: Version, budget: Budget, network: NetworkCode | None
    ) -> None:
        self.version, self.name = version, reference(version)
        graph = dict[str, Any](version.facts).get("graph", {})
        used = [version.path, *(store.root / "artifacts" / each for each in graph.values())]
        with ExitStack() as stack:
            stack.enter_context(store.holding(used))
            with naming(network):
                self._opened: Any = _open(store, version, budget)
            self._held = stack.pop_all()
        self.lanes: int = getattr(self._opened, "lanes", 1)
        self._lock = threading.Semaphore(self.lanes)
        release_memory()

    def warm_up(self) -> None:
        """Load or compile the kernels, so that the first request need not wait for them."""
        with self._using() as opened:
            opened.warm_up()

    def close(self) -> None:
        with ExitStack() as every_lane:
            for _ in range(self.lanes):
                every_lane.enter_context(self._lock)
            self._opened = None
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
