"""The components of a blend, on the graph that a model is run on."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from graphmill.blending.components import ComponentSource
from graphmill.blending.facts import SMOOTHED
from graphmill.blending.graph_passes import GraphPasses
from graphmill.blending.propagation import Component, KnownLabels
from graphmill.objectives.evaluation import LogitsOf
from graphmill.objectives.task import BlendedTask
from graphmill.runtime.arrays import NodeIds
from graphmill.runtime.memory import release_memory


@dataclass(frozen=True)
class GraphComponents:
    """Computes the components' logits for some nodes, with the graph open only during that call."""

    task: BlendedTask
    offered: list[str]
    hops: int
    folder: Path
    known: KnownLabels | None
    network: LogitsOf
    open: Callable[[int], AbstractContextManager[GraphPasses]]

    def prepared(self, names: Iterable[str], targets: NodeIds) -> dict[str, Component]:
        with self.open(self.hops) as around:
            everyone, logits = np.arange(around.graph.nodes, dtype=np.int32), None
            names = list(names)
            if SMOOTHED in names:
                logits = around.keep(self.network(everyone), len(everyone), self.task.outputs)
            source = ComponentSource(self.task, around, self.folder, self.known, logits)
            components = {name: source.component(name, targets) for name in names}
        del around, source
        release_memory()
        return components
