"""A first layer that never computes the values that dropout would discard.

The rows are dealt in turn into lanes, and a lane's rows share one dropout mask, so each lane is a
dense product with the kept units' weights alone. Every value is still dropped with the same
probability. A node's neighbors mostly lie in consecutive rows, and so get different masks.
"""

import numpy as np

from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.jit import for_kernel
from graphmill.runtime.threads import for_each
from graphmill.sage.batch import Inputs
from graphmill.sage.masked_kernels import backward_lane, forward_lane
from graphmill.sage.plan import MASK_LANES


class MaskedLayer:
    """One step's masks, with the forward and backward products under them."""

    def __init__(self, inputs: Inputs, units: int, dropout: float, key: int) -> None:
        self._inputs, self._scale = inputs, 1 / (1 - dropout)
        rng = np.random.default_rng(key)
        # Rounding at random keeps each unit with probability exactly 1 - dropout.
        counts = ((1 - dropout) * units + rng.random(MASK_LANES)).astype(int)
        self.kept = [np.sort(rng.permutation(units)[:count]).astype(np.uint32) for count in counts]

    def _lane(self, lane: int) -> tuple[Array, NodeIds, NodeIds]:
        table, rows = self._inputs
        places = np.arange(lane, len(rows), MASK_LANES, dtype=np.int32)
        return for_kernel(table), rows[places], places

    def forward(self, weight: Rows, bias: Rows, out: Rows) -> None:
        """out = dropout(relu(inputs @ weight.T + bias))"""

        def work(lane: int) -> None:
            forward_lane(*self._lane(lane), weight, bias, self.kept[lane], self._scale, out)

        for_each(work, range(MASK_LANES))

    def backward(self, gradient: Rows, weight_out: Rows, bias_out: Rows) -> None:
        """The weight's and the bias's gradients, from that of the product before the ReLU."""
        parts = {}

        def work(lane: int) -> None:
            parts[lane] = backward_lane(*self._lane(lane), gradient, self.kept[lane])

        for_each(work, range(MASK_LANES))
        weight_out[:], bias_out[:] = 0, 0
        for lane, kept in enumerate(self.kept):  # in a fixed order, so that runs repeat
            weight_out[kept] += parts[lane][:, :-1]
            bias_out[kept] += parts[lane][:, -1]
