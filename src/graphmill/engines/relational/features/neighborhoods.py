"""Gives each row of a small graph, such as an atom of a molecule, a code for its neighborhood.

Two rows have the same code at depth d if their categories are the same, and so are the codes at depth
d - 1 of their neighbors. This is the Weisfeiler-Lehman refinement. It is used only where rows have no times.
"""

import numpy as np

from graphmill.engines.relational.features import kernels
from graphmill.engines.relational.features.reading import Reader, take
from graphmill.runtime.arrays import Array, NodeIds, offsets_of
from graphmill.runtime.kernels.jit import kernel, mix

DEPTH = 3
SMALL_INTEGERS = 128
"""A whole number below this may be a code, such as an atom's, and counts like a category."""


@kernel
def _hashed(records: Array, categories: Array, numbers: Array) -> Array:
    codes, floats = np.zeros(len(records), np.uint64), records.view(np.float32)
    for i in range(len(records)):
        for word in categories:
            codes[i] = mix(codes[i] + np.uint64(np.uint32(records[i, word])))
        for word in numbers:
            is_code = 0 <= floats[i, word] < SMALL_INTEGERS and floats[i, word] % 1 == 0
            codes[i] = mix(codes[i] + np.uint64(floats[i, word] + 1 if is_code else 0))
    return codes


@kernel
def _refined(codes: Array, owners: Array, neighbors: Array, kinds: Array) -> Array:
    """Hash each code with its neighbors', in any order. Edge e, of kinds[e], leads from owners[e]."""
    sums = codes.copy()
    for e in range(len(owners)):
        sums[owners[e]] += mix(mix(codes[neighbors[e]]) ^ kinds[e])
    for i in range(len(sums)):
        sums[i] = mix(sums[i])
    return sums


def _kinds(reader: Reader, table: str, records: Array) -> Array:
    layout, shown = reader.tables[table].layout, reader.tables[table].ungated
    words = (
        [at for name, at in each.items() if name in shown]
        for each in (layout.categories, layout.numbers)
    )
    return _hashed(records, *(np.array(each, np.int64) for each in words))


def _edges_of(reader: Reader, edges: str, rows: NodeIds) -> tuple[Array, NodeIds, Array]:
    """Return each edge's place among `rows`, its other end and its kind. Edges count in both directions."""
    links, found = reader.tables[edges].layout.links, []
    for link, other in (list(links), list(links)[::-1]):
        source, firsts, stops = reader.lists(edges, link, rows)
        records = take(source, kernels.spread_out(firsts, offsets_of(stops - firsts)))
        ends, places = records[:, links[other]], np.repeat(np.arange(len(rows)), stops - firsts)
        found.append(
            (places[ends >= 0], ends[ends >= 0], _kinds(reader, edges, records)[ends >= 0])
        )
    places, ends, kinds = map(np.concatenate, zip(*found, strict=True))
    return places, ends, kinds


def neighborhood_codes(reader: Reader, table: str, edges: str, rows: NodeIds) -> list[Array]:
    """Return the rows' codes as int32, at each depth from 1. `edges` is a table with two links to `table`."""
    reached = np.unique(rows)
    for _ in range(DEPTH):
        reached = np.union1d(reached, _edges_of(reader, edges, reached)[1])
    # The outermost rows lack some neighbors, but are too far away for that to reach `rows`.
    owners, ends, kinds = _edges_of(reader, edges, reached)
    neighbors = np.searchsorted(reached, ends).clip(max=len(reached) - 1)
    codes, found = _kinds(reader, table, reader.records(table, reached)), []
    for _ in range(DEPTH):
        codes = _refined(codes, owners, neighbors, kinds)
        found.append(codes[np.searchsorted(reached, rows)].astype(np.int32))
    return found
