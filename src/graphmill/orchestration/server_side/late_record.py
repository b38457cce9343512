"""A run that needed no server, as it waits in a file until one starts. This imports no Prefect."""

from typing import Any, NotRequired, TypedDict

LATE_RUNS = "late-runs"
"""This folder in the server's home has a file for each such run, named by its id."""


class LateTask(TypedDict):
    name: str
    start: float
    end: float


class LateRun(TypedDict):
    """Times are in seconds since 1970."""

    flow: str
    name: str
    tags: list[str]
    parameters: dict[str, Any]
    start: float
    end: float
    tasks: list[LateTask]
    log: list[str]
    report: str
    key: NotRequired[str | None]
    """The report is listed under this key."""
    message: NotRequired[str]
