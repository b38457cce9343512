"""Numbers the steps of lists that have an order and no clock, and holds out each list's last ones."""

from graphmill.graph.pair_facts import FOLDS, PART, WEAK
from graphmill.graph.pair_lists import PairEntries
from graphmill.runtime.arrays import Array
from graphmill.runtime.kernels.jit import no_alloc_kernel

SPAN = 300
"""Ages are measured as if the training pairs spanned this many steps."""


@no_alloc_kernel
def number_steps(start: int, stop: int, lists: PairEntries, held: Array) -> None:
    """Replace each sorted list's times by its steps from 1, and give parts to the entries of training.

    The last steps go to the parts of `held`, the last first, and those before them to the folds. One step
    is always left to train on. A step whose pairs all weigh too little goes with the one before it.
    """
    for i in range(start, stop):
        low, high, step, counted, last, before = lists.offsets[i], lists.offsets[i + 1], 0, 0, 0, 0
        for at in range(low, high):
            step += at == low or lists.times[at] != before
            before, lists.times[at] = lists.times[at], step
            if not lists.tags[at] & (PART | WEAK) and last != step:
                counted, last = counted + 1, step
        taken, back, is_counted = min(len(held), max(0, counted - 1)), 0, False
        for at in range(high - 1, low - 1, -1):
            if is_counted and lists.times[at] != lists.times[at + 1]:
                back, is_counted = back + 1, False
            if not lists.tags[at] & PART:
                is_counted |= not lists.tags[at] & WEAK
                lists.tags[at] |= held[back] if back < taken else max(0, FOLDS - 1 - back + taken)
