"""The engine of `train relational`: the order of its stages."""

from collections.abc import Iterable
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar

from graphmill.assessment.facts import AssessedFacts
from graphmill.engines.relational.config import RelationalConfig
from graphmill.families.relational import fitting
from graphmill.families.relational import stages as relational
from graphmill.families.relational.facts import RelationalVersion
from graphmill.families.relational.fitting import FittedModels, Scores
from graphmill.families.relational.history import WINDOW_OPTIONS, has_same_events
from graphmill.families.relational.model import RelationalModel
from graphmill.families.relational.model_stages import importance
from graphmill.families.relational.new_version import new_model
from graphmill.families.relational.question import read_question, unfit_parent
from graphmill.families.relational.scoring import (
    LIBRARY_BYTES,
    as_trained,
    scoring_beside,
)
from graphmill.families.relational.stages import Question
from graphmill.families.relational.summary import (
    RelationalSummary,
    detail_lines,
    relational_summary,
    report_part,
)
from graphmill.ingest.database.questions.events import events_of
from graphmill.ingest.database.source import (
    DatabaseOptions,
    DatabaseSource,
    check_question,
    locate_database,
)
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.jobs.request import Arguments, FinishedRun, Request
from graphmill.jobs.training import Training, TrainingEngine
from graphmill.jobs.warm_starts import changed_option
from graphmill.prediction.answers import Truth
from graphmill.prediction.requests import BatchRequest
from graphmill.release.extent import Extent
from graphmill.release.lineage import NewModel
from graphmill.release.promotion import Comparison
from graphmill.report.section import FamilyPart
from graphmill.runtime.errors import InputError, first_line
from graphmill.runtime.progress import note, warn
from graphmill.runtime.settings import flag
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.registry import reference
from graphmill.store.version_facts import Trained, Version
from graphmill.tables.in_memory import ANY_TABLES
from graphmill.training.loop import WEIGHTS

_Request = Request[DatabaseSource, RelationalConfig]
_Training = Training[DatabaseSource, RelationalConfig, Question]
_LABELS = "label", "label_column", "task", "no_label"
_MEANING = *WINDOW_OPTIONS, *_LABELS, "active", "where", "text_encoder"
"""These options change what a model's inputs and outputs stand for."""
_STAGE_MODULES = (
    "ingest.database.build",
    "ingest.database.questions.examples",
    "families.relational.candidates",
    "engines.relational.trees.fitting",
    "engines.relational.trial",
    "engines.relational.scoring",
)


def _leak_warning(what: str) -> str:
    return (
        f"{what} alone predicts the label almost perfectly. If that is known only afterwards, give its "
        "table a later time in the schema, or list the column under known_after."
    )


class RelationalEngine(TrainingEngine[DatabaseSource, RelationalConfig, Question, FittedModels]):
    name, title, config, read = "relational", "Relational models", RelationalConfig, DatabaseOptions
    purpose = "Train on a database of linked tables, seeing only what came before each example."
    help: ClassVar[dict[str, str]] = {
        "data": "One table, or a folder that holds a file, or a folder of Parquet parts, for each table.",
    }
    arguments = ("retrain", "threshold", "tune")
    shape, lone_frame, library_bytes = ("links", "fanouts", "hidden"), ANY_TABLES, LIBRARY_BYTES
    family = RelationalModel

    def locate(self, data: Path | str | None, read: DatabaseOptions) -> DatabaseSource:
        source = locate_database(data, read)
        check_question(source)
        return source

    def load_libraries(self, source: DatabaseSource) -> None:
        """Most jobs train no GNN, so torch is left until one does."""
        for name in _STAGE_MODULES:
            import_module(f"graphmill.{name}")
        import_module("graphmill.report.plots").load_matplotlib()

    def request(self, given: Arguments) -> _Request:
        request = super().request(given)
        request.job.budget.require(2 * STREAM_BYTES + LEAST_BLOCK, "a database")
        if (out := request.retrain.predictions) and request.retrain.table is None:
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

    def warmed(self, config: RelationalConfig, parent: Version) -> RelationalConfig:
        warm = super().warmed(config, parent)
        return warm if WEIGHTS in parent.files else replace(warm, epochs=config.epochs)

    def idle_settings(self, training: _Training) -> list[str]:
        request = training.request
        names = [
            *fitting.given_gnn_settings(request.config),
            *(["tune"] if request.given.tune else []),
        ]
        idle = ", ".join(flag(name) for name in names if name != "fanouts")
        return (
            [f"Not used, since --model trees trains no GNN: {idle}."]
            if idle and request.config.model == "trees"
            else []
        )

    def fit_best(self, training: _Training) -> tuple[_Training, FittedModels]:
        """Run any backtests first, so that the stages which come last are those of the version."""
        request = training.request
        if request.config.backtest:
            from graphmill.families.relational.backtests import run_backtests

            run_backtests(request, training.data, request.config)
        if (
            request.config.model == "trees"
        ):  # backtests choose all their settings, so there are no trials
            fitted = self.fit(training, self.config_for(training))
        else:
            training, fitted = super().fit_best(training)
        for column in (
            fitted.models.features.chosen.facts["leaks"] if fitted.models.features else ()
        ):
            request.notes.append(_leak_warning(column))
            warn(request.notes[-1])
        return training, fitting.refitted(request, fitted)

    def fit(self, training: _Training, config: RelationalConfig) -> FittedModels:
        return fitting.fit_models(training.request, training.data, config, training.parent)

    def trained(self, fitted: FittedModels) -> tuple[Trained, Facts]:
        trained = fitted.models.gnn or fitted.models.trees
        assert trained
        return trained, fitted.settings

    def evaluate(self, training: _Training, fitted: FittedModels) -> Scores:
        return fitting.evaluate(training.request, fitted)

    def assess(
        self, training: _Training, fitted: FittedModels, scores: Scores
    ) -> Artifact[AssessedFacts]:
        job, question = training.request.job, training.data
        importance(job, fitted.models, fitted.model_after(scores), fitted.answering(scores), scores)
        if events := events_of(
            question.database.source.options, question.database.record.facts["schema"]
        ):
            relational.recency(job, question, events, scores)
        return fitting.assess(training.request, question, fitted, scores)

    def new_model(self, training: _Training, fitted: FittedModels, scores: Scores) -> NewModel:
        return new_model(training.request.job, training.parent, training.data, fitted, scores)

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
        from graphmill.families.relational.results import predictions

        scoring = scoring_beside(request.job.workspace(), current, today, request.source)
        wanted = BatchRequest(reasons=request.retrain.reasons)
        return predictions(scoring, today, wanted, request.job.spread())

    def truth(self, training: _Training) -> Truth:
        from graphmill.families.relational.realized import truth_in

        store, question = training.request.job.store, training.data
        labelled = question.labelled.with_parts(store, question.examples.facts["parts"])
        return truth_in(training.request.job.workspace(), question.database, question.ids, labelled)

    def summarize(self, run: FinishedRun[DatabaseSource, RelationalConfig]) -> RelationalSummary:
        return relational_summary(run, super().summarize(run))

    def report_part(self, summary: RelationalSummary) -> FamilyPart:
        return report_part(summary)

    def lines(self, summary: Any) -> dict[str, str]:
        lines = super().lines(summary)
        return (
            lines
            if "gnn" in summary["candidates"]
            else {x: lines[x] for x in lines if x != "epochs"}
        )

    def detail_lines(self, summary: RelationalSummary) -> dict[str, str]:
        return detail_lines(summary)


ENGINE = RelationalEngine()
