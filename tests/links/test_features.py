"""What is counted about a pair, against loops over the user's own table."""

from collections import Counter, defaultdict

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pairs import stored_pairs, tastes
from sklearn.metrics import ndcg_score

from graphmill import LinkOptions
from graphmill.engines.links.item_statistics import _walks
from graphmill.engines.links.kernels import activity, candidates, walks
from graphmill.engines.links.kernels.walks import END_POWER, START_POWER, USER_POWER, Adjacency
from graphmill.families.links.scoring import PairScoring
from graphmill.graph.pair_facts import EVERYTHING, SIDES
from graphmill.objectives.ranking import list_metrics, ndcg_by_chance, pair_metrics
from graphmill.runtime.arrays import offsets_of
from graphmill.runtime.memory import GIB, Budget
from graphmill.store.registry import find_version


def graph_of(matrix):
    return Adjacency(offsets_of(matrix.sum(axis=1)), np.nonzero(matrix)[1].astype(np.int32))


def plain_walks(matrix):
    users, items = (matrix.sum(axis=axis).clip(1).astype(float) for axis in (1, 0))
    weights = (
        (matrix.T * users**-USER_POWER) @ matrix * np.outer(items**-START_POWER, items**-END_POWER)
    )
    return weights * (1 - np.eye(len(items)))


@given(st.integers(1, 60), st.integers(2, 50), st.integers(1, 12))
def test_walks_are_the_largest_entries_of_the_normalized_product(users, items, neighbors):
    matrix = np.random.default_rng(users).random((users, items)) < 0.15
    ids, weights = _walks(graph_of(matrix), items, neighbors)
    expected = np.pad(plain_walks(matrix), ((0, 0), (0, neighbors)))
    np.testing.assert_allclose(weights, np.take_along_axis(expected, ids, 1), rtol=1e-5)
    np.testing.assert_allclose(np.sort(weights), np.sort(expected)[:, -neighbors:], rtol=1e-5)


def test_spreading_is_a_product_with_the_normalized_adjacency():
    random = np.random.default_rng(0)
    matrix, rows = np.triu(random.random((30, 30)) < 0.1, 1), random.random((30, 5), np.float32)
    matrix, out = matrix | matrix.T, np.empty_like(rows)
    walks.spread_rows(0, 30, graph_of(matrix), rows, out)
    scale = (1 + matrix.sum(axis=1)) ** -0.5
    np.testing.assert_allclose(
        out, (matrix + np.eye(30)) * np.outer(scale, scale) @ rows, rtol=1e-5
    )


def opened(store, result):
    return PairScoring.of(find_version(store, result["model"]), Budget(2 * GIB, 0))


def numbered(model, frame):
    return [model.side(side).numbers(frame[:, i]) for i, side in enumerate(SIDES)]


def assert_logs(pair_features, features, row, expected):
    floor = pair_features.rows.floors[row]
    wanted = [candidates.fast_log(np.float32(each + floor)) for each in expected]
    np.testing.assert_allclose(features[row], wanted, atol=2e-3, err_msg=f"row {row}")


def test_a_pair_of_nodes_is_described_by_its_common_neighbors_and_walks(train_links, store):
    random = np.random.default_rng(0)
    matrix = np.triu(random.random((50, 50)) < 0.12, 1)
    edges = pl.DataFrame(np.argwhere(matrix).astype(str), ["source", "target"])
    model = opened(store, train_links(edges, read=LinkOptions(holdout=0)))
    matrix = matrix | matrix.T
    pairs = np.argwhere(~np.eye(50, dtype=bool))
    pair_features = model.recommender().pair_features
    found = np.hstack([*pair_features.of_pairs(*numbered(model, pl.DataFrame(pairs.astype(str))))])
    degrees, steps, rows = matrix.sum(axis=1), plain_walks(matrix), pair_features.rows
    expected = {
        candidates.COMMON: matrix @ matrix.astype(int),
        candidates.ALLOCATED: matrix / degrees @ matrix,
        candidates.WALKS: matrix @ steps,
        candidates.BEST_WALK: (matrix[:, :, None] * steps).max(axis=1),
        candidates.WALK_COUNT: matrix.astype(int) @ (steps > 0),
        rows.pair: matrix,
        rows.source: np.outer(degrees, np.ones(50)),
        rows.target: np.outer(np.ones(50), degrees),
    }
    for row, values in expected.items():
        assert_logs(pair_features, found, row, values[tuple(pairs.T)])
    vectors = model.statistics.vectors[
        model.side("targets").numbers(pl.Series(np.arange(50).astype(str)))
    ]
    np.testing.assert_allclose(found[-4], (vectors @ vectors.T)[tuple(pairs.T)], atol=1e-5)


def test_a_pair_at_a_time_counts_only_what_came_before(train_links, store):
    frame = pl.concat([tastes(30, 24, 3, seed, timed=True) for seed in range(4)])
    result = train_links(frame)
    model, events = opened(store, result), stored_pairs(result)
    pair_features, history = model.recommender().pair_features, defaultdict(list)
    for source, target, _, time in events.rows():
        for key in ((source, target), source, target):
            history[key].append(time)
    pairs = events.sample(150, seed=0)
    found = np.hstack(
        [*pair_features.of_pairs(*numbered(model, pairs), pairs["time"].to_numpy(), EVERYTHING)]
    )
    rows, span = pair_features.rows, pair_features.shape["span"]
    keys = {
        rows.pair: pairs[:, :2].rows(),
        rows.source: pairs["source"],
        rows.target: pairs["target"],
    }
    for first, row_keys in keys.items():
        ages = [
            np.array([(now - x) / span for x in history[key] if x < now])
            for key, now in zip(row_keys, pairs["time"], strict=True)
        ]
        assert len(Counter(map(len, ages))) > 3
        assert_logs(pair_features, found, first, map(len, ages))
        for k, rate in enumerate(activity.RATES):
            assert_logs(
                pair_features, found, first + 1 + k, [np.exp(-x * rate).sum() for x in ages]
            )
        assert_logs(
            pair_features, found, first + 4, [1 / (x.min(initial=np.inf) + 1e-7) for x in ages]
        )


def test_the_metrics_of_a_list_are_as_worked_out_by_hand():
    hits = np.array([[0, 1, 0, 1, 1], [1, 1, 1, 1, 0], [0, 0, 0, 0, 0]], bool)
    found = list_metrics(hits, np.array([3, 9, 1]), 4)
    np.testing.assert_allclose(found["recall"], [2 / 3, 4 / 9, 0])
    np.testing.assert_allclose(found["map"], [(1 / 2 + 2 / 4) / 3, 1, 0])
    np.testing.assert_allclose(found["ndcg"], [ndcg_score(hits[:1], [[5, 4, 3, 2, 1]], k=4), 1, 0])


def test_chance_is_what_random_lists_score():
    random, wanted = np.random.default_rng(0), np.arange(200) % 7 + 1
    draws = (np.argsort(random.random((200, 300))) < wanted[:, None] for _ in range(300))
    scores = [list_metrics(hits, wanted, 20)["ndcg"].mean() for hits in draws]
    expected = ndcg_by_chance(wanted, np.full(200, 300), 20)
    assert expected == pytest.approx((np.mean(scores), np.std(scores)), rel=0.1)


def test_a_real_pair_that_ties_with_the_hundredth_random_one_is_no_hit():
    assert pair_metrics(np.array([100.0, 101.0]), np.arange(200.0))["hits@100"] == 0.5
    assert pair_metrics(np.ones(5), np.zeros(100))["hits@100"] is None
