"""Decides which components a blend may try, and how much work trees may take. This loads no kernel."""

from dataclasses import dataclass

from graphmill.blending.facts import FAR, LABEL_TREES, LINEAR, NEAR, SMOOTHED, TREES
from graphmill.graph.defaults import FEW_LABELS, LARGE_GRAPH
from graphmill.runtime.memory import MIB

TREE_OUTPUTS = 32
"""With more classes or tags there are no trees."""
TREE_BYTES = 160 * MIB
"""LightGBM, with the libraries that it loads if they are installed, and a sample of rows."""
LEAST_VALID, LEAST_FOR_TREES = 50, 200
AVERAGED_WIDTH = 32
"""Trees also get the neighbors' mean of this many features at most."""
CHOSEN_WIDTH = 128
"""Trees with labels get this many of the features at most, and their neighbors' means."""
LEAST_ROUNDS, MOST_ROUNDS = 20, 300


def label_row_width(width: int, outputs: int) -> int:
    """Return how many columns the trees with labels get, given the number of features."""
    return 2 * min(width, CHOSEN_WIDTH) + 3 * outputs + 6


@dataclass(frozen=True)
class TreeWork:
    rows: int
    rounds: int

    @property
    def stopping_rows(self) -> int:
        return max(1000, self.rows // 4)

    @staticmethod
    def of(train: int, width: int, outputs: int) -> "TreeWork":
        """Sample the rows and limit the rounds, so that training takes a few seconds at most."""
        sets = outputs if outputs > 2 else 1
        rows = min(train, 1 << 16, max(500, (1 << 22) // width))
        affordable = (1 << 30) // (rows * width * sets)
        return TreeWork(rows, min(MOST_ROUNDS, max(LEAST_ROUNDS, affordable)))


@dataclass(frozen=True)
class BlendSizes:
    """The sizes of a dataset, which decide what a blend can afford."""

    nodes: int
    entries: int
    width: int
    outputs: int
    train: int
    stopping: int
    """This many validation nodes choose the epoch and fit the blend."""

    @property
    def hops(self) -> int:
        """Spread values for as many hops as a second or two allow, from two to eight."""
        return min(8, max(2, (1 << 28) // max(1, self.entries * max(self.outputs, 32))))

    @property
    def baseline_trees(self) -> TreeWork:
        return TreeWork.of(self.train, label_row_width(self.width, self.outputs), self.outputs)

    def component_trees(self, name: str) -> TreeWork:
        """The components' trees run on every node, so a large graph gets fewer."""
        work = TreeWork.of(self.train, self.width + 4, self.outputs)
        work = self.baseline_trees if name == LABEL_TREES else work
        sets = self.outputs if self.outputs > 2 else 1
        return TreeWork(work.rows, min(work.rounds, (1 << 30) // (self.nodes * sets)))

    def offered(self, has_room_for_trees: bool) -> list[str]:
        if self.stopping < LEAST_VALID:
            return []
        small, linked = self.nodes < LARGE_GRAPH, self.entries > 0
        has_trees = has_room_for_trees and self.outputs <= TREE_OUTPUTS
        has_trees &= self.train >= LEAST_FOR_TREES
        suits = {
            SMOOTHED: linked and small and self.nodes * self.outputs <= 1 << 22,
            LINEAR: small
            and self.train < FEW_LABELS
            and max(self.nodes * self.train, self.entries) <= 1 << 22
            and max(self.train * self.width, self.width * self.outputs) <= 1 << 22
            and self.nodes * self.outputs <= 1 << 22,
            TREES: has_trees and self.component_trees(TREES).rounds >= LEAST_ROUNDS,
            LABEL_TREES: has_trees
            and linked
            and self.component_trees(LABEL_TREES).rounds >= LEAST_ROUNDS
            and self.nodes * label_row_width(self.width, self.outputs) <= 1 << 30,
            NEAR: linked,
            FAR: linked,
        }
        return [name for name, is_offered in suits.items() if is_offered]
