"""Running work as a task that is named at the call, for stages that need no function of their own."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from graphmill.store.artifacts import Artifact, F
from graphmill.store.store import Stage
from graphmill.tasks.stage_task import Job, R, named_task


def run_task(name: str, work: Callable[[], R], upstream: Sequence[Any] = ()) -> R:
    """Run `work` as a task. Prefect's graph draws it after the tasks that gave `upstream`."""
    result: R = named_task(name)(work, upstream)
    return result


def run_stage(job: Job, stage: Stage[F], *upstream: Any) -> Artifact[F]:
    """Find or build a stage, in a task that has the stage's name."""
    return run_task(stage.name, partial(job.store.run, stage), [*stage.inputs, *upstream])
