"""The steps that every job takes, with or without a server. Importing this does not load Prefect."""

import time
from dataclasses import replace
from typing import Any

from graphmill.jobs.engine import Engine
from graphmill.jobs.request import Arguments, FinishedRun, Request
from graphmill.monitoring.pages import refresh_pages
from graphmill.release.retraining import Retraining
from graphmill.report.summary import JobSummary, model_of
from graphmill.runtime.addresses import without_password
from graphmill.runtime.devices import GpuError, on_best_device
from graphmill.runtime.memory import format_size, watch_memory
from graphmill.runtime.progress import note, status
from graphmill.runtime.resources import Resources
from graphmill.store.clean_up import clean, retire
from graphmill.store.job_records import pull_last_run, record_run, with_last_run
from graphmill.tasks.stage_task import TaskRunner, recording

AnyEngine = Engine[Any, Any]
AnyRequest = Request[Any, Any]


def check(engine: AnyEngine, given: Arguments, scheduled: bool = False) -> AnyRequest:
    """Check a run's arguments, and choose its device. A scheduled run starts warm by default.

    Remote data and the job's last record are copied into the store, so any credentials must be in use.
    A GPU that has not yet passed the engine's check may be checked now, in another process.
    """
    retrain = given.retrain or Retraining()
    if scheduled and retrain.warm_start is None:
        given = replace(given, retrain=replace(retrain, warm_start=True))
    given = replace(given, data=without_password(given.data))
    resources = given.resources or Resources()
    if given.ray and resources.device == "auto":  # a cluster's GPUs are used only if asked for
        resources = replace(resources, device="cpu")
    engines = [engine.name, "quantize"] if given.quantize else [engine.name]
    request = on_best_device(
        resources, lambda chosen: engine.request(replace(given, resources=chosen)), engines
    )
    store, name = request.job.store, engine.job_name(request)
    pull_last_run(store, name)
    if request.retrain.warm_start:
        return replace(request, superseded=with_last_run(store, name).last_run)
    return request


def run_stages(
    engine: AnyEngine, request: AnyRequest, runner: TaskRunner | None = None
) -> JobSummary:
    """Run the stages, record them in the store, and return the summary. Call it in `store.running()`.

    If a GPU that `auto` chose fails, the job starts again on the CPU, with its stages and checkpoints.
    """
    start, request = time.perf_counter(), replace(request, ingested={}, notes=[])
    with watch_memory() as peak:
        try:
            with recording(runner) as stages:
                engine.run(request)
        except GpuError as error:
            if (request.given.resources or Resources()).device != "auto":
                raise
            note(error.as_note())
            request = replace(request.with_job(gpus=None), ingested={}, notes=[error.as_note()])
            with recording(runner) as stages:
                engine.run(request)
        run = FinishedRun(request, stages, time.perf_counter() - start, peak.sample())
    summary = engine.summarize(run)
    record_run(request.job.store, engine.job_name(request), stages, model_of(summary))
    return summary


def closing_lines(engine: AnyEngine, summary: JobSummary) -> list[str]:
    """Return the last lines of a run's log, which are those that the command prints."""
    return [f"{label}: {text}" for label, text in engine.lines(summary).items()]


def clean_up(request: AnyRequest, summary: JobSummary) -> None:
    """Delete what `gc` allows, and add that to `summary`; or else what a warm start has superseded."""
    if policy := request.given.gc:
        summary["gc"] = swept = clean(request.job.store, policy)
        refresh_pages(request.job.store)
        freed, left = format_size(swept["freed_bytes"]), format_size(swept["bytes"])
        note(f"Clean-up freed {freed}, and left {left}.")
    elif request.superseded and (size := retire(request.job.store, request.superseded)):
        status(
            f"The last run's stages that nothing needs are removed, which frees {format_size(size)}."
        )
