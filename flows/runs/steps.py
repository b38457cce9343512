"""The steps that every job takes, with or without a server. Importing this does not load Prefect."""

import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphmill.flows.engine import Engine
from graphmill.flows.request import Arguments, Request
from graphmill.flows.runs.credentials import block_variables
from graphmill.flows.tuning import job_file
from graphmill.release.retraining import Retraining
from graphmill.report.pages import PLOTS, as_address, as_html, as_markdown
from graphmill.report.sections import sections_of
from graphmill.runtime.addresses import use_credentials, without_password
from graphmill.runtime.devices import on_best_device
from graphmill.runtime.memory import format_size, watch_memory
from graphmill.runtime.progress import note
from graphmill.runtime.resources import Resources
from graphmill.store.artifacts import Facts
from graphmill.store.clean_up import clean
from graphmill.store.durable import read_json, write_bytes
from graphmill.store.job_records import pull_last_run, record_run
from graphmill.store.ownership import JOB_FILE, REPORT
from graphmill.tasks.stage_task import recording

AnyEngine = Engine[Any, Any]
AnyRequest = Request[Any, Any]


def check(engine: AnyEngine, given: Arguments, scheduled: bool = False) -> AnyRequest:
    """Check a run's arguments, and choose its device. A scheduled run starts warm by default."""
    retrain = given.retrain or Retraining()
    if scheduled and retrain.warm_start is None:
        given = replace(given, retrain=replace(retrain, warm_start=True))
    resources, given = (
        given.resources or Resources(),
        replace(given, data=without_password(given.data)),
    )
    use_credentials(block_variables(given.credentials, resources) if given.credentials else {})
    if given.ray and resources.device == "auto":
        resources = replace(resources, device="cpu")
    engines = [engine.name, *["quantize"] * bool(given.quantize)]
    request = on_best_device(
        resources, lambda x: engine.request(replace(given, resources=x)), engines
    )
    pull_last_run(request.job.store, engine.job_name(request))
    return request


def run_stages(engine: AnyEngine, request: AnyRequest, runner: Any = None) -> Facts:
    """Run the stages, note which the job used, and return its summary. Hold the store's `running`."""
    start, request = time.perf_counter(), replace(request, ingested={}, notes=[])
    with watch_memory() as peak, recording(runner) as stages:
        engine.run(request)
        result = engine.summarize(stages)
        result |= engine.context(request, result) | {"notes": result["notes"] + request.notes}
        result |= {"device": "cuda" if request.job.gpus else "cpu"}
        result |= {"peak_memory_bytes": peak.sample(), "seconds": time.perf_counter() - start}
    record_run(request.job.store, engine.job_name(request), stages, result.get("model"))
    return result


def write_report(request: AnyRequest, result: Facts) -> str:
    """Return the report as Markdown. A model's folder keeps the report of the run that made it."""
    drawn = [read_json(Path(x["path"], PLOTS)) for x in result["stages"] if x["name"] == "plots"]
    pictures = {name: as_address(svg) for each in drawn for name, svg in (each or {}).items()}
    title, sections = result.get("model", request.name), sections_of(result, pictures)
    if "model_path" in result:
        result["report_path"] = str(page := Path(result["model_path"]) / REPORT)
        if not page.exists():
            write_bytes(page, as_html(title, sections).encode())
    if tuning := result.get("tuning"):
        result["job_file"] = str(file := Path(result["model_path"]) / JOB_FILE)
        if not file.exists():
            write_bytes(file, job_file(result["engine"], request, tuning["settings"]).encode())
    return as_markdown(title, sections)


def closing_lines(engine: AnyEngine, result: Facts) -> list[str]:
    """Return the last lines of a run's log, which are those that the command prints."""
    return [f"{label}: {text}" for label, text in engine.lines(result).items()]


def clean_up(request: AnyRequest, result: Facts) -> None:
    if policy := request.given.gc:
        result["gc"] = swept = clean(request.job.store, policy)
        freed, left = format_size(swept["freed_bytes"]), format_size(swept["bytes"])
        note(f"Clean-up freed {freed}, and left {left}.")
