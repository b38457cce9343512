"""A flow as Prefect's form shows it: its signature and its help."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Any

from graphmill.jobs.engine import Engine
from graphmill.jobs.request import Arguments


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
