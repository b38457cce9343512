"""Describes a network well enough to build it and call it. Importing this does not load torch."""

from dataclasses import dataclass
from typing import Any, Literal

from graphmill.engines.gnn.config import BUILT_IN
from graphmill.engines.gnn.facts import GnnModel
from graphmill.engines.gnn.user_code import NetworkCode, named_network
from graphmill.runtime.errors import InputError
from graphmill.store.artifacts import Artifact
from graphmill.store.registry import reference

Trimming = Literal["layers", "counts", "none"]
"""What skips the rows that no later layer reads: hooks on layers, the network given counts, or nothing."""


@dataclass(frozen=True)
class Blueprint:
    code: NetworkCode
    inputs: int
    outputs: int
    hops: int
    """The hops that are sampled, which are also the layers of a built-in network."""
    hidden: int | None = None
    dropout: float = 0.0
    input_dropout: float = 0.0
    """The share of features that a built-in network drops, and of attention weights in GAT."""


def _code_for(version: Artifact[Any]) -> NetworkCode:
    """Return a version's code. A manifest is untrusted, so the name in it is never imported."""
    name, named = version.facts["settings"]["network"], named_network()
    if name in BUILT_IN:
        return NetworkCode(name)
    # The class may have moved to another module since.
    if named and named.build and _class_of(named.name) == _class_of(name):
        return named
    given = f", not {named.name}" if named else ""
    raise InputError(
        f"{reference(version)} needs the code of its network, {name}{given}.\n"
        f"Code is imported only when you name it. If you trust it, pass --network {name} "
        f"(in Python, network={name!r})."
    )


def _class_of(name: str) -> str:
    return name.rpartition(":")[2].rpartition(".")[2]


def blueprint_of(version: GnnModel) -> Blueprint:
    """Return the network of a trained model, without the dropout that only training has."""
    network, settings = version.facts["network"], version.facts["settings"]
    sizes = network["inputs"], network["outputs"], settings["layers"], settings["hidden"]
    return Blueprint(_code_for(version), *sizes)
