"""The stages of `--tune`: choosing a wave of trials, running one, and naming the winner."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphmill.runtime.errors import InputError
from graphmill.runtime.ranges import Range
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.store.store import Stage
from graphmill.store.version_facts import Trained
from graphmill.tasks.stage_task import Job, gpu_task, recording, stage_task
from graphmill.training.loop import StoppedEarlyError, epochs_of, stopping_below, stops_after
from graphmill.tuning.facts import TrialFacts, TuningFacts, WaveFacts, merit

Trial = Artifact[TrialFacts]


@dataclass(frozen=True)
class Search:
    first: Trained
    """The first trial was trained with the defaults, so its key holds the data and all other settings."""
    ranges: dict[str, Range]
    usual: Facts
    """The first trial had these values of the settings in `ranges`."""
    seed: int
    train: Callable[[Facts], Trained]
    """Trains with some settings changed. It is sent to Ray's workers."""

    def results(self, done: list[Trial]) -> list[TrialFacts]:
        """Return the facts of all trials so far. The first changed no setting."""
        return [finished({}, self.first), *(each.facts for each in done)]


def finished(settings: Facts, trained: Trained) -> TrialFacts:
    scores = [epoch.valid_score or 0 for epoch in epochs_of(trained.facts)]
    return _facts(settings, "finished", scores)


def _facts(
    settings: Facts, state: Any, scores: list[float], cause: str | None = None
) -> TrialFacts:
    score = None if state == "failed" else merit(scores)
    return {"settings": settings, "state": state, "scores": scores, "score": score, "cause": cause}


@stage_task
def choose_trials(job: Job, search: Search, done: list[Trial]) -> Stage[WaveFacts]:
    def build(_: Draft) -> WaveFacts:
        from graphmill.tuning.search import next_wave

        results = search.results(done)
        return {"settings": next_wave(search.ranges, search.usual, results, search.seed)}

    settings = [search.ranges, search.usual, search.seed]
    return Stage("choose-trials", 1, [search.first, *done], settings, build)


@gpu_task
@stage_task
def trial(
    job: Job, search: Search, marks: list[float | None], settings: Facts
) -> Stage[TrialFacts]:
    """Train and store with other settings, stopping below the `marks`. No test or promotion data is read."""

    def build(_: Draft) -> TrialFacts:
        try:
            with recording(), stopping_below(marks):
                scores = finished(settings, search.train(settings))["scores"]
        except StoppedEarlyError as stop:
            scores = stop.scores
        except InputError as error:  # these settings do not fit the budget, or diverge
            return _facts(settings, "failed", [], str(error))
        # Weights that were cached were not stopped, but they count as if they had been.
        if last := stops_after(scores, marks):
            return _facts(settings, "stopped", scores[:last])
        return _facts(settings, "finished", scores)

    return Stage("trial", 1, [search.first], [settings, marks, job.budget.total], build)


@stage_task
def tune(job: Job, search: Search, done: list[Trial]) -> Stage[TuningFacts]:
    def build(_: Draft) -> TuningFacts:
        results = search.results(done)
        results[0]["settings"] = search.usual
        complete = [at for at, each in enumerate(results) if each["state"] == "finished"]
        best = max(complete, key=lambda at: results[at]["score"] or 0)
        rows = [
            {"trial": at, "state": row["state"], "epochs": len(row["scores"])}
            | {key: row[key] for key in ("score", "settings", "cause")}
            for at, row in enumerate(results, 1)
        ]
        settings = results[best]["settings"] if best else {}
        return {"tuning": {"trials": rows, "best": best + 1, "settings": settings}}

    return Stage("tune", 1, [search.first, *done], None, build)
