"""The order of the stages that fit a model of links, from nothing or from an earlier version."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from graphmill.engines.links.config import LinkConfig
from graphmill.engines.links.plan import LinkPlan, check_budget, make_plan, refit_epochs, with_order
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.stages import index_stage, inherit_stage, item_statistics_stage
from graphmill.families.links import stages
from graphmill.families.links.facts import LinkVersion
from graphmill.families.links.reading import PairData
from graphmill.families.links.stages import FittedLinks, FoldModels
from graphmill.graph.pair_facts import SIDES
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import BudgetError
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Artifact
from graphmill.store.version_facts import Trained
from graphmill.tasks.named_tasks import run_stage
from graphmill.tasks.stage_task import Job

_OF_ORDER = "transitions", "rhythm", "sequence"


def within_budget(job: Job, data: PairData, plan: LinkPlan) -> LinkProblem:
    """Refuse a budget that is too small for a plan, or else return the problem as it fits."""
    content = data.content.get(SIDES[1])
    entries = check_budget(
        plan, data.problem.shape, content.facts["width"] if content else 0, job.budget
    )
    return replace(data.problem, walk_entries=entries)


def _reading(plan: LinkPlan, **flags: bool) -> LinkPlan:
    return replace(plan, ranking=replace(plan.ranking, **flags))


def _with_order(job: Job, data: PairData, config: LinkConfig, plan: LinkPlan) -> LinkPlan:
    """Add to a plan what the order of the pairs is worth trying, as far as the budget has room."""
    if not data.problem.shape["timed"]:
        if config.sequence:
            raise InputError(
                "--sequence needs the pairs' order. Give --time-column or --order-column."
            )
        return plan
    tells = bool(config.sequence) or stages.order(job, data.problem).facts["tells"]
    ordered = with_order(plan, data.problem.shape, tells)
    if config.sequence:
        return _reading(ordered, sequence=True)
    is_tried = tells and config.sequence is None and bool(plan.folds)
    wanted = _reading(ordered, sequence=is_tried)
    for each in (wanted, ordered):
        with suppress(BudgetError):
            within_budget(job, data, each)
            if each != wanted:
                note("--memory has no room for a sequence model, so none is tried.")
            return each
    note("--memory has no room for transitions or a sequence model, so neither is tried.")
    return _reading(ordered, transitions=False)


def best_score(trained: Trained) -> float | None:
    score: float | None = trained.facts["epochs"][trained.facts["best_epoch"] - 1]["valid_score"]
    return score


def refitted(job: Job, fitted: FoldModels) -> Trained:
    """Train the models further, now with the folds that were held out."""
    problem, learning = fitted.problem, fitted.plan.learning
    if not fitted.plan.folds:
        return fitted.sequence or fitted.vectors
    further = replace(learning, epochs=refit_epochs(fitted.vectors.facts["best_epoch"]))
    towers: Trained = stages.refit(job, problem, further, fitted.vectors)
    if not (sequence := fitted.sequence):
        return towers
    further = replace(learning, epochs=refit_epochs(sequence.facts["best_epoch"]))
    return run_stage(
        job, stages.sequence_stage("refit-sequence", job, problem, further, None, towers, sequence)
    )


def _without_first_fold(
    job: Job, problem: LinkProblem, plan: LinkPlan, is_forced: bool
) -> FoldModels:
    """Train the vectors and any sequence model, which is dropped unless it beats them or `is_forced`."""
    fold = plan.first_fold
    vectors = stages.train(job, problem, plan.learning, fold, None)
    if not plan.ranking.sequence:
        return FoldModels(problem, plan, vectors, None)
    rival = None if is_forced else best_score(vectors) or 0
    stage = stages.sequence_stage(
        "sequence", job, problem, plan.learning, fold, vectors, None, rival
    )
    sequence = run_stage(job, stage)
    if rival is not None and (best_score(sequence) or 0) <= rival:
        return FoldModels(problem, _reading(plan, sequence=False), vectors, None)
    return FoldModels(problem, plan, vectors, sequence)


def fit_links(
    job: Job, data: PairData, config: LinkConfig, parent: LinkVersion | None
) -> FittedLinks:
    plan = make_plan(config, data.problem.shape)
    if parent:
        plan = _reading(plan, **{x: parent.facts["ranking"].get(x, False) for x in _OF_ORDER})
    else:
        plan = _with_order(job, data, config, plan)
    problem, learning = within_budget(job, data, plan), plan.learning
    if entries := problem.walk_entries:
        note(f"To fit --memory, the walks use only each user's latest pairs: {entries:,} in all.")
    rankers: Artifact[Any]
    if parent:
        # The parent has learned the pairs that a new ranker would be trained to find.
        rankers, problem = parent, problem.scaled_as(parent.facts["shape"])
        inherited = run_stage(job, inherit_stage(problem, parent, learning))
        towers = trained = stages.train(job, problem, learning, None, inherited)
        if plan.ranking.sequence:
            towers = run_stage(
                job,
                stages.sequence_stage("sequence", job, problem, learning, None, trained, inherited),
            )
    else:
        fitted = _without_first_fold(job, problem, plan, bool(config.sequence))
        plan, trained = fitted.plan, fitted.vectors
        rankers = stages.ranker(job, fitted)
        towers = refitted(job, fitted)
    statistics = run_stage(job, item_statistics_stage(problem, towers, plan.ranking))
    stage = index_stage(
        problem, statistics, plan.ranking, plan.search_recall, job.budget.working // 4
    )
    index = run_stage(job, stage) if stage else None
    return FittedLinks(problem, plan, trained, towers, rankers, statistics, index)
