"""Makes, updates and pauses each job file's deployment on Prefect's server, and ends its stale runs."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any
from uuid import UUID

import tzlocal
from prefect import Flow, get_client
from prefect.client.schemas.actions import GlobalConcurrencyLimitUpdate
from prefect.client.schemas.filters import FlowRunFilter
from prefect.runner import Runner
from prefect.schedules import Cron, Schedule
from prefect.types.entrypoint import EntrypointType

from graphmill.orchestration.runs.guard import OPEN, close_run
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note


@dataclass(frozen=True)
class ServedJob:
    """A job file that has been read and checked."""

    path: Path
    flow: Flow[..., Any]
    name: str
    arguments: dict[str, Any]
    schedule: Schedule | None

    @property
    def identity(self) -> tuple[str, str]:
        return self.flow.name, self.name

    def describe(self) -> str:
        return f"{self.name}: {self.schedule.cron if self.schedule else 'no schedule'}"


def cron_schedule(cron: str, timezone: str | None) -> Schedule:
    try:
        return Cron(cron, timezone=timezone or tzlocal.get_localzone_name() or "UTC")
    except ValueError:
        raise InputError(
            f"schedule is {cron!r}. Write five cron fields, as in '0 3 * * *'."
        ) from None


def check_distinct(jobs: list[ServedJob]) -> None:
    first: dict[tuple[str, str], ServedJob] = {}
    for job in jobs:
        if (other := first.setdefault(job.identity, job)) is not job:
            raise InputError(f"{other.path} and {job.path} are both called {job.name}. Rename one.")


def _free(deployment: UUID) -> None:
    """End the deployment's open runs and free its one slot. Only this process runs it, so they are stale."""
    with get_client(sync_client=True) as client:
        left = FlowRunFilter.model_validate(OPEN | {"deployment_id": {"any_": [deployment]}})
        for run in client.read_flow_runs(flow_run_filter=left):
            close_run(client, run.id)
        empty = GlobalConcurrencyLimitUpdate(active_slots=0)
        client.update_global_concurrency_limit(f"deployment:{deployment}", empty)


def _contents(path: Path) -> bytes | None:
    with suppress(OSError):
        return path.read_bytes()
    return None


class Deployment:
    """One job file's deployment. `read` reads and checks the file."""

    def __init__(self, path: Path, read: Callable[[Path], ServedJob]) -> None:
        self._read, self._seen = read, _contents(path)
        self.job, self._id, self._paused = read(path), UUID(int=0), False
        self._told_until = datetime.now(UTC)

    def register(self, runner: Runner) -> None:
        """Make or update the deployment. It stays paused if it is."""
        job = self.job
        deployment: Any = job.flow.to_deployment(
            job.name,
            schedule=job.schedule,
            paused=self._paused,
            parameters=job.flow.serialize_parameters(job.arguments),
            concurrency_limit=1,
            entrypoint_type=EntrypointType.MODULE_PATH,
        )
        before, added = self._id, runner.add_deployment(deployment)
        assert isinstance(added, UUID)
        self._id = added
        if added != before:
            _free(added)

    def _say_if_paused(self) -> None:
        with get_client(sync_client=True) as client:
            found = client.read_deployment(self._id)
        paused = found.paused or any(not each.active for each in found.schedules)
        if self.job.schedule and paused != self._paused:
            state = "is paused, and nothing will run until you resume it in the UI"
            note(f"{self.job.name}: its schedule {state if paused else 'is active again'}.")
        self._paused = paused

    def _say_what_ended(self) -> None:
        since = {"after_": self._told_until + timedelta(microseconds=1)}
        ended = FlowRunFilter.model_validate(
            {"deployment_id": {"any_": [self._id]}, "end_time": since}
        )
        with get_client(sync_client=True) as client:
            runs = client.read_flow_runs(flow_run_filter=ended)
        for run in runs:
            if run.end_time and run.state:
                self._told_until = max(self._told_until, run.end_time)
                when, message = f"{run.end_time.astimezone():%F %T}", run.state.message or ""
                note(f"{when} {self.job.name}: {run.state.name}. {message}".rstrip())

    def _reload(self, runner: Runner, others: list[ServedJob]) -> None:
        old, before = self.job, self._id
        try:
            job = self._read(old.path)
            check_distinct([*others, job])
        except InputError as error:
            return note(f"{error}\nThe job {old.name} goes on as it was.")
        self.job = job
        self.register(runner)
        note(f"{job.path} was edited, and applies from the next run. {job.describe()}")
        if before != self._id:
            with get_client(sync_client=True) as client:
                client.pause_deployment(before)
            note(f"{old.name}: its schedule is paused, since no job file has that name now.")

    def follow(self, runner: Runner, everyone: list["Deployment"]) -> None:
        """Say which runs ended and if the schedule was paused, and apply any edit to the file."""
        self._say_what_ended()
        self._say_if_paused()
        if (contents := _contents(self.job.path)) != self._seen:
            self._reload(runner, [each.job for each in everyone if each is not self])
            self._seen = contents
