"""The stages of `train links` as tasks, each of which stores an artifact, and the version that they make."""

from dataclasses import asdict, dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from graphmill.engines.links.facts import RANKERS, LinkScoreFacts, ranker_file
from graphmill.engines.links.plan import CandidateSettings, LinkPlan, TowerLearning, training_pairs
from graphmill.engines.links.problem import LinkProblem
from graphmill.families.links.facts import LinkModelFacts, LinkVersion
from graphmill.families.links.model import with_ancestors
from graphmill.families.links.reading import PairData
from graphmill.graph.pair_facts import PairShape, seen_before
from graphmill.release.lineage import NewModel
from graphmill.search.facts import SearchFacts
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage
from graphmill.store.version_facts import Trained, TrainingFacts
from graphmill.tasks.stage_task import Job, gpu_task, stage_task

if TYPE_CHECKING:
    from graphmill.engines.links.towers import Towers

GPU_REMEDY = "--gpu-memory or --negatives"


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

        first = partial(Towers.read, start.path) if start else partial(Towers.fresh, problem, plan)
        work, gpu = job.store.work_area(stage), job.gpu(GPU_REMEDY)
        return train_towers(problem, plan, fold, first, work, draft, gpu)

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


def _without_fold(
    job: Job, problem: LinkProblem, plan: LinkPlan, trained: Trained, fold: int
) -> "Towers":
    """Return vectors that have not seen a fold: those of `train` for the first, or else train new ones."""
    from graphmill.engines.links.towers import TowerEpochs, Towers

    if fold == plan.folds[0]:
        return Towers.read(trained.path)
    towers, mask = Towers.fresh(problem, plan.learning), seen_before(problem.shape, fold)
    epochs = TowerEpochs(problem, mask, plan.learning, towers, job.gpu(GPU_REMEDY))
    for epoch in range(trained.facts["best_epoch"]):
        epochs.run(epoch)
    return towers


@gpu_task
@stage_task
def examples(job: Job, problem: LinkProblem, plan: LinkPlan, trained: Trained) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.engines.links.examples import fold_examples
        from graphmill.engines.links.item_statistics import item_statistics_of
        from graphmill.engines.links.pair_features import PairFeatures
        from graphmill.engines.links.ranker import Examples

        found = []
        for fold in plan.folds:
            mask = seen_before(problem.shape, fold)
            towers = _without_fold(job, problem, plan, trained, fold)
            statistics = item_statistics_of(problem, mask, towers, plan.ranking.neighbors)
            pair_features = PairFeatures(problem, mask, statistics, plan.ranking)
            found.append(fold_examples(pair_features, fold, len(plan.folds), plan.learning.seed))
        for name in found[0]:
            Examples.joined([each[name] for each in found]).write(draft / f"{name}.npy")

    settings = ["links", plan.ranking, plan.folds, problem.scales]
    return Stage("examples", 2, [trained], settings, build)


@stage_task
def ranker(
    job: Job, problem: LinkProblem, plan: CandidateSettings, seed: int, drawn: Artifact[Any] | None
) -> Stage:
    def build(draft: Draft) -> None:
        from graphmill.engines.links.examples import prior_of
        from graphmill.engines.links.kernels.activity import ActivityFormat
        from graphmill.engines.links.pair_features import FeatureRows
        from graphmill.engines.links.ranker import Examples, fit_ranker

        rows = FeatureRows(ActivityFormat.of(problem.shape), "targets" in problem.content)
        prior = prior_of(rows, plan)
        for name in RANKERS[: 1 + problem.shape["timed"]]:
            own = Examples.read(drawn / f"{name}.npy") if drawn else None
            fit_ranker(own, prior, seed).write(draft / ranker_file(name))

    return Stage("ranker", 1, [drawn] if drawn else problem.inputs, [plan, seed], build)


@stage_task
def evaluate(
    job: Job, fitted: FittedLinks, parent: LinkVersion | None, rules_may_answer: bool
) -> Stage[LinkScoreFacts]:
    problem, plan = fitted.problem, fitted.plan
    ancestors = with_ancestors(job.store, parent) if parent else []

    def build(draft: Draft) -> LinkScoreFacts:
        from graphmill.engines.links.scoring import LinkEvaluation
        from graphmill.graph.pair_lists import PairLists

        earlier = [PairLists(each.path, each.facts["shape"]) for each in ancestors]
        folders = fitted.towers.path, fitted.statistics.path, fitted.rankers.path
        return LinkEvaluation(problem, plan, *folders, earlier).run(rules_may_answer, draft)

    settings = ["links", plan.ranking, plan.tops, plan.eval_users, rules_may_answer]
    return Stage("evaluate", 3, [fitted.statistics, fitted.rankers, *ancestors], settings, build)


def new_model(
    parent: LinkVersion | None,
    data: PairData,
    fitted: FittedLinks,
    scores: Artifact[LinkScoreFacts],
) -> NewModel:
    problem, plan, read = fitted.problem, fitted.plan, data.pairs
    shape: Any = {name: dict(problem.shape)[name] for name in PairShape.__annotations__}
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
        parts = *problem.inputs, fitted.towers, fitted.statistics, scores, fitted.index
        for artifact in filter(None, parts):
            for file in artifact.files:
                draft.adopt(artifact, file)
        for name in RANKERS[: 1 + shape["timed"]]:
            draft.copy(fitted.rankers, ranker_file(name))

    return NewModel(facts, read.facts["files"], write)
