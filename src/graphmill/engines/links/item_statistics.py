"""Computes and stores all that a model knows of the items: vectors, activity, and co-occurring items.

They come from the pairs of the parts that a mask makes visible. Nothing is stored for each user.
"""

from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path

import numpy as np

from graphmill.engines.links.kernels import activity, walks
from graphmill.engines.links.kernels.activity import ActivityFormat
from graphmill.engines.links.kernels.candidates import STARTS
from graphmill.engines.links.kernels.pairs import sum_rows, weigh_entries
from graphmill.engines.links.kernels.walks import Adjacency
from graphmill.engines.links.order_statistics import habits_of, transitions_of
from graphmill.engines.links.plan import TRANSITIONS, CandidateSettings
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.towers import Towers
from graphmill.graph.pair_facts import end_of, is_dated
from graphmill.graph.pair_lists import MappedArray, PairEntries, PairLists
from graphmill.graph.snapshot import NEVER
from graphmill.runtime.arrays import Array, NodeIds, Offsets, Rows, cut_evenly, offsets_of
from graphmill.runtime.threads import for_each, over_ranges, thread_count
from graphmill.search.building import row_lengths, unit_rows
from graphmill.store.artifacts import Draft

CHUNK = 1 << 15
FITTED_ROWS, RIDGE = 100_000, 3.0
CONTENT_PAIRS = 1.0
"""The vector that is predicted from a node's features weighs as much as this many of its pairs."""
FAR = 4
"""With shared ids, nodes are compared after one round of averaging over neighbors, and after this many."""
NO_LENGTHS = np.empty(0, np.float32)


def _no_rows(kind: type = np.float32) -> Array:
    return np.empty((0, 0), kind)


@dataclass(frozen=True)
class ItemStatistics:
    vectors: Rows
    """Each has length 1, or 0 if nothing is known of its item."""
    lengths: Rows
    """An item counts this much in its users' vectors."""
    content: Rows
    spread: Rows
    """With shared ids: (2, nodes, width), the vectors averaged over near and far neighbors."""
    spread_content: Rows
    activity: Rows
    walk_ids: NodeIds
    walk_weights: Rows
    onward_offsets: Offsets
    onward_ends: NodeIds
    eligible: Array
    """An item may be recommended if it has a pair, or a row in a table."""
    user_map: Rows
    """[a user's features, 1] @ user_map is the mean vector of users with such features."""
    next_ids: NodeIds = field(default_factory=partial(_no_rows, np.int32))
    next_weights: Rows = field(default_factory=_no_rows)
    habits: Rows = field(default_factory=_no_rows)
    sequence_vectors: Rows = field(default_factory=_no_rows)
    sequence_lengths: Rows = field(default_factory=NO_LENGTHS.copy)
    sequence_weights: Rows = field(default_factory=_no_rows)
    """These are empty unless the ranker reads transitions, rhythm, or a sequence model."""

    @property
    def unused(self) -> Array:
        """Return a mask of the items that have no pair."""
        return np.logical_not(self.activity.any(axis=1))

    def write(self, draft: Draft) -> None:
        for name in (each.name for each in fields(self)):
            np.save(draft / f"scene-{name}.npy", getattr(self, name))

    @staticmethod
    def open(folder: Path) -> "ItemStatistics":
        """Map the files, so that a few users cost a few reads."""
        files = {each.name: folder / f"scene-{each.name}.npy" for each in fields(ItemStatistics)}
        return ItemStatistics(
            **{x: MappedArray(file).rows for x, file in files.items() if file.exists()}
        )


def entry_weights(lists: PairEntries, form: ActivityFormat) -> Rows:
    """Return what each entry counts for in its user's vector."""
    weights = np.empty(len(lists.targets), np.float32)
    weigh_entries(lists, form, weights)
    return weights


def weighted_sums(
    lists: PairEntries, weights: Rows, rows: Rows, lengths: Rows = NO_LENGTHS
) -> tuple[Rows, Rows]:
    """Return each list's weighted sum of rows, and the sum of its weights."""
    count = len(lists.offsets) - 1
    out, totals = np.zeros((count, rows.shape[1]), np.float32), np.zeros(count, np.float32)
    cost = rows.shape[1] * len(weights) / max(1, count)
    over_ranges(sum_rows, count, cost, lists, weights, rows, lengths, out, totals)
    return out, totals


def with_ones(rows: Rows) -> Rows:
    return np.column_stack([rows, np.ones(len(rows), np.float32)])


def _ridge(inputs: Rows, outputs: Rows) -> Rows:
    inputs = with_ones(inputs).astype(float)
    square = inputs.T @ inputs + RIDGE * np.eye(inputs.shape[1])
    return np.linalg.solve(square, inputs.T @ outputs).astype(np.float32)


def _rows_to_fit(mask: Array) -> NodeIds:
    found = np.flatnonzero(mask).astype(np.int32)
    return found[:: 1 + len(found) // FITTED_ROWS]


def _longest_list(lengths: NodeIds, entries: int | None) -> int:
    """Return the most entries that each user may keep, for all together to stay within `entries`."""
    if entries is None:
        return STARTS
    longer = len(lengths) - np.cumsum(np.bincount(lengths.clip(max=STARTS), minlength=STARTS + 1))
    return max(2, int(np.searchsorted(np.cumsum(longer[:-1]), entries, "right")))


def _read_pairs(
    pairs: PairLists, mask: int, lengths: NodeIds, entries: int | None
) -> tuple[Rows, Adjacency]:
    """Return each item's activity, and each user's latest different items."""
    form, items = ActivityFormat.of(pairs.shape), pairs.shape["targets"]
    most = _longest_list(lengths, entries)
    rows, stamps = np.zeros((items, form.columns), np.float32), np.full(items, -1)
    ends = np.empty(lengths.clip(max=most).sum(), np.int32)
    graph = Adjacency(np.zeros(len(lengths) + 1, np.int64), ends)
    now = end_of(pairs.shape, mask)
    for users, lists in pairs.blocks(mask):
        both = (
            partial(activity.add_to_targets, lists, now, form, rows),
            partial(walks.distinct_latest, lists, most, stamps, int(users[0]), graph),
        )
        for_each(lambda work: work(), both)
    return rows, Adjacency(graph.offsets, graph.ends[: graph.offsets[-1]])


def _walks(graph: Adjacency, items: int, neighbors: int) -> tuple[NodeIds, Rows]:
    """Return each item's `neighbors` most co-occurring items, and the weights of the walks to them."""
    counts = np.zeros(items, np.int64)
    for at in range(0, len(graph.ends), 1 << 22):
        counts += np.bincount(graph.ends[at : at + (1 << 22)], minlength=items)
    users = Adjacency(offsets_of(counts), np.empty(len(graph.ends), np.int32))
    places, lanes = users.offsets.copy(), cut_evenly(users.offsets, thread_count())
    for_each(lambda lane: walks.fill_transpose(*lane, graph, places, users.ends), lanes)
    ids, weights = np.empty((items, neighbors), np.int32), np.empty((items, neighbors), np.float32)
    damping = (np.maximum(1, counts) ** -walks.END_POWER).astype(np.float32)
    cost = 16 * len(graph.ends) / items
    over_ranges(walks.count_walks, items, cost, graph, users, damping, ids, weights)
    return ids, weights


def _to_unit_length(means: Rows, common: Rows) -> Rows:
    """Bring means of unit vectors to length 1, and keep their part along the unit vector `common`.

    Averaging cancels what sets vectors apart, and leaves what they all share. Plain scaling would blow
    that up, and the result would be closer to every user than any vector that the ranker has seen.
    """
    along = (means @ common)[:, None]
    apart = unit_rows(means - along * common)
    return along * common + np.sqrt((1 - along**2).clip(0)) * apart  # type: ignore[no-any-return]


def _finish_vectors(towers: Towers, content: Rows, ids: NodeIds, weights: Rows) -> Rows:
    """Normalize the trained vectors in place, fill in the missing, and return their lengths as trained.

    An item that was not trained takes the mean of those that are chosen along with it. Each item's
    features then have a say, which shrinks as its pairs grow.
    """
    vectors, trained = towers.vectors, towers.counts > 0
    lengths = row_lengths(vectors)
    vectors *= (trained / np.maximum(lengths, np.float32(1e-20)))[:, None]
    usual = lengths[trained].mean(dtype=float) if trained.any() else 1
    lengths = np.where(trained, lengths, usual) / (usual if towers.network is None else 1)
    untrained = np.flatnonzero(~trained & (ids[:, 0] >= 0))
    common = unit_rows(vectors.sum(axis=0, dtype=float)[None].astype(np.float32))[0]
    for some in np.array_split(untrained, 1 + len(untrained) // CHUNK):
        offsets = np.arange(len(some) + 1) * ids.shape[1]
        reached = PairEntries.none()._replace(offsets=offsets, targets=ids[some].clip(0).ravel())
        shares = (weights[some] * trained[ids[some]]).ravel()
        sums, totals = weighted_sums(reached, shares, vectors)
        vectors[some] = _to_unit_length(sums / totals.clip(1e-20)[:, None], common)
    if content.shape[1]:
        fitted = _rows_to_fit(trained)
        to_vector = _ridge(content[fitted], vectors[fitted])
        for at in range(0, len(vectors), CHUNK):
            chunk, rows = vectors[at : at + CHUNK], content[at : at + CHUNK]
            chunk *= np.maximum(1, towers.counts[at : at + CHUNK, None], dtype=np.float32)
            has_content = rows.any(axis=1, keepdims=True)
            from_content = _to_unit_length(with_ones(rows) @ to_vector, common) * has_content
            chunk[:] = unit_rows(chunk + CONTENT_PAIRS * from_content)
    return lengths.astype(np.float32)


def _spread(graph: Adjacency, rows: Rows) -> Rows:
    """Return (2, nodes, width): the rows averaged over neighbors once, and FAR times."""
    out = np.zeros((2, *rows.shape), np.float32)
    for turn in range(FAR if rows.shape[1] else 0):
        previous, rows = rows, np.empty_like(rows)
        over_ranges(walks.spread_rows, len(rows), 8 * rows.shape[1], graph, previous, rows)
        out[min(turn, 1)] = unit_rows(rows)
    return out


def _user_map(
    problem: LinkProblem, pairs: PairLists, mask: int, active: Array, vectors: Rows, lengths: Rows
) -> Rows:
    """Fit the linear map from a user's features to their vector, which serves users with few pairs."""
    users = _rows_to_fit(active)
    lists = pairs.take(users, mask, None, 32)
    weights = entry_weights(lists, ActivityFormat.of(pairs.shape))
    user_vectors = unit_rows(weighted_sums(lists, weights, vectors, lengths)[0])
    path = problem.content.get("targets" if pairs.shape["shared"] else "sources")
    return _ridge(MappedArray(path).take(users) if path else user_vectors[:, :0], user_vectors)


def item_statistics_of(
    problem: LinkProblem, mask: int, towers: Towers, plan: CandidateSettings
) -> ItemStatistics:
    """Compute the statistics. They take over the towers' vectors, which are changed in place."""
    pairs, shape = PairLists(problem.pairs, problem.shape), problem.shape
    degrees, items = pairs.lengths(mask), shape["targets"]
    counted, graph = _read_pairs(pairs, mask, degrees, problem.walk_entries)
    ids, weights = _walks(graph, items, plan.neighbors)
    if not shape["shared"]:
        graph = Adjacency(np.zeros(1, np.int64), np.empty(0, np.int32))
    path = problem.content.get("targets")
    content = np.load(path) if path else np.empty((items, 0), np.float32)
    lengths = _finish_vectors(towers, content, ids, weights)
    of_order: dict[str, Array] = {}
    if plan.transitions:
        most, width = _longest_list(degrees, problem.walk_entries), min(TRANSITIONS, plan.neighbors)
        of_order["next_ids"], of_order["next_weights"] = transitions_of(
            pairs, mask, degrees, most, width
        )
    if plan.rhythm:
        of_order["habits"] = habits_of(pairs, mask)
    if (sequence := towers.sequence) and sequence.network is not None:
        of_order["sequence_lengths"] = _finish_vectors(sequence, content, ids, weights)
        of_order |= {"sequence_vectors": sequence.vectors, "sequence_weights": sequence.network[0]}
    for at in range(0, items, CHUNK):
        content[at : at + CHUNK] = unit_rows(content[at : at + CHUNK])
    spread = _spread(graph, towers.vectors if shape["shared"] else towers.vectors[:0, :0])
    spread_content = _spread(graph, content if shape["shared"] else content[:0, :0])
    is_past = is_dated(shape) and mask != shape["served"]
    listed = pairs.listed_from("targets") < (end_of(shape, mask) if is_past else NEVER)
    return ItemStatistics(
        vectors=towers.vectors,
        lengths=lengths,
        content=content,
        spread=spread,
        spread_content=spread_content,
        activity=counted,
        walk_ids=ids,
        walk_weights=weights,
        onward_offsets=graph.offsets,
        onward_ends=graph.ends,
        eligible=listed | counted.any(axis=1),
        user_map=_user_map(problem, pairs, mask, degrees > 0, towers.vectors, lengths),
        **of_order,
    )
