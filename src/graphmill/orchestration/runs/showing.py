"""Showing a flow run in Prefect's UI: while it goes on, and what came of it."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any

from prefect import get_client, get_run_logger
from prefect.artifacts import create_markdown_artifact
from prefect.context import FlowRunContext
from prefect.runtime import flow_run

from graphmill.orchestration.runs import labels
from graphmill.orchestration.runs.delivery import flush_to_server
from graphmill.orchestration.runs.guard import guarded
from graphmill.orchestration.runs.progress import live_progress
from graphmill.orchestration.runs.server_link import (
    current_link,
    hurrying_when_stopped,
    if_server_answers,
    linked,
)
from graphmill.report.summary import JobSummary
from graphmill.runtime.errors import InputError
from graphmill.store.store import Store


def _is_accurate(record: logging.LogRecord) -> bool:
    """Drop the last line of a cancelled run's log. Prefect writes it before it learns the final state."""
    return record.msg not in ("Finished in state Running()", "Finished in state Cancelling()")


def without_traceback(record: logging.LogRecord) -> bool:
    """Keep the traceback of bad input out of the log. Its message says all."""
    if record.exc_info and isinstance(record.exc_info[1], InputError):
        record.exc_info = None
    return True


@contextmanager
def watched(store: Store) -> Iterator[None]:
    """Guard any flow run with a lock file and a watchdog process, and send its progress from a thread."""
    context = FlowRunContext.get()
    with ExitStack() as stack:
        if context and context.flow_run:
            if not current_link():  # the flow is a deployment's, or is part of another
                client: Any = context.client
                link = stack.enter_context(linked(client))
                stack.callback(lambda: flush_to_server(link) if link.is_away() else None)
            logging.getLogger("prefect.flow_runs").addFilter(_is_accurate)
            stack.enter_context(guarded(store, context.flow_run))
            stack.enter_context(live_progress(context.flow_run.id))
        with hurrying_when_stopped():
            yield


def _relabel(outcome: list[str]) -> None:
    """Put an outcome in place of any earlier one, in the run's tags and at the end of its name.

    A name that a program chose stays as it is. The UI's made-up names cannot be told from typed ones.
    """
    context = FlowRunContext.get()

    def relabel() -> None:
        with nullcontext(context.client) if context else get_client(sync_client=True) as opened:
            client: Any = opened
            run = (context and context.flow_run) or client.read_flow_run(flow_run.id)
            name = labels.without_outcome(run.name)
            first = (
                context
                and context.flow
                and labels.first_name(context.flow.name, context.parameters or {})
            )
            if outcome and (run.deployment_id or name == first):
                name = f"{name}: {' '.join(outcome)}"
            if (name, tags := [*labels.own_tags(run.tags), *outcome]) != (run.name, run.tags):
                client.update_flow_run(run.id, name=name, tags=tags)

    if flow_run.id:  # A deployment's run has an id even before it has a context.
        if_server_answers(relabel)


def show_start() -> None:
    """Remove the outcome that a copied or retried run has inherited."""
    _relabel([])


def show_failure() -> None:
    _relabel(["failed"])


def show_outcome(summary: JobSummary, report: str, lines: list[str]) -> None:
    """Publish the report, end the log, and put the version and the outcome into the list of runs."""
    context = FlowRunContext.get()
    if not (context and context.flow and context.flow_run):
        return
    about, key = f"Report of {context.flow.name}", labels.history_key(summary)
    if_server_answers(lambda: create_markdown_artifact(report, key, about))
    for line in lines:
        get_run_logger().info("%s", line)
    _relabel(labels.outcome_tags(summary))
