"""Orders the training nodes and cuts them into batches, at random or part by part."""

import numpy as np

from graphmill.runtime.arrays import NodeIds


def cut_batches(order: NodeIds, batch_size: int) -> list[NodeIds]:
    """Cut as few batches as `batch_size` allows, differing in size by one at most."""
    count = -(-len(order) // batch_size)
    return np.array_split(order.astype(np.int32), count) if count else []


def random_order(count: int, rng: np.random.Generator) -> NodeIds:
    return rng.permutation(count).astype(np.int32)


def partition_order(parts: NodeIds, parts_per_group: int, rng: np.random.Generator) -> NodeIds:
    """Order nodes part by part, with the groups, the parts in a group and the nodes in a part shuffled.

    parts: (T,) the part of each training node
    """
    shuffled = random_order(len(parts), rng)
    count = int(parts.max()) + 1
    group_rank = rng.permutation(count // parts_per_group + 1)[parts // parts_per_group]
    rank = group_rank * count + rng.permutation(count)[parts]
    return shuffled[np.argsort(rank[shuffled], kind="stable")]
