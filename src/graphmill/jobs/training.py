"""The base of every engine that trains a model, with the order in which such a job runs.

`run` reads, fits, evaluates, registers and promotes in the store, and writes any `--predictions`. Fitting is
apart, so that `--tune` can repeat it. `request` syncs the model's versions with any remote store.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from graphmill.assessment.facts import AssessedFacts
from graphmill.jobs.assessing import curve_remark, threshold_of
from graphmill.jobs.engine import Engine
from graphmill.jobs.request import Arguments, C, FinishedRun, Request, S
from graphmill.jobs.summary import training_lines, training_summary
from graphmill.jobs.tuning import best_settings, earlier_winner, job_file, open_ranges
from graphmill.monitoring.pages import record_stop, write_pages
from graphmill.prediction.answers import Truth
from graphmill.prediction.choice import Choice
from graphmill.prediction.family import TrainedModel, trained_model
from graphmill.prediction.opening import open_model
from graphmill.prediction.requests import BatchRequest
from graphmill.release.extent import Extent, counts_in
from graphmill.release.lineage import NewModel, Recipe, choose_parent
from graphmill.release.promotion import Comparison
from graphmill.release.retraining import Retraining
from graphmill.release.soundness import Reading, breakage_before_training, withhold_predictions
from graphmill.report.pages import PLOTS, as_address, as_html, as_markdown
from graphmill.report.section import FamilyPart
from graphmill.report.sections import model_sections
from graphmill.report.summary import TrainingSummary
from graphmill.runtime.engines import engine_named
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note
from graphmill.runtime.settings import flag
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json, write_bytes
from graphmill.store.job_records import with_last_run
from graphmill.store.ledger import Ledger
from graphmill.store.ownership import PAGE
from graphmill.store.promotion_state import check_promotion_state
from graphmill.store.registry import find_newest, reference, share_model
from graphmill.store.version_facts import ScoreFacts, Trained, Version
from graphmill.tables.writing.destination import TABLES, destination
from graphmill.tasks import release, report
from graphmill.tasks.stage_task import stages_so_far
from graphmill.tasks.tuning import Search
from graphmill.training.loop import epochs_of

D = TypeVar("D")
F = TypeVar("F")

OwnVersion = Artifact[Any]
"""This is a version of the engine's own family. A subclass gives it that family's type."""

WARM_SHARE = 4
"""A warm start's default epochs are those of the last cold one, divided by this."""


@dataclass(frozen=True)
class Training(Generic[S, C, D]):
    """What a model is fitted to: the request, the data as it was read, and any version to start from."""

    request: Request[S, C]
    data: D
    parent: OwnVersion | None


def epoch_counts(version: Version) -> Counter[str]:
    """Add up what a version's epochs counted."""
    return sum((Counter(each.counts) for each in epochs_of(version.facts)), Counter[str]())


def _run_trial(
    engine: str, training: Training[Any, Any, Any], config: Any, changes: Facts
) -> Trained:
    return engine_named(engine).trial(training, replace(config, **changes))[0]  # type: ignore[no-any-return]


class TrainingEngine(Engine[S, C], Generic[S, C, D, F]):
    """An engine that trains. S and C are as in `Engine`; `read_data` returns a D, and `fit` an F."""

    family: ClassVar[type[TrainedModel[Any]]]
    """Its versions are opened and judged through this class."""
    arguments: ClassVar[tuple[str, ...]] = ("retrain", "tune")
    shape: ClassVar[tuple[str, ...]] = ()
    """A version must share these settings with the one that it continues from."""
    timed_counts: ClassVar[tuple[str, ...]] = ()
    """If the data has times, these of its counts only grow from night to night."""

    @property
    def command(self) -> tuple[str, ...]:
        return "train", self.name

    def load_libraries(self, source: S) -> None:
        super().load_libraries(source)
        import_module("graphmill.assessment.intervals")
        import_module("graphmill.report.plots").load_matplotlib()

    def run(self, request: Request[S, C]) -> None:
        if request.retrain.warm_start:  # it may reuse what the job's last run read
            store = with_last_run(request.job.store, self.job_name(request))
            training = self.start(request.with_job(store=store))
        else:
            training = self.start(request)
        job, retrain = request.job, request.retrain
        for text in self.idle_settings(training):
            request.notes.append(text)
            note(text)
        reading = Reading(self.faults(training), self.extent(training))
        out, cause = retrain.predictions, None
        if out and not retrain.accept_changes:
            cause = breakage_before_training(job.store, request.name, reading)
        record_stop(job.store, request.name, cause)
        if out:
            withhold_predictions(out, cause)
        training, fitted = self.fit_best(training)
        trained, scores = self.trained(fitted)[0], self.evaluate(training, fitted)
        assessed = self.assess(training, fitted, scores)
        diagnosis = assessed.facts["assessment"].get("diagnosis", {})
        report.plots(job, trained, assessed, diagnosis)
        model, recipe = self.new_model(training, fitted, scores), self.recipe(training.request)
        version = release.register(job, recipe, training.parent, trained, scores, model)

        compare = partial(self.compare, training, fitted, version)
        decision = release.promote(job, version, retrain, compare, reading)
        is_waiting = any(each["is_open"] for each in Ledger(job.store, request.name).entries())
        is_sound = not (decision.cached or decision.facts["broken"])
        if is_waiting and is_sound and self.family.is_monitored:
            release.monitor(job, version, partial(self.truth, training))
        write_pages(job.store, request.name)  # now, since broken data ends the job below
        if out:
            withhold_predictions(out, decision.facts["broken"])
            release.predict(
                job, version, decision, retrain, partial(self._results, request, version)
            )

    def truth(self, training: Training[S, C, D]) -> Truth:
        """Return the labels in the data that was read, if the family `is_monitored`."""
        raise NotImplementedError

    def config_for(self, training: Training[S, C, D]) -> C:
        config = training.request.config
        return self.warmed(config, training.parent) if training.parent else config

    def faults(self, training: Training[S, C, D]) -> list[str]:
        """Return a sentence for each way in which the data's last days look broken."""
        return []

    def extent(self, training: Training[S, C, D]) -> Extent:
        """Return how much data has just been read. Any tables beside it were read before it."""
        facts = [stage.facts for stage in stages_so_far()]
        read = [each for each in facts if "summary" in each and "files" in each][-1]
        options = vars(training.request.source.options)
        timed = self.timed_counts if read.get("timed") else ()
        counts = counts_in(read["summary"])
        return Extent(counts, read["files"], options, read.get("empty", {}), timed)

    def idle_settings(self, training: Training[S, C, D]) -> list[str]:
        """Return a sentence for each setting that the user gave, and that this job will not use."""
        return []

    def fit_best(self, training: Training[S, C, D]) -> tuple[Training[S, C, D], F]:
        """Fit with the given settings or, with `--tune`, with the best that are found or were before."""
        request, parent = training.request, training.parent
        config: Any = self.config_for(training)
        if not request.given.tune:
            return training, self.fit(training, config)
        ranges = open_ranges(request.config, config, self.shape if parent else ())
        if earlier := earlier_winner(request, self.recipe(request)):
            winner = earlier.facts["tuned"]
            note(f"The settings are those that --tune chose for {reference(earlier)}.")
        else:
            first, settings = self.trial(training, config)
            usual = {
                name: settings[name]
                for name in ranges
                if settings.get(name) is not None and self.tunes(config, name)
            }
            # A trial on Ray is a worker's job already, and is spread no further.
            workers = 1 if request.job.on_ray else request.job.workers
            alone = replace(training, request=request.with_job(on_ray=False, workers=workers))
            train = partial(_run_trial, self.name, alone, config)
            searched = {name: ranges[name] for name in usual}
            search = Search(first, searched, usual, getattr(config, "seed", 0), train)
            winner = best_settings(request.job, search, request.given.tune)
        config = replace(config, **{name: winner[name] for name in winner if name in ranges})
        fitted = self.fit(training, config)
        return replace(training, request=replace(request, tuned=winner)), fitted

    def tunes(self, config: C, setting: str) -> bool:
        """Return whether a setting that has a range can be changed in this job."""
        return True

    def trial(self, training: Training[S, C, D], config: C) -> tuple[Trained, Facts]:
        """Train as much as gives a validation score, and return what `trained` does."""
        return self.trained(self.fit(training, config))

    @abstractmethod
    def trained(self, fitted: F) -> tuple[Trained, Facts]:
        """Return the stage that has the epochs, and the settings with their defaults filled in."""

    def start(self, request: Request[S, C]) -> Training[S, C, D]:
        """Choose the version to continue from, and read the data as that one did."""
        store, unfit = request.job.store, partial(self.incompatibility, request)
        parent = choose_parent(store, self.recipe(request), request.retrain, unfit)
        if not parent:  # a cold start builds on nothing, and so leaves no patches
            request = request.with_job(store=replace(store, last_run=()))
        return Training(request, self.read_data(request, parent), parent)

    @abstractmethod
    def read_data(self, request: Request[S, C], parent: OwnVersion | None) -> D: ...

    @abstractmethod
    def fit(self, training: Training[S, C, D], config: C) -> F:
        """Prepare the data for this engine, and train. It must not read the test split."""

    @abstractmethod
    def evaluate(self, training: Training[S, C, D], fitted: F) -> Artifact[ScoreFacts]: ...

    def assess(
        self, training: Training[S, C, D], fitted: F, scores: Artifact[Any]
    ) -> Artifact[AssessedFacts]:
        """Run the stages that set the model against its baselines, unless `evaluate` has done so."""
        return scores

    @abstractmethod
    def new_model(self, training: Training[S, C, D], fitted: F, scores: Artifact[Any]) -> NewModel:
        """Return the facts and the files that the new version is to have."""

    @abstractmethod
    def compare(
        self, training: Training[S, C, D], fitted: F, version: OwnVersion, rivals: list[OwnVersion]
    ) -> Comparison:
        """Score the new version, and those rivals that are of its family, on the same held-out data."""

    def _results(self, request: Request[S, C], today: Version, current: Version) -> Iterable[Any]:
        if not self.family.owns(current):
            raise InputError(
                f"--predictions: {reference(current)} is the current version, and it "
                f"{trained_model(current).purpose}, so it cannot score this job's data. Run `graphmill "
                f"models promote {reference(today)}`, or give this job another --name."
            )
        return self.results(request, today, current)

    def results(
        self, request: Request[S, C], today: OwnVersion, current: OwnVersion
    ) -> Iterable[Any]:
        """Return the rows of `--predictions`: those of `current`, on the data of `today`."""
        opened = open_model(request.job.workspace(spreads=True), Choice.on(current, today))
        return opened.predict(BatchRequest(reasons=request.retrain.reasons))

    def request(self, given: Arguments) -> Request[S, C]:
        request, retrain = super().request(given), given.retrain or Retraining()
        store, files = request.job.store, request.source.files.values()
        share_model(store, request.name)
        Ledger(store, request.name).refresh()
        if isinstance(retrain.warm_start, str) and retrain.warm_start != request.name:
            find_newest(store, retrain.warm_start)
        check_promotion_state(store, request.name)
        threshold_of(given)
        if retrain.reasons and "explain" not in self.family.offers:
            raise InputError(
                f"--reasons does not suit a model that {self.family.purpose}. Leave it out."
            )
        if named := retrain.predictions:
            out = destination(named, "--predictions", TABLES, files, [store], table=retrain.table)
            retrain = replace(retrain, predictions=out)
        return replace(request, retrain=retrain)

    def recipe(self, request: Request[S, C]) -> Recipe:
        settings = {
            "config": request.config,
            "read": request.source.options,
            "quantize": request.given.quantize,
            "workers": request.given.workers,
            "features_from": request.features_from and request.features_from.key,
        }
        for name in ("blend", "threshold", "tune"):
            if (value := getattr(request.given, name)) != getattr(Arguments, name):
                settings[name] = value
        return Recipe(self.name, request.name, request.source.files, settings, request.tuned)

    def wanted_shape(self, config: C) -> Facts:
        """Return the settings in `shape`, with None for each that the user leaves open."""
        return {name: getattr(config, name) for name in self.shape}

    def incompatibility(self, request: Request[S, C], parent: OwnVersion) -> str | None:
        """Say why this job cannot continue from `parent`, or return None if it can."""
        if parent.facts["engine"] != self.name:
            return f"it is a {parent.facts['engine']} model"
        earlier = earlier_winner(request, self.recipe(request))
        config: Any = request.config
        config = replace(config, **earlier.facts["tuned"]) if earlier else config
        for name, wanted in self.wanted_shape(config).items():
            if wanted not in (None, parent.facts["settings"][name]):
                return f"it has {flag(name)} {parent.facts['settings'][name]}"
        return None

    def warmed(self, config: C, parent: Version) -> C:
        """Return the settings with the parent's shape, and with the defaults of a warm start."""
        given: Any = config
        changes = {name: parent.facts["settings"][name] for name in self.shape}
        if getattr(given, "epochs", 0) is None:
            changes["epochs"] = max(1, parent.facts["cold_start"]["epochs"] // WARM_SHARE)
        return replace(given, **changes)  # type: ignore[no-any-return]

    def summarize(self, run: FinishedRun[S, C]) -> TrainingSummary:
        return training_summary(run, super().summarize(run), self.recipe(run.request))

    def report_part(self, summary: Any) -> FamilyPart:
        """Return what this family adds to the report."""
        return FamilyPart(curve_remark())

    def report(self, request: Request[S, C], summary: TrainingSummary) -> str:
        """Return the report as Markdown. Write its page and any job file into the version, if missing."""
        stages = [stage for stage in summary["stages"] if stage["name"] == "plots"]
        drawn = read_json(Path(stages[-1]["path"], PLOTS)) if stages else None
        pictures = {name: as_address(svg) for name, svg in (drawn or {}).items()}
        sections = model_sections(summary, pictures, self.report_part(summary))
        if not (page := Path(summary["report_path"])).exists():
            write_bytes(page, as_html(summary["model"], sections).encode())
        if "tuning" in summary and not (file := Path(summary["job_file"])).exists():
            write_bytes(file, job_file(self.name, request, summary["tuning"]["settings"]).encode())
        write_pages(request.job.store, request.name)
        links = {f"The page of {request.name}": f"/models/{request.name}/{PAGE}"}
        return as_markdown(summary["model"], [replace(sections[0], links=links), *sections[1:]])

    def detail_lines(self, summary: Any) -> dict[str, str]:
        """Return this engine's own lines of the printed summary."""
        return {}

    def lines(self, summary: TrainingSummary) -> dict[str, str]:
        return training_lines(summary, self.detail_lines(summary))
