from collections import Counter
from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from graphs import disk_graph, lists_of, planted

from graphmill.graph.csr import NEIGHBORS, OFFSETS, Graph
from graphmill.graph.fennel import PART
from graphmill.graph.layout import ORDER
from graphmill.runtime.arrays import offsets_of
from graphmill.sampling.batch import Batch
from graphmill.sampling.history import HistorySchedule
from graphmill.sampling.neighbor_cache import NeighborLists, write_neighbor_cache
from graphmill.sampling.plan import CacheRoom, Sampling
from graphmill.sampling.profile import split_cache
from graphmill.sampling.sampler import Sampler, draw_places
from graphmill.sampling.seeds import cut_batches, partition_order
from graphmill.store.artifacts import Artifact, Draft

SAMPLING = Sampling((3, 3, 2), False, 1000, "random", True, 0, 0)


def sample(graph, seeds, sampling=SAMPLING, cache=None, capacity=1 << 30, step=0, history=None):
    lists = NeighborLists(graph, cache or graph.neighbors.path.parent, capacity)
    seeds, names = np.asarray(seeds, np.int32), np.arange(graph.nodes, dtype=np.int32)
    batches = Sampler(lists, names, sampling).sample_all([(seeds, seeds, (0, step))], history)
    return next(batches), lists


def drawn(batch, block):
    """Each output row's neighbors as node ids, for a batch without history."""
    ids = block.neighbors if block is batch.outer else batch.nodes[block.neighbors]
    return [each.tolist() for each in np.split(ids, block.offsets[1:-1])]


def test_every_subset_is_equally_likely():
    count = 70_000
    degrees, out = np.full(count, 7), np.empty(3 * count, np.int32)
    draw_places(
        0,
        count,
        np.arange(count, dtype=np.int32),
        degrees,
        offsets_of(np.full(count, 3)),
        np.uint64(5),
        out,
    )
    seen = Counter(map(tuple, np.sort(out.reshape(-1, 3)).tolist()))
    assert set(seen) == set(combinations(range(7), 3))
    chi_square = sum((each - 2000) ** 2 / 2000 for each in seen.values())
    assert chi_square < 65.2  # the 99.9th percentile for 34 degrees of freedom


@pytest.mark.parametrize("reuse", [True, False])
def test_each_hop_draws_distinct_true_neighbors(tmp_path, reuse):
    graph = disk_graph(tmp_path, planted().edges, 310)
    seeds = [305, *range(40)]
    batch, _ = sample(graph, seeds, replace(SAMPLING, reuse_neighbors=reuse))
    lists = lists_of(graph)
    assert batch.nodes[:41].tolist() == seeds
    assert len(set(batch.nodes)) == len(batch.nodes)
    for block, fanout in zip([batch.outer, *batch.blocks], (2, 3, 3), strict=True):
        for node, neighbors in zip(batch.nodes, drawn(batch, block), strict=False):
            assert len(set(neighbors)) == len(neighbors) == min(fanout, len(lists[node]))
            assert set(neighbors) <= set(lists[node])
    assert (drawn(batch, batch.blocks[0])[:41] == drawn(batch, batch.blocks[1])) == reuse
    np.testing.assert_array_equal(Batch.unflatten(batch.flatten()).flatten(), batch.flatten())


def test_threads_and_the_neighbor_cache_change_no_sample(tmp_path, monkeypatch):
    graph = disk_graph(tmp_path, planted(20_000).edges, 20_000)
    np.save(tmp_path / PART, np.arange(20_000, dtype=np.int32) // 50)
    np.save(tmp_path / ORDER, np.arange(20_000, dtype=np.int32))
    (ranked := tmp_path / "ranked").mkdir()
    here = Artifact("", "", tmp_path, {"cut": 0.5})
    write_neighbor_cache(here, here, 200_000, Draft(ranked))
    assert sum(each.stat().st_size for each in ranked.iterdir()) < 200_000 + 4224

    results, rates = [], []
    for threads, cache, capacity in (
        ("1", None, 1 << 30),
        ("5", None, 0),
        ("2", None, 300_000),
        ("3", ranked, 200_000),
        ("2", ranked, 4 * graph.entries),
    ):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        batch, lists = sample(graph, range(0, 20_000, 4), cache=cache, capacity=capacity)
        results.append(batch.flatten())
        rates.append(lists.hits / lists.requests)
    assert all(np.array_equal(results[0], each) for each in results)
    assert [*rates[:2], rates[4]] == [1, 0, 1]
    assert all(0.1 < rate < 0.9 for rate in rates[2:4])


def test_a_window_of_batches_equals_one_at_a_time_and_reads_less(tmp_path):
    graph, nodes = (
        disk_graph(tmp_path, planted(20_000).edges, 20_000),
        np.arange(20_000, dtype=np.int32),
    )
    window = [
        (seeds, seeds, (0, step)) for step, seeds in enumerate(nodes.reshape(-1, 50).T[:10].copy())
    ]
    found, read = [], []
    for room in (1 << 30, 0, 100_000):
        sampler = Sampler(NeighborLists(graph, tmp_path, 50_000), nodes, SAMPLING, room)
        history, before = HistorySchedule(nodes[::2].copy(), 3), graph.neighbors.bytes_read
        batches = list(sampler.sample_all(window, history))
        assert len(batches[-1].read_slots)
        found.append(np.concatenate([batch.flatten() for batch in batches]))
        read.append(graph.neighbors.bytes_read - before)
    assert all(np.array_equal(found[0], each) for each in found)
    assert read[0] < read[1] / 5


def test_a_list_past_offset_2_31_is_read_rightly(tmp_path):
    far = 2**31 + 12_345
    neighbors = np.lib.format.open_memmap(
        tmp_path / NEIGHBORS, "w+", np.int32, (far + 2,)
    )  # sparse
    neighbors[far:] = 2, 3
    neighbors.flush()
    np.save(tmp_path / OFFSETS, np.array([0, far, far + 2, far + 2, far + 2]))
    graph = Graph(tmp_path)
    batch, _ = sample(graph, [0, 1], replace(SAMPLING, fanouts=(3,)), capacity=1000)
    assert drawn(batch, batch.outer) == [[0, 0, 0], [2, 3]]
    assert graph.lists(np.array([1], np.int32))[1].tolist() == [2, 3]


def test_history_is_read_only_while_fresh_and_prunes_what_it_serves(tmp_path):
    graph = disk_graph(tmp_path, planted().edges, 300)
    everything = replace(SAMPLING, fanouts=(-1, -1), neighbor_means=True)
    members = np.arange(0, 300, 2, dtype=np.int32)
    history, lists = HistorySchedule(members, 2), lists_of(graph)
    batches = [
        sample(graph, [0, 2], everything, step=step, history=history)[0] for step in range(5)
    ]
    served = sorted({v for v in lists[0] + lists[2] if v % 2 == 0} - {0, 2})
    assert [sorted(members[batch.read_slots]) for batch in batches] == [
        [],
        served,
        served,
        [],
        served,
    ]
    for batch in batches:
        np.testing.assert_array_equal(batch.nodes[batch.write_rows], members[batch.write_slots])
        computed = batch.nodes[: len(batch.blocks[0].offsets) - 1].tolist()
        inputs = np.array(computed + members[batch.read_slots].tolist())
        assert inputs[batch.blocks[1].neighbors].tolist() == lists[0] + lists[2]
        assert set(batch.nodes) == set(computed).union(*(lists[v] for v in computed))
    assert len(batches[1].nodes) < len(batches[0].nodes)


def test_partition_batches_are_balanced_and_keep_parts_together():
    parts = np.random.default_rng(0).integers(60, size=1003).astype(np.int32)
    order = partition_order(parts, 10, np.random.default_rng(1))
    batches = cut_batches(order, 100)
    assert sorted(np.concatenate(batches)) == list(range(1003))
    assert {len(each) for each in batches} == {91, 92}
    assert np.count_nonzero(np.diff(parts[order])) == 59
    assert np.count_nonzero(np.diff(parts[order] // 10)) == 5


@pytest.mark.parametrize(
    ("worth", "alpha", "hot", "members"),
    [(100, None, [0, 1, 2], [8, 9]), (0.01, None, [0, 1, 2, 3], []), (100, 0.0, [0, 1, 2, 3], [])],
)
def test_alpha_goes_where_it_saves_most(worth, alpha, hot, members):
    uses, reads = np.arange(10.0, 0, -1), np.array([0] * 8 + [worth] * 2)
    chosen = split_cache(
        uses, reads, CacheRoom(total=400, row_bytes=100, embedding_bytes=50, alpha=alpha)
    )
    assert [each.tolist() for each in chosen] == [hot, members]
