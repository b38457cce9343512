"""Scoring versions of a model of links on today's validation pairs, apart from any that one has learned."""

from dataclasses import replace

from graphmill.engines.links.evaluation import mean_ndcg, ranked_lists
from graphmill.engines.links.facts import MAIN_METRIC, MAIN_TOP
from graphmill.engines.links.held_out import HeldOut
from graphmill.engines.links.item_statistics import item_statistics_of
from graphmill.engines.links.plan import CandidateSettings, LinkPlan
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.recommender import Recommender
from graphmill.engines.links.towers import Towers
from graphmill.families.links.facts import LinkVersion
from graphmill.families.links.model import with_ancestors
from graphmill.graph.pair_facts import TRAINING, VALID, is_dated
from graphmill.graph.pair_lists import PairLists
from graphmill.release.promotion import Comparison
from graphmill.store.registry import reference
from graphmill.store.store import Store

COMPARED_USERS = 20_000
"""All versions are scored on the same users, so this many tell them apart."""


def _leak_read_by(rival: LinkVersion, version: LinkVersion) -> str | None:
    """Name the columns that a rival's features came from, and that today's version found to be late."""
    late, read = version.facts["late"], rival.facts["features"]
    leaks = [x for x in late if (read is None or x in read) and x not in rival.facts["late"]]
    return ", ".join(leaks) or None


def _ignores_order(rival: LinkVersion, version: LinkVersion) -> bool:
    """Return whether a rival had no times or order, and so learned from pairs that came after its test's."""
    return version.facts["shape"]["timed"] and not rival.facts["shape"]["timed"]


def compare_on_pairs(
    store: Store,
    problem: LinkProblem,
    plan: LinkPlan,
    version: LinkVersion,
    rivals: list[LinkVersion],
) -> Comparison:
    """Compare versions by NDCG, each with its own vectors and ranker. Leaking or unfit ones are skipped."""
    unfit, leaking, comparable = {}, {}, [version]
    for rival in rivals:
        if _ignores_order(rival, version):
            leaking[reference(rival)] = str(version.facts["columns"][2])
        elif leak := _leak_read_by(rival, version):
            leaking[reference(rival)] = leak
        elif cause := problem.mismatch(rival.facts["shape"], rival.facts["content"]):
            unfit[reference(rival)] = cause
        else:
            comparable.append(rival)
    pairs = PairLists(problem.pairs, problem.shape)
    learners = {
        x.key: x for each in comparable for x in with_ancestors(store, each) if x is not version
    }
    earlier = [PairLists(each.path, each.facts["shape"]) for each in learners.values()]
    # A rule that answers was chosen by half of the users, who would therefore favor it.
    halved = any("stand_in" in each.facts for each in comparable)
    held = HeldOut.of(pairs, VALID, min(plan.eval_users, COMPARED_USERS), earlier, halved)
    scores, users = {}, 0
    for each in comparable:
        settings = each.facts["ranking"] | {"exclude_known": plan.ranking.exclude_known}
        ranking = CandidateSettings(**settings)
        scaled = problem.scaled_as(each.facts["shape"])
        learning = replace(plan.learning, width=each.facts["settings"]["width"])
        towers = Towers.inherit(scaled, learning, each.path)
        statistics = item_statistics_of(scaled, TRAINING, towers, ranking)
        model = Recommender.of(scaled, TRAINING, statistics, ranking, each.path)
        lists = ranked_lists(model.pair_features, [model.rankers["lists"]], held, MAIN_TOP)
        scores[reference(each)], users = mean_ndcg(lists), len(lists.wanted)
        del towers, statistics, model
    ages = is_dated(problem.shape)
    found = Comparison(MAIN_METRIC, users, scores, None, unfit, ages, leaking=leaking)
    if rivals and _ignores_order(rivals[0], version):
        return replace(found, leak="was scored without the order of the pairs")
    return found
