"""A flow as Prefect's form shows it: its signature, its help, and errors under its fields' names."""

import re
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from inspect import Parameter, Signature
from typing import Any, get_args

from graphmill.jobs.engine import Engine
from graphmill.jobs.request import Arguments
from graphmill.runtime.errors import reword


def signature_of(engine: Engine[Any, Any]) -> Signature:
    def parameter(name: str, kind: Any) -> Parameter:
        is_first = name in ("data", "config")
        how = Parameter.POSITIONAL_OR_KEYWORD if is_first else Parameter.KEYWORD_ONLY
        return Parameter(name, how, default=getattr(Arguments, name), annotation=kind)

    return Signature([parameter(*each) for each in engine.parameters.items()])


def name_as_flow(run: Callable[..., Any], engine: Engine[Any, Any]) -> None:
    """Set the names and docstring of `run`, from which Prefect reads the flow's address and help."""
    helps = "".join(f"\n    {each}: {text}" for each, text in engine.argument_help.items())
    run.__module__, run.__doc__ = "graphmill.flows", f"{engine.purpose}\n\nArgs:{helps}"
    run.__name__ = run.__qualname__ = engine.flow_name


def name_fields(error: BaseException, engine: Engine[Any, Any]) -> None:
    """Reword an error in place for a user of the form, where `--batch-size` is `batch_size`."""
    groups = [each for kind in engine.parameters.values() for each in get_args(kind)]
    names = {field.name for each in groups if is_dataclass(each) for field in fields(each)}
    names |= set(engine.parameters)

    def as_field(flag: re.Match[str]) -> str:
        return name if (name := flag[1].replace("-", "_")) in names else flag[0]

    reword(error, lambda text: re.sub(r"(?<!\S)--([a-z][a-z-]*)", as_field, text))
