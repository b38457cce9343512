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
from graphmill.flows.assessing import baseline_lines, threshold_of
from graphmill.flows.engine import Engine
from graphmill.flows.request import Arguments, C, Request, S
from graphmill.flows.tuning import best_settings, earlier_winner, tuning_lines
from graphmill.model_facts import judged_by
from graphmill.prediction.destination import TABLES, destination
from graphmill.release.drift import drift_of
from graphmill.release.extent import Extent
from graphmill.release.facts import PredictionFacts
from graphmill.release.lineage import Recipe, choose_parent
from graphmill.release.outcome import outcome_of
from graphmill.release.promotion import Comparison
from graphmill.release.retraining import Retraining
from graphmill.release.soundness import Reading, breakage_before_training, withhold_predictions
from graphmill.runtime.addresses import shown
from graphmill.runtime.engines import engine_named
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import format_size
from graphmill.runtime.progress import note
from graphmill.runtime.ranges import Range
from graphmill.runtime.settings import flag
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.job_records import with_last_run
from graphmill.store.promotion_state import check_promotion_state
from graphmill.store.registry import find_newest, find_version, reference, share_model
from graphmill.store.version_facts import PromotionFacts, ScoreFacts, Trained, Version
from graphmill.tasks import release, report
from graphmill.tasks.stage_task import stages_so_far
from graphmill.tasks.tuning import Search
from graphmill.training.loop import epochs_of
from graphmill.tuning.facts import ranges_of

D = TypeVar("D")
F = TypeVar("F")

WARM_SHARE = 4
"""A warm start's default epochs are those of the last cold one, divided by this."""


@dataclass(frozen=True)
class Training(Generic[S, C, D]):
    """What a model is fitted to: the request, the data as it was read, and any version to start from."""

    request: Request[S, C]
    data: D
    parent: Version | None


def epoch_counts(version: Version) -> Counter[str]:
    """Add up what a version's epochs counted."""
    return sum((Counter(each.counts) for each in epochs_of(version.facts)), Counter[str]())


def _run_trial(
    engine: str, training: Training[Any, Any, Any], config: Any, changes: Facts
) -> Trained:
    return engine_named(engine).trial(training, replace(config, **changes))[0]  # type: ignore[no-any-return]


def _extent(request: Request[Any, Any]) -> Extent:
    """Return the extent of the data that has just been read. Any tables beside it were read before."""
    read = [each.facts for each in stages_so_far() if {"summary", "files"} <= each.facts.keys()][-1]
    return Extent.of(read["summary"], read, read["files"], vars(request.source.options))


def _findings(stages: dict[str, Artifact[Any]]) -> Facts:
    """Return the summary's keys on the baselines, on what matters, and on any tuning."""
    found = dict(stages.get("assess", stages["evaluate"]).facts["assessment"])
    found["worst_errors"] = found.pop("diagnosis", {}).get("errors", [])
    facts = {name: each.facts for name, each in stages.items()}
    found["baselines_left_out"] = facts.get("baselines", {}).get("left_out", [])
    found["importance"] = facts.get("importance", {}).get("importance")
    return found | dict(facts.get("tune", {}))


class TrainingEngine(Engine[S, C], Generic[S, C, D, F]):
    """`read_data` gives data of the type D, and `fit` a fitted model of the type F."""

    arguments: ClassVar[tuple[str, ...]] = ("retrain", "tune")
    shape: ClassVar[tuple[str, ...]] = ()
    """A version must share these settings with the one that it continues from."""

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
        reading, out = Reading(self.faults(training), _extent(request)), retrain.predictions
        if out and not retrain.accept_changes:
            withhold_predictions(out, breakage_before_training(job.store, request.name, reading))
        training, fitted = self._fit_best(training)
        scores = self.evaluate(training, fitted)
        assessed = self.assess(training, fitted, scores)
        diagnosis = assessed.facts["assessment"].get("diagnosis", {})
        report.plots(job, self.trained(fitted)[0], assessed, diagnosis)
        version = self.register(training, fitted, scores)

        compare = partial(self.compare, training, fitted, version)
        decision = release.promote(job, version, retrain, compare, reading)
        if out:
            withhold_predictions(out, decision.facts["broken"])
            release.predict(job, version, decision, out, partial(self.results, request, version))

    def _after_last_run(self, request: Request[S, C]) -> Request[S, C]:
        store = with_last_run(request.job.store, self.job_name(request))
        return replace(request, job=replace(request.job, store=store))

    def config_for(self, training: Training[S, C, D]) -> C:
        config = training.request.config
        return self.warmed(config, training.parent) if training.parent else config

    def faults(self, training: Training[S, C, D]) -> list[str]:
        """Return a sentence for each way in which the data's last days look broken."""
        return []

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
    def read_data(self, request: Request[S, C], parent: Version | None) -> D: ...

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
    def register(
        self, training: Training[S, C, D], fitted: F, scores: Artifact[Any]
    ) -> Version: ...

    @abstractmethod
    def compare(
        self, training: Training[S, C, D], fitted: F, version: Version, rivals: list[Version]
    ) -> Comparison:
        """Score the new version and its rivals on the same held-out data."""

    @abstractmethod
    def results(self, request: Request[S, C], today: Version, current: Version) -> Iterable[Any]:
        """Return the rows of `--predictions`: those of `current`, on the data of `today`."""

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

    def incompatibility(self, request: Request[S, C], parent: Version) -> str | None:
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

    def details(self, stages: dict[str, Artifact[Any]]) -> Facts:
        """Return this engine's own keys of the summary. `stages` has the job's artifacts by name."""
        return {}

    def summarize(self, stages: list[Artifact[Any]]) -> Facts:
        by_name = {each.stage: each for each in stages}
        version: Version = by_name["register"]
        decision: Artifact[PromotionFacts] = by_name["promote"]
        written: Artifact[PredictionFacts] | None = by_name.get("predict")
        epochs, parent = epochs_of(version.facts), version.facts["parent"]
        metric, positive = judged_by(version)
        outcome, verdict = outcome_of(version, decision)
        stops = [number for number, epoch in enumerate(epochs, 1) if epoch.resumed]
        if stops and (trained := by_name.get("train")) and not trained.cached:
            trained.seconds += sum(
                each.seconds + each.valid_seconds for each in epochs[: stops[-1]]
            )
        return super().summarize(stages) | {
            "outcome": outcome,
            "verdict": verdict,
            "resumed_after": stops,
            "model": reference(version),
            "model_path": str(version.path),
            "promoted": decision.facts["current"] == version.facts["version"],
            "promotion": decision.facts,
            "parent": parent and parent["model"],
            "predictions": written
            and {"path": shown(written.path), "model": written.facts["model"]},
            "dataset": version.facts["dataset"],
            "metrics": version.facts["metrics"],
            "answers_with": stand_in_of(version.facts) or MODEL,
            "stand_in": version.facts.get("stand_in"),
            "positive_label": positive,
            "breakdown": version.facts["breakdown"],
            "epoch_seconds": [epoch.seconds for epoch in epochs],
            "valid_seconds": [epoch.valid_seconds for epoch in epochs],
            "settings": version.facts["settings"] | {"metric": metric},
            "best_epoch": version.facts["best_epoch"],
            "loss_by_epoch": [epoch.loss for epoch in epochs],
            "valid_by_epoch": [epoch.valid_score for epoch in epochs],
            "engine": self.name,
            "created": version.facts["created"],
            **_findings(by_name),
            **self.details(by_name),
        }

    def context(self, request: Request[S, C], summary: Facts) -> Facts:
        store, files = request.job.store, request.source.files
        found = {
            "data": str(request.given.data or os.path.commonpath(list(files.values()))),
            "drift": drift_of(store, find_version(store, Path(summary["model_path"]))),
        }
        if "tuning" not in summary and (earlier := earlier_winner(request, self.recipe(request))):
            reused = {
                "trials": [],
                "settings": earlier.facts["tuned"],
                "reused_from": reference(earlier),
            }
            return found | {"tuning": reused}
        return found

    def detail_lines(self, result: Facts) -> dict[str, str]:
        """Return this engine's own lines of the printed summary."""
        return {}

    def lines(self, result: Facts) -> dict[str, str]:
        seconds, written = result["epoch_seconds"], result["predictions"]
        each, best = sum(seconds) / len(seconds), result["best_epoch"]
        stops = ", ".join(map(str, result["resumed_after"]))
        kept = ", ".join(f"{count:,} rows of {file}" for file, count in result["rows_kept"].items())
        return {
            **({"not read again": kept} if kept else {}),
            "epochs": f"{len(seconds)}, of {each:.3g} s each; the best was "
            + (f"number {best}" if best else "the head start before them")
            + f"; resumed after {stops}" * bool(stops),
            "peak memory": format_size(result["peak_memory_bytes"]),
            **self.detail_lines(result),
            **tuning_lines(result),
            **baseline_lines(result),
            "model": f"{result['model']} in {result['model_path']}",
            "promoted": "yes" if result["promoted"] else "no",
            "outcome": result["verdict"],
            "report": result["report_path"],
        } | ({"predictions": "{path}, from {model}".format(**written)} if written else {})
