"""Names the artifacts that a model of links is trained on and used with. Importing this loads no kernel."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from graphmill.graph.pair_facts import PairShape, content_file
from graphmill.store.artifacts import Artifact


@dataclass(frozen=True)
class LinkProblem:
    lists: Artifact[Any]
    shape: PairShape
    described: dict[str, Artifact[Any]]
    """The features of each side that has any. Shared ids count as `targets`."""
    walk_entries: int | None = None
    """If the budget cannot hold all entries, the walks are counted from this many."""
    catalogue: Artifact[Any] | None = None
    """This has the columns of the items' table, for filters."""

    @property
    def pairs(self) -> Path:
        return self.lists.path

    @property
    def content(self) -> dict[str, Path]:
        return {side: each / content_file(side) for side, each in self.described.items()}

    @property
    def inputs(self) -> list[Artifact[Any]]:
        return [self.lists, *self.described.values()]

    @property
    def scales(self) -> list[object]:
        """Return what a stage's key needs beside `inputs`, if the stage describes pairs."""
        return [self.shape["span"], self.shape["usual_weight"], self.walk_entries]

    def scaled_as(self, other: PairShape) -> "LinkProblem":
        """Measure ages and weights as another version did, whose ranker is to be used."""
        shape = self.shape | {"span": other["span"], "usual_weight": other["usual_weight"]}
        return replace(self, shape=shape)

    def mismatch(self, other: PairShape, described: list[str]) -> str | None:
        """Say why a ranker that was trained on other pairs would not understand these."""
        traits = {
            "shared": "shared ids",
            "directed": "directions",
            "timed": "times",
            "ordered": "order without a clock",
            "weighted": "weights",
        }
        for name, what in traits.items():
            had = dict(other).get(name, False)
            if had != dict(self.shape).get(name, False):
                return f"its pairs had {'' if had else 'no '}{what}"
        if ("targets" in described) != ("targets" in self.described):
            return f"its items had {'' if 'targets' in described else 'no '}features"
        return None
