"""The engine of `train relational`: the order of its stages, its summary and its printed lines."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from importlib import resources as package_files
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

from graphmill.assessment.facts import AssessedFacts, stand_in_of
from graphmill.blending.facts import MODEL
from graphmill.blending.plan import TREE_OUTPUTS
from graphmill.engines.relational.config import RelationalConfig
from graphmill.engines.relational.facts import RelationalScoreFacts, SummaryFacts
from graphmill.engines.relational.plan import (
    FANOUTS,
    RelationalProblem,
    objective_of,
    plan_learning,
)
from graphmill.families.relational import stages as relational
from graphmill.families.relational.facts import RecencyGroup, RelationalVersion
from graphmill.families.relational.history import WINDOW_OPTIONS, has_same_events
from graphmill.families.relational.model import RelationalModel
from graphmill.families.relational.question import read_question, unfit_parent
from graphmill.families.relational.schema_picture import schema_picture
from graphmill.families.relational.scoring import (
    LIBRARY_BYTES,
    as_trained,
    name_examples,
    scoring_beside,
)
from graphmill.families.relational.stages import Question, TrainedModels
from graphmill.ingest.database.facts import ExampleFacts
from graphmill.ingest.database.questions.events import events_of
from graphmill.ingest.database.schema import Schema
from graphmill.ingest.database.source import (
    DatabaseOptions,
    DatabaseSource,
    check_question,
    locate_database,
)
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.jobs.assessing import (
    check_threshold,
    curve_remark,
    metric_lines,
    scored_baselines,
    shown,
    threshold_lines,
    threshold_of,
)
from graphmill.jobs.request import Arguments, FinishedRun, Request
from graphmill.jobs.training import Training, TrainingEngine
from graphmill.jobs.warm_starts import changed_option
from graphmill.release.extent import Extent
from graphmill.release.lineage import NewModel
from graphmill.release.promotion import Comparison
from graphmill.report.section import FamilyPart, table
from graphmill.report.summary import TrainingSummary
from graphmill.runtime.errors import InputError, first_line
from graphmill.runtime.progress import note, warn
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.registry import reference
from graphmill.store.version_facts import Trained
from graphmill.tables.in_memory import ANY_TABLES
from graphmill.tasks import assessment

if TYPE_CHECKING:
    from graphmill.runtime.arrays import NodeIds

_Request = Request[DatabaseSource, RelationalConfig]
_Training = Training[DatabaseSource, RelationalConfig, Question]
_Scores = Artifact[RelationalScoreFacts]
_LABELS = "label", "label_column", "task", "no_label"
_MEANING = *WINDOW_OPTIONS, *_LABELS, "active", "where", "text_encoder"
"""These options change what a model's inputs and outputs stand for."""
_TITLES = {"gnn": "the GNN", "trees": "the trees", "blend": "the blend of the GNN and the trees"}


@dataclass(frozen=True)
class FittedModels:
    models: TrainedModels
    settings: Facts

    def settings_after(self, scores: _Scores) -> Facts:
        """Return the version's settings, in which the trees are the model if they answer for another."""
        return self.settings | ({"model": "trees"} if stand_in_of(scores.facts) == "trees" else {})


def _leak_warning(what: str) -> str:
    return (
        f"{what} alone predicts the label almost perfectly. If that is known only afterwards, give its "
        "table a later time in the schema, or list the column under known_after."
    )


def _last_event(group: RecencyGroup) -> str:
    start, stop = group["from_days"], group["to_days"]
    return f"{start:g} to {stop:g} days" if stop else f"over {start:g} days"


class RelationalSummary(TrainingSummary):
    schema: Schema
    chosen: str
    candidates: dict[str, Facts]
    """Each model that was trained has its metrics here, by split."""
    by_recency: list[RecencyGroup]


class RelationalEngine(TrainingEngine[DatabaseSource, RelationalConfig, Question, FittedModels]):
    name, title, config, read = "relational", "Relational models", RelationalConfig, DatabaseOptions
    purpose = "Train on a database of linked tables, seeing only what came before each example."
    help: ClassVar[dict[str, str]] = {
        "data": "One table, or a folder that holds a file, or a folder of Parquet parts, for each table.",
        "workers": "Pieces of text that are encoded at once, on Ray. All cores are used in any case.",
    }
    arguments = ("retrain", "threshold", "tune")
    shape, lone_frame, library_bytes = ("links", "fanouts", "hidden"), ANY_TABLES, LIBRARY_BYTES
    family = RelationalModel
    gpu_check = ({"epochs": 2, "dropout": 0.0, "model": "gnn", "hidden": 8},)

    def locate(self, data: Path | str | None, read: DatabaseOptions) -> DatabaseSource:
        source = locate_database(data, read)
        check_question(source)
        return source

    def request(self, given: Arguments) -> _Request:
        request = super().request(given)
        request.job.budget.require(2 * STREAM_BYTES + LEAST_BLOCK, "a database")
        if out := request.retrain.predictions:
            request.source.refuse_among_tables(out)
        options = request.source.options
        for name in ("outcome", "label", "where"):
            if (text := getattr(options, name)) is not None:
                from graphmill.ingest.database.questions.expression import checked

                checked(f"--{name}", text, options.event_names if name == "outcome" else ())
        return request

    def wanted_shape(self, config: RelationalConfig) -> Facts:
        return super().wanted_shape(config) | {"fanouts": config.fanouts and list(config.fanouts)}

    def incompatibility(self, request: _Request, parent: RelationalVersion) -> str | None:
        """Say why `parent` does not fit. The last check ingests the data, into `request.ingested`."""
        cause, source = super().incompatibility(request, parent), request.source
        if cause := cause or changed_option(parent, self.recipe(request).given, _MEANING):
            return cause
        if not has_same_events(parent, source.options):
            return "it was trained with another --events"
        file = source.files.get("schema")
        schema = request.job.store.inputs.identify(file).checksum if file else None
        if parent.facts["data"].get("schema", {}).get("xxh3") != schema:
            return "it was trained with another schema"
        if {*parent.facts["data"]} != {*source.files}:
            return "it was trained on other tables"
        try:
            if parent.key not in request.ingested:
                alike = as_trained(parent, source, labelled=True)
                request.ingested[parent.key] = relational.ingest(request.job, alike)
        except InputError as error:
            return first_line(error)
        return None

    def read_data(self, request: _Request, parent: RelationalVersion | None) -> Question:
        return read_question(request, parent)

    def start(self, request: _Request) -> _Training:
        training = super().start(request)
        if training.parent and (cause := unfit_parent(training.parent, training.data)):
            note(f"Starting cold after all, and not from {reference(training.parent)}: {cause}.")
            return Training(training.request, self.read_data(training.request, None), None)
        return training

    def faults(self, training: _Training) -> list[str]:
        return training.data.checked.faults

    def extent(self, training: _Training) -> Extent:
        facts = training.data.database.record.facts
        timed = [f"rows of {name}" for name, each in facts["tables"].items() if each["timed"]]
        end = facts["end"] if timed else None
        return replace(super().extent(training), timed=timed, end=end, steps=facts["steps"])

    def fit(self, training: _Training, config: RelationalConfig) -> FittedModels:
        job, question = training.request.job, training.data
        fanouts, labelled = config.fanouts or FANOUTS, question.labelled
        parent: RelationalVersion | None = training.parent
        is_outcome = training.request.source.options.outcome is not None
        objective = objective_of(labelled.labels.facts, config.metric, is_outcome)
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
        problem = RelationalProblem(question.snapshot, labelled, view, objective)
        summaries = relational.summaries(job, problem)
        for column in summaries.facts["leaks"]:
            warn(_leak_warning(column))
        trees = relational.trees(job, summaries, objective, config.seed) if has_trees else None
        plan = plan_learning(config, view, labelled.split.facts["train"])
        models = TrainedModels(problem, relational.train(job, problem, plan, parent), trees)
        chosen: str = config.model
        if chosen == "auto":
            chosen = relational.choose(job, models).facts["chosen"]
        shape = {"model": chosen, "links": config.links, "fanouts": list(fanouts)}
        settings = shape | asdict(plan) | {"tree_examples": summaries.facts["train"]}
        return FittedModels(models, settings)

    def trained(self, fitted: FittedModels) -> tuple[Trained, Facts]:
        return fitted.models.gnn, fitted.settings

    def evaluate(self, training: _Training, fitted: FittedModels) -> _Scores:
        job, threshold = training.request.job, threshold_of(training.request.given)
        problem, is_free = fitted.models.problem, training.request.config.model == "auto"
        rules = assessment.baselines(job, problem.labelled, problem.objective, False)
        stand_ins, chosen = rules if is_free else None, fitted.settings["model"]
        return relational.evaluate(job, fitted.models, chosen, stand_ins, threshold)

    def assess(
        self, training: _Training, fitted: FittedModels, scores: _Scores
    ) -> Artifact[AssessedFacts]:
        job, question, problem = training.request.job, training.data, fitted.models.problem
        ids, read = question.ids, question.database.record.facts

        def naming(numbers: "NodeIds") -> list[Facts]:
            from graphmill.engines.relational.feed import examples_of

            subjects, times = examples_of(problem, numbers)
            return name_examples(read, problem.view, ids, subjects, times)

        relational.importance(job, fitted.models, fitted.settings_after(scores)["model"], scores)
        if events := events_of(question.database.source.options, read["schema"]):
            relational.recency(job, question, events, scores)
        trees = ["trees"] if fitted.models.trees and fitted.settings["model"] != "trees" else []
        rules, limit = scored_baselines(), threshold_of(training.request.given)
        return assessment.assess(job, question.labelled, scores, rules, trees, limit, naming, ids)

    def new_model(self, training: _Training, fitted: FittedModels, scores: _Scores) -> NewModel:
        settings = fitted.settings_after(scores)
        return relational.new_model(training.parent, training.data, fitted.models, settings, scores)

    def compare(
        self,
        training: _Training,
        fitted: FittedModels,
        version: RelationalVersion,
        rivals: list[RelationalVersion],
    ) -> Comparison:
        from graphmill.families.relational.comparison import compare_on_examples

        request, problem, masks = training.request, fitted.models.problem, training.data.masks
        workspace = request.job.workspace()
        return compare_on_examples(workspace, request.source, problem, masks, version, rivals)

    def results(
        self, request: _Request, today: RelationalVersion, current: RelationalVersion
    ) -> Iterable[Any]:
        scoring = scoring_beside(request.job.workspace(), current, today, request.source)
        return scoring.predictions(None, False)

    def check_data(self, folder: Path, edges: Any) -> Facts:
        """The check runs on the sample shop, with as many examples as a graph of this size suggests."""
        question = {"entity": "customers", "outcome": "count(*) = 0", "events": "orders"}
        read = DatabaseOptions(**question, horizon="30d", max_examples=5 * len(edges))  # type: ignore[arg-type]
        return {"data": Path(str(package_files.files("graphmill") / "data" / "shop")), "read": read}

    def summarize(self, run: FinishedRun[DatabaseSource, RelationalConfig]) -> RelationalSummary:
        version: RelationalVersion = run["register"]
        examples: Artifact[ExampleFacts] = run["examples"]
        summaries: Artifact[SummaryFacts] = run["summaries"]
        read, facts, common = run["ingest"].facts, version.facts, super().summarize(run)
        chosen, warnings = facts["settings"]["model"], map(_leak_warning, summaries.facts["leaks"])
        # The trees were scored on the whole of each split, and are listed even if they are the model.
        trees = {x: y for x, y in facts["candidates"].items() if x == "trees"}
        trees_answer = chosen == "trees" and not common["stand_in"]
        recency = run.find("recency")
        return {
            **common,
            "notes": [*read["notes"], *facts["notes"], *warnings, *run.request.notes],
            "rows": read["rows"] + examples.facts["rows"],
            "baselines": common["baselines"] | trees,
            "answers_with": "trees" if trees_answer else common["answers_with"],
            "schema": facts["database"]["schema"],
            "chosen": chosen,
            "candidates": facts["candidates"],
            "by_recency": recency.facts["groups"] if recency else [],
        }

    def report_part(self, summary: RelationalSummary) -> FamilyPart:
        metric, sizes = summary["settings"]["metric"], summary["dataset"]
        models = [
            {"model": name, "kept": name == summary["chosen"]}
            | {f"{split} {metric}": figures[metric] for split, figures in splits.items()}
            for name, splits in summary["candidates"].items()
        ]
        line = "The trees see only summaries of each entity's own history, and are the baseline."
        links = [{"link": x, "rows that it resolves": y} for x, y in sizes["links"].items()]
        picture = schema_picture(summary["schema"], sizes["tables"])
        schema = replace(table("Schema", links), pictures={"schema": picture})
        on_models = [table("Models", models, line)]
        if groups := summary["by_recency"]:
            rows = [
                {"since the last event": _last_event(group), "examples": group["examples"]}
                | group["metrics"]
                for group in groups
            ]
            remark = "The test's examples. Those who left long ago are easy to call, and flatter the whole."
            on_models.append(table("By recency", rows, remark))
        return FamilyPart(curve_remark(), on_models=on_models, on_data=[schema])

    def detail_lines(self, summary: RelationalSummary) -> dict[str, str]:
        metric = summary["settings"]["metric"]
        scores = (
            f"{name} {score:.4g}"
            for name, each in summary["candidates"].items()
            if (score := each["valid"][metric]) is not None
        )
        has_validation = summary["dataset"]["valid"]
        compared = f" (validation {metric}: {', '.join(scores)})" if has_validation else ""
        kept = "kept" if summary["answers_with"] in (MODEL, "trees") else "best trained"
        lines = {kept: _TITLES[summary["chosen"]] + compared}
        lines |= threshold_lines(summary) | metric_lines(summary)
        figures = [
            f"{_last_event(group)} {shown(metric, group['metrics'][metric])} ({group['examples']:,})"
            for group in summary["by_recency"]
        ]
        if len(figures) > 1:
            lines["by recency"] = f"test {metric} by the last event's age: {'; '.join(figures)}"
        return lines


ENGINE = RelationalEngine()
