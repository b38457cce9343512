"""Reads and checks a job file: one TOML table whose keys are a command's flags, with `_` for `-`."""

import difflib
import json
import tomllib
import zoneinfo
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import Any, get_args

from pydantic import TypeAdapter, ValidationError

from graphmill.engines.gnn.user_code import make_importable
from graphmill.jobs.engine import Engine
from graphmill.jobs.tuning import TABLES
from graphmill.runtime.addresses import address_of, refuse_password
from graphmill.runtime.engines import all_engines, engine_named
from graphmill.runtime.errors import InputError


@dataclass(frozen=True)
class JobFile:
    path: Path
    engine: Engine[Any, Any]
    arguments: dict[str, Any]
    schedule: str | None
    timezone: str | None


def _checked(values: dict[str, Any], types: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Return the values as their types, with paths relative to `folder`."""
    out = {}
    for key, value in values.items():
        if key not in types:
            (near,) = difflib.get_close_matches(key, types, 1, 0)
            raise InputError(f"there is no key {key!r}. The nearest is {near!r}.")
        if key == "data" or address_of(value):
            refuse_password(value, key)
        try:
            as_json = json.dumps(value, default=str)
            out[key] = TypeAdapter(types[key]).validate_json(as_json, strict=True)
        except ValidationError as error:
            raise InputError(f"{key} is {value!r}. {error.errors()[0]['msg']}.") from None
        if address := address_of(value):
            out[key] = address if key == "data" else out[key]
        elif isinstance(out[key], Path):
            out[key] = folder / out[key].expanduser()
    return out


def _with_labels_as_text(table: dict[str, Any]) -> dict[str, Any]:
    """Turn labels into text. One may be a number or a boolean, and `no_label` one value without a list."""

    def as_text(value: Any) -> Any:
        return json.dumps(value) if isinstance(value, int | float) else value

    table = dict(table)
    if (values := table.get("no_label")) is not None:
        table["no_label"] = list(map(as_text, values if isinstance(values, list) else [values]))
    for key in table.keys() & {"positive_label", "threshold"}:
        table[key] = as_text(table[key])
    return table


def _types(config: type) -> dict[str, Any]:
    return {each.name: each.type for each in fields(config)}


def _parse(table: dict[str, Any], path: Path) -> JobFile:
    """Gather the keys into the flow's arguments. A user's network puts the file's folder on `sys.path`."""
    job, folder = table.get("job"), path.resolve().parent
    if not isinstance(job, str) or job not in all_engines():
        raise InputError(f"it needs job = one of {', '.join(map(repr, all_engines()))}.")
    engine = engine_named(job)
    types: dict[str, Any] = dict.fromkeys(("job", "schedule", "timezone"), str)
    types |= {name: next(iter(get_args(kind)), kind) for name, kind in engine.parameters.items()}
    groups = {name: types.pop(name) for name, kind in list(types.items()) if is_dataclass(kind)}
    tables = {name: groups.pop(name) for name in TABLES if name in groups}
    types |= dict.fromkeys(tables, bool | dict[str, Any])
    types |= {key: each for group in groups.values() for key, each in _types(group).items()}
    values: dict[str, Any] = {"data": None} | _checked(_with_labels_as_text(table), types, folder)
    _, schedule, timezone = (values.pop(key, None) for key in ("job", "schedule", "timezone"))
    if timezone and timezone not in zoneinfo.available_timezones():
        raise InputError(f"timezone is {timezone!r}. Write one such as 'Europe/Paris' or 'UTC'.")
    if schedule and "retrain" in groups:
        values.setdefault("warm_start", True)
    for key in ("warm_start", "features_from"):
        if isinstance(model := values.get(key), str) and "/" in model:
            values[key] = str(folder / Path(model).expanduser())
    if (encoder := values.get("text_encoder")) and (folder / encoder).is_dir():
        values["text_encoder"] = str(folder / encoder)
    if ":" in values.get("network", ""):
        make_importable(folder)
    for name, group in groups.items():
        values[name] = group(**{key: values.pop(key) for key in _types(group) if key in values})
    for name, group in tables.items():
        if (given := values.pop(name, False)) is not False:
            values[name] = group(**_checked({} if given is True else given, _types(group), folder))
    return JobFile(path, engine, values, schedule, timezone)


def read_job_file(path: Path) -> JobFile:
    try:
        return _parse(tomllib.loads(path.read_text("utf-8-sig")), path)
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = "Text needs straight quotes, and a path with backslashes 'single' ones."
        raise InputError(f"{path}: {error}. {hint}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
