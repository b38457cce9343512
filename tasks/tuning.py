"""The stages of `--tune`: choosing a wave of trials, running one, and naming the winner."""

from collections.abc import Callable
from dataclasses import dataclass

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
    """This was trained with the defaults, so its key holds the data and all other settings."""
    ranges: dict[str, Range]
    usual: Facts
    seed: int
    train: Callable[[Facts], Trained]
    """Trains with some settings changed. It is sent to Ray's workers."""


def finished(settings: Facts, trained: Trained) -> TrialFacts:
    scores = [each.valid_score or 0 for each in epochs_of(trained.facts)]
    return {
        "settings": settings,
        "state": "finished",
        "scores": scores,
        "score": merit(scores),
        "cause": None,
    }


@stage_task
def choose_trials(job: Job, search: Search, done: list[Trial]) -> Stage[WaveFacts]:
    def build(_: Draft) -> WaveFacts:
        from graphmill.tuning.search import next_wave

        results = [finished({}, search.first), *(each.facts for each in done)]
        return {"settings": next_wave(search.ranges, search.usual, results, search.seed)}

    settings = [search.ranges, search.usual, search.seed]
    return Stage("choose-trials", 1, [search.first, *done], settings, build)


@gpu_task
@stage_task
def trial(
    job: Job, search: Search, marks: list[float | None], settings: Facts
) -> Stage[TrialFacts]:
    """Train with other settings, on the stages that are cached. It reads no test or promotion data."""

    def build(_: Draft) -> TrialFacts:
        try:
            with recording(), stopping_below(marks):
                facts = finished(settings, search.train(settings))
            scores = facts["scores"]
        except StoppedEarlyError as stop:
            scores = stop.scores
        except InputError as error:  # these settings do not fit the budget, or diverge
            return {
                "settings": settings,
                "state": "failed",
                "scores": [],
                "score": None,
                "cause": str(error),
            }
        # Weights that were cached were not stopped, but they count as if they had been.
        if not (last := stops_after(scores, marks)):
            return facts
        scores = scores[:last]
        return {
            "settings": settings,
            "state": "stopped",
            "scores": scores,
            "score": merit(scores),
            "cause": None,
        }

    return Stage("trial", 1, [search.first], [settings, marks, job.budget.total], build)


@stage_task
def tune(job: Job, search: Search, done: list[Trial]) -> Stage[TuningFacts]:
    def build(_: Draft) -> TuningFacts:
        results = [finished(search.usual, search.first), *(each.facts for each in done)]
        whole = [at for at, each in enumerate(results) if each["state"] == "finished"]
        best = max(whole, key=lambda at: results[at]["score"] or 0)
        rows = [
            {"trial": at, "state": x["state"], "epochs": len(x["scores"]), "score": x["score"]}
            | {"settings": x["settings"], "cause": x["cause"]}
            for at, x in enumerate(results, 1)
        ]
        settings = results[best]["settings"] if best else {}
        return {"tuning": {"trials": rows, "best": best + 1, "settings": settings}}

    return Stage("tune", 1, [search.first, *done], None, build)
