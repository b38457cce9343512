"""`--tune`: the order of its stages, reusing an earlier winner, and the winner's job file."""

from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any

from graphmill.jobs.request import Arguments, Request
from graphmill.release.lineage import Recipe
from graphmill.report.summary import TrainingSummary
from graphmill.runtime.addresses import address_of
from graphmill.runtime.settings import changed_settings, flag
from graphmill.store.artifacts import Facts
from graphmill.store.registry import newest_first
from graphmill.store.version_facts import Version
from graphmill.tasks import tuning
from graphmill.tasks.stage_task import Job
from graphmill.tasks.tuning import Search, Trial
from graphmill.tuning.facts import WAVE, stopping_marks

TABLES = "quantize", "gc"
"""In a job file these groups of settings are `true`, or a table. The others' keys stand at the top."""


def best_settings(job: Job, search: Search, count: int) -> Facts:
    """Run `count` trials, of which the first is done, and return the winner's settings."""
    done: list[Trial] = []
    while left := count - 1 - len(done):
        wave = tuning.choose_trials(job, search, done).facts["settings"][:left]
        marks = stopping_marks([tuning.finished({}, search.first), *(x.facts for x in done)])
        if job.on_ray:
            done += tuning.trial.map(WAVE, (job, search, marks), wave)
        else:
            done += [tuning.trial(job, search, marks, each) for each in wave]
    return tuning.tune(job, search, done).facts["tuning"]["settings"]


def earlier_winner(request: Request[Any, Any], recipe: Recipe) -> Version | None:
    """Return the newest version that was tuned for the same job, if this run follows earlier ones."""
    if not (request.given.tune and request.retrain.warm_start):
        return None
    versions, given = newest_first(request.job.store, request.name), recipe.given
    return next((x for x in versions if "tuned" in x.facts and x.facts["given"] == given), None)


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
    for each in (x for x in fields(Arguments) if x.name != "tune"):
        if (value := getattr(given, each.name)) is None or value == each.default:
            continue
        if not is_dataclass(value):
            table[each.name] = address_of(value) or _plain(
                Path(value) if each.name == "data" else value
            )
        else:
            table |= (
                {each.name: _changed(value) or True} if each.name in TABLES else _changed(value)
            )
    about = f"# The best of {given.tune} trials on validation. Add a schedule to retrain with it.\n"
    return about + tomli_w.dumps(table | {"name": request.name} | winner)


def tuning_lines(summary: TrainingSummary) -> dict[str, str]:
    if not (found := summary.get("tuning")):
        return {}
    flags = " ".join(f"{flag(x)} {y}" for x, y in found["settings"].items()) or "the defaults"
    if trials := found["trials"]:
        states = [each["state"] for each in trials]
        ended = f"{states.count('stopped')} stopped early"
        ended += f", {states.count('failed')} failed" * ("failed" in states)
        how = f"trial {found['best']} of {len(trials)} was best ({ended})"
    else:
        how = f"as tuned for {found['reused_from']}"
    return {"tuning": f"{how}: {flags}", "job file": summary["job_file"]}
