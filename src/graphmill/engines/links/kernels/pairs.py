"""Weighs and sums the entries of users' lists, scores their candidates, and picks the best."""

import numpy as np

from graphmill.engines.links.kernels.activity import ActivityFormat, weight_of
from graphmill.graph.pair_facts import WEAK
from graphmill.graph.pair_lists import PairEntries
from graphmill.runtime.arrays import NodeIds, Offsets, Rows
from graphmill.runtime.kernels.jit import (
    address_of,
    fast_sum_kernel,
    kernel,
    no_alloc_kernel,
    prefetch,
    prefetch_row,
    put_row,
)
from graphmill.runtime.kernels.searching import longest_list
from graphmill.search.selection import keep_best, ordered, sort_best

SUMMED = 512
"""A user's vector sums at most this many entries."""


@no_alloc_kernel
def weigh_entries(lists: PairEntries, form: ActivityFormat, out: Rows) -> None:
    """Write what each entry counts for in its user's vector: more if it is heavy, or among the latest."""
    for i in range(len(lists.offsets) - 1):
        rank = 0
        for at in range(lists.offsets[i + 1] - 1, lists.offsets[i] - 1, -1):
            out[at] = 0
            if not lists.tags[at] & WEAK and rank < SUMMED:
                out[at] = weight_of(lists, at, form) / (np.sqrt(1 + rank / 4) if form.timed else 1)
                rank += 1


@no_alloc_kernel
def sum_rows(
    start: int,
    stop: int,
    lists: PairEntries,
    weights: Rows,
    rows: Rows,
    lengths: Rows,
    out: Rows,
    totals: Rows,
) -> None:
    """Add to `out` each list's rows, times their weights and any `lengths`, and those factors to `totals`."""
    for i in range(start, stop):
        for at in range(lists.offsets[i], lists.offsets[i + 1]):
            later = lists.targets[min(at + 8, len(lists.targets) - 1)]
            prefetch_row(rows, later)
            prefetch(address_of(lengths, later))
            if weights[at]:
                item = np.uintp(lists.targets[at])
                factor = weights[at] * lengths[item] if len(lengths) else weights[at]
                totals[i] += factor
                for j in range(np.uintp(rows.shape[1])):
                    out[i, j] += factor * rows[item, j]


@fast_sum_kernel
def fill_products(offsets: Offsets, items: NodeIds, queries: Rows, rows: Rows, out: Rows) -> None:
    """out[pair] = the product of its user's query and its item's row."""
    last = offsets[-1] - 1
    for i in range(len(offsets) - 1):
        for at in range(offsets[i], offsets[i + 1]):
            prefetch_row(rows, items[min(at + 12, last)])
            item, total = np.uintp(items[at]), np.float32(0)
            for j in range(np.uintp(rows.shape[1])):
                total += queries[i, j] * rows[item, j]
            out[at] = total


@kernel
def pick_best(
    offsets: Offsets,
    items: NodeIds,
    scores: Rows,
    groups: NodeIds,
    most: int,
    found: NodeIds,
    best: Rows,
) -> None:
    """Fill each user's row of `found` with their best items in order, then -1, and of `best` with scores.

    If items have `groups`, a row gets at most `most` of each. The group -1 has no limit.
    """
    longest, top = longest_list(offsets), found.shape[1]
    keys, places, held = (
        np.empty(longest, np.int32),
        np.empty(longest, np.int32),
        np.empty(top, np.int32),
    )
    for i in range(len(found)):
        count, taken = offsets[i + 1] - offsets[i], 0
        for j in range(count):
            keys[j], places[j] = ordered(scores[offsets[i] + j]), j
        if len(groups):
            for j in range(count):
                keys[j] = ~keys[j]
            put_row(places, np.argsort(keys[:count], kind="mergesort"))
        else:
            count, _ = keep_best(keys, places, count, top, 0)
            sort_best(keys, places, count)
        for place in places[:count]:
            at = offsets[i] + place
            if taken == top:
                break
            held[taken], alike = groups[items[at]] if len(groups) else -1, 0
            for j in range(taken if held[taken] >= 0 else 0):
                alike += held[j] == held[taken]
            if held[taken] < 0 or alike < most:
                found[i, taken], best[i, taken], taken = items[at], scores[at], taken + 1
        found[i, taken:], best[i, taken:] = -1, -np.inf
