"""The order of the stages that fit and score a question's models, which each backtest runs too."""

from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING

from graphmill.assessment.facts import AssessedFacts, stand_in_of
from graphmill.blending.plan import TREE_OUTPUTS
from graphmill.engines.relational.config import RelationalConfig
from graphmill.engines.relational.facts import RelationalScoreFacts
from graphmill.engines.relational.plan import (
    FANOUTS,
    RelationalLearning,
    RelationalProblem,
    objective_of,
    plan_learning,
)
from graphmill.families.relational import model_stages as stages
from graphmill.families.relational.facts import RelationalVersion
from graphmill.families.relational.model_stages import StoredFeatures, TrainedModels
from graphmill.families.relational.scoring import name_examples
from graphmill.families.relational.stages import Question, paths
from graphmill.ingest.database.source import DatabaseSource
from graphmill.jobs.assessing import check_threshold, scored_baselines, threshold_of
from graphmill.jobs.request import Request
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Artifact, Facts
from graphmill.tasks import assessment
from graphmill.training.loop import WEIGHTS

if TYPE_CHECKING:
    from graphmill.runtime.arrays import NodeIds

RelationalRequest = Request[DatabaseSource, RelationalConfig]
Scores = Artifact[RelationalScoreFacts]

GNN_SETTINGS = (
    "fanouts",
    "hidden",
    "dropout",
    "epochs",
    "patience",
    "learning_rate",
    "weight_decay",
    "batch_size",
)


@dataclass(frozen=True)
class FittedModels:
    models: TrainedModels
    plan: RelationalLearning
    settings: Facts

    def answering(self, scores: Scores) -> str:
        """Name the forests that a version keeps: those of a baseline that answers, or else the trees."""
        rules = self.models.refits.facts["baselines"] if self.models.refits else []
        return next((name for name in rules if name == stand_in_of(scores.facts)), "trees")

    def model_after(self, scores: Scores) -> str:
        """Name what computes the answers. A baseline's forests count as the trees."""
        return str(self.settings["model"]) if self.answering(scores) == "trees" else "trees"


def given_gnn_settings(config: RelationalConfig) -> list[str]:
    return [
        name for name in GNN_SETTINGS if getattr(config, name) != getattr(RelationalConfig, name)
    ]


def _is_wanted(request: RelationalRequest, parent: RelationalVersion | None) -> bool:
    """Return whether the user has asked for a GNN, in so many words or by its settings."""
    config, was_kept = request.config, parent and parent.facts["settings"]["model"] != "trees"
    return bool(
        config.model != "auto" or request.given.tune or given_gnn_settings(config) or was_kept
    )


def _is_promising(request: RelationalRequest, models: TrainedModels) -> bool:
    """On a graph without times, a network is always trained."""
    problem = models.problem
    if not (
        models.features
        and models.trees
        and problem.is_timed
        and problem.labelled.split.facts["valid"]
    ):
        return True
    return stages.try_gnn(request.job, models.features, models.trees).facts["promising"]


def _problem(
    request: RelationalRequest,
    question: Question,
    config: RelationalConfig,
    parent: RelationalVersion | None,
) -> RelationalProblem:
    labelled, is_outcome = question.labelled, request.source.options.outcome is not None
    objective = objective_of(labelled.labels.facts, config.metric, is_outcome)
    check_threshold(request.given, objective, labelled)
    if objective.outputs > TREE_OUTPUTS and config.model in ("trees", "blend"):
        raise InputError(
            f"--model {config.model}: trees are trained for at most {TREE_OUTPUTS} classes or "
            f"tags, and there are {objective.outputs:,}. Leave it out."
        )
    if parent:
        view = parent.facts["view"]
    else:
        found = paths(request.job, question, config.links, config.fanouts or FANOUTS).facts
        view = found["view"]
        if found["skipped"]:
            note(f"{found['skipped']:,} of the longer paths of links cost too much to follow.")
    return RelationalProblem(
        question.snapshot, labelled, view, objective, question.examples.facts["timed"]
    )


def fit_models(
    request: RelationalRequest,
    question: Question,
    config: RelationalConfig,
    parent: RelationalVersion | None,
) -> FittedModels:
    job, problem = request.job, _problem(request, question, config, parent)
    models, settings = (
        TrainedModels(problem),
        {"links": config.links, "fanouts": list(config.fanouts or FANOUTS)},
    )
    if problem.objective.outputs <= TREE_OUTPUTS:
        chosen = stages.select_features(job, question, problem)
        stored = StoredFeatures(problem, chosen, stages.features(job, problem, chosen))
        trees = stages.trees(job, stored, config.seed)
        models, recipe = TrainedModels(problem, stored, trees), trees.facts["recipe"]
        settings |= {"features": chosen.facts["kept"], "tree_examples": trees.facts["examples"]}
        settings |= {f"tree_{name}": recipe[name] for name in ("loss", "shape", "rounds")}
    plan = plan_learning(config, problem.view, problem.labelled.split.facts["train"])
    if config.model != "trees" and (
        (is_wanted := _is_wanted(request, parent)) or _is_promising(request, models)
    ):
        rival = (
            models.trees.facts["epochs"][0]["valid_score"]
            if models.trees and not is_wanted
            else None
        )
        start = parent if parent and WEIGHTS in parent.files else None
        models = replace(models, gnn=stages.train(job, problem, plan, start, rival))
    model: str = config.model
    if model == "auto":
        both = models.gnn and models.trees
        model = (
            stages.choose(job, models).facts["chosen"] if both else "gnn" if models.gnn else "trees"
        )
    return FittedModels(models, plan, {"model": model} | settings | asdict(plan))


def refitted(request: RelationalRequest, fitted: FittedModels) -> FittedModels:
    models = fitted.models
    if not (models.features and models.trees):
        return fitted
    return replace(
        fitted,
        models=replace(models, refits=stages.refit(request.job, models.features, models.trees)),
    )


def evaluate(request: RelationalRequest, fitted: FittedModels) -> Scores:
    job, problem = request.job, fitted.models.problem
    constants = assessment.baselines(job, problem.labelled, problem.objective, False)
    stand_ins, threshold = (
        constants if request.config.model == "auto" else None,
        threshold_of(request.given),
    )
    return stages.evaluate(job, fitted.models, fitted.settings["model"], stand_ins, threshold)


def assess(
    request: RelationalRequest, question: Question, fitted: FittedModels, scores: Scores
) -> Artifact[AssessedFacts]:
    ids, models = question.ids, fitted.models

    def naming(numbers: "NodeIds") -> list[Facts]:
        from graphmill.engines.relational.feed import examples_of

        read = question.database.record.facts
        return name_examples(read, models.problem.view, ids, *examples_of(models.problem, numbers))

    rules, threshold = (
        models.refits.facts["baselines"] if models.refits else [],
        threshold_of(request.given),
    )
    return assessment.assess(
        request.job, question.labelled, scores, scored_baselines(), rules, threshold, naming, ids
    )
