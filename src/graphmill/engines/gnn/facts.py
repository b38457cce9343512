"""The types of the facts that a GNN's version records in its manifest."""

from typing import TypedDict

from graphmill.store.artifacts import Artifact, Facts


class NetworkFacts(TypedDict):
    inputs: int
    outputs: int
    xxh3: str | None
    """The checksum of the user's code. A built-in network has none."""


class GnnFacts(TypedDict):
    settings: Facts
    network: NetworkFacts


GnnModel = Artifact[GnnFacts]
