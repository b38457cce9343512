"""A job file: one TOML table whose keys are a command's flags, with `_` for `-`."""

import difflib
import json
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from graphmill.ingest.source import ReadOptions
from graphmill.ingest.triple_source import TripleOptions
from graphmill.kge.config import KgeConfig
from graphmill.quantize.config import QuantizeConfig
from graphmill.runtime.errors import InputError
from graphmill.runtime.resources import Resources
from graphmill.sage.config import SageConfig
from graphmill.transformer.config import TransformerConfig


@dataclass(frozen=True)
class _Kind:
    flow: str
    config: type
    read: type
    own: tuple[str, ...]


KINDS = {
    "sage": _Kind("train_sage", SageConfig, ReadOptions, ("name", "quantize")),
    "transformer": _Kind("train_transformer", TransformerConfig, ReadOptions, ("name", "quantize")),
    "kge": _Kind("train_kge", KgeConfig, TripleOptions, ("name",)),
    "quantize": _Kind("quantize", QuantizeConfig, ReadOptions, ("decode",)),
}
_TYPES: dict[str, Any] = {
    "data": Path,
    "workers": int,
    "name": str,
    "decode": Path,
    "quantize": bool | dict[str, Any],
}


@dataclass(frozen=True)
class JobFile:
    job: str
    flow: str
    arguments: dict[str, Any]


def _checked(values: dict[str, Any], types: dict[str, Any], folder: Path) -> dict[str, Any]:
    """The values as their types, with paths relative to `folder`."""
    out = {}
    for key, value in values.items():
        if key not in types:
            (near,) = difflib.get_close_matches(key, types, 1, 0)
            raise InputError(f"there is no key {key!r}. The nearest is {near!r}.")
        try:
            out[key] = TypeAdapter(types[key]).validate_json(
                json.dumps(value, default=str), strict=True
            )
        except ValidationError as error:
            raise InputError(f"{key} is {value!r}. {error.errors()[0]['msg']}.") from None
        if isinstance(out[key], Path):
            out[key] = folder / out[key].expanduser()
    return out


def _types(config: type) -> dict[str, Any]:
    return {each.name: each.type for each in fields(config)}


def _parse(table: dict[str, Any], folder: Path) -> JobFile:
    job = table.pop("job", None)
    if not isinstance(job, str) or job not in KINDS:
        raise InputError(f"it needs job = one of {', '.join(map(repr, KINDS))}.")
    kind = KINDS[job]
    groups = {"config": kind.config, "read": kind.read, "resources": Resources}
    types = {key: _TYPES[key] for key in ("data", "workers", *kind.own)}
    types |= {key: each for group in groups.values() for key, each in _types(group).items()}
    values: dict[str, Any] = {"data": None} | _checked(table, types, folder)
    for name, group in groups.items():
        values[name] = group(**{key: values.pop(key) for key in _types(group) if key in values})
    if "quantize" in values:
        codes = {} if values["quantize"] is True else values["quantize"]
        values["quantize"] = (
            None
            if codes is False
            else QuantizeConfig(**_checked(codes, _types(QuantizeConfig), folder))
        )
    return JobFile(job, kind.flow, values)


def read_job_file(path: Path) -> JobFile:
    try:
        return _parse(tomllib.loads(path.read_text("utf-8-sig")), path.resolve().parent)
    except (InputError, tomllib.TOMLDecodeError, UnicodeError) as error:
        raise InputError(f"{path}: {error}") from None
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
