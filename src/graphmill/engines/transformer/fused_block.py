"""Runs a block (the steps between two attentions) on all cores, with its weights laid out for the kernels."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch

from graphmill.engines.transformer.kernels.blocks import LINEAR, TokenBlock
from graphmill.engines.transformer.kernels.token_operations import NORM_ROWS, SPARE_ROWS, row_bytes
from graphmill.engines.transformer.kernels.tokens import GROUP, Program, run_block, run_block_back
from graphmill.runtime.arrays import Array, NodeIds, Rows, offsets_of
from graphmill.runtime.kernels.simd import STRIP
from graphmill.runtime.kernels.strips import aligned_zeros
from graphmill.runtime.threads import for_each, thread_count
from graphmill.training.adam import Tensors

Matrices = Sequence[torch.Tensor]


def flat_zeros(count: int) -> Array:
    return aligned_zeros(1, count)[0, :count]


def _to_strips(matrix: Rows) -> Array:
    padded = np.zeros((len(matrix), -(-matrix.shape[1] // STRIP) * STRIP), np.float32)
    padded[:, : matrix.shape[1]] = matrix
    return padded.reshape(len(matrix), -1, STRIP).swapaxes(0, 1).reshape(-1)


def from_strips(strips: Array, rows: int, width: int) -> torch.Tensor:
    cut = strips[: rows * -(-width // STRIP) * STRIP].reshape(-1, rows, STRIP)
    return torch.from_numpy(cut.swapaxes(0, 1).reshape(rows, -1)[:, :width])


def linear_strips(weight: Rows, bias: Array) -> Array:
    """Lay out a linear map's bias and transposed matrix in strips of columns, as the kernels read them."""
    spare = np.zeros((SPARE_ROWS, len(bias)), np.float32)
    return _to_strips(np.vstack([bias, weight.T, spare]))


def _laid_out(weight: Rows, bias: Array) -> Array:
    if weight.ndim == 1:
        return _to_strips(np.stack([bias, weight, np.ones_like(bias)]))
    return np.append(linear_strips(weight, bias), _to_strips(weight))


def pieces_of(count: int, hidden: int) -> list[slice]:
    """Cut tokens into pieces for threads. Each has its own weight gradients, so none may be short."""
    pieces = max(1, min(4 * thread_count(), count // (8 * hidden)))
    return [slice(*ends) for ends in pairwise(count * i // pieces for i in range(pieces + 1))]


def _pair(matrices: Matrices) -> tuple[Rows, Rows]:
    first, *others = (each.numpy() for each in matrices)
    return first, others[0] if others else np.empty((len(first), 0), np.float32)


class FusedBlock:
    def __init__(self, block: TokenBlock, weights: Tensors, hidden: int, key: int) -> None:
        self._block, self._hidden = block, hidden
        widths, pieces = [hidden, hidden], []
        for operation in block.operations:
            kinds = ("weight", "bias") if operation.weights else ()
            arrays = [weights[f"{operation.weights}.{kind}"].numpy() for kind in kinds]
            pieces.append(_laid_out(*arrays) if arrays else np.empty(0, np.float32))
            widths.append(len(arrays[1]) if arrays else widths[operation.source])
        starts = offsets_of(np.array([len(piece) for piece in pieces], np.int64))
        places = offsets_of(np.array([GROUP * row_bytes(width) for width in widths]))
        flat, self._scratch_size = flat_zeros(starts[-1]), 3 * int(places[-1]) // 4
        for start, piece in zip(starts, pieces, strict=False):
            flat[start : start + len(piece)] = piece
        table = [
            (operation.kind, operation.source, operation.other, 4 * start)
            for operation, start in zip(block.operations, starts, strict=False)
        ]
        self._program = Program(
            np.array(table, np.int64).reshape(-1, 4),
            np.array([operation.amount for operation in block.operations], float),
            np.column_stack([places[:-1], widths]),
            np.array(block.outputs),
            flat,
            np.uint64(key),
        )

    def _places(self, rows: Array) -> Array:
        """Return the rows' places in the output. Only the last block keeps just the rows asked for."""
        return rows if len(self._block.outputs) > 1 else np.arange(len(rows))

    def forward(self, rows: Array, ids: NodeIds, inputs: Matrices, outputs: Matrices) -> None:
        """Run the block on inputs[rows], and write the results to `outputs`."""
        program, places, ends = self._program, self._places(rows), (_pair(inputs), _pair(outputs))
        for_each(
            lambda span: run_block(
                program, rows[span], ids, *ends, places[span], flat_zeros(self._scratch_size)
            ),
            pieces_of(len(rows), self._hidden),
        )

    def backward(
        self, rows: Array, ids: NodeIds, inputs: Matrices, d_outputs: Matrices, d_inputs: Matrices
    ) -> Tensors:
        """Fill d_inputs[rows], and return the weights' gradients."""
        program = self._program
        places = self._places(rows)
        pieces = pieces_of(len(rows), self._hidden)
        ends = (_pair(inputs), _pair(d_outputs))
        sums = aligned_zeros(len(pieces), len(program.weights))

        def run(number: int) -> None:
            span, scratch = pieces[number], flat_zeros(self._scratch_size)
            of_piece = rows[span], ids, *ends, places[span]
            run_block_back(program, *of_piece, _pair(d_inputs), sums[number], scratch)

        for_each(run, range(len(pieces)))
        summed, gradients = sums.sum(axis=0), {}
        for i, operation in enumerate(self._block.operations):
            if operation.weights:
                before, width = program.places[[operation.source, i + 2], 1].tolist()
                count = 1 + before + SPARE_ROWS if operation.kind == LINEAR else NORM_ROWS
                found = from_strips(summed[program.operations[i, 3] // 4 :], count, width)
                gradients[f"{operation.weights}.bias"] = found[0]
                weight = found[1:-SPARE_ROWS].T if operation.kind == LINEAR else found[1]
                gradients[f"{operation.weights}.weight"] = weight
        return gradients
