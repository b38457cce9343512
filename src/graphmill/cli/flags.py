"""The configs as groups of flags."""

from collections.abc import Sequence
from copy import copy
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from cyclopts import Group, Parameter, Token

from graphmill.ingest.source import ReadOptions
from graphmill.runtime.errors import InputError
from graphmill.runtime.resources import Resources
from graphmill.sage.config import SageConfig


def _fanouts(_: Any, tokens: Sequence[Token]) -> tuple[int, ...]:
    try:
        return tuple(int(each) for token in tokens for each in token.value.split(","))
    except ValueError:
        raise InputError(
            f"--fanouts is {tokens[0].value!r}. Write numbers, as in 10,10,10."
        ) from None


def _same(name: str) -> Any:
    return copy(SageConfig.__dataclass_fields__[name])


@dataclass(frozen=True, kw_only=True)
class _SageFlags(SageConfig):
    """The fields that are spelled differently on a command line."""

    fanouts: Annotated[
        tuple[int, ...] | None,
        Parameter(converter=_fanouts, negative=(), allow_leading_hyphen=True),
    ] = _same("fanouts")
    learning_rate: Annotated[float | None, Parameter(alias="--lr")] = _same("learning_rate")


def sage_config(flags: SageConfig | None) -> SageConfig:
    return SageConfig(**asdict(flags)) if flags else SageConfig()


def _flags(title: str) -> Parameter:
    return Parameter(name="*", group=Group.create_ordered(title))


ReadFlags = Annotated[ReadOptions | None, _flags("Data")]
ResourceFlags = Annotated[Resources | None, _flags("Resources")]
SageFlags = Annotated[_SageFlags | None, _flags("GraphSAGE")]
Json = Annotated[
    bool,
    Parameter(
        name="--json", negative=(), help="Print one JSON object; progress goes to standard error."
    ),
]
