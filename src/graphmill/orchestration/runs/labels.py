"""The names and tags of flow runs and task runs, which show in Prefect's UI what came of each."""

from pathlib import Path
from typing import Any

from graphmill.report.summary import JobSummary, model_of
from graphmill.runtime.addresses import without_password
from graphmill.runtime.errors import InputError
from graphmill.tables.in_memory import is_spooled


def data_in(parameters: dict[str, Any]) -> Path:
    """Return the data path, even if the other parameters are invalid."""
    try:
        data = without_password(parameters.get("data"))
    except InputError:  # It may hold a secret, and the run's own check will refuse it.
        data = "data"
    return Path(str(data or ".").partition("?")[0]).resolve()


def first_name(flow: str, parameters: dict[str, Any]) -> str:
    """Return the name that a run has until it ends, unless the user has named it."""
    data = data_in(parameters)
    return f"{parameters.get('name') or flow} on {'frames' if is_spooled(data) else data.name}"


def outcome_tags(summary: JobSummary) -> list[str]:
    return [each for each in (model_of(summary), summary["outcome"]) if each]


def last_name(first: str, summary: JobSummary) -> str:
    return f"{first}: {' '.join(outcome_tags(summary))}"


def is_generated(name: str) -> bool:
    """Return whether Prefect made up this name, which it does from an adjective and an animal."""
    from coolname.data import config

    def words(part: str) -> set[str]:
        return {word for each in config[part]["lists"] for word in config[each]["words"]}  # type: ignore[index]

    first, _, second = name.partition("-")
    return first in words("adj_any") and second in words("subj")


def task_label(name: str, cached: bool) -> str:
    """Name a task run. Prefect's graph colours all completed tasks alike, so the name tells them apart."""
    return f"{name} (cached)" if cached else name


def describe_stage(name: str, cached: bool, seconds: float) -> str:
    return f"{name}: cached" if cached else f"{name}: built in {seconds:.2f} s"
