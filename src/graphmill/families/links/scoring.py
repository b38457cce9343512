"""Opens a model of links and yields recommendations and embeddings. Opening other pairs adds to the store."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.engines.links import stages
from graphmill.engines.links.item_statistics import CHUNK, ItemStatistics
from graphmill.engines.links.pair_features import PairFeatures
from graphmill.engines.links.plan import CandidateSettings, TowerLearning, use_bytes
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.recommender import Recommender
from graphmill.families.links.catalogue import Catalogue
from graphmill.families.links.facts import LinkVersion
from graphmill.families.links.lists import ListMaker
from graphmill.families.links.names import Side, as_column, unknown_among
from graphmill.families.links.realized import sampled
from graphmill.graph.pair_facts import SIDES, PairShape
from graphmill.prediction.answers import Answers
from graphmill.prediction.family import Workspace
from graphmill.prediction.ranges import by_ranges
from graphmill.prediction.requests import RecommendRequest
from graphmill.runtime.arrays import NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import Bar, note
from graphmill.runtime.threads import ahead
from graphmill.search.facts import SearchFacts, describe_search
from graphmill.search.index import Index
from graphmill.store.artifacts import Artifact
from graphmill.store.registry import reference
from graphmill.tables.writing.result_file import Columns, embedding_columns
from graphmill.workers.placement import WorkerPlacement

RESULT_BYTES = 160
"""A user's place in a list takes this much while it is found, ranked and written."""
MOST_USERS = 1 << 15


def _problem(version: LinkVersion) -> LinkProblem:
    facts = version.facts
    return LinkProblem(
        version, facts["shape"], dict.fromkeys(facts["content"], version), None, version
    )


def _spare_memory(version: LinkVersion, shape: PairShape, budget: Budget) -> int:
    """Return what is left while a version is used on pairs of this shape, and refuse too little."""
    statistics = ItemStatistics.open(version.path)
    sizes = statistics.vectors.shape[1], statistics.content.shape[1]
    held, least = use_bytes(shape, *sizes, CandidateSettings(**version.facts["ranking"]))
    budget.require(held + least, f"using {reference(version)}")
    return budget.working - held


@dataclass(frozen=True)
class PairScoring:
    """A version of a model of links, with the pairs and item statistics that it recommends from."""

    version: LinkVersion
    problem: LinkProblem
    budget: Budget
    built: tuple[Artifact[Any], ...] = ()
    """On other pairs than the version's own, these hold the statistics and any index."""

    @cached_property
    def statistics(self) -> ItemStatistics:
        return ItemStatistics.open((*self.built, self.version)[0].path)

    @property
    def index(self) -> tuple[Artifact[Any], SearchFacts] | None:
        if self.built:
            return (self.built[1], self.built[1].facts) if self.built[1:] else None
        return (self.version, search) if (search := self.version.facts["search"]) else None

    @staticmethod
    def of(version: LinkVersion, budget: Budget) -> "PairScoring":
        _spare_memory(version, version.facts["shape"], budget)
        return PairScoring(version, _problem(version), budget)

    @staticmethod
    def on_night(workspace: Workspace, version: LinkVersion, night: LinkVersion) -> "PairScoring":
        """Open a version on the data that `night`, a version of the same job, was trained on."""
        if version == night:
            return PairScoring.of(version, workspace.budget)
        problem = replace(_problem(night), walk_entries=night.facts["walk_entries"])
        if cause := problem.mismatch(version.facts["shape"], version.facts["content"]):
            raise InputError(cause)
        return PairScoring.on_pairs(workspace, version, problem)

    @staticmethod
    def on_pairs(workspace: Workspace, version: LinkVersion, problem: LinkProblem) -> "PairScoring":
        """Open a version on other pairs. Their vectors, statistics and any index are built in the store."""
        store, budget = workspace.store, workspace.budget
        facts = version.facts
        _spare_memory(version, problem.shape, budget)
        problem = problem.scaled_as(facts["shape"])
        settings = {name: facts["settings"][name] for name in TowerLearning.__annotations__}
        learning = TowerLearning(**settings)
        plan, recall = CandidateSettings(**facts["ranking"]), facts["settings"]["search_recall"]
        towers = store.run(stages.inherit_stage(problem, version, learning))
        statistics = store.run(stages.item_statistics_stage(problem, towers, plan))
        stage = stages.index_stage(problem, statistics, plan, recall, budget.working // 4)
        built = (statistics, store.run(stage)) if stage else (statistics,)
        return PairScoring(version, problem, budget, built)

    def side(self, side: str) -> Side:
        named = self.version.facts["columns"][SIDES.index(side)]
        return Side(self.problem.pairs, self.problem.shape, side, named)

    def recommender(self) -> Recommender:
        plan, mask = (
            CandidateSettings(**self.version.facts["ranking"]),
            self.problem.shape["served"],
        )
        index = Index.open(self.index[0].path, self.index[1]["probes"]) if self.index else None
        return Recommender.of(self.problem, mask, self.statistics, plan, self.version.path, index)

    def catalogue(self, items: Side) -> Catalogue:
        return Catalogue(self.problem, items, reference(self.version))

    def candidates(self, names: pl.Series, flag: str) -> NodeIds:
        numbers, model = self.side(SIDES[1]).look_up(names, flag)[1], reference(self.version)
        unknown = unknown_among(names, numbers)
        if (numbers < 0).all():
            raise InputError(f"{flag}: {model} knows none of the items: {unknown}.")
        if (numbers < 0).any():
            note(f"{flag}: {model} does not know {unknown}. They are left out.")
        return numbers[numbers >= 0]

    def _list_maker(
        self, request: RecommendRequest, allowed: NodeIds | None, users: int
    ) -> ListMaker:
        items = self.side(SIDES[1])
        return ListMaker.of(
            self.recommender(), items, self.catalogue(items), request, allowed, users
        )

    def _lists(self, lists: ListMaker, numbers: NodeIds, places: NodeIds) -> Iterator[Columns]:
        """Yield some users' lists, with each user's entry of `places` where the id belongs."""
        pair_features = lists.model.pair_features
        longest = max(
            lists.places * (1 + (lists.request.reasons or 0)), pair_features.plan.shortlist
        )
        user_bytes = RESULT_BYTES * longest + 32 * self.statistics.vectors.shape[1]
        memory = _spare_memory(self.version, self.problem.shape, self.budget)
        for some in pair_features.batches(
            numbers, max(1, min(MOST_USERS, memory // 4 // user_bytes))
        ):
            yield lists(pair_features.users(numbers[some]), pa.array(places[some]))

    def recommendations(
        self,
        ids: pl.Series | None,
        candidates: pl.Series | None,
        request: RecommendRequest,
        spread: WorkerPlacement | None = None,
    ) -> Answers:
        """Return id, rank, item and score for the users that `ids` names in order, or else for all."""
        users = self.side(SIDES[0])
        allowed = None if candidates is None else self.candidates(candidates, "--candidates")
        if ids is None:
            numbers = np.arange(len(users), dtype=np.int32)
        else:
            ids, numbers = users.look_up(ids, "--ids")
        if ids is not None and (numbers < 0).any():
            name, unknown = reference(self.version), unknown_among(ids, numbers)
            note(f"--ids: {name} does not know {unknown}. They get what suits a new user.")
        # The files of ids have been read, and a worker could not find them.
        wanted, count = replace(request, ids=None, candidates=None), len(numbers)
        lists, unopened = self._list_maker(wanted, allowed, count), replace(self)
        if self.index and candidates is None and request.where is None:
            note(f"In the index, {describe_search(self.index[1])}.")
        given = None if ids is None else as_column(ids, users.keeps_integers(ids))

        def on_a_worker(numbers: NodeIds, places: NodeIds) -> Iterator[Columns]:
            return unopened._lists(unopened._list_maker(wanted, allowed, count), numbers, places)

        def chunks() -> Iterator[Columns]:
            inputs = [self.version, *self.problem.inputs, *self.built]
            inputs += filter(None, [self.problem.catalogue])
            settings = [wanted, None if allowed is None else allowed.tolist(), count]
            items, full = (numbers, np.arange(count, dtype=np.int32)), 0
            make = on_a_worker if spread else partial(self._lists, lists)
            with Bar("recommend", count) as bar:
                for chunk in by_ranges(spread, "recommend-range", inputs, settings, items, make):
                    places = chunk["id"].to_numpy()
                    full += int((chunk["rank"].to_numpy() == request.top).sum())
                    yield chunk | {
                        "id": users.stored.take(numbers[places])
                        if given is None
                        else given.take(places)
                    }
                    bar.advance(places[-1] + 1 - bar.done if len(places) else 0)
            replace(lists, made=count, short=count - full).note_short()

        changes = ids, candidates, request.where, request.max_per, request.exclude_known
        for_all = all(each is None for each in changes)
        sample = partial(sampled, self.version, lists.model, numbers, lists.places, for_all)
        return Answers(chunks() if spread else ahead(chunks()), sample)

    def embeddings(self, sides: tuple[str, ...] = SIDES) -> Iterator[Columns]:
        return embeddings_of(self.problem, self.recommender().pair_features, sides)


def embeddings_of(
    problem: LinkProblem, pair_features: PairFeatures, sides: tuple[str, ...] = SIDES
) -> Iterator[Columns]:
    """Yield each node's vector. With separate ids, a `kind` says whose it is."""
    shared, statistics = problem.shape["shared"], pair_features.statistics
    integers = all(problem.shape["integers"].values())
    for side in SIDES[1:] if shared else sides:
        names = Side(problem.pairs, problem.shape, side, None)
        numbers = np.arange(len(names), dtype=np.int32)
        users = numbers if side == SIDES[0] else np.full_like(numbers, -1)
        for some in pair_features.batches(users, CHUNK):
            if side == SIDES[0]:
                rows = pair_features.users(numbers[some]).queries[0]
            else:
                rows = (statistics.spread[0] if shared else statistics.vectors)[some]
            ids = names.stored.take(numbers[some]).cast(pa.int64() if integers else pa.string())
            kind = {} if shared else {"kind": pa.repeat(names.kind, len(ids))}
            yield {"id": ids} | kind | embedding_columns(rows)
