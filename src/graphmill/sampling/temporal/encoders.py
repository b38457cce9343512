"""Fits each table's encoder to its early rows, and lays an encoder out as arrays for the kernels."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import (
    NEVER,
    RECORDS,
    VECTORS,
    RecordLayout,
    Snapshot,
    TableFacts,
    VectorFacts,
    role_of,
)
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.sampling.temporal.facts import OUTLYING, Mask, TableEncoder
from graphmill.sampling.temporal.kernels import SLOTS
from graphmill.store.artifacts import Artifact

SAMPLE_CELLS, SAMPLE_ROWS = 1 << 22, 1 << 16
ENTITY_VALUES, OTHER_VALUES = 100, 16
"""This many of a category's commonest values get a column: in the entity's table, and in others."""
VECTOR_COLUMNS = 32
"""However wide a vector is, it weighs as much as this many numbers at most."""
MOST_GATES = 62
FEWEST_ROWS = 5
"""A value that fewer rows have gets no column."""


def _sample(file: RowFile, before: int) -> Array:
    """Return evenly spaced records from those dated before a time. Later rows have no say in which."""
    most, stride, seen = max(256, min(SAMPLE_ROWS, SAMPLE_CELLS // file.shape[1])), 1, 0
    sample = np.empty((0, file.shape[1]), np.int32)
    for _, words in file.scan():
        early = np.flatnonzero(words.view(np.int64)[:, 0] < before)
        while seen + len(early) > most * stride:
            sample, stride = sample[::2], 2 * stride
        sample = np.concatenate([sample, words[early[-seen % stride :: stride]]])
        seen += len(early)
    return sample


def _scaling(values: Array, is_gated: bool) -> tuple[float, float, bool] | None:
    """Return a column's center and scale, and whether it can be empty. A constant column has None."""
    known = values[np.isfinite(values)].astype(float)
    gaps = is_gated or len(known) < len(values)
    if not len(known) or (known.min() == known.max() and not gaps):
        return None
    low, center, high = np.quantile(known, [0.1, 0.5, 0.9])
    return float(center), float((high - low) / 2 or known.std() or 1), gaps


def _commonest(codes: Array, most: int) -> dict[int, float]:
    values, counts = np.unique(codes.view(np.uint32), return_counts=True)
    order = np.argsort(-counts, kind="stable")[:most]
    kept = (i for i in order if FEWEST_ROWS <= counts[i] < len(codes))
    return {int(values[i]): round(float(counts[i] / len(codes)), 4) for i in kept}


def _vector_scale(part: Artifact[VectorFacts], rows: Array) -> tuple[int, float]:
    width, file = part.facts["width"], RowFile(part / VECTORS)
    rows = rows[:: 1 + len(rows) * width // (SAMPLE_CELLS // 4)]
    packed = np.empty((len(rows), file.shape[1]), np.uint8)
    file.take(rows, packed)
    factors = packed.view(np.float32)[:, :1].astype(float)
    values = packed[:, 4:].view(part.facts["type"])[:, :width] * factors
    spreads = values.std(axis=0) if len(rows) else np.zeros(1)
    varied = spreads[spreads > 0]
    if not len(varied):
        return width, 1.0
    length = np.linalg.norm(varied.clip(max=OUTLYING * np.quantile(varied, 0.9)))
    return width, float(min(len(varied), VECTOR_COLUMNS) ** 0.5 / length)


def fit_encoder(
    snapshot: Snapshot,
    name: str,
    before: int,
    is_entity: bool,
    hidden: Collection[str],
    mask: Mask | None = None,
) -> TableEncoder:
    """Fit a table's encoder. It leaves out the `hidden` columns, and those that never vary."""
    table = snapshot.tables[name]
    mask = mask or {"left_out": [], "known_after": {}, "unlisted": [], "lag": 0}
    hidden, gates = {*hidden, *mask["left_out"]}, mask["known_after"]
    if len({*gates.values()}) > MOST_GATES:
        raise InputError(f"Table {name} has over {MOST_GATES} different values under known_after.")
    record, words = RecordLayout.of(table), _sample(RowFile(snapshot.rows(name) / RECORDS), before)
    most = ENTITY_VALUES if is_entity else OTHER_VALUES

    def shown(places: dict[str, int]) -> list[tuple[str, int]]:
        return [(column, word) for column, word in places.items() if column not in hidden]

    numbers = {
        column: _scaling(words[:, word].view(np.float32), column in gates)
        for column, word in shown(record.numbers)
    }
    categories = {
        column: _commonest(words[:, word], most) for column, word in shown(record.categories)
    }
    dated = (words.view(np.int64) != NEVER).any(axis=0)
    return {
        "timed": table["timed"],
        "numbers": {column: fitted for column, fitted in numbers.items() if fitted},
        "dates": [column for column, word in shown(record.dates) if dated[word // 2]],
        "categories": {column: list(fitted) for column, fitted in categories.items() if fitted},
        "shares": {
            column: list(fitted.values()) for column, fitted in categories.items() if fitted
        },
        "vectors": {
            column: _vector_scale(snapshot.vectors(name, column), words[:, record.row])
            for column, _ in shown(table["vectors"] | table["texts"])
            if role_of("vectors", name, column) in snapshot.parts
        },
        "known_after": gates,
        "lag": mask["lag"],
    }


@dataclass(frozen=True)
class Encoding:
    """An encoder for one table's records. The columns are in the order of `facts.spans_of`."""

    record: RecordLayout
    arguments: tuple[Any, ...]
    """These are the arguments of `add_records`, from `timed` to `slots`."""
    vectors: dict[str, tuple[int, int, float]]
    """Each column of vectors has its first column, its width and its factor."""
    gates: defaultdict[str, int]
    """A gate hides a cell until some date. Each column and link has its gate's number, or 0 for none."""

    @staticmethod
    def of(encoder: TableEncoder, table: TableFacts) -> "Encoding":
        record, at = RecordLayout.of(table), 1 + encoder["timed"]
        numbers, scaling, dates, vectors = [], [], [], {}
        stored = encoder.get("known_after", {})
        known_after = {name: (date, delay) for name, (date, delay) in stored.items()}
        distinct = list(dict.fromkeys(known_after.values()))
        gates = defaultdict(int, {x: 1 + distinct.index(each) for x, each in known_after.items()})
        openings = [(record.dates[gate] // 2 if gate else 0, delay) for gate, delay in distinct]
        categories = [(record.categories[name], gates[name]) for name in encoder["categories"]]
        for name, (center, scale, gaps) in encoder["numbers"].items():
            numbers.append((record.numbers[name], at, at + 1 if gaps else 0, gates[name]))
            scaling.append((center, 1 / max(scale, 1e-30)))
            at += 2 if gaps else 1
        for name in encoder["dates"]:
            dates.append((record.dates[name] // 2, at, gates[name]))
            at += 2
        slots = np.zeros((len(encoder["categories"]), SLOTS, 2), np.uint32)
        for cells, codes in zip(slots, encoder["categories"].values(), strict=True):
            for code in codes:
                slot = next(x % SLOTS for x in range(code, code + SLOTS) if not cells[x % SLOTS, 1])
                cells[slot], at = (code, at), at + 1
        for name, (width, gain) in encoder["vectors"].items():
            vectors[name], at = (at, width, gain), at + width
        arguments = (
            encoder["timed"],
            np.array(openings, np.int64).reshape(-1, 2),
            np.array(numbers, np.uint32).reshape(-1, 4),
            np.array(scaling, np.float32).reshape(-1, 2),
            np.array(dates, np.uint32).reshape(-1, 3),
            np.array(categories, np.uint32).reshape(-1, 2),
            slots,
        )
        return Encoding(record, arguments, vectors, gates)
