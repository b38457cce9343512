"""Declares and checks settings. Each is one dataclass field with its default, its check and its help."""

import math
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, TypeVar

from graphmill.runtime.errors import InputError, public
from graphmill.runtime.ranges import Range

T = TypeVar("T")


@dataclass(frozen=True)
class Check:
    holds: Callable[[Any], bool]
    expected: str
    schema: dict[str, Any] = field(default_factory=dict)
    """This says the same in JSON Schema, so that Prefect's form refuses a bad value."""


def at_least(least: float) -> Check:
    return Check(lambda value: least <= value < math.inf, f"at least {least}", {"minimum": least})


def between(least: float, most: float) -> Check:
    bounds = {"minimum": least, "maximum": most}
    return Check(lambda value: least <= value <= most, f"from {least} to {most}", bounds)


def one_of(*choices: str) -> Check:
    pattern = {"pattern": f"^({'|'.join(map(re.escape, choices))})$"}
    return Check(lambda value: value in choices, "one of " + ", ".join(choices), pattern)


def _is_encoding(name: str) -> bool:
    try:
        return isinstance("a".encode(name), bytes)
    except (LookupError, UnicodeError):
        return False


POSITIVE = Check(lambda value: 0 < value < math.inf, "above 0", {"exclusiveMinimum": 0})
FRACTION = Check(
    lambda value: 0 <= value < 1, "at least 0 and below 1", {"minimum": 0, "exclusiveMaximum": 1}
)
ENCODING = Check(_is_encoding, "an encoding of text, such as utf-8, cp1252 or utf-16")
SEED = between(0, 2**32 - 1)


def setting(
    default: T,
    text: str,
    check: Check | None = None,
    speed_only: bool = False,
    tuned: Range | None = None,
) -> T:
    """Declare a field. It is in stages' keys unless `speed_only`, and `--tune` tries the range `tuned`."""
    # The command line reads "help"; Prefect's parameter form reads "description" and the schema.
    about: dict[str, Any] = {
        "help": text,
        "description": text,
        "check": check,
        "speed_only": speed_only,
        "tuned": tuned,
    }
    if check and check.schema:
        about["json_schema_extra"] = check.schema
    return field(default=default, metadata=about)


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


@public
def check_settings(config: Any) -> None:
    """Refuse the first field of a config that fails its check. None means "choose for me"."""
    for each in fields(config):
        value, check = getattr(config, each.name), each.metadata.get("check")
        if check and value is not None and not check.holds(value):
            raise InputError(f"{flag(each.name)} is {value!r}, but must be {check.expected}.")


def changed_settings(config: Any) -> dict[str, Any]:
    """Return the fields that do not have their defaults."""
    changed = (each.name for each in fields(config) if getattr(config, each.name) != each.default)
    return {name: getattr(config, name) for name in changed}


def without_effect(config: Any, causes: Mapping[str, str | None]) -> list[str]:
    """Return a sentence for each setting that has a cause to be ignored, unless it has its default."""
    changed = changed_settings(config)
    return [
        f"{flag('no_' + name if changed[name] is False else name)} has no effect, since {cause}."
        for name, cause in causes.items()
        if cause and name in changed
    ]


def when(holds: object, cause: str) -> str | None:
    return cause if holds else None


def given_or(value: T | None, default: T) -> T:
    return default if value is None else value
