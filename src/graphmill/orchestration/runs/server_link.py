"""Noticing that Prefect's server has stopped answering, so that a job can go on without it.

The store holds all that a job needs, and the server only records it. Prefect's client would retry
each request for a minute or more, and then fail the job.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

import httpx
from prefect import get_client
from prefect.client.orchestration import SyncPrefectClient
from prefect.exceptions import PrefectException, TerminationSignal
from prefect.settings import PREFECT_CLIENT_MAX_RETRIES, temporary_settings

from graphmill.runtime.errors import causes

T = TypeVar("T")

REQUEST_ERRORS = httpx.HTTPError, PrefectException
POLL_SECONDS = 1.0
ANSWER_SECONDS = 5.0
MISSES = 4
"""The server is away after this many health checks in a row have failed, until one succeeds."""
STOPPING_SECONDS = 10.0
"""How long a job that is being stopped waits for the server to record that."""

_LOGGERS = "flow_runs", "task_runs", "events.clients", "_internal.concurrency"
"""Prefect's loggers that would print a traceback for each failed request, or send to the server."""


class ServerAwayError(httpx.HTTPError):
    """A request was not sent, because the server is away. Prefect does not retry this error."""


class ServerLink:
    """What one job knows of its server's health."""

    def __init__(self, misses: int = 0) -> None:
        self._misses, self._deadline = misses, float("inf")
        self.incomplete = self.is_away()
        """Whether the server has missed some of the job."""

    def is_away(self) -> bool:
        return self._misses >= MISSES or time.monotonic() > self._deadline

    def hurry(self) -> None:
        """Give the server only a few more seconds, as after Ctrl-C."""
        self._deadline = min(self._deadline, time.monotonic() + STOPPING_SECONDS)

    def give_up(self) -> None:
        """Send the server nothing more."""
        self._deadline, self.incomplete = float("-inf"), True

    def check_request(self, request: httpx.Request) -> None:
        """Refuse or shorten a request. httpx calls this before each of Prefect's attempts."""
        if self.is_away():
            raise ServerAwayError("Prefect's server does not answer.")
        if (left := self._deadline - time.monotonic()) <= STOPPING_SECONDS:
            request.extensions["timeout"] = httpx.Timeout(max(left, 1)).as_dict()

    def filter(self, record: logging.LogRecord) -> bool:
        """As a logging filter, drop Prefect's reports of failed delivery. The job ends with one note."""
        if str(record.msg).startswith("Service %r failed"):
            self.incomplete = True
            return False
        return not self.is_away()

    def watch(self, done: threading.Event) -> None:
        """Check the server's health until `done` is set."""
        if done.wait(POLL_SECONDS):
            return
        with (
            temporary_settings({PREFECT_CLIENT_MAX_RETRIES: 0}),
            get_client(httpx_settings={"timeout": ANSWER_SECONDS}, sync_client=True) as client,
        ):
            while not done.is_set():
                self._misses = self._misses + 1 if client.api_healthcheck() else 0
                done.wait(POLL_SECONDS)


_link = ContextVar[ServerLink | None]("link", default=None)


def in_background(function: Callable[..., object], *args: object) -> threading.Thread:
    """Call a function on a daemon thread that sees this one's context, Prefect's settings included."""
    thread = threading.Thread(target=copy_context().run, args=[function, *args], daemon=True)
    thread.start()
    return thread


def current_link() -> ServerLink | None:
    return _link.get()


def request_to_stop(error: BaseException) -> BaseException | None:
    """Return the Ctrl-C or SIGTERM behind an error. Failing to record one raises another error."""
    stops = KeyboardInterrupt, TerminationSignal
    return next((each for each in causes(error) if isinstance(each, stops)), None)


def is_outage(error: BaseException) -> bool:
    """Return whether an error comes from a server that is unreachable or broken."""
    return any(
        isinstance(each, httpx.TransportError | ServerAwayError)
        or (isinstance(each, httpx.HTTPStatusError) and each.response.is_server_error)
        for each in causes(error)
    )


def if_server_answers(step: Callable[[], T]) -> T | None:
    """Return the result of a step that needs the server, or None if the server is away or fails."""
    link = _link.get()
    if not (link and link.is_away()):
        try:
            return step()
        except Exception as error:
            if stop := request_to_stop(error):
                raise stop from None
            if not is_outage(error):
                raise
    if link:
        link.incomplete = True
    return None


@contextmanager
def hurrying_when_stopped() -> Iterator[None]:
    """After Ctrl-C or SIGTERM inside this block, wait only briefly for the server."""
    try:
        yield
    except BaseException as error:
        if (link := _link.get()) and request_to_stop(error):
            link.hurry()
        raise


@contextmanager
def linked(client: SyncPrefectClient | None) -> Iterator[ServerLink]:
    """Watch `client`'s server from a thread, and filter its requests and logs. None means no server."""
    link, done = ServerLink(0 if client else MISSES), threading.Event()
    with ExitStack() as stack:
        stack.callback(_link.reset, _link.set(link))
        if client:
            # Otherwise Prefect prints an error for each batch of logs that it cannot deliver.
            stack.callback(setattr, logging, "raiseExceptions", logging.raiseExceptions)
            logging.raiseExceptions = False
            hooks = client._client.event_hooks["request"]
            hooks.append(link.check_request)
            stack.callback(hooks.remove, link.check_request)
            for name in _LOGGERS:
                logger = logging.getLogger(f"prefect.{name}")
                logger.addFilter(link)
                stack.callback(logger.removeFilter, link)
            in_background(link.watch, done)
            stack.callback(done.set)
        yield link
