"""Writes one short vector for each node: the principal components of its side's features and text."""

from collections.abc import Iterator
from pathlib import Path
from typing import Final

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter, write_rows
from graphmill.graph.snapshot import Snapshot
from graphmill.ingest.pairs.facts import ContentFacts
from graphmill.runtime.arrays import NodeIds, Rows
from graphmill.runtime.memory import MIB
from graphmill.sampling.temporal.encoders import fit_encoder
from graphmill.sampling.temporal.facts import TableEncoder, ViewFacts, Visit
from graphmill.sampling.temporal.sampler import TemporalSampler
from graphmill.search.building import unit_rows
from graphmill.search.index import Blocks
from graphmill.store.artifacts import Draft

SAMPLE_CELLS = 1 << 24
SPARSE = 0.5
"""If fewer of the cells are filled, rare columns are weighed up, as rare words are in a search."""
LONGEST = 3
"""The vectors' usual length is 1, and none is longer than this."""


def _directions(sample: Rows, width: int) -> Rows:
    """Return the main directions of centered rows, by a randomized singular value decomposition."""
    if sample.shape[1] > 2 * width + 16:
        basis = np.random.default_rng(0).standard_normal((sample.shape[1], width + 16), np.float32)
        for _ in range(3):
            basis = np.linalg.qr(sample.T @ (sample @ basis))[0]
    else:
        basis = np.eye(sample.shape[1], dtype=np.float32)
    reduced = sample @ basis
    variances, eigenvectors = np.linalg.eigh((reduced.T @ reduced).astype(float))
    kept = np.flatnonzero(variances > 1e-6 * max(variances[-1], 1e-6))[::-1][:width]
    return basis @ eigenvectors[:, kept].astype(np.float32)


def write_content(
    draft: Draft, name: str, rows: NodeIds, scratch: Path, blocks: Blocks, count: int, most: int
) -> ContentFacts:
    """Write the file `name` to `draft`, with a vector of at most `most` columns for each node.

    `blocks` yields the `count` rows of the side's table, and `rows` has each node's row in it, or -1.
    A node with -1 gets zeros. The table is read twice, and reduced.npy is left in `scratch`.
    If the sampled rows do not vary, no file is written and the returned width is 0.
    """
    drawn, seen = [], 0
    for block in blocks():
        stride = max(1, -(-count * block.shape[1] // SAMPLE_CELLS))
        drawn.append(block[-seen % stride :: stride].astype(np.float32))
        seen += len(block)
    sample = np.concatenate(drawn)
    del drawn
    filled = np.count_nonzero(sample, axis=0)
    rarity = np.log((1 + len(sample)) / (1 + filled), dtype=np.float32) + np.float32(1)
    is_sparse = filled.sum() < SPARSE * sample.size

    def weighed(block: Rows) -> Rows:
        return unit_rows(block * rarity) if is_sparse else block

    sample = weighed(sample)
    center = sample.mean(axis=0)
    sample = sample - center
    directions = _directions(sample, most)
    width = directions.shape[1]
    if not width:
        return {"width": 0}
    directions /= np.sqrt(np.square(sample @ directions).sum(axis=1).mean())
    del sample
    with RowWriter(scratch / "reduced.npy", np.float32, (width,)) as writer:
        for block in blocks():
            reduced = (weighed(block) - center) @ directions
            excess = np.linalg.norm(reduced / LONGEST, axis=1, keepdims=True).clip(min=1)
            writer.append(reduced / excess)
    file, step = RowFile(scratch / "reduced.npy"), max(1, 64 * MIB // (4 * width))

    def in_order() -> Iterator[Rows]:
        for at in range(0, len(rows), step):
            some = rows[at : at + step]
            out = np.zeros((len(some), width), np.float32)
            file.take(some[some >= 0], out, np.flatnonzero(some >= 0))
            yield out

    write_rows(draft, name, np.float32, (len(rows), width), in_order())
    return {"width": width}


def table_blocks(
    snapshot: Snapshot, table: str, late: dict[str, list[str]], before: int, memory: int
) -> Blocks:
    """Encode a database's table, beside the rows that its links lead to.

    Times and dates are left out, and so are each table's `late` columns and links.
    The encoders are fitted to rows dated earlier than `before`, and links are followed two deep.
    Each call of the result yields all the table's rows in order, in blocks, as of the snapshot's end.
    """
    encoders: dict[str, TableEncoder] = {}

    def visit(name: str, link: str, depth: int) -> Visit:
        """Return the sampler's tree of joins from the table `name` on, and fill in `encoders`."""
        encoder = fit_encoder(snapshot, name, before, True, late[name])
        encoders[name] = {**encoder, "timed": False, "dates": []}
        links = snapshot.tables[name]["links"] if depth < 2 else {}
        steps = [visit(links[step], step, depth + 1) for step in links if step not in late[name]]
        kind: Final = "join" if depth else "root"
        return {"kind": kind, "table": name, "link": link, "rows": [], "next": steps}

    view: ViewFacts = {"root": visit(table, "", 0), "encoders": encoders, "calendar": False}
    sampler, count = TemporalSampler(snapshot, view, memory), snapshot.tables[table]["rows"]

    def blocks() -> Iterator[Rows]:
        for at in range(0, count, 1 << 13):
            rows = np.arange(at, min(count, at + (1 << 13)), dtype=np.int32)
            yield sampler.sample(rows, np.full(len(rows), snapshot.end)).blocks[0]

    return blocks
