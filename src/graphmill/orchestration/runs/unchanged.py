"""Running a job whose stages are all cached, without a server. The next server records the run."""

import json
import time
import uuid
from dataclasses import asdict, is_dataclass, replace
from typing import Any

from graphmill.jobs import steps
from graphmill.orchestration.runs import labels
from graphmill.orchestration.server_home import make_server_home
from graphmill.orchestration.server_side.late_record import LATE_RUNS, LateRun, LateTask
from graphmill.report.summary import JobSummary
from graphmill.runtime.disk import explaining_failed_writes
from graphmill.runtime.progress import holding_notes, note_each
from graphmill.store.artifacts import Facts, StageRecord
from graphmill.store.durable import write_json
from graphmill.store.job_records import has_run
from graphmill.store.store import NotCachedError


def try_cached(
    engine: steps.AnyEngine, request: steps.AnyRequest
) -> tuple[JobSummary, list[str]] | None:
    """Run the job from the cache and record it. Return its summary and notes, or None if it must compute."""
    store = request.job.store
    if request.out or not has_run(store, engine.job_name(request)):
        return None
    idle = request.with_job(store=replace(store, cached_only=True))
    try:
        with holding_notes() as notes:
            return steps.run_stages(engine, idle), notes
    except NotCachedError:
        return None


def _tasks(stages: list[StageRecord], start: float) -> list[LateTask]:
    tasks = list[LateTask]()
    for each in stages:
        end = start + max(each["seconds"], 1e-4)
        tasks.append({"name": labels.task_label(each["name"], True), "start": start, "end": end})
        start = end
    return tasks


def _as_json(parameters: dict[str, Any]) -> Facts:
    def plain(value: Any) -> object:
        return asdict(value) if is_dataclass(value) else str(value)  # type: ignore[arg-type]

    return dict(json.loads(json.dumps(parameters, default=plain)))


@explaining_failed_writes("A file")
def finish_unchanged(
    engine: steps.AnyEngine,
    request: steps.AnyRequest,
    parameters: dict[str, Any],
    tags: list[str],
    found: tuple[JobSummary, list[str]],
    start: float,
) -> JobSummary:
    """Write any missing report, run any clean-up, and save the run's record for the next server."""
    summary, notes = found
    note_each(notes)
    report = engine.report(request, summary)
    steps.clean_up(request, summary)
    stages = summary["stages"]
    stage_lines = [labels.describe_stage(each["name"], True, each["seconds"]) for each in stages]
    late: LateRun = {
        "flow": engine.run_title,
        "name": labels.last_name(labels.first_name(engine.run_title, parameters), summary),
        "tags": [*tags, *labels.outcome_tags(summary)],
        "parameters": _as_json(parameters),
        "start": start,
        "end": time.time(),
        "tasks": _tasks(stages, start),
        "log": [*notes, *stage_lines, *steps.closing_lines(engine, summary)],
        "report": report,
        "key": labels.history_key(summary),
        "message": labels.state_message(summary),
    }
    write_json(make_server_home(request.job.store) / LATE_RUNS / f"{uuid.uuid4()}.json", late)
    return summary
