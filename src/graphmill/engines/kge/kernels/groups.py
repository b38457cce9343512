"""Builds a group's queries, and writes their gradients to the batch's `Gradients`, for both loss kernels.

A group meets most of its relations many times, so it sums each one's gradients in a single row.
"""

from typing import NamedTuple

import numpy as np

from graphmill.engines.kge.kernels.batch import Gradients, LossSettings, Weights, clear, sizes_of
from graphmill.engines.kge.kernels.clifford import (
    add_n3_gradient,
    add_query_gradient,
    drop,
    make_query,
)
from graphmill.engines.kge.kernels.early_updates import EarlyUpdates
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import address_of, inline, mix

RECENT = 512


class LossBatch(NamedTuple):
    triples: NodeIds
    """(N, 3), with entities as rows in memory."""
    key: np.uint64
    weights: Weights
    settings: LossSettings
    early: EarlyUpdates
    out: Gradients


class Group(NamedTuple):
    number: int
    stream: np.uint64
    components: int
    copies: int
    recent: NodeIds
    """RECENT slots that map a relation to its gradient row, then the count of rows, then each row's uses."""
    weights: Weights
    settings: LossSettings
    out: Gradients


def make_recent(group_size: int) -> NodeIds:
    return np.zeros(RECENT + 1 + 2 * group_size, np.int32)


@inline
def begin_group(batch: LossBatch, number: int, recent: NodeIds) -> Group:
    """Clear what a group adds up: its relations' rows, its gates' gradients and its loss."""
    _, key, weights, settings, _, out = batch
    out.relation_ids[number] = -1
    out.gates[number], out.losses[number], recent[:] = 0, 0, 0
    components, copies, _ = sizes_of(weights)
    stream = mix(key + np.uint64(number))
    return Group(number, stream, components, copies, recent, weights, settings, out)


@inline
def apply_dropout(group: Group, query: int, row: Array) -> None:
    """Apply the mask of the group's query number `query` to that query, or to its gradient."""
    if group.settings.dropout:
        key, rate = mix(group.stream ^ mix(query)), group.settings.dropout
        drop(row, group.components, group.copies, group.weights.first_copy, rate, key)


@inline
def write_query(group: Group, query: int, source: int, relation: int, row: Array) -> float:
    """Write a query to `row`, with dropout, and return its bias. `relation` is a row's number."""
    address, algebra = address_of(group.weights.relations, relation), group.weights.algebra
    bias = make_query(source, address, algebra, group.components, group.copies, address_of(row, 0))
    apply_dropout(group, query, row)
    return bias


@inline
def _relation_gradient(group: Group, relation: int) -> int:
    """Return the address of the group's gradient row for a relation: a recent one, or else a new one."""
    ids, rows, recent = group.out.relation_ids, group.out.relations, group.recent
    first, row = group.number * ids.shape[1], recent[relation & (RECENT - 1)]
    if ids[group.number, row] != relation:
        row = recent[relation & (RECENT - 1)] = recent[RECENT]
        ids[group.number, row], recent[RECENT] = relation, row + 1
        clear(address_of(rows, first + row), group.components * group.copies)
    recent[RECENT + 1 + row] += 1
    return address_of(rows, first + row)


@inline
def backpropagate_query(
    group: Group, source: int, relation: int, d_query: int, d_bias: float, d_source: int
) -> None:
    """Add to the gradients of a query's source, relation and gates. `relation` is a row's number."""
    row, algebra = address_of(group.weights.relations, relation), group.weights.algebra
    d_gates = address_of(group.out.gates, group.number) if group.settings.learn_gates else 0
    targets = d_source, _relation_gradient(group, relation), d_gates
    add_query_gradient(
        source, row, algebra, group.components, group.copies, d_query, d_bias, targets
    )


@inline
def penalize_relations(group: Group) -> None:
    """Add the N3 penalty's gradient to each of the group's relations, once for each use."""
    ids, recent = group.out.relation_ids, group.recent
    for row in range(recent[RECENT]):
        relation = address_of(group.weights.relations, ids[group.number, row])
        gradient = address_of(group.out.relations, group.number * ids.shape[1] + row)
        weight = group.settings.n3 * recent[RECENT + 1 + row]
        add_n3_gradient(relation, group.components, group.copies, weight, gradient)
