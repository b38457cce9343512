"""Scoring a trained model of links on validation and on the test split, and choosing what answers."""

from dataclasses import dataclass
from pathlib import Path

from graphmill.engines.links.evaluation import answers_of, split_scores
from graphmill.engines.links.facts import LinkScoreFacts, SplitScores, stand_in_file
from graphmill.engines.links.held_out import HeldOut
from graphmill.engines.links.item_statistics import ItemStatistics, item_statistics_of
from graphmill.engines.links.plan import Plan
from graphmill.engines.links.problem import Problem
from graphmill.engines.links.ranker import Ranker
from graphmill.engines.links.recommender import Recommender
from graphmill.engines.links.stand_in import against_chance, choose_stand_in
from graphmill.engines.links.towers import Towers
from graphmill.graph.pair_facts import TEST, VALID, seen_before
from graphmill.graph.pair_lists import PairLists
from graphmill.store.artifacts import Draft


def _facts(found: dict[str, SplitScores], set_aside: int) -> LinkScoreFacts:
    return {
        "metrics": {split: each["metrics"] for split, each in found.items()},
        "assessment": {
            "baselines": {
                rule: {split: each["baselines"][rule] for split, each in found.items()}
                for rule in found["test"]["baselines"]
            },
            "intervals": {
                name: {split: each["intervals"][name] for split, each in found.items()}
                for name in found["test"]["intervals"]
            },
            "against_baselines": found["test"]["verdict"] or found["valid"]["verdict"],
        },
        "breakdown": [],
        "evaluated": {split: each["counts"] for split, each in found.items()},
        "ndcg_by_chance": found["valid"]["chance"],
        "set_aside": set_aside,
    }


@dataclass(frozen=True)
class Scoring:
    problem: Problem
    plan: Plan
    towers: Path
    statistics: Path
    rankers: Path
    earlier: list[PairLists]
    """These are the pairs of the versions that the model continues from."""

    def _model_before(self, part: int) -> Recommender:
        """Return the trained model as it sees the pairs when a part is predicted."""
        problem, ranking = self.problem, self.plan.ranking
        mask = seen_before(problem.shape, part)
        if mask == problem.shape["served"] or not problem.shape["pairs"][part]:
            statistics = ItemStatistics.open(self.statistics)
        else:
            statistics = item_statistics_of(
                problem, mask, Towers.read(self.towers), ranking.neighbors
            )
        return Recommender.of(problem, mask, statistics, ranking, self.rankers, as_trained=True)

    def run(self, rules_may_answer: bool, draft: Draft) -> LinkScoreFacts:
        """If a rule wins on validation, the scores are its own, and the draft gets its rankers."""
        tops, most = self.plan.tops, self.plan.eval_users
        found, trained, set_aside = dict[str, SplitScores](), {}, 0
        winner, rankers, chance = None, dict[str, Ranker](), None
        for split, part in (("valid", VALID), ("test", TEST)):
            pair_features = (model := self._model_before(part)).pair_features
            held = HeldOut.of(pair_features.pairs, part, most, self.earlier)
            answers = answers_of(model, held, part, max(tops), most)
            found[split] = split_scores(pair_features, answers, part, tops, None)
            if part == VALID and rules_may_answer:
                winner, rankers = choose_stand_in(pair_features, answers)
            if winner:
                trained[split] = found[split]["metrics"]
                answers = answers_of(model.with_rankers(rankers), held, part, max(tops), most)
                found[split] = split_scores(pair_features, answers, part, tops, winner["baseline"])
                chance = against_chance(pair_features, answers.lists) if part == VALID else chance
            set_aside += held.set_aside
            del model, pair_features, answers
        for name, ranker in rankers.items():
            ranker.write(draft / stand_in_file(name))
        facts = _facts(found, set_aside)
        if winner:
            facts["stand_in"] = {**winner, "trained_metrics": trained}
            facts["chance"] = chance
        return facts
