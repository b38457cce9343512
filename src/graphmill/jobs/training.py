"""An engine that trains a model, and the order in which every such job runs.

Fitting is apart from evaluation and release, so that it can be called more than once in a job.
"""

import os
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from graphmill.assessment.facts import AssessedFacts, stand_in_of
from graphmill.blending.facts import MODEL
from graphmill.ingest.source import ReadOptions
from graphmill.jobs.assessing import baseline_lines, curve_remark, threshold_of
from graphmill.jobs.engine import Engine
from graphmill.jobs.request import Arguments, C, FinishedRun, Request, S
from graphmill.jobs.tuning import best_settings, earlier_winner, job_file, tuning_lines
from graphmill.prediction.choice import Choice
from graphmill.prediction.family import TrainedModel, trained_model
from graphmill.prediction.opening import open_model
from graphmill.release.drift import drift_of
from graphmill.release.extent import Extent, counts_in
from graphmill.release.facts import PredictionFacts
from graphmill.release.lineage import NewModel, Recipe, choose_parent
from graphmill.release.outcome import outcome_of
from graphmill.release.promotion import Comparison
from graphmill.release.retraining import Retraining
from graphmill.release.soundness import Reading, breakage_before_training, withhold_predictions
from graphmill.report.pages import PLOTS, as_address, as_html, as_markdown
from graphmill.report.section import FamilyPart
from graphmill.report.sections import model_sections
from graphmill.report.summary import OccasionalKeys, TrainingSummary
from graphmill.runtime.addresses import shown
from graphmill.runtime.engines import engine_named
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import format_size
from graphmill.runtime.progress import note
from graphmill.runtime.ranges import Range
from graphmill.runtime.settings import flag
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json, write_bytes
from graphmill.store.job_records import with_last_run
from graphmill.store.ownership import JOB_FILE, REPORT
from graphmill.store.promotion_state import check_promotion_state
from graphmill.store.registry import find_newest, reference, share_model
from graphmill.store.version_facts import PromotionFacts, ScoreFacts, Trained, Version
from graphmill.tables.writing.destination import TABLES, destination
from graphmill.tasks import release, report
from graphmill.tasks.stage_task import stages_so_far
from graphmill.tasks.tuning import Search
from graphmill.training.loop import epochs_of
from graphmill.tuning.facts import Tuning, ranges_of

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
    """`read_data` gives data of the type D, and `fit` a fitted model of the type F."""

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

    def run(self, request: Request[S, C]) -> None:
        training = self.start(
            self._after_last_run(request) if request.retrain.warm_start else request
        )
        job, retrain = request.job, request.retrain
        for text in self.idle_settings(training):
            request.notes.append(text)
            note(text)
        reading, out = Reading(self.faults(training), self.extent(training)), retrain.predictions
        if out and not retrain.accept_changes:
            withhold_predictions(out, breakage_before_training(job.store, request.name, reading))
        training, fitted = self._fit_best(training)
        trained, scores = self.trained(fitted)[0], self.evaluate(training, fitted)
        assessed = self.assess(training, fitted, scores)
        diagnosis = assessed.facts["assessment"].get("diagnosis", {})
        report.plots(job, trained, assessed, diagnosis)
        model, recipe = self.new_model(training, fitted, scores), self.recipe(training.request)
        version = release.register(job, recipe, training.parent, trained, scores, model)

        compare = partial(self.compare, training, fitted, version)
        decision = release.promote(job, version, retrain, compare, reading)
        if out:
            withhold_predictions(out, decision.facts["broken"])
            release.predict(job, version, decision, out, partial(self._results, request, version))

    def _after_last_run(self, request: Request[S, C]) -> Request[S, C]:
        store = with_last_run(request.job.store, self.job_name(request))
        return replace(request, job=replace(request.job, store=store))

    def config_for(self, training: Training[S, C, D]) -> C:
        config = training.request.config
        return self.warmed(config, training.parent) if training.parent else config

    def faults(self, training: Training[S, C, D]) -> list[str]:
        """Return a sentence for each way in which the data's last days look broken."""
        return []

    def extent(self, training: Training[S, C, D]) -> Extent:
        """Return how much data has just been read. Any tables beside it were read before it."""
        read = [x.facts for x in stages_so_far() if {"summary", "files"} <= x.facts.keys()][-1]
        options = vars(training.request.source.options)
        timed = self.timed_counts if read.get("timed") else ()
        return Extent(
            counts_in(read["summary"]), read["files"], options, read.get("empty", {}), timed
        )

    def idle_settings(self, training: Training[S, C, D]) -> list[str]:
        """Return a sentence for each setting that the user gave, and that this job will not use."""
        return []

    def _fit_best(self, training: Training[S, C, D]) -> tuple[Training[S, C, D], F]:
        """Fit with the given settings or, with `--tune`, with the best that are found or were before."""
        request, parent = training.request, training.parent
        given: Any = request.config
        config: Any = self.config_for(training)
        if not request.given.tune:
            return training, self.fit(training, config)
        # What a warm start has set stays as it is.
        ranges = {
            x: y for x, y in ranges_of(given).items() if getattr(config, x) == getattr(given, x)
        }
        ranges = {x: y for x, y in ranges.items() if not (parent and x in self.shape)}
        if earlier := earlier_winner(request, self.recipe(request)):
            winner = earlier.facts["tuned"]
            note(f"The settings are those that --tune chose for {reference(earlier)}.")
        else:
            winner = self._search(training, config, ranges)
        fitted = self.fit(
            training, replace(config, **{x: winner[x] for x in winner if x in ranges})
        )
        return replace(training, request=replace(request, tuned=winner)), fitted

    def _search(self, training: Training[S, C, D], config: Any, ranges: dict[str, Range]) -> Facts:
        job, (first, settings) = training.request.job, self.trial(training, config)
        ranges = {
            x: y for x, y in ranges.items() if settings.get(x) is not None and self.tunes(config, x)
        }
        if not ranges:
            raise InputError(
                "--tune has no setting to choose, since all that it tries are given. Leave it out."
            )
        if epochs_of(first.facts)[0].valid_score is None:
            raise InputError(
                "--tune chooses by validation, and this job has no validation score. Leave it out."
            )
        # A trial on Ray keeps its own workers beside it.
        alone = replace(training, request=replace(training.request, job=replace(job, on_ray=False)))
        usual, train = (
            {name: settings[name] for name in ranges},
            partial(_run_trial, self.name, alone, config),
        )
        search = Search(first, ranges, usual, getattr(config, "seed", 0), train)
        return best_settings(job, search, training.request.given.tune or 1)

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
            request = replace(request, job=replace(request.job, store=replace(store, last_run=())))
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
        opened = open_model(request.job.workspace(), Choice.on(current, today))
        return opened.predict(None, ReadOptions(), False)

    def request(self, given: Arguments) -> Request[S, C]:
        request, retrain = super().request(given), given.retrain or Retraining()
        store, files = request.job.store, request.source.files.values()
        share_model(store, request.name)
        if isinstance(retrain.warm_start, str) and retrain.warm_start != request.name:
            find_newest(store, retrain.warm_start)
        check_promotion_state(store, request.name)
        threshold_of(given)
        if retrain.predictions:
            out = destination(retrain.predictions, "--predictions", TABLES, files, [store])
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
        for name, wanted in self.wanted_shape(
            replace(config, **earlier.facts["tuned"] if earlier else {})
        ).items():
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

    def _tuning(self, run: FinishedRun[S, C]) -> Tuning | None:
        if tuned := run.find("tune"):
            found: Tuning = tuned.facts["tuning"]
            return found
        if earlier := earlier_winner(run.request, self.recipe(run.request)):
            return {
                "trials": [],
                "settings": earlier.facts["tuned"],
                "reused_from": reference(earlier),
            }
        return None

    def summarize(self, run: FinishedRun[S, C]) -> TrainingSummary:
        version: Version = run["register"]
        decision: Artifact[PromotionFacts] = run["promote"]
        assessed: Artifact[AssessedFacts] = run.find("assess") or run["evaluate"]
        written: Artifact[PredictionFacts] | None = run.find("predict")
        baselines, importance = run.find("baselines"), run.find("importance")
        request, facts, assessment = run.request, version.facts, assessed.facts["assessment"]
        model, epochs = trained_model(version), epochs_of(facts)
        outcome, verdict = outcome_of(version, decision)
        stops = [number for number, epoch in enumerate(epochs, 1) if epoch.resumed]
        if stops and (trained := run.find("train")) and not trained.cached:
            trained.seconds += sum(x.seconds + x.valid_seconds for x in epochs[: stops[-1]])
        occasional: OccasionalKeys = {}
        if "calibration" in assessment:
            occasional["calibration"] = assessment["calibration"]
        if tuning := self._tuning(run):
            occasional["tuning"], occasional["job_file"] = tuning, str(version / JOB_FILE)
        return {
            **super().summarize(run),
            **occasional,
            "outcome": outcome,
            "dataset": facts["dataset"],
            "engine": self.name,
            "data": str(request.given.data or os.path.commonpath([*request.source.files.values()])),
            "created": facts["created"],
            "settings": facts["settings"] | {"metric": model.metric},
            "model": model.name,
            "model_path": str(version.path),
            "report_path": str(version / REPORT),
            "parent": facts["parent"]["model"] if facts["parent"] else None,
            "drift": drift_of(request.job.store, version),
            "best_epoch": facts["best_epoch"],
            "resumed_after": stops,
            "epoch_seconds": [epoch.seconds for epoch in epochs],
            "valid_seconds": [epoch.valid_seconds for epoch in epochs],
            "loss_by_epoch": [epoch.loss for epoch in epochs],
            "valid_by_epoch": [epoch.valid_score for epoch in epochs],
            "metrics": facts["metrics"],
            "positive_label": model.positive_label,
            "breakdown": facts["breakdown"],
            "baselines": assessment["baselines"],
            "baselines_left_out": baselines.facts.get("left_out", []) if baselines else [],
            "intervals": assessment["intervals"],
            "against_baselines": assessment["against_baselines"],
            "answers_with": stand_in_of(facts) or MODEL,
            "stand_in": facts.get("stand_in"),
            "worst_errors": assessment.get("diagnosis", {}).get("errors", []),
            "importance": importance.facts["importance"] if importance else None,
            "verdict": verdict,
            "promoted": decision.facts["current"] == facts["version"],
            "promotion": decision.facts,
            "predictions": {"path": shown(written.path), "model": written.facts["model"]}
            if written
            else None,
        }

    def report_part(self, summary: Any) -> FamilyPart:
        """Return what this family adds to the report."""
        return FamilyPart(curve_remark())

    def report(self, request: Request[S, C], summary: TrainingSummary) -> str:
        """A model's folder keeps the report, and any job file, of the run that made it."""
        drawn = [
            read_json(Path(x["path"], PLOTS)) for x in summary["stages"] if x["name"] == "plots"
        ]
        pictures = {name: as_address(svg) for each in drawn for name, svg in (each or {}).items()}
        sections = model_sections(summary, pictures, self.report_part(summary))
        if not (page := Path(summary["report_path"])).exists():
            write_bytes(page, as_html(summary["model"], sections).encode())
        if "tuning" in summary and not (file := Path(summary["job_file"])).exists():
            write_bytes(file, job_file(self.name, request, summary["tuning"]["settings"]).encode())
        return as_markdown(summary["model"], sections)

    def check_figures(self, summary: TrainingSummary) -> list[float]:
        return summary["loss_by_epoch"]

    def detail_lines(self, summary: Any) -> dict[str, str]:
        """Return this engine's own lines of the printed summary."""
        return {}

    def lines(self, summary: TrainingSummary) -> dict[str, str]:
        seconds, written = summary["epoch_seconds"], summary["predictions"]
        each, best = sum(seconds) / len(seconds), summary["best_epoch"]
        stops = ", ".join(map(str, summary["resumed_after"]))
        kept = ", ".join(
            f"{count:,} rows of {file}" for file, count in summary["rows_kept"].items()
        )
        return {
            **({"not read again": kept} if kept else {}),
            "epochs": f"{len(seconds)}, of {each:.3g} s each; the best was "
            + (f"number {best}" if best else "the head start before them")
            + f"; resumed after {stops}" * bool(stops),
            "peak memory": format_size(summary["peak_memory_bytes"]),
            **self.detail_lines(summary),
            **tuning_lines(summary),
            **baseline_lines(summary),
            "model": f"{summary['model']} in {summary['model_path']}",
            "promoted": "yes" if summary["promoted"] else "no",
            "outcome": summary["verdict"],
            "report": summary["report_path"],
        } | ({"predictions": "{path}, from {model}".format(**written)} if written else {})
