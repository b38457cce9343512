"""Defines the stages that write inherited vectors, the items' statistics and the search index.

Training shares them with a version that is run on newer pairs. Importing this loads no kernel.
"""

from functools import partial
from typing import Any

from graphmill.engines.links.plan import CandidateSettings, TowerLearning
from graphmill.engines.links.problem import LinkProblem
from graphmill.search.facts import INDEXED_FROM, SearchFacts
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage

TUNING_USERS = 2000


def inherit_stage(problem: LinkProblem, version: Artifact[Any], plan: TowerLearning) -> Stage:
    """Give each item the vector that a version has for it, and the others a fresh one.

    With many pairs, it also marks the users who have other pairs than the version learned.
    """

    def build(draft: Draft) -> None:
        from graphmill.engines.links.towers import Towers, write_changed_users

        Towers.inherit(problem, plan, version.path).write(draft)
        write_changed_users(problem, version, draft)

    return Stage("inherit", 2, [*problem.inputs, version], [plan.width, plan.seed], build)


def item_statistics_stage(
    problem: LinkProblem, towers: Artifact[Any], plan: CandidateSettings
) -> Stage:
    """Prepare the items for use, with all the pairs that are then seen."""

    def build(draft: Draft) -> None:
        from graphmill.engines.links.item_statistics import item_statistics_of
        from graphmill.engines.links.towers import Towers

        trained = Towers.read_both(towers.path)
        item_statistics_of(problem, problem.shape["served"], trained, plan).write(draft)

    inputs = [*problem.inputs, towers]
    settings = [plan.neighbors, plan.transitions, plan.rhythm, problem.scales]
    return Stage("item-statistics", 3, inputs, settings, build)


def index_stage(
    problem: LinkProblem,
    statistics: Artifact[Any],
    plan: CandidateSettings,
    recall: float,
    memory: int,
) -> Stage[SearchFacts] | None:
    """Build an index of the items' vectors. Return None if exact search is asked for, or is as quick."""

    def build(draft: Draft) -> SearchFacts:
        import numpy as np

        from graphmill.engines.links.item_statistics import ItemStatistics
        from graphmill.engines.links.pair_features import PairFeatures
        from graphmill.search.building import write_index

        opened = ItemStatistics.open(statistics.path)
        pair_features = PairFeatures(problem, problem.shape["served"], opened, plan)
        numbers = np.arange(min(TUNING_USERS, problem.shape["sources"]), dtype=np.int32)
        users, items = pair_features.users(numbers), pair_features.eligible_items
        tuning = users.queries[0], pair_features.known(users) if plan.exclude_known else None
        blocks, biases = (
            partial(pair_features.blocks_of, opened.vectors, items),
            pair_features.biases[items],
        )
        return write_index(draft, blocks, items, biases, tuning, recall, memory)

    wanted = recall < 1 and problem.shape["trained"][1] >= INDEXED_FROM
    return Stage("search-index", 1, [statistics], [plan, recall], build) if wanted else None
