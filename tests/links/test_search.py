import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphmill.runtime.arrays import offsets_of
from graphmill.search.building import unit_rows, write_index
from graphmill.search.index import Index
from graphmill.search.selection import keep_best, ordered, sort_best
from graphmill.store.store import Stage

ROUNDING = 3e-4


@given(
    st.lists(st.integers(-(2**31) + 1, 2**31 - 1) | st.integers(-2, 2), max_size=300),
    st.integers(1, 40),
    st.integers(0, 5),
)
def test_selection_keeps_what_a_stable_sort_does(values, wanted, slack):
    keys, ids = np.array(values, np.int32), np.arange(len(values), dtype=np.int32)
    expected = np.argsort(-keys.astype(int), kind="stable")[:wanted]
    count, bound = keep_best(keys, ids, len(values), wanted, slack)
    assert len(expected) <= count <= wanted + slack
    sort_best(keys, ids, count)
    assert ids[: len(expected)].tolist() == expected.tolist()
    assert all(values[i] >= bound for i in expected)


def test_floats_keep_their_order_as_integers():
    values = np.array([-np.inf, -3, -1e-30, 0, 1e-30, 0.5, 7, np.inf], np.float32)
    assert (np.diff([int(ordered(each)) for each in values]) > 0).all()


@given(st.integers(1, 2500), st.integers(1, 70), st.integers(1, 40), st.integers(1, 150))
def test_exact_search_equals_the_sorted_products(count, width, query_count, top):
    random = np.random.default_rng(count)
    rows, queries = (unit_rows(random.standard_normal((n, width))) for n in (count, query_count))
    biases = random.random(count, np.float32)
    barred = random.random((query_count, count)) < random.choice([0, 0.1, 1], (query_count, 1))
    known = offsets_of(barred.sum(axis=1)), np.nonzero(barred)[1].astype(np.int32)
    found, scores = Index.of_rows(rows, biases).search(queries, top, known)
    exact = np.where(barred, -np.inf, queries @ rows.T + biases)
    padded = np.pad(exact, ((0, 0), (0, top)), constant_values=-np.inf)
    np.testing.assert_allclose(scores, -np.sort(-padded)[:, :top], atol=ROUNDING)
    np.testing.assert_allclose(scores, np.take_along_axis(padded, found, 1), atol=ROUNDING)
    assert all(len(set(row[row >= 0])) == (row >= 0).sum() for row in found)


def stored_index(store, rows, queries, recall, memory):
    ids, biases = 3 * np.arange(len(rows), dtype=np.int32), np.zeros(len(rows), np.float32)

    def build(draft):
        return write_index(
            draft, lambda: np.array_split(rows, 7), ids, biases, (queries, None), recall, memory
        )

    return store.run(Stage("search-index", 1, (), [recall, memory], build))


@pytest.mark.parametrize(("recall", "memory"), [(0.8, 1 << 30), (0.97, 1 << 18)])
def test_an_index_has_the_recall_that_it_reports(store, recall, memory):
    random = np.random.default_rng(0)
    centers = random.standard_normal((40, 24))
    rows, tuning, queries = (
        unit_rows(random.permutation(centers.repeat(n, 0)) + random.normal(0, 0.7, (40 * n, 24)))
        for n in (250, 25, 25)
    )
    built = stored_index(store, rows, tuning, recall, memory)
    facts, exact = built.facts, 3 * np.argsort(-(queries @ rows.T))[:, :20]

    def found_share(probes):
        found = Index.open(built.path, probes).search(queries, 20)[0]
        return (found[:, :, None] == exact[:, None]).any(axis=1).mean()

    assert 0 < facts["probes"] < facts["lists"] / 4
    assert found_share(facts["probes"]) == pytest.approx(facts["recall"], abs=0.02)
    assert recall - 0.02 < facts["recall"] < 1 and found_share(0) > 0.995


def test_vectors_without_clusters_are_searched_exactly(store):
    rows = unit_rows(np.random.default_rng(0).standard_normal((3000, 128)))
    facts = stored_index(store, rows, rows[:200], 0.95, 1 << 30).facts
    assert (facts["probes"], facts["recall"]) == (0, 1)
