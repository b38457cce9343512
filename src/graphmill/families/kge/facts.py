"""The facts that a version of knowledge-graph embeddings has, beyond those of every version."""

from collections.abc import Sequence
from typing import NotRequired

from graphmill.engines.kge.facts import RankingFacts
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.version_facts import ModelFacts, VersionFacts


class KgeModelFacts(ModelFacts, RankingFacts):
    integer_names: dict[str, bool]
    layout: Facts
    """These are the fields of a `TableLayout`."""
    kinds: Sequence[str] | None
    """These are the two ends, such as user and item, if they have separate ids."""
    entity_columns: NotRequired[list[str]]
    """A table of entities gave them these: `name`, `kind` or both."""


class KgeVersionFacts(VersionFacts, KgeModelFacts): ...


KgeVersion = Artifact[KgeVersionFacts]
