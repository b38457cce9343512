"""Running a flow so that its caller gets the job's own outcome, whatever becomes of the server."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.context import SyncClientContext, TagsContext
from prefect.flow_engine import run_flow
from prefect.settings import PREFECT_API_URL, get_current_settings, temporary_settings
from prefect.states import Completed, Failed

from graphmill.jobs.request import Request
from graphmill.orchestration.runs.delivery import flush_to_server, wait_until_recorded
from graphmill.orchestration.runs.guard import guarded
from graphmill.orchestration.runs.labels import first_name
from graphmill.orchestration.runs.prefect_task import task_runs
from graphmill.orchestration.runs.server_link import (
    ServerLink,
    current_link,
    hurrying_when_stopped,
    is_outage,
    linked,
    request_to_stop,
)
from graphmill.orchestration.server import (
    ServerStartError,
    describe_failure,
    drop_early_server,
    embedded_server,
    serving_url,
)
from graphmill.orchestration.server_home import server_home
from graphmill.report.summary import JobSummary
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.runtime.progress import note
from graphmill.store.inputs import size_of
from graphmill.store.store import Store

SMALL_DATA, AMPLE_MEMORY = 64 * MIB, 3072 * MIB


@dataclass
class _Outcome:
    """What the job itself returned or raised. Prefect loses that if it cannot record it."""

    summary: JobSummary | None = None
    error: BaseException | None = None


_outcome = ContextVar[_Outcome]("outcome")


def keeping_outcome(job: Callable[[], JobSummary]) -> JobSummary:
    """Run the body of a flow, and keep its outcome for `Launch`."""
    outcome = _outcome.get(_Outcome())
    try:
        outcome.summary, outcome.error = job(), None
    except BaseException as error:
        outcome.error = error
        raise
    return outcome.summary


@dataclass(frozen=True)
class Launch:
    """Runs a flow once, with parameters that have been checked, on whichever server there is."""

    flow: Any
    """This is a `JobFlow`."""
    request: Request[Any, Any]
    parameters: dict[str, Any]
    return_state: bool = False
    wait_for: Any = None

    @property
    def store(self) -> Store:
        return self.request.job.store

    def run(self) -> Any:
        """Run the job, and return its result, or its final state if `return_state` is set.

        If the server missed any of the run, a note says so, and is added to the summary's notes.
        """
        outcome = _Outcome()
        with ExitStack() as stack:
            stack.callback(_outcome.reset, _outcome.set(outcome))
            try:
                client, link = stack.enter_context(self._server())
                returned = self._through_prefect(client)
            except Exception as error:
                returned, complete = self._recover(error, outcome, current_link()), False
            else:
                stack.close()
                complete = not link.incomplete
        if outcome.summary and not complete:
            text = self._describe_loss()
            note(text)
            outcome.summary["notes"] = [*outcome.summary["notes"], text]
        return returned

    def _use_the_wait(self) -> None:
        """While the server starts, hash the files and load the libraries.

        A large job in little memory leaves the libraries to the stages that need them.
        """
        source, inputs = self.request.source, self.store.inputs
        is_ample = self.request.job.budget.total >= AMPLE_MEMORY
        is_small = sum(map(size_of, source.files.values())) < SMALL_DATA
        for path in () if is_small else source.files.values():
            with suppress(OSError, InputError):  # The stage that reads it reports that.
                inputs.remember(inputs.identify(path))
        import_module("graphmill.runtime.kernels.jit").start_compiler()
        import_module("fastapi.encoders")  # Prefect needs it to make the run.
        if is_ample or is_small:
            self.flow.engine.load_libraries(source)

    def _describe_loss(self) -> str:
        if url := get_current_settings().api.url:
            cause = f"Prefect's server at {url} stopped answering."
        else:
            cause = describe_failure(server_home(self.store))
        return f"{cause} Some or all of this run is not in its history. The job's results are not affected."

    @contextmanager
    def _server(self) -> Iterator[tuple[SyncPrefectClient, ServerLink]]:
        """Find or start a server. On exit, hand it whatever it has yet to get.

        It is the one that the user named, else one that already serves the store, else an embedded one.
        In the first two cases, any server that was started early for this job is stopped. The link
        watches whether the server still answers. `task_runs` lists this process's task runs.
        """
        with ExitStack() as stack:
            named, first = get_current_settings().api.url, len(task_runs)
            running = named or serving_url(self.store)
            if running:
                drop_early_server()
            else:
                self._use_the_wait()
            url = running or stack.enter_context(embedded_server(self.store))
            stack.enter_context(temporary_settings({PREFECT_API_URL: url}))
            if named:
                _require_answer()
            client = stack.enter_context(SyncClientContext.get_or_create()).client
            link = stack.enter_context(linked(client))
            try:
                yield client, link
            finally:
                flush_to_server(link)
                if not running:
                    wait_until_recorded(client, link, task_runs[first:])

    def _through_prefect(self, client: SyncPrefectClient) -> Any:
        # The run is made here, so that it is guarded for all the time that it shows as Running.
        shown = self.flow.serialize_parameters(self.parameters)
        tags = TagsContext.get().current_tags
        name = first_name(self.flow.name, self.parameters)
        run = client.create_flow_run(self.flow, name, shown, tags=tags)
        with (
            guarded(self.store, run, lambda: _outcome.get().summary is not None),
            hurrying_when_stopped(),
        ):
            kind: Any = "state" if self.return_state else "result"
            return run_flow(self.flow, run, self.parameters, self.wait_for, kind)

    def _recover(self, error: Exception, outcome: _Outcome, link: ServerLink | None) -> Any:
        """Return or raise the job's own outcome, given an error that may be only Prefect's.

        If the server failed before the job had an outcome, the whole job is run here, with no server.
        A Ctrl-C or SIGTERM behind the error is raised instead.
        """
        if error is outcome.error:
            raise error
        stop = request_to_stop(error)
        began = outcome.summary is not None or outcome.error is not None
        if not (stop or began or is_outage(error) or isinstance(error, ServerStartError)):
            if isinstance(error, httpx.HTTPStatusError):
                raise InputError(
                    f"Prefect's server refused {error.request.url} ({error.response.reason_phrase}). "
                    "Check Prefect's settings, or unset PREFECT_API_URL to use an embedded server."
                ) from None
            raise error
        if link:
            link.give_up()
        if stop:
            raise stop from None
        try:
            if outcome.error:
                raise outcome.error from None
            with linked(None):
                summary = outcome.summary or self.flow.fn(**self.parameters)
        except Exception as failure:
            if self.return_state:
                return Failed(data=failure, message=str(failure))
            raise
        return Completed(data=summary) if self.return_state else summary


def _require_answer() -> None:
    """Refuse to start if the server that the user named does not answer."""
    with get_client(sync_client=True) as client:
        error = client.api_healthcheck()
    if error:
        raise InputError(
            f"Prefect's server at {client.api_url} does not answer ({error}). "
            "Start it, or unset PREFECT_API_URL to use an embedded one."
        )
