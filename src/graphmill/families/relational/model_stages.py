"""The stages of `train relational` that fit and score models, as tasks."""

import weakref
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryFile
from typing import TYPE_CHECKING

from graphmill.engines.relational.facts import (
    FORESTS,
    ChoiceFacts,
    FeatureFacts,
    RefitFacts,
    RelationalScoreFacts,
    TreeFacts,
    TrialFacts,
    forests_of,
)
from graphmill.engines.relational.plan import (
    EPOCH_EXAMPLES,
    Memory,
    RelationalLearning,
    RelationalProblem,
    fitting_batch,
    most_tree_examples,
)
from graphmill.families.relational.facts import RelationalVersion
from graphmill.families.relational.stages import Question
from graphmill.objectives.footprint import scoring_bytes
from graphmill.objectives.threshold import Threshold
from graphmill.prediction.explanation_facts import ImportanceFacts
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Stage
from graphmill.store.version_facts import SpreadFacts, Trained, TrainingFacts
from graphmill.tasks.assessment import Baselines
from graphmill.tasks.stage_task import Job, gpu_task, stage_task
from graphmill.training.loop import WEIGHTS
from graphmill.workers.rank import WorkerRank

if TYPE_CHECKING:
    from graphmill.engines.relational.scoring import Candidates
    from graphmill.engines.relational.trainer import RelationalTrainer
    from graphmill.engines.relational.trees.table import FeatureTable
    from graphmill.objectives.label_files import Labels
    from graphmill.runtime.arrays import NodeIds

GPU_REMEDY = "--batch-size or --fanouts"


@dataclass(frozen=True)
class StoredFeatures:
    problem: RelationalProblem
    chosen: Artifact[FeatureFacts]
    rows: Artifact

    def table(self) -> "FeatureTable":
        from graphmill.engines.relational.trees.table import FeatureTable

        return FeatureTable(self.problem, self.chosen, self.rows)


@dataclass(frozen=True)
class TrainedModels:
    """The trees and the GNN, as far as they were trained. Validation chooses one, or their blend."""

    problem: RelationalProblem
    features: StoredFeatures | None = None
    trees: Artifact[TreeFacts] | None = None
    gnn: Trained | None = None
    refits: Artifact[RefitFacts] | None = None
    """This has the trees for later times too, and the baselines."""

    @property
    def artifacts(self) -> list[Artifact]:
        return [each for each in (self.gnn, self.trees, self.refits) if each]

    def candidates(self, job: Job, answering: str = "trees") -> "Candidates":
        """Open the models. The trees' place may be taken by a baseline that is `answering`."""
        from graphmill.engines.relational.featurizer import EarlierLabels, reads_labels
        from graphmill.engines.relational.predictor import RelationalPredictor
        from graphmill.engines.relational.scoring import Candidates
        from graphmill.engines.relational.trees.forest import TreeModel

        problem, home = self.problem, self.refits or self.trees
        trees = TreeModel.read(home / forests_of(answering)) if home else None
        names = self.refits.facts["baselines"] if self.refits else []
        rules = {name: TreeModel.read(home / forests_of(name)) for name in names if home}
        budget = job.budget.holding(scoring_bytes(problem.labelled))
        weights, gpu = (self.gnn / WEIGHTS, job.gpu(GPU_REMEDY)) if self.gnn else (None, None)
        labels = EarlierLabels.of(problem) if trees and reads_labels(trees.features) else None
        predictor = RelationalPredictor(
            problem.snapshot, problem.view, budget, gpu, trees, weights, None, labels
        )
        return Candidates(
            problem, predictor, self.features.table() if self.features else None, rules
        )


@stage_task
def select_features(
    job: Job, question: Question, problem: RelationalProblem
) -> Stage[FeatureFacts]:
    """List the features that suit the question, and keep those that a few trees find useful."""
    options, examples = question.database.source.options, question.examples.facts
    is_single = problem.objective.task != "multilabel" and problem.objective.outputs <= 2
    # Without a horizon, nothing says when a label became known.
    has_labels = bool(
        options.horizon and is_single and problem.is_timed and not examples["own_time"]
    )
    has_labels = has_labels and not options.outcome

    def build(draft: Draft) -> FeatureFacts:
        from graphmill.engines.relational.trees.table import choose_features
        from graphmill.families.relational.candidates import candidates_of

        found = candidates_of(
            question.database, problem.snapshot, problem.view, examples, has_labels
        )
        return choose_features(problem, *found, job.budget, draft)

    asked = [
        options.outcome,
        options.label,
        options.events,
        options.active,
        options.horizon,
        options.delay,
    ]
    inputs = [*problem.inputs, *([problem.labelled.test] if has_labels else [])]
    return Stage(
        "select-features",
        1,
        inputs,
        [problem.view, problem.objective, problem.is_timed, asked],
        build,
    )


@stage_task
def features(
    job: Job, problem: RelationalProblem, chosen: Artifact[FeatureFacts]
) -> Stage[SpreadFacts]:
    """Compute the features of as many examples as the trees have room for."""
    examples = problem.examples.files["rows.npy"]["bytes"] // 4
    most = min(examples, most_tree_examples(job.budget, chosen.facts["kept"]))

    def build(draft: Draft) -> SpreadFacts:
        from graphmill.engines.relational.trees.table import write_table

        place = job.spread()
        write_table(problem, chosen, most, job.budget, place, draft)
        return place.facts() if place else {}

    return Stage("features", 1, [chosen], most, build)


@stage_task
def trees(job: Job, stored: StoredFeatures, seed: int) -> Stage[TreeFacts]:
    def build(draft: Draft) -> TreeFacts:
        from graphmill.engines.relational.trees.fitting import write_trees

        return write_trees(stored.table(), seed, draft)

    return Stage("trees", 3, [stored.rows], seed, build)


@stage_task
def try_gnn(job: Job, stored: StoredFeatures, fitted: Artifact[TreeFacts]) -> Stage[TrialFacts]:
    def build(_: Draft) -> TrialFacts:
        from graphmill.engines.relational.trees.forest import TreeModel
        from graphmill.engines.relational.trial import try_network

        return try_network(stored.table(), TreeModel.read(fitted / FORESTS), job.budget)

    return Stage("try-gnn", 1, [fitted], None, build)


def _memory(job: Job, problem: RelationalProblem, least_batch: int) -> Memory:
    batch = max(least_batch, fitting_batch(problem.view, 2048))
    examples = problem.labelled.split.facts["train"]
    return Memory.of(job.budget, problem.snapshot, problem.view, examples, batch)


def _trainer(
    job: Job,
    problem: RelationalProblem,
    plan: RelationalLearning,
    start: RelationalVersion | Path | None,
    closed: "tuple[NodeIds, Labels] | None",
    worker: WorkerRank,
) -> "RelationalTrainer":
    from graphmill.engines.relational.trainer import RelationalTrainer

    memory = _memory(job, problem, plan.batch_size)
    spill = TemporaryFile(dir=worker.scratch)  # noqa: SIM115
    trainer = RelationalTrainer(problem, plan, memory, start, worker, spill, closed)
    weakref.finalize(trainer, spill.close)
    return trainer


def _train_network(
    job: Job,
    problem: RelationalProblem,
    plan: RelationalLearning,
    start: RelationalVersion | Path | None,
    closed: "tuple[NodeIds, Labels] | None",
    work: Path | None,
    draft: Draft,
    rival: float | None = None,
) -> TrainingFacts:
    """Train on the job's workers, if it has any. Without a `work` area, no checkpoint outlives it."""
    from graphmill.training.data_parallel import Team, require_examples

    place = job.spread(GPU_REMEDY)
    team = Team.on(place, partial(_trainer, job, problem, plan, None, closed))
    require_examples(job.workers, problem.labelled.split.facts["train"], plan.batch_size)
    with job.store.scratch() as scratch:
        own = WorkerRank(gpu=None if team else job.gpu(GPU_REMEDY), scratch=scratch)
        trainer = _trainer(job, problem, plan, start, closed, own)
        return trainer.train(work or scratch, draft, rival, team)


@gpu_task
@stage_task
def train(
    job: Job,
    problem: RelationalProblem,
    plan: RelationalLearning,
    parent: RelationalVersion | None,
    rival: float | None,
) -> Stage[TrainingFacts]:
    """Train the GNN. It is given up early if it stays far behind the `rival` validation score."""

    def build(draft: Draft) -> TrainingFacts:
        work = job.store.work_area(stage)
        return _train_network(job, problem, plan, parent, None, work, draft, rival)

    inputs = [*problem.inputs, *filter(None, [parent])]
    settings = ["relational", problem.view, problem.objective, plan, rival]
    stage = Stage("train", 1, inputs, settings, build)
    return stage


@gpu_task
@stage_task
def choose(job: Job, models: TrainedModels) -> Stage[ChoiceFacts]:
    def build(_: Draft) -> ChoiceFacts:
        from graphmill.engines.relational import scoring

        return scoring.choose(models.candidates(job))

    return Stage("choose", 2, models.artifacts, None, build)


@stage_task
def refit(job: Job, stored: StoredFeatures, fitted: Artifact[TreeFacts]) -> Stage[RefitFacts]:
    def build(draft: Draft) -> RefitFacts:
        from graphmill.engines.relational.trees.refitting import write_refits

        room = most_tree_examples(job.budget, stored.chosen.facts["kept"])
        return write_refits(stored.table(), fitted, room, draft)

    return Stage("refit", 1, [fitted, stored.problem.labelled.test], None, build)


@gpu_task
@stage_task
def refit_gnn(
    job: Job, problem: RelationalProblem, plan: RelationalLearning, gnn: Trained
) -> Stage[RefitFacts]:
    """Go on training the GNN for two epochs, on a sample of all the closed windows that favors new ones."""

    def build(draft: Draft) -> RefitFacts:
        from graphmill.engines.relational.feed import closed_examples, newer_sample

        if not (closed := list(closed_examples(problem))):
            return {"baselines": [], "until": None, "examples": 0}
        until, numbers, labels = closed.pop()
        places = newer_sample(problem, numbers, 2 * EPOCH_EXAMPLES)
        short = replace(plan, epochs=2, patience=0, learning_rate=plan.learning_rate / 3)
        some = numbers[places], labels[places]
        _train_network(job, problem, short, gnn / WEIGHTS, some, None, draft)
        return {"baselines": [], "until": until, "examples": len(places)}

    return Stage("refit-gnn", 1, [gnn, problem.labelled.test], None, build)


@gpu_task
@stage_task
def evaluate(
    job: Job,
    models: TrainedModels,
    chosen: str,
    constants: Baselines | None,
    threshold: Threshold | None,
) -> Stage[RelationalScoreFacts]:
    def build(draft: Draft) -> RelationalScoreFacts:
        from graphmill.engines.relational import scoring

        with job.store.scratch() as scratch:
            return scoring.evaluate(
                models.candidates(job), chosen, constants, threshold, scratch, draft
            )

    inputs = [*models.artifacts, models.problem.labelled.test, *filter(None, [constants])]
    return Stage("evaluate", 3, inputs, ["relational", chosen, threshold], build)


@gpu_task
@stage_task
def importance(
    job: Job,
    models: TrainedModels,
    chosen: str,
    answering: str,
    scores: Artifact[RelationalScoreFacts],
) -> Stage[ImportanceFacts]:
    def build(_: Draft) -> ImportanceFacts:
        from graphmill.families.relational.importance import rank_columns

        return rank_columns(models.candidates(job, answering), chosen, scores)

    return Stage("importance", 2, [scores], None, build)
