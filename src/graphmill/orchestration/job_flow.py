"""The Prefect flow of an engine: checks before it starts, a server, its stages, a report and clean-up."""

import logging
from functools import cache, cached_property
from typing import Any

from prefect import Flow
from prefect.context import FlowRunContext, TagsContext
from prefect.futures import PrefectFuture
from prefect.runtime import flow_run
from prefect.states import Completed
from prefect.utilities.callables import ParameterSchema, get_call_parameters, parameter_schema

from graphmill.jobs import steps
from graphmill.jobs.request import Arguments
from graphmill.orchestration.credentials import use_block
from graphmill.orchestration.runs import labels
from graphmill.orchestration.runs.form import name_as_flow, signature_of
from graphmill.orchestration.runs.launch import Launch, keeping_outcome
from graphmill.orchestration.runs.prefect_task import PrefectRunner, announce
from graphmill.orchestration.runs.showing import (
    show_failure,
    show_outcome,
    show_start,
    watched,
    without_traceback,
)
from graphmill.orchestration.runs.start import start_job
from graphmill.report.summary import JobSummary
from graphmill.runtime.addresses import refuse_password, without_password
from graphmill.runtime.disk import explaining_failed_writes
from graphmill.runtime.errors import naming_arguments, public, reword
from graphmill.runtime.progress import calling_back
from graphmill.runtime.resources import Resources, store_folder
from graphmill.store.registry import name_for
from graphmill.store.store import Store
from graphmill.tables.fetching.local import fetching, with_frames_as_files
from graphmill.tables.in_memory import as_files, is_frame, is_in_memory, naming_frames


def _current_run() -> Any:
    context = FlowRunContext.get()
    return context.flow_run if context else None


def _announce_failure(error: Exception, given: dict[str, Any]) -> None:
    name = given.get("name") or name_for(labels.data_in(given))
    show_failure()
    announce("job.failed", str(name), {"reason": str(error)})


class JobFlow(Flow[..., JobSummary]):
    """A flow that checks its job first, writes any frames into the store, and finds or starts a server."""

    engine: steps.AnyEngine

    @cached_property
    def parameters(self) -> ParameterSchema:  # type: ignore[override]
        """Build the schema of the UI's form on first use, since that is slow."""
        return parameter_schema(self.fn)

    def check(self, data: Any = None, config: Any = None, **parameters: Any) -> steps.AnyRequest:
        """Check a run's parameters, use its credentials, copy any remote data, and choose its device."""
        run = _current_run()
        if run and run.deployment_id:  # The server keeps a deployment's parameters.
            refuse_password(data, "data")
            refuse_password((run.parameters.get("retrain") or {}).get("predictions"), "predictions")
        given = Arguments(data=data, config=config, **parameters)
        use_block(given.credentials, given.resources)
        return steps.check(self.engine, given, bool(run and run.auto_scheduled))

    def validate_parameters(self, parameters: dict[str, Any]) -> dict[str, Any]:
        """Prefect fails a run here, before its body, if the form's values make no valid config."""
        try:
            return super().validate_parameters(parameters)
        except Exception as error:
            reword(error, naming_arguments)
            _announce_failure(error, parameters)
            raise

    @public
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if on_epoch := kwargs.pop("on_epoch", None):
            with calling_back(on_epoch):
                return self(*args, **kwargs)
        how: dict[str, Any] = {
            name: kwargs.pop(name) for name in ("return_state", "wait_for") if name in kwargs
        }
        parameters = get_call_parameters(self.fn, args, kwargs)
        if isinstance(parameters["data"], PrefectFuture):
            parameters["data"] = parameters["data"].result()
        parameters["data"] = without_password(parameters["data"])
        has_frames = any(map(is_frame, getattr(parameters["read"], "__dict__", {}).values()))
        if has_frames or is_in_memory(parameters["data"]):
            store = Store(store_folder((parameters["resources"] or Resources()).store))
            if has_frames:
                with fetching():
                    read = with_frames_as_files(store, parameters["read"])
                    return self(**parameters | {"read": read}, **how)
            with as_files(store, parameters["data"], self.engine.lone_frame) as folder:
                named = {"data": folder, "name": parameters["name"] or "graph"}
                return self(**parameters | named, **how)
        if FlowRunContext.get():
            return super().__call__(**parameters, **how)
        return self._start(parameters, how)

    def _start(self, parameters: dict[str, Any], how: dict[str, Any]) -> Any:
        return start_job(
            self.engine,
            parameters,
            lambda request: Launch(self, request, parameters, **how).run(),
            sorted(TagsContext.get().current_tags),
            needs_flow=any([*how.values(), self.on_completion_hooks, self.on_running_hooks]),
        )


@explaining_failed_writes("A file")
def _run(engine: steps.AnyEngine, request: steps.AnyRequest) -> JobSummary:
    store = request.job.store
    with watched(store):
        with store.running(), engine.on_cluster(request):
            summary = steps.run_stages(engine, request, PrefectRunner())
            report = engine.report(request, summary)
        steps.clean_up(request, summary)
        show_outcome(summary, report, steps.closing_lines(engine, summary))
    return summary


def _run_name(flow: str) -> str:
    """Replace a name that Prefect made up, and keep one that the user gave."""
    name: str | None = flow_run.name
    if name and not labels.is_generated(name):
        return labels.without_outcome(name)
    return labels.first_name(flow, flow_run.parameters)


@cache
def job_flow(engine: steps.AnyEngine) -> JobFlow:
    """Make the flow that takes an engine's arguments, runs its stages, and returns their summary."""

    def run(*args: Any, **kwargs: Any) -> Any:
        named = signature_of(engine).bind(*args, **kwargs).arguments
        try:
            show_start()
            with naming_frames(named.get("data")):
                summary = keeping_outcome(fetching()(lambda: _run(engine, flow.check(**named))))
        except Exception as error:
            if (current := _current_run()) and current.deployment_id:
                reword(error, naming_arguments)
            _announce_failure(error, named)
            raise
        context = FlowRunContext.get()
        if not (context and context.flow and context.flow.fn is run):
            return summary
        return Completed(message=labels.state_message(summary), data=summary)

    for name in ("flow_runs", "task_runs"):
        logging.getLogger(f"prefect.{name}").addFilter(without_traceback)
    name_as_flow(run, engine)
    flow = JobFlow(
        run,
        name=engine.run_title,
        description=engine.purpose,
        flow_run_name=lambda: _run_name(engine.run_title),
        persist_result=False,
    )
    # The flow gets its parameters only now, so that Prefect has not built their form yet.
    run.__signature__, run.__annotations__ = signature_of(engine), engine.parameters  # type: ignore[attr-defined]
    flow.engine = engine
    del flow.parameters
    return flow
