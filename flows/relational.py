"""The job that trains on a database."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from graphmill.assessment.facts import AssessedFacts, stand_in_of
from graphmill.blending.facts import MODEL
from graphmill.blending.plan import TREE_OUTPUTS
from graphmill.engines.relational.config import RelationalConfig
from graphmill.engines.relational.facts import RelationalScoreFacts, SummaryFacts
from graphmill.engines.relational.plan import (
    FANOUTS,
    Problem,
    objective_of,
    plan_learning,
)
from graphmill.flows.assessing import (
    blend_lines,
    check_threshold,
    metric_lines,
    scored_baselines,
    threshold_of,
)
from graphmill.flows.database_question import read_question, unfit_parent
from graphmill.flows.request import Arguments, Request
from graphmill.flows.training import Training, TrainingEngine
from graphmill.ingest.database.facts import ExampleFacts
from graphmill.ingest.database.source import (
    DatabaseOptions,
    DatabaseSource,
    check_question,
    events_table,
    locate_database,
)
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.ingest.sources.in_memory import ANY_TABLES
from graphmill.model_facts import RelationalVersion, as_relational
from graphmill.prediction.database_outputs import (
    LIBRARY_BYTES,
    as_trained,
    name_examples,
    open_database,
)
from graphmill.release.promotion import Comparison
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note, warn
from graphmill.runtime.settings import flag
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.registry import reference
from graphmill.store.version_facts import Trained, Version
from graphmill.tasks import assessment, relational
from graphmill.tasks.relational import Models, Question

if TYPE_CHECKING:
    from graphmill.runtime.arrays import NodeIds

_Request = Request[DatabaseSource, RelationalConfig]
_Training = Training[DatabaseSource, RelationalConfig, Question]
_MEANING = (
    *("entity", "label_column", "outcome", "events", "horizon", "task", "no_label"),
    "text_encoder",
)
"""These options change what a model's inputs and outputs stand for."""
_TITLES = {"gnn": "the GNN", "trees": "the trees", "blend": "the blend of the GNN and the trees"}


@dataclass(frozen=True)
class Fitted:
    models: Models
    settings: Facts

    def settings_after(self, scores: Artifact[RelationalScoreFacts]) -> Facts:
        """Return the version's settings, in which the trees are the model if they answer for another."""
        return self.settings | ({"model": "trees"} if stand_in_of(scores.facts) == "trees" else {})


def _leak_warning(what: str) -> str:
    return (
        f"{what} alone predicts the label almost perfectly. If that is known only afterwards, give its "
        "table a later time in the schema, or list the column under known_after."
    )


class Relational(TrainingEngine[DatabaseSource, RelationalConfig, Question, Fitted]):
    name, title, config, read = "relational", "Relational models", RelationalConfig, DatabaseOptions
    purpose = "Train on a database of linked tables, seeing only what came before each example."
    help: ClassVar[dict[str, str]] = {
        "data": "The folder that holds a file, or a folder of Parquet parts, for each table.",
        "workers": "Pieces of text that are encoded at once, on Ray. All cores are used in any case.",
    }
    arguments = ("retrain", "threshold", "tune")
    shape, lone_frame, library_bytes = ("links", "fanouts", "hidden"), ANY_TABLES, LIBRARY_BYTES

    def locate(self, data: Path | str | None, read: DatabaseOptions) -> DatabaseSource:
        check_question(source := locate_database(data, read))
        return source

    def request(self, given: Arguments) -> _Request:
        request = super().request(given)
        request.job.budget.require(2 * STREAM_BYTES + LEAST_BLOCK, "a database")
        if out := request.retrain.predictions:
            request.source.refuse_among_tables(out)
        if (options := request.source.options).outcome is not None:
            from graphmill.ingest.database.questions.outcome_sql import checked_outcome

            checked_outcome(options.outcome, events_table(options, request.source.tables)[0])
        return request

    def wanted_shape(self, config: RelationalConfig) -> Facts:
        return super().wanted_shape(config) | {"fanouts": config.fanouts and list(config.fanouts)}

    def incompatibility(self, request: _Request, parent: Version) -> str | None:
        if cause := super().incompatibility(request, parent):
            return cause
        given, source, parent = (
            self.recipe(request).given["read"],
            request.source,
            as_relational(parent),
        )
        for name in _MEANING:
            if parent.facts["given"]["read"][name] != given[name]:
                return f"it was trained with another {flag(name)}"
        schema = (
            request.job.store.inputs.identify(x).checksum
            if (x := source.files.get("schema"))
            else None
        )
        if parent.facts["data"].get("schema", {}).get("xxh3") != schema:
            return "it was trained with another schema"
        if {*parent.facts["data"]} != {*source.files}:
            return "it was trained on other tables"
        try:
            if parent.key not in request.ingested:
                alike = as_trained(parent, source, True)
                request.ingested[parent.key] = relational.ingest(request.job, alike)
        except InputError as error:
            return str(error).splitlines()[0].rstrip(".")
        return None

    def read_data(self, request: _Request, parent: Version | None) -> Question:
        return read_question(request, as_relational(parent) if parent else None)

    def start(self, request: _Request) -> _Training:
        training = super().start(request)
        if training.parent and (
            cause := unfit_parent(as_relational(training.parent), training.data)
        ):
            note(f"Starting cold after all, and not from {reference(training.parent)}: {cause}.")
            return Training(training.request, self.read_data(training.request, None), None)
        return training

    def faults(self, training: _Training) -> list[str]:
        return training.data.checked.faults

    def fit(self, training: _Training, config: RelationalConfig) -> Fitted:
        job, question = training.request.job, training.data
        fanouts, labelled = config.fanouts or FANOUTS, question.labelled
        parent = as_relational(training.parent) if training.parent else None
        objective = objective_of(labelled.labels.facts, config.metric)
        check_threshold(training.request.given, objective, labelled)
        has_trees = objective.outputs <= TREE_OUTPUTS
        if not has_trees and config.model in ("trees", "blend"):
            raise InputError(
                f"--model {config.model}: trees are trained for at most {TREE_OUTPUTS} classes or "
                f"tags, and there are {objective.outputs:,}. Leave it out."
            )
        if parent:
            view = parent.facts["view"]
        else:
            paths = relational.paths(job, question, config.links, fanouts).facts
            view = paths["view"]
            if paths["skipped"]:
                note(f"{paths['skipped']:,} of the longer paths of links cost too much to follow.")
        problem = Problem(question.snapshot, labelled, view, objective)
        summaries = relational.summaries(job, problem)
        for column in summaries.facts["leaks"]:
            warn(_leak_warning(column))
        trees = relational.trees(job, summaries, objective, config.seed) if has_trees else None
        plan = plan_learning(config, view, labelled.split.facts["train"])
        models = Models(problem, relational.train(job, problem, plan, parent), trees)
        chosen = (
            relational.choose(job, models).facts["chosen"]
            if config.model == "auto"
            else config.model
        )
        shape = {"model": chosen, "links": config.links, "fanouts": list(fanouts)}
        return Fitted(models, shape | asdict(plan) | {"tree_examples": summaries.facts["train"]})

    def trained(self, fitted: Fitted) -> tuple[Trained, Facts]:
        return fitted.models.gnn, fitted.settings

    def evaluate(self, training: _Training, fitted: Fitted) -> Artifact[RelationalScoreFacts]:
        job, threshold = training.request.job, threshold_of(training.request.given)
        problem, is_free = fitted.models.problem, training.request.config.model == "auto"
        rules = assessment.baselines(job, problem.labelled, problem.objective, False)
        return relational.evaluate(
            job, fitted.models, fitted.settings["model"], rules if is_free else None, threshold
        )

    def assess(
        self, training: _Training, fitted: Fitted, scores: Artifact[RelationalScoreFacts]
    ) -> Artifact[AssessedFacts]:
        job, question, problem = training.request.job, training.data, fitted.models.problem

        def naming(numbers: "NodeIds") -> list[Facts]:
            from graphmill.engines.relational.feed import examples_of

            (rows, times), read = examples_of(problem, numbers), question.database.record.facts
            return name_examples(
                read, question.ids, rows, times if problem.snapshot.timed else None
            )

        relational.importance(job, fitted.models, fitted.settings_after(scores)["model"], scores)
        trees = ["trees"] * (bool(fitted.models.trees) and fitted.settings["model"] != "trees")
        threshold = threshold_of(training.request.given)
        return assessment.assess(
            job,
            question.labelled,
            scores,
            scored_baselines(),
            trees,
            threshold,
            naming,
            question.ids,
        )

    def register(
        self, training: _Training, fitted: Fitted, scores: Artifact[RelationalScoreFacts]
    ) -> Version:
        job, recipe = training.request.job, self.recipe(training.request)
        return relational.register(
            job,
            recipe,
            training.parent,
            training.data,
            fitted.models,
            fitted.settings_after(scores),
            scores,
        )

    def compare(
        self, training: _Training, fitted: Fitted, version: Version, rivals: list[Version]
    ) -> Comparison:
        from graphmill.release.example_comparison import compare_on_examples

        job, source = training.request.job, training.request.source
        return compare_on_examples(
            job.store,
            job.budget,
            source,
            fitted.models.problem,
            training.data.masks,
            as_relational(version),
            rivals,
            job.gpu(),
        )

    def results(self, request: _Request, today: Version, current: Version) -> Iterable[Any]:
        job = request.job
        opened = open_database(
            job.store,
            as_relational(current),
            request.source,
            job.budget,
            job.gpu(),
            as_relational(today),
        )
        return opened.predictions(None, False)

    def details(self, stages: dict[str, Artifact[Any]]) -> Facts:
        version: RelationalVersion = stages["register"]
        examples: Artifact[ExampleFacts] = stages["examples"]
        summaries: Artifact[SummaryFacts] = stages["summaries"]
        read, candidates = stages["ingest"].facts, version.facts["candidates"]
        warnings = map(_leak_warning, summaries.facts["leaks"])
        return {
            "notes": [*read["notes"], *version.facts["notes"], *warnings],
            "rows": read["rows"] + examples.facts["rows"],
            "schema": version.facts["database"]["schema"],
            "chosen": version.facts["settings"]["model"],
            "candidates": candidates,
        }

    def summarize(self, stages: list[Artifact[Any]]) -> Facts:
        """The trees were scored on the whole of each split, and are listed even if they are the model."""
        summary = super().summarize(stages)
        trees = {x: y for x, y in summary["candidates"].items() if x == "trees"}
        if summary["chosen"] == "trees" and not summary["stand_in"]:
            summary["answers_with"] = "trees"
        return summary | {"baselines": summary["baselines"] | trees}

    def detail_lines(self, result: Facts) -> dict[str, str]:
        metric = result["settings"]["metric"]
        scores = (
            f"{name} {score:.4g}"
            for name, each in result["candidates"].items()
            if (score := each["valid"][metric]) is not None
        )
        compared = f" (validation {metric}: {', '.join(scores)})" * bool(result["dataset"]["valid"])
        kept = "kept" if result["answers_with"] in (MODEL, "trees") else "best trained"
        return (
            {kept: _TITLES[result["chosen"]] + compared}
            | blend_lines(result)
            | metric_lines(result)
        )


ENGINE = Relational()
__getattr__ = ENGINE.flow_attribute
