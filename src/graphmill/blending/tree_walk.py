"""Evaluates trees that LightGBM has written as text, without loading LightGBM.

Its own prediction takes one row through one tree at a time, and waits at each branch that it guessed wrong.
Here a block of rows steps through a tree together, with no branches, which gives the same sums sooner.
"""

from dataclasses import dataclass

import numpy as np

from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import kernel
from graphmill.runtime.threads import over_ranges

BLOCK = 64
_DEFAULT_LEFT, _KNOWS_NAN = 2, 8
"""These are bits of a split's `decision_type`. A split that has seen no NaN reads it as 0."""


@kernel
def _walk(
    start: int,
    stop: int,
    rows: Rows,
    roots: Array,
    nodes: Array,
    limits: Array,
    values: Array,
    out: Array,
) -> None:
    """Add to out[i] the value of the leaf that rows[i] reaches in each tree.

    roots: (trees, 2) each one's first node and its column of `out`
    nodes: (N, 4) the column that each reads, and the next node if it is low, high or NaN
    A leaf leads to itself.
    """
    at = np.empty(BLOCK, np.uint32)
    for first in range(start, stop, BLOCK):
        count = min(BLOCK, stop - first)
        block = rows[first : first + count]
        for tree in range(len(roots)):
            at[:], moved = roots[tree, 0], 1
            while moved:
                moved = 0
                for i in range(count):
                    node = at[np.uintp(i)]
                    cell = block[np.uintp(i), nodes[node, 0]]
                    way = np.uintp(1 + (cell > limits[node]) + 2 * (cell != cell))
                    at[np.uintp(i)] = nodes[node, way]
                    moved |= nodes[node, way] ^ node
            for i in range(count):
                out[first + i, roots[tree, 1]] += values[at[i]]


def _fields(lines: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in lines.splitlines())


@dataclass(frozen=True)
class FlatTrees:
    roots: Array
    nodes: Array
    limits: Array
    values: Array
    outputs: int

    @staticmethod
    def of(texts: list[str]) -> "FlatTrees":
        """Read some boosters, whose outputs lie side by side."""
        roots, nodes, outputs = list[tuple[int, int]](), list[list[int]](), 0
        limits, values = list[float](), list[float]()
        for text in texts:
            head, *trees = map(_fields, text.partition("\nend of trees")[0].split("\nTree="))
            sets = int(head["num_tree_per_iteration"])
            for number, tree in enumerate(trees):
                names = "split_feature", "left_child", "right_child", "decision_type"
                splits = list(zip(*(map(int, tree[name].split()) for name in names), strict=True))
                first, own = len(nodes), list(map(float, tree["threshold"].split()))
                roots.append((first, outputs + number % sets))
                for (column, *children, kind), limit in zip(splits, own, strict=True):
                    low, high = (first + (x if x >= 0 else len(splits) + ~x) for x in children)
                    goes_low = kind & _DEFAULT_LEFT if kind & _KNOWS_NAN else limit >= 0
                    nodes.append([column, low, high, low if goes_low else high])
                leaves = list(map(float, tree["leaf_value"].split()))
                nodes += [[0, *[len(nodes) + at] * 3] for at in range(len(leaves))]
                limits += own + [0.0] * len(leaves)
                values += [0.0] * len(splits) + leaves
            outputs += sets
        tables = (
            np.array(roots, np.uint32).reshape(-1, 2),
            np.array(nodes, np.uint32).reshape(-1, 4),
        )
        return FlatTrees(*tables, np.array(limits), np.array(values), outputs)

    def __call__(self, rows: Rows) -> Array:
        out, rows = np.zeros((len(rows), self.outputs)), np.require(rows, np.float32, ["C", "W"])
        if len(self.nodes) and self.nodes[:, 0].max() >= rows.shape[1]:
            raise IndexError(f"the trees read more than {rows.shape[1]} columns")
        tables = self.roots, self.nodes, self.limits, self.values
        over_ranges(_walk, len(rows), 8 * len(self.roots), rows, *tables, out)
        return out
