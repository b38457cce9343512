from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from triples import all_scores

from graphmill import InputError, KgeConfig
from graphmill.engines.kge import buckets
from graphmill.engines.kge.evaluation import evaluate, filtered_ranks, rank_metrics
from graphmill.engines.kge.kernels.known import known_answers, nothing_known
from graphmill.engines.kge.kernels.ranking import best_of
from graphmill.engines.kge.plan import TableLayout, make_plan
from graphmill.engines.kge.tables import EmbeddingTables
from graphmill.runtime.memory import GIB, Budget

LAYOUT = TableLayout(entities=203, relations=3, p=1, q=1, width=9)


def model(folder, draw):
    """Tables of `draw(shape)`, and 400 distinct triples."""
    for name, shape in (("entities", (203, 9)), ("relations", (6, 9))):
        np.save(folder / f"{name}.npy", draw(shape).astype(np.float32))
    np.save(folder / "gates.npy", np.ones((1, 2), np.float32))
    triples = np.random.default_rng(0).integers([20, 3, 203], size=(400, 3), dtype=np.int32)
    triples = np.unique(triples, axis=0)
    np.save(folder / "triples.npy", triples)
    return EmbeddingTables(folder, LAYOUT), triples, [folder / "triples.npy"]


@pytest.mark.parametrize("memory", [1 << 30, 3000])
def test_ranks_equal_plain_counting_with_ties_and_in_little_memory(tmp_path, memory):
    tables, triples, files = model(
        tmp_path, lambda shape: np.random.default_rng(1).integers(-1, 2, shape)
    )
    ranks = filtered_ranks(tables, triples[::3], files, memory)
    known = set(map(tuple, triples.tolist()))
    for (h, r, t), found in zip(triples[::3].tolist(), ranks, strict=True):
        tails, heads = all_scores(tmp_path, 1, [h, t], [2 * r, 2 * r + 1]).numpy()
        rivals = (
            tails[[(h, r, e) not in known for e in range(203)]] - tails[t],
            heads[[(e, r, t) not in known for e in range(203)]] - heads[h],
        )
        assert found.tolist() == [1 + (each > 0).sum() + (each == 0).sum() / 2 for each in rivals]
    assert (ranks % 1).any()


def test_a_constant_model_scores_at_chance(tmp_path):
    tables, _, files = model(tmp_path, lambda shape: np.full(shape, 0.37))
    metrics = rank_metrics(evaluate(tables, files[0], 10**6, files, 1 << 30)[0])
    assert metrics["mrr"] == pytest.approx(2 / 203, rel=0.03)
    assert metrics["hits@10"] == 0


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e30])
def test_a_score_that_is_not_finite_is_an_error(tmp_path, value):
    tables, triples, files = model(tmp_path, lambda shape: np.full(shape, value))
    with pytest.raises(InputError, match="diverged"):
        filtered_ranks(tables, triples, files, 1 << 30)


@given(st.integers(1, 150), st.integers(1, 70), st.integers(1, 12), st.integers(1, 200))
def test_the_best_equal_a_sort_however_the_blocks_are_cut(entities, count, top, step):
    rng = np.random.default_rng(entities)
    table, queries = (
        rng.integers(-3, 4, (rows, 5)).astype(np.float32) for rows in (entities, count)
    )
    blocks = ((at, table[at : at + step]) for at in range(0, entities, step))
    scores, found = best_of(queries, nothing_known(count), blocks, top)
    order = np.argsort(-queries @ table.T, axis=1, kind="stable")[:, :top]
    assert (found[:, :entities] == order).all()
    assert (found[:, entities:] == -1).all()
    assert (scores[:, :entities] == np.take_along_axis(queries @ table.T, order, 1)).all()


def test_known_answers_stay_within_their_memory(tmp_path):
    _, triples, files = model(tmp_path, np.ones)
    pieces = list(known_answers(files, triples[:, 0], 2 * triples[:, 1], lambda ids: ids, 2400))
    assert len(pieces) > 3
    assert max(len(known.positions) for _, known in pieces) <= 100


@given(st.integers(1, 20), st.integers(2, 8), st.integers(0, 5))
def test_an_epoch_takes_every_triple_once_while_both_its_partitions_are_in_memory(
    count, resident, seed
):
    rng, resident = np.random.default_rng(seed), min(resident, count)
    offsets = np.append(0, rng.integers(30, size=count**2).cumsum())
    taken = []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(buckets, "WINDOW", 50)
        for loaded, windows in buckets.plan_epoch(offsets, count, resident, rng):
            assert len(set(loaded)) == resident
            for head, tail, start, stop in (piece for window in windows for piece in window):
                assert {head, tail} <= set(loaded)
                bucket = head * count + tail
                assert offsets[bucket] <= start <= stop <= offsets[bucket + 1]
                taken += range(start, stop)
    assert sorted(taken) == list(range(offsets[-1]))


def test_the_order_swaps_little_more_than_the_least_possible():
    sets = [set(each) for each in buckets.visiting_order(list(range(32)), 8)]
    assert {pair for each in sets for pair in combinations(sorted(each), 2)} == set(
        combinations(range(32), 2)
    )
    swaps = sum(len(sets[i + 1] - sets[i]) for i in range(len(sets) - 1))
    assert swaps <= 1.2 * (32 * 31 / 2 - 8 * 7 / 2) / 7  # a swap brings seven new pairs at most


def test_partitions_follow_the_budget_and_a_refusal_names_one_that_works():
    def plan(size):
        return make_plan(KgeConfig(), 20_000_000, 50, 10**8, 1, Budget(size, 0))

    assert plan(8 * GIB).layout.partitions == 1
    assert plan(GIB).layout.partitions > plan(2 * GIB).layout.partitions > 1
    with pytest.raises(InputError, match=r"Pass --memory (\d+)MiB") as refusal:
        plan(1 << 20)
    least = int(str(refusal.value).split("Pass --memory ")[1].split("MiB")[0]) << 20
    assert plan(least).training_bytes <= least
