"""A layer on many rows, in 16-bit fixed point, that never computes the values that dropout would discard.

The rows are dealt in turn into lanes, and a lane's rows share one dropout mask, so each lane is a
dense product with the kept units' weights alone. Every value is still dropped with the same
probability. A node's neighbors mostly lie in consecutive rows, and so get different masks.
"""

from itertools import pairwise

import numpy as np

from graphmill.engines.sage.kernels.masked import add_lane, backward_lane, forward_lane
from graphmill.engines.sage.plan import MASK_LANES
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.kernels.jit import for_kernel
from graphmill.runtime.threads import for_each
from graphmill.sampling.batch import Inputs

LANE_ROWS = 1024
"""Without masks, a lane is a run of this many rows or more, to repay rounding the weights."""


class MaskedLayer:
    """One step's masks, with the forward and backward products under them."""

    def __init__(
        self, inputs: Inputs, kept: list[NodeIds], places: list[range], scale: float = 1.0
    ) -> None:
        self._inputs, self.kept, self._places, self._scale = inputs, kept, places, scale

    @staticmethod
    def drawn(inputs: Inputs, units: int, dropout: float, key: int) -> "MaskedLayer":
        rng = np.random.default_rng(key)
        # Rounding at random keeps each unit with probability exactly 1 - dropout.
        counts = ((1 - dropout) * units + rng.random(MASK_LANES)).astype(int)
        kept = [np.sort(rng.permutation(units)[:count]).astype(np.int32) for count in counts]
        places = [range(lane, len(inputs.rows), MASK_LANES) for lane in range(MASK_LANES)]
        return MaskedLayer(inputs, kept, places, 1 / (1 - dropout))

    @staticmethod
    def whole(rows: Rows, units: int) -> "MaskedLayer":
        lanes = min(MASK_LANES, max(1, len(rows) // (2 * LANE_ROWS)) * 2)
        inputs = Inputs(rows, np.arange(len(rows), dtype=np.int32))
        places = [range(*ends) for ends in pairwise(np.arange(lanes + 1) * len(rows) // lanes)]
        return MaskedLayer(inputs, [np.arange(units, dtype=np.int32)] * lanes, places)

    def _lane(self, lane: int) -> tuple[Array, NodeIds, NodeIds]:
        (table, rows), span = self._inputs, self._places[lane]
        places = np.arange(span.start, span.stop, span.step, dtype=np.int32)
        return for_kernel(table), rows[places], places

    def forward(self, weight: Rows, bias: Rows | None, out: Rows, relu: bool = False) -> None:
        """out = dropout(inputs @ weight.T + bias), with any ReLU before the dropout."""
        shift = np.zeros(len(weight), np.float32) if bias is None else bias
        floor = 0.0 if relu else -np.inf

        def work(lane: int) -> None:
            forward_lane(*self._lane(lane), weight, self.kept[lane], shift, floor, self._scale, out)

        for_each(work, range(len(self.kept)))

    def backward(self, gradient: Rows, weight_out: Rows, bias_out: Rows) -> None:
        """Write the weight's and the bias's gradients, given that of the product before the ReLU."""
        parts = {}

        def work(lane: int) -> None:
            parts[lane] = backward_lane(*self._lane(lane), gradient, self.kept[lane])

        for_each(work, range(len(self.kept)))
        weight_out[:], bias_out[:] = 0, 0
        for lane, kept in enumerate(self.kept):  # in a fixed order, so that runs repeat
            add_lane(*parts[lane], kept, weight_out, bias_out)
