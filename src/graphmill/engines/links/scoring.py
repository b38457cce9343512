"""Evaluates a trained model of links on validation and test, and decides if a rule answers instead."""

from dataclasses import dataclass
from pathlib import Path

from graphmill.engines.links.evaluation import predict_held_out, split_scores, tuned_rules
from graphmill.engines.links.facts import LinkScoreFacts, SplitScores, stand_in_file
from graphmill.engines.links.held_out import HeldOut
from graphmill.engines.links.item_statistics import ItemStatistics, item_statistics_of
from graphmill.engines.links.misses import misses_of
from graphmill.engines.links.plan import LinkPlan
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.ranker import Ranker
from graphmill.engines.links.recommender import Recommender
from graphmill.engines.links.rules import Rules
from graphmill.engines.links.stand_in import against_chance, choose_stand_in
from graphmill.engines.links.towers import Towers
from graphmill.graph.pair_facts import TEST, VALID, seen_before
from graphmill.graph.pair_lists import PairLists
from graphmill.store.artifacts import Draft, Facts


def _facts(splits: dict[str, SplitScores], set_aside: int) -> LinkScoreFacts:
    return {
        "metrics": {split: scores["metrics"] for split, scores in splits.items()},
        "assessment": {
            "baselines": {
                rule: {split: scores["baselines"][rule] for split, scores in splits.items()}
                for rule in splits["test"]["baselines"]
            },
            "intervals": {
                name: {split: scores["intervals"][name] for split, scores in splits.items()}
                for name in splits["test"]["intervals"]
            },
            "against_baselines": splits["test"]["verdict"] or splits["valid"]["verdict"],
        },
        "breakdown": [],
        "evaluated": {split: scores["counts"] for split, scores in splits.items()},
        "ndcg_by_chance": splits["valid"]["chance"],
        "set_aside": set_aside,
    }


@dataclass(frozen=True)
class LinkEvaluation:
    problem: LinkProblem
    plan: LinkPlan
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
            towers = Towers.read_both(self.towers)
            statistics = item_statistics_of(problem, mask, towers, ranking)
        return Recommender.of(problem, mask, statistics, ranking, self.rankers, as_trained=True)

    def run(self, rules_may_answer: bool, draft: Draft) -> LinkScoreFacts:
        """Score both splits. If a rule wins on validation, report it and write its rankers to `draft`."""
        tops, most = self.plan.tops, self.plan.eval_users
        splits, trained, set_aside = dict[str, SplitScores](), {}, 0
        winner, rankers, chance = None, dict[str, Ranker](), None
        rules, errors = Rules(), dict[str, list[Facts]]()
        for split, part in (("valid", VALID), ("test", TEST)):
            model = self._model_before(part)
            pair_features = model.pair_features
            held = HeldOut.of(pair_features.pairs, part, most, self.earlier)
            rules = rules or tuned_rules(pair_features, held)
            predictions = predict_held_out(model, rules, held, part, max(tops), most)
            splits[split] = split_scores(pair_features, predictions, part, tops, None)
            if part == VALID and rules_may_answer:
                winner, rankers = choose_stand_in(pair_features, rules, predictions)
            if winner:
                trained[split], rule = splits[split]["metrics"], winner["baseline"]
                model = Recommender(pair_features, model.rankers | rankers)
                predictions = predict_held_out(model, rules, held, part, max(tops), most)
                splits[split] = split_scores(pair_features, predictions, part, tops, rule)
                if part == VALID:
                    chance = against_chance(pair_features, predictions.lists)
            if len(predictions.lists.users) and (
                part == TEST or not self.problem.shape["pairs"][TEST]
            ):
                errors = misses_of(pair_features, predictions.lists)
            set_aside += held.set_aside
            del model, pair_features, predictions
        for name, ranker in rankers.items():
            ranker.write(draft / stand_in_file(name))
        facts = _facts(splits, set_aside)
        facts["errors"] = errors
        if winner:
            facts["stand_in"] = {**winner, "trained_metrics": trained}
            facts["chance"] = chance
        return facts
