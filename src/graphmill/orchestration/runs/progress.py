"""Progress, learning curves and notes, passed on to Prefect's UI while a job runs."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any
from uuid import UUID

from prefect import get_client, get_run_logger
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.actions import ArtifactCreate, ArtifactUpdate

from graphmill.orchestration.runs.server_link import (
    REQUEST_ERRORS,
    if_server_answers,
    in_background,
)
from graphmill.report.curves import learning_curves
from graphmill.report.pages import as_markdown
from graphmill.report.section import Section
from graphmill.runtime.progress import Listener, listening

EVERY_SECONDS = 3.0


@dataclass
class _Work:
    name: str
    began: float
    share: float = 0.0
    detail: str = ""
    sent: tuple[float, str] = (-1.0, "")
    artifact: UUID | None = None


class _UiListener(Listener):
    """Records the engines' progress, which another thread sends to the server by calling `send`."""

    def __init__(self, run: UUID) -> None:
        self._run, self._log = run, get_run_logger()
        self._open, self._shown = dict[str, _Work](), list[_Work]()
        self._curves: tuple[list[float], list[float | None]] = [], []
        self._epochs_drawn = 0
        self._drawing: UUID | None = None

    def update(self, name: str, done: float, total: float, detail: str) -> None:
        work = self._open.setdefault(name, _Work(name, time.monotonic()))
        work.share, work.detail = min(1, done / max(total, 1)), detail

    def finish(self, name: str, completed: bool) -> None:
        if (work := self._open.pop(name, None)) and completed:
            work.share = 1

    def learned(self, losses: list[float], scores: list[float | None]) -> None:
        self._curves = losses, scores

    def warn(self, text: str) -> None:
        self._log.warning("%s", text)

    def note(self, text: str) -> None:
        self._log.info("%s", text)

    def send(self, client: SyncPrefectClient) -> None:
        late = time.monotonic() - EVERY_SECONDS / 2
        lasting = [work for work in list(self._open.values()) if work.began < late]
        self._shown += [work for work in lasting if work not in self._shown]
        for work in self._shown:
            if (work.share, work.detail) != work.sent:
                with suppress(*REQUEST_ERRORS):
                    if_server_answers(partial(self._show, client, work))
        # Training that is too quick for a bar is too quick to watch, and the report has its curves.
        watched = any(work.name == "train" for work in self._shown)
        if watched and len(self._curves[0]) > self._epochs_drawn:
            with suppress(*REQUEST_ERRORS):
                if_server_answers(partial(self._draw, client, *self._curves))

    def _draw(
        self, client: SyncPrefectClient, losses: list[float], scores: list[float | None]
    ) -> None:
        self._epochs_drawn = done = len(losses)
        section = Section(f"After epoch {done}", pictures=learning_curves(losses, scores, done))
        page = as_markdown("Learning curves", [section])
        self._drawing = self._put(client, self._drawing, "markdown", page, "Learning curves")

    def _put(
        self, client: SyncPrefectClient, artifact: UUID | None, kind: str, data: Any, about: str
    ) -> UUID:
        """Update an artifact of this run, or make it if there is none yet."""
        if artifact:
            client.update_artifact(artifact, ArtifactUpdate(data=data, description=about))
            return artifact
        made = ArtifactCreate(type=kind, flow_run_id=self._run, data=data, description=about)
        return client.create_artifact(made).id

    def _show(self, client: SyncPrefectClient, work: _Work) -> None:
        work.sent = share, detail = work.share, work.detail
        self._log.info("%s: %.0f%% %s", work.name, 100 * share, detail)
        work.artifact = self._put(client, work.artifact, "progress", 100.0 * share, work.name)


@contextmanager
def live_progress(run: UUID) -> Iterator[None]:
    listener, done = _UiListener(run), threading.Event()

    def keep_sending() -> None:
        with get_client(sync_client=True) as client:
            while not done.wait(EVERY_SECONDS):
                listener.send(client)
            listener.send(client)

    sender = in_background(keep_sending)
    try:
        with listening(listener):
            yield
    finally:
        done.set()
        sender.join(EVERY_SECONDS)  # it may be waiting for a server that has stopped
