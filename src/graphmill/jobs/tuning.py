"""Runs the search of `--tune`, finds an earlier search's winner, and makes the text of its job file."""

from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from graphmill.jobs.request import Arguments, Request
from graphmill.release.lineage import Recipe
from graphmill.runtime.addresses import address_of
from graphmill.runtime.errors import InputError
from graphmill.runtime.ranges import Range
from graphmill.runtime.settings import changed_settings
from graphmill.store.artifacts import Facts
from graphmill.store.registry import newest_first
from graphmill.store.version_facts import Version
from graphmill.tasks import tuning
from graphmill.tasks.stage_task import Job, map_on_cluster
from graphmill.tasks.tuning import Search, Trial
from graphmill.training.loop import epochs_of
from graphmill.tuning.facts import WAVE, ranges_of, stopping_marks

TABLES = "quantize", "gc"
"""In a job file these groups of settings are `true`, or a table. The others' keys stand at the top."""


def open_ranges(given: Any, warmed: Any, fixed: tuple[str, ...]) -> dict[str, Range]:
    """Return the ranges to search. What a warm start has set or `fixed` stays as it is."""
    return {
        name: span
        for name, span in ranges_of(given).items()
        if getattr(warmed, name) == getattr(given, name) and name not in fixed
    }


def best_settings(job: Job, search: Search, count: int) -> Facts:
    """Run `count` trials, of which the first is done, and return the winner's settings."""
    if not search.ranges:
        raise InputError(
            "--tune has no setting to choose, since all that it tries are given. Leave it out."
        )
    if epochs_of(search.first.facts)[0].valid_score is None:
        raise InputError(
            "--tune chooses by validation, and this job has no validation score. Leave it out."
        )
    done: list[Trial] = []
    while left := count - 1 - len(done):
        wave = tuning.choose_trials(job, search, done).facts["settings"][:left]
        marks = stopping_marks(search.results(done))
        if job.on_ray:
            done += map_on_cluster(tuning.trial, job, WAVE, (search, marks), wave)
        else:
            done += [tuning.trial(job, search, marks, each) for each in wave]
    return tuning.tune(job, search, done).facts["tuning"]["settings"]


def earlier_winner(request: Request[Any, Any], recipe: Recipe) -> Version | None:
    """Return the newest version that was tuned for the same job, if this run follows earlier ones."""
    if not (request.given.tune and request.retrain.warm_start):
        return None
    versions, given = newest_first(request.job.store, request.name), recipe.given
    tuned = (each for each in versions if "tuned" in each.facts)
    return next((each for each in tuned if each.facts["given"] == given), None)


def _plain(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return list(map(_plain, value))
    return str(value.resolve()) if isinstance(value, Path) else value


def _changed(group: Any) -> Facts:
    return {name: _plain(value) for name, value in changed_settings(group).items()}


def job_file(engine: str, request: Request[Any, Any], winner: Facts) -> str:
    """Return a job file that trains with the winner's settings, and does not search again."""
    import tomli_w

    given, table = request.given, dict[str, Any](job=engine)
    for field in fields(Arguments):
        name, value = field.name, getattr(given, field.name)
        if name == "tune" or value is None or value == field.default:
            continue
        if not is_dataclass(value):
            table[name] = address_of(value) or _plain(Path(value) if name == "data" else value)
        elif name in TABLES:
            table[name] = _changed(value) or True
        else:
            table |= _changed(value)
    about = f"# The best of {given.tune} trials on validation. Add a schedule to retrain with it.\n"
    return about + tomli_w.dumps(table | {"name": request.name} | winner)
