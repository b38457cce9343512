"""Putting the runs that needed no server into the history, under the times at which they ran.

Prefect's API stamps each state with the time of its arrival, so this writes through the server's models.
"""

import asyncio
import logging
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from uuid import UUID

from prefect.server import models as typed_models
from prefect.server.database import provide_database_interface
from prefect.server.schemas import core, states

from graphmill.orchestration.server_side.late_record import LATE_RUNS, LateRun
from graphmill.store.durable import read_json

POLL_SECONDS = 2
models: Any = typed_models  # mypy cannot follow the decorator that gives them their database


def _at(seconds: float) -> Any:
    return datetime.fromtimestamp(seconds, UTC)


async def _insert(session: Any, run_id: UUID, late: LateRun) -> None:
    start, end = _at(late["start"]), _at(late["end"])
    flow = await models.flows.create_flow(session, core.Flow(name=late["flow"]))
    run = core.FlowRun(
        id=run_id,
        flow_id=flow.id,
        name=late["name"],
        tags=late["tags"],
        parameters=late["parameters"],
        expected_start_time=start,
        state=states.Running(timestamp=start),
    )
    await models.flow_runs.create_flow_run(session, run)
    for number, each in enumerate(late["tasks"]):
        task = core.TaskRun(
            flow_run_id=run_id,
            name=each["name"],
            task_key=each["name"],
            dynamic_key=str(number),
            expected_start_time=_at(each["start"]),
            state=states.Running(timestamp=_at(each["start"])),
        )
        made = await models.task_runs.create_task_run(session, task)
        cached: Any = states.Completed(name="Cached", timestamp=_at(each["end"]))
        await models.task_runs.set_task_run_state(session, made.id, cached, force=True)
    done: Any = states.Completed(timestamp=end, message=late.get("message"))
    await models.flow_runs.set_flow_run_state(session, run_id, done, force=True)
    session.add_all(
        provide_database_interface().Log(
            name="prefect.flow_runs",
            level=logging.INFO,
            message=text,
            timestamp=_at(late["end"] + 1e-5 * number),  # the UI sorts by time
            flow_run_id=run_id,
        )
        for number, text in enumerate(late["log"])
    )
    about = f"Report of {late['flow']}"
    report = core.Artifact(
        key=late.get("key"),
        type="markdown",
        data=late["report"],
        description=about,
        flow_run_id=run_id,
    )
    await models.artifacts.create_artifact(session, report)


async def record_late_runs() -> None:
    """Record each waiting run once, and delete its file. One that fails has its file renamed to `.failed`."""
    database = provide_database_interface()
    for file in sorted(Path(LATE_RUNS).glob("*.json")):
        try:
            async with database.session_context(True, with_for_update=True) as session:
                late, run_id = read_json(file), UUID(file.stem)
                if late and not await models.flow_runs.read_flow_run(session, run_id):
                    await _insert(session, run_id, late)
            file.unlink(missing_ok=True)
        except Exception:
            logging.getLogger("graphmill").exception("%s could not be recorded.", file)
            file.rename(file.with_suffix(".failed"))


async def keep_recording() -> None:
    while True:
        await asyncio.sleep(POLL_SECONDS)
        await record_late_runs()
