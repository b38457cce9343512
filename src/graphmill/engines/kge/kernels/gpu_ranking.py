"""Ranks each query's answer among all candidates on a GPU, as `ranking.ranks_of` does on the CPU."""

import numpy as np
import torch
from torch.nn import functional

from graphmill.engines.kge.kernels.known import KnownAnswers
from graphmill.engines.kge.kernels.ranking import DIVERGED, Blocks
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.errors import InputError
from graphmill.runtime.gpu import device_of, using

QUERIES, CANDIDATES = 1024, 1 << 16
"""The most of each in one matrix of scores."""
TILE = 256
"""A product may round the columns beyond its last whole tile in another way than the rest."""


def _known_pairs(known: KnownAnswers) -> tuple[Array, Array]:
    """Return the query and the position of each known answer, by rising position."""
    lengths = known.spans[:, 1] - known.spans[:, 0]
    queries = np.repeat(np.arange(len(lengths)), lengths)
    shifts = known.spans[:, 1] - lengths.cumsum()
    positions = known.positions[np.arange(len(queries)) + shifts[queries]]
    order = np.argsort(positions)
    return queries[order], positions[order]


def ranks_of(gpu: Gpu, rows: Rows, answers: Rows, known: KnownAnswers, blocks: Blocks) -> Array:
    """Return each answer's rank. One product scores answers and candidates, so equal rows tie exactly."""
    device = device_of(gpu)
    known_queries, positions = _known_pairs(known)
    with using(gpu, exact=True):
        queries, answer_rows = (torch.from_numpy(each).to(device) for each in (rows, answers))
        half_steps, fault = queries.new_zeros(len(rows), dtype=torch.int64), queries.new_zeros(())
        pieces = (
            (position + at, block[at : at + CANDIDATES])
            for position, block in blocks
            for at in range(0, len(block), CANDIDATES)
        )
        for position, block in pieces:
            candidates = torch.from_numpy(block).to(device)
            span = slice(*np.searchsorted(positions, [position, position + len(block)]))
            for at in range(0, len(rows), QUERIES):
                some = slice(at, at + QUERIES)
                in_range = known_queries[span] // QUERIES == at // QUERIES
                both = torch.cat([candidates, answer_rows[some]])
                scores = queries[some] @ functional.pad(both, (0, 0, 0, -len(both) % TILE)).T
                fault += 0 * scores.sum()  # NaN if any score is not finite
                gaps = scores[:, : len(block)] - scores[:, len(block) :].diagonal()[:, None]
                gaps[known_queries[span][in_range] - at, positions[span][in_range] - position] = -1
                half_steps[some] += len(block) + gaps.sign_().sum(1).long()  # 2 above, 1 tied
        if fault.isnan():
            raise InputError(DIVERGED)
        return (1 + half_steps.double() / 2).cpu().numpy()
