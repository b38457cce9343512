"""The names and tags of flow runs and task runs, which show in Prefect's UI what came of each."""

import re
from pathlib import Path
from typing import Any

from graphmill.report.summary import JobSummary, model_of
from graphmill.runtime.addresses import without_password
from graphmill.runtime.errors import InputError
from graphmill.store.keys import key_of
from graphmill.tables.in_memory import is_spooled

_VERSION, _OUTCOMES = r"\w[\w.-]*@\d+", "built|promoted|refused|unchanged|failed"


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


def without_outcome(name: str) -> str:
    """Return a run's name as it was before it ended. A copy or a retry starts with the ended one's."""
    return re.sub(rf"(: ({_VERSION} )?({_OUTCOMES}))+$", "", name)


def own_tags(tags: list[str]) -> list[str]:
    """Return the tags that do not tell of an earlier run's outcome."""
    return [each for each in tags if not re.fullmatch(f"{_VERSION}|{_OUTCOMES}", each)]


def history_key(summary: JobSummary) -> str | None:
    """Return the key under which Prefect lists a model's reports. It may have only a-z, 0-9 and dashes."""
    if not (name := (model_of(summary) or "").partition("@")[0]):
        return None
    plain = re.sub("[^a-z0-9]+", "-", name.lower()).strip("-")
    return f"model-{plain}" if plain == name else f"model-{plain}-{key_of(name)[:6]}"


def state_message(summary: JobSummary) -> str:
    return str(summary.get("verdict", summary["outcome"]))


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
