"""The commands that run a job as a Prefect flow: one for each engine, and `run` for a job file."""

import inspect
from dataclasses import is_dataclass, replace
from pathlib import Path
from typing import Annotated, Any, get_args

from cyclopts import App, Parameter

from graphmill.cli.flags import Json, ResourceFlags, config_of, flags_of
from graphmill.cli.output import print_job, print_json, progress_bars
from graphmill.engines.quantize.config import QuantizeConfig
from graphmill.jobs.engine import Engine
from graphmill.jobs.request import Arguments, Request
from graphmill.orchestration.runs.start import start_job
from graphmill.report.summary import JobSummary
from graphmill.runtime.addresses import without_password
from graphmill.runtime.engines import all_engines
from graphmill.runtime.errors import InputError, NoQuestionError
from graphmill.runtime.settings import changed_settings

_CODE_SETTINGS = ("ratio", "block_size", "centroids", "codebook")
"""Of quantization's settings, these share no name with a trainer's."""
_QUANTIZE = "Train on product-quantized features. Any flag under Quantized features implies it."


def finished_job(
    engine: Engine[Any, Any], arguments: dict[str, Any], takes_notes: bool = True
) -> tuple[JobSummary, list[str]]:
    """Run a job, and return its summary and notes. Prefect is loaded only if a stage has to run."""
    parameters = {name: getattr(Arguments, name) for name in engine.parameters} | arguments
    parameters["data"] = without_password(parameters["data"])

    def launch(request: Request[Any, Any]) -> Any:
        from graphmill.orchestration.job_flow import job_flow
        from graphmill.orchestration.runs.launch import Launch

        return Launch(job_flow(engine), request, parameters).run()

    with progress_bars() as held:
        summary: JobSummary = start_job(engine, parameters, launch)
        notes = list(dict.fromkeys([*held, *summary["notes"]]))
        if takes_notes:
            held.clear()
    return summary, notes


def _run_job(engine: Engine[Any, Any], arguments: dict[str, Any], json: bool) -> None:
    try:
        summary, notes = finished_job(engine, arguments, takes_notes=not json)
    except NoQuestionError as error:
        from graphmill.cli.proposing import proposed_commands

        raise InputError(f"{error}{proposed_commands(arguments)}") from None
    if json:
        print_json(summary)
    else:
        print_job(summary, engine.lines(summary), notes)


def _parameters(engine: Engine[Any, Any]) -> list[inspect.Parameter]:
    """Return the command's parameters: the flow's, with each group of settings as its flags."""
    types: dict[str, Any] = {}
    for name, kind in engine.parameters.items():
        first = next(iter(get_args(kind)), kind)
        if name == "quantize":
            types[name] = Annotated[bool, Parameter(negative=(), help=_QUANTIZE)]
            types["codes"] = flags_of(QuantizeConfig, "Quantized features", _CODE_SETTINGS)
        elif not is_dataclass(first):
            kind = str | None if first is Path else kind
            types[name] = Annotated[kind, Parameter(help=engine.argument_help[name])]
        elif name != "gc":
            types[name] = flags_of(first, engine.title) if name == "config" else flags_of(first)  # type: ignore[arg-type]
    defaults = vars(Arguments()) | {"quantize": False, "json": False}
    return [
        inspect.Parameter(
            name,
            inspect.Parameter.POSITIONAL_ONLY if name == "data" else inspect.Parameter.KEYWORD_ONLY,
            default=defaults.get(name),
            annotation=kind,
        )
        for name, kind in (types | {"json": Json}).items()
    ]


def _command(engine: Engine[Any, Any]) -> Any:
    """Make the function that cyclopts turns into an engine's command."""

    def command(data: str | None = None, /, *, json: bool = False, **given: Any) -> None:
        given = {name: config_of(each) for name, each in given.items()}
        if (codes := given.pop("codes", None)) or given.pop("quantize", False):
            given["quantize"] = codes or QuantizeConfig()
        _run_job(engine, given | {"data": data}, json)

    parameters = _parameters(engine)
    command.__signature__, command.__doc__ = inspect.Signature(parameters), engine.purpose  # type: ignore[attr-defined]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    return command


def add_engines(app: App) -> None:
    app.command(App(name="train", help="Train a model, as a Prefect flow of cached stages."))
    for engine in all_engines().values():
        group = app["train"] if len(engine.command) > 1 else app
        group.command(_command(engine), name=engine.name)


def run(
    job: Path,
    /,
    *,
    data: str | None = None,
    ray: str | None = None,
    resources: ResourceFlags = None,
    json: Json = False,
) -> None:
    """Run the job that a TOML file describes. Flags take the place of its keys.

    Args:
        job: The file. Paths in it are relative to it.
        data: The job's data.
        ray: The Ray cluster, as HOST:PORT or auto.
    """
    from graphmill.cli.job_file import read_job_file

    file = read_job_file(job)
    flags = {key: value for key, value in (("data", data), ("ray", ray)) if value}
    arguments: dict[str, Any] = file.arguments | flags
    if resources:
        arguments["resources"] = replace(arguments["resources"], **changed_settings(resources))
    _run_job(file.engine, arguments, json)
