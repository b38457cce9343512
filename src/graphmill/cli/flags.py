"""Turns each dataclass of settings into a group of flags, and defines the flags that commands share."""

from collections.abc import Sequence
from copy import copy
from dataclasses import Field, fields, make_dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from cyclopts import Group, Parameter, Token

from graphmill.api.limits import Service
from graphmill.ingest.database.source import SPELLING, DatabaseOptions
from graphmill.ingest.pairs.source import LinkOptions
from graphmill.ingest.source import ReadOptions
from graphmill.ingest.triples.source import TripleOptions
from graphmill.runtime.errors import InputError
from graphmill.runtime.resources import Resources
from graphmill.store.clean_up import CleanUp

T = TypeVar("T")

_TITLES = {
    ReadOptions: "Data",
    DatabaseOptions: "Database",
    LinkOptions: "Pairs",
    TripleOptions: "Triples",
    CleanUp: "Clean-up",
}


def _numbers(_: Any, tokens: Sequence[Token]) -> tuple[int, ...]:
    try:
        return tuple(int(each) for token in tokens for each in token.value.split(","))
    except ValueError:
        name, value = tokens[0].keyword, tokens[0].value
        raise InputError(f"{name} is {value!r}. Write numbers with commas between them.") from None


def _spelling(field: Field[Any]) -> Any:
    """Return a field's type, with how a command line spells it where that is not the usual way."""
    if field.name == "warm_start":  # it takes a model, or nothing
        return Annotated[list[str] | None, Parameter(consume_multiple=(0, 1), negative=())]
    if field.type == tuple[int, ...] | None:
        with_commas = Parameter(converter=_numbers, negative=(), allow_leading_hyphen=True)
        return Annotated[field.type, with_commas]
    if field.type in (str | tuple[str, ...] | None, dict[str, str] | None):  # it may be given again
        return Annotated[tuple[str, ...] | None, Parameter(negative=())]
    if field.name in ("no_label", "positive_label"):
        return Annotated[field.type, Parameter(negative=(), allow_leading_hyphen=True)]
    if field.name == "learning_rate":
        return Annotated[field.type, Parameter(alias="--lr")]
    return field.type


@cache
def flags_of(config: type, title: str = "", only: tuple[str, ...] = ()) -> Any:
    """Return the type of a parameter that has a flag for each field of `config`, or `only` for some."""
    shown = [each for each in fields(config) if each.name in only or not only]
    flag_fields = [(each.name, _spelling(each), copy(each)) for each in shown]
    bases = () if only else (config,)
    namespace = {"stands_for": config, "__module__": __name__}
    flags = make_dataclass(
        config.__name__, flag_fields, bases=bases, namespace=namespace, frozen=True, kw_only=True
    )
    group = Group.create_ordered(title or _TITLES.get(config, config.__name__))
    return Annotated[flags | None, Parameter(name="*", group=group)]


def config_of(flags: T) -> T:
    """Return the config that a group of flags stands for. Any other value is returned as it is."""
    if not (config := getattr(flags, "stands_for", None)):
        return flags
    given = dict(vars(flags))
    if (named := given.get("warm_start")) is not None:
        given["warm_start"] = named[-1] if named else True
    return config(**given)  # type: ignore[no-any-return]


if TYPE_CHECKING:
    ReadFlags = ReadOptions | None
    TripleFlags = TripleOptions | None
    SchemaFlags = DatabaseOptions | None
    ResourceFlags = Resources | None
    CleanUpFlags = CleanUp | None
    ServiceFlags = Service | None
else:
    ReadFlags, TripleFlags = flags_of(ReadOptions), flags_of(TripleOptions)
    SchemaFlags = flags_of(DatabaseOptions, "", ("schema", "entity", "label", *SPELLING))
    ResourceFlags, CleanUpFlags = flags_of(Resources), flags_of(CleanUp)
    ServiceFlags = flags_of(Service)
StoreFlag = Annotated[
    Path | None, Parameter(help="The store. Default: $GRAPHMILL_STORE, or .graphmill.")
]
RemoteFlag = Annotated[
    str | None, Parameter(help="The s3:// address of a remote store. Default: $GRAPHMILL_REMOTE.")
]
ModelArgument = Annotated[
    str,
    Parameter(
        help="A name (its promoted version), name@3, a model's folder, or a packed .zip file."
    ),
]
NetworkFlag = Annotated[
    str | None, Parameter(help="The class of a model of your own network, as package.module:Class.")
]
TableFlag = Annotated[str | None, Parameter(help="The table to write, in the database of --out.")]
Switch = Annotated[bool, Parameter(negative=())]
Name = Annotated[str | None, Parameter(allow_leading_hyphen=True)]
Json = Annotated[
    bool,
    Parameter(
        name="--json", negative=(), help="Print one JSON object; progress goes to standard error."
    ),
]
