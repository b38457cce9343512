"""Writes a column of vectors for the temporal sampler: each row is a float32 scale, then scaled values."""

from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import write_rows
from graphmill.graph.snapshot import VECTORS, VectorFacts
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Artifact, Draft


class VectorPiece(NamedTuple):
    key: str
    """This is a hash of all that decides its vectors."""
    blocks: Callable[[], Iterable[Array]]
    """It gives at least one block. A row of NaN has no vector, and becomes zeros."""


def packed_vectors(values: Array, kind: str) -> Array:
    size = 4 + -(-values.shape[1] * np.dtype(kind).itemsize // 4) * 4
    values = np.nan_to_num(values.astype(np.float32))
    factors = np.abs(values).max(axis=1, keepdims=True) / (127 if kind == "int8" else 1)
    np.divide(values, factors, out=values, where=factors > 0)
    small = (np.rint(values) if kind == "int8" else values).astype(kind).view(np.uint8)
    packed = np.zeros((len(values), size), np.uint8)
    packed[:, :4], packed[:, 4 : 4 + small.shape[1]] = factors.view(np.uint8), small
    return packed


def write_vectors(
    draft: Draft,
    pieces: list[VectorPiece],
    rows: int,
    kind: str,
    earlier: list[Artifact[VectorFacts]],
) -> VectorFacts:
    """Write a column's pieces. One that an `earlier` column has is copied, and not computed."""
    facts: VectorFacts = {"width": 0, "type": kind, "pieces": []}
    stored = dict[str, tuple[Artifact[VectorFacts], int, int]]()
    for column in (each for each in earlier if each.facts["type"] == kind):
        end = 0
        for key, count in column.facts.get("pieces", []):
            stored[key] = column, end, end + count
            end += count

    def blocks_of(piece: VectorPiece) -> Iterator[Array]:
        if piece.key not in stored:
            for values in piece.blocks():
                facts["width"] = values.shape[1]
                yield packed_vectors(values, kind)
            return
        column, start, stop = stored[piece.key]
        facts["width"], file = column.facts["width"], RowFile(column / VECTORS)
        for at in range(start, stop, file.chunk_rows):
            yield file.read(at, min(stop, at + file.chunk_rows))

    def blocks() -> Iterator[Array]:
        for piece in pieces:
            count = 0
            for block in blocks_of(piece):
                count += len(block)
                yield block
            facts["pieces"].append((piece.key, count))

    packed = blocks()
    first = next(packed)
    write_rows(draft, VECTORS, np.uint8, (rows, first.shape[1]), chain([first], packed))
    return facts
