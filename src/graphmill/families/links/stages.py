"""The stages of `train links` as tasks, each of which stores an artifact, and the version that they make."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from graphmill.engines.links.facts import (
    MAIN_TOP,
    RANKERS,
    WORST_USERS,
    LinkScoreFacts,
    OrderFacts,
    ranker_file,
)
from graphmill.engines.links.plan import (
    LinkPlan,
    TowerLearning,
    sequence_learning,
    training_pairs,
)
from graphmill.engines.links.problem import LinkProblem
from graphmill.families.links.facts import LinkModelFacts, LinkVersion
from graphmill.families.links.model import with_ancestors
from graphmill.families.links.reading import PairData
from graphmill.graph.pair_facts import SIDES, PairShape, is_dated, seen_before
from graphmill.release.lineage import NewModel
from graphmill.runtime.memory import release_memory
from graphmill.search.facts import SearchFacts
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage
from graphmill.store.version_facts import Trained, TrainingFacts
from graphmill.tasks.stage_task import Job, gpu_task, stage_task
from graphmill.workers.rank import WorkerRank

if TYPE_CHECKING:
    from graphmill.engines.links.ranker import Examples
    from graphmill.engines.links.towers import Towers

GPU_REMEDY = "--gpu-memory or --negatives"


@dataclass(frozen=True)
class FoldModels:
    """The models as they were trained without the plan's first fold."""

    problem: LinkProblem
    plan: LinkPlan
    vectors: Trained
    sequence: Trained | None


@dataclass(frozen=True)
class FittedLinks:
    problem: LinkProblem
    plan: LinkPlan
    epochs: Trained
    """The version reports the epochs of this artifact, which is the stage `train`."""
    towers: Artifact[Any]
    rankers: Artifact[Any]
    statistics: Artifact[Any]
    index: Artifact[SearchFacts] | None


def _towers_stage(
    name: str,
    job: Job,
    problem: LinkProblem,
    plan: TowerLearning,
    fold: int | None,
    start: Artifact[Any] | None,
) -> Stage[TrainingFacts]:
    def build(draft: Draft) -> TrainingFacts:
        from graphmill.engines.links.towers import Towers
        from graphmill.engines.links.trainer import train_towers

        first = start.path if start else partial(Towers.fresh, problem, plan)
        work, place = job.store.work_area(stage), job.place(job.workers, GPU_REMEDY)
        return train_towers(problem, plan, fold, first, work, draft, place, job.budget)

    stage = Stage(name, 1, [*problem.inputs, *filter(None, [start])], ["links", plan, fold], build)
    return stage


@gpu_task
@stage_task
def train(
    job: Job,
    problem: LinkProblem,
    plan: TowerLearning,
    fold: int | None,
    start: Artifact[Any] | None,
) -> Stage[TrainingFacts]:
    """Train and store the two-tower vectors, holding out any `fold`. Checkpoints go to the work area."""
    return _towers_stage("train", job, problem, plan, fold, start)


@gpu_task
@stage_task
def refit(
    job: Job, problem: LinkProblem, plan: TowerLearning, trained: Trained
) -> Stage[TrainingFacts]:
    """Train the vectors further on all training pairs, now with the fold that `train` held out."""
    return _towers_stage("refit", job, problem, plan, None, trained)


@stage_task
def order(job: Job, problem: LinkProblem) -> Stage[OrderFacts]:
    """Test whether the order of users' pairs tells anything of what comes next."""

    def build(_: Draft) -> OrderFacts:
        from graphmill.engines.links.order_test import test_order
        from graphmill.graph.pair_lists import PairLists

        return test_order(PairLists(problem.pairs, problem.shape))

    return Stage("order", 1, [problem.lists], None, build)


def sequence_stage(
    name: str,
    job: Job,
    problem: LinkProblem,
    plan: TowerLearning,
    fold: int | None,
    beside: Trained,
    start: Artifact[Any] | None = None,
    rival: float | None = None,
) -> Stage[TrainingFacts]:
    """Train the sequence model, afresh or from `start`, and store it `beside` the trained vectors."""
    plan = sequence_learning(plan)

    def build(draft: Draft) -> TrainingFacts:
        from graphmill.engines.links.sequence import fresh_sequence
        from graphmill.engines.links.trainer import train_towers

        for file in beside.files:
            draft.adopt(beside, file)
        first = start.path if start else partial(fresh_sequence, problem, plan)
        work, place = job.store.work_area(stage), job.place(job.workers)
        return train_towers(problem, plan, fold, first, work, draft, place, job.budget, True, rival)

    stage = Stage(name, 1, [beside, *filter(None, [start])], [plan, fold, rival], build)
    return stage


def _without_fold(job: Job, fitted: FoldModels, fold: int) -> "Towers":
    """Return vectors that have not seen a fold: those that are stored, or else train new ones."""
    from graphmill.engines.links.sequence import SequenceEpochs, fresh_sequence
    from graphmill.engines.links.towers import TowerEpochs, Towers

    problem, plan = fitted.problem, fitted.plan
    if fold == plan.folds[0] or plan.folds_at_once:
        return Towers.read_both((fitted.sequence or fitted.vectors).path)
    towers, mask = Towers.fresh(problem, plan.learning), seen_before(problem.shape, fold)
    worker = WorkerRank(gpu=job.gpu(GPU_REMEDY))
    runs = [(TowerEpochs(problem, mask, plan.learning, towers, worker), fitted.vectors)]
    if fitted.sequence:
        learning = sequence_learning(plan.learning)
        towers.sequence = fresh_sequence(problem, learning)
        runs.append((SequenceEpochs(problem, mask, learning, towers.sequence), fitted.sequence))
    for epochs, trained in runs:
        for epoch in range(trained.facts["best_epoch"]):
            epochs.run(epoch)
    return towers


def _examples(job: Job, fitted: FoldModels) -> dict[str, "Examples"]:
    """Draw each ranker's examples from the plan's folds."""
    from graphmill.engines.links.examples import fold_examples
    from graphmill.engines.links.item_statistics import item_statistics_of
    from graphmill.engines.links.pair_features import PairFeatures
    from graphmill.engines.links.ranker import Examples

    problem, plan, found = fitted.problem, fitted.plan, []
    for fold in plan.folds:
        mask = seen_before(problem.shape, fold)
        towers = _without_fold(job, fitted, fold)
        statistics = item_statistics_of(problem, mask, towers, plan.ranking)
        pair_features = PairFeatures(problem, mask, statistics, plan.ranking)
        found.append(fold_examples(pair_features, fold, len(plan.folds), plan.learning.seed))
    return {x: Examples.joined([each[x] for each in found]) for x in (found[0] if found else ())}


@gpu_task
@stage_task
def ranker(job: Job, fitted: FoldModels) -> Stage:
    """Fit the rankers. Their examples are not stored, since they can be far larger than the data."""
    problem, plan = fitted.problem, fitted.plan

    def build(draft: Draft) -> None:
        from graphmill.engines.links.examples import prior_of
        from graphmill.engines.links.feature_rows import FeatureRows
        from graphmill.engines.links.kernels.activity import ActivityFormat
        from graphmill.engines.links.ranker import fit_ranker

        examples = _examples(job, fitted)
        release_memory()
        form = ActivityFormat.of(problem.shape)
        rows = FeatureRows(form, "targets" in problem.content, plan.ranking)
        prior, seed = prior_of(rows, plan.ranking), plan.learning.seed
        for name in RANKERS[: 1 + is_dated(problem.shape)]:
            listed = min(1, MAIN_TOP / problem.shape["trained"][1]) if name == "lists" else 1
            fitted_ranker = fit_ranker(examples.pop(name, None), prior, rows.of_items, listed, seed)
            fitted_ranker.write(draft / ranker_file(name))

    settings = ["links", plan.ranking, plan.folds, plan.folds_at_once, problem.scales]
    return Stage("ranker", 3, [fitted.sequence or fitted.vectors], settings, build)


@stage_task
def evaluate(
    job: Job, fitted: FittedLinks, parent: LinkVersion | None, rules_may_answer: bool
) -> Stage[LinkScoreFacts]:
    problem, plan = fitted.problem, fitted.plan
    ancestors = with_ancestors(job.store, parent) if parent else []

    def build(draft: Draft) -> LinkScoreFacts:
        from graphmill.engines.links.scoring import LinkEvaluation
        from graphmill.families.links.names import Side
        from graphmill.graph.pair_lists import PairLists

        earlier = [PairLists(each.path, each.facts["shape"]) for each in ancestors]
        folders = fitted.towers.path, fitted.statistics.path, fitted.rankers.path
        facts = LinkEvaluation(problem, plan, *folders, earlier).run(rules_may_answer, draft)
        users, items = (Side(problem.pairs, problem.shape, side, None) for side in SIDES)
        for row in facts["errors"].get(WORST_USERS, ()):
            row |= {name: items.text_of(row[name]) for name in ("missed", "offered")}
            row["user"] = users.text_of([row["user"]])
        return facts

    settings = ["links", plan.ranking, plan.tops, plan.eval_users, rules_may_answer]
    return Stage("evaluate", 4, [fitted.statistics, fitted.rankers, *ancestors], settings, build)


def new_model(
    parent: LinkVersion | None,
    data: PairData,
    fitted: FittedLinks,
    scores: Artifact[LinkScoreFacts],
) -> NewModel:
    problem, plan, read = fitted.problem, fitted.plan, data.pairs
    shape: Any = {x: y for x, y in problem.shape.items() if x in PairShape.__annotations__}
    facts: LinkModelFacts = {
        **scores.facts,
        "engine": "links",
        "dataset": read.facts["summary"],
        "settings": asdict(plan.learning)
        | asdict(plan.ranking)
        | {"search_recall": plan.search_recall},
        "shape": shape,
        "content": list(problem.described),
        "columns": read.facts["named"],
        "features": data.features,
        "late": data.late,
        "walk_entries": problem.walk_entries,
        "ranker_pairs": parent.facts["ranker_pairs"] if parent else training_pairs(shape),
        "ranking": asdict(plan.ranking),
        "search": fitted.index.facts if fitted.index else None,
    }

    def write(draft: Draft) -> None:
        parts = (
            *problem.inputs,
            fitted.towers,
            fitted.statistics,
            scores,
            fitted.index,
            problem.catalogue,
        )
        for artifact in filter(None, parts):
            for file in artifact.files:
                draft.adopt(artifact, file)
        for name in RANKERS[: 1 + is_dated(shape)]:
            draft.copy(fitted.rankers, ranker_file(name))

    return NewModel(facts, read.facts["files"], write)
