import numpy as np
import pytest
from graphs import disk_graph, edge_artifact, lists_of, neighbor_sets, planted
from hypothesis import given
from hypothesis import strategies as st

from graphmill.graph import aggregate, column_means, csr
from graphmill.graph.aggregate import neighbor_means
from graphmill.graph.csr import Graph
from graphmill.graph.csr_build import build_graph
from graphmill.graph.features import DiskFeatures, MemoryFeatures
from graphmill.graph.fennel import PART, write_partition
from graphmill.graph.layout import ORDER, reordered, write_layout
from graphmill.runtime.kernels.radix import sorting
from graphmill.store.artifacts import Artifact, Draft


@st.composite
def graphs(draw):
    nodes = draw(st.integers(1, 60))
    end = st.integers(0, nodes - 1)
    return nodes, np.array(draw(st.lists(st.tuples(end, end), max_size=300)), np.int32).reshape(
        -1, 2
    )


def partition(folder, edges, parts):
    facts = write_partition(edges, parts, Draft(folder))
    return Artifact("partition", "", folder, facts), np.load(folder / PART)


@given(graphs(), st.booleans(), st.sampled_from([50, 1 << 20]))
def test_built_lists_are_the_sorted_distinct_neighbors(tmp_path_factory, graph, directed, memory):
    (nodes, edges), folder = graph, tmp_path_factory.mktemp("graph")
    counts = build_graph(np.array_split(edges, 3), nodes, directed, folder, folder, memory)
    assert lists_of(Graph(folder)) == [
        sorted(each) for each in neighbor_sets(edges, nodes, directed)
    ]
    distinct = {tuple(edge if directed else sorted(edge)) for edge in edges.tolist()}
    assert (counts.distinct, counts.self_loops) == (len(distinct), sum(u == v for u, v in distinct))


@given(graphs(), st.integers(1, 100))
def test_any_partition_is_balanced_and_its_layout_is_the_same_graph(tmp_path_factory, graph, parts):
    nodes, edges = graph
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csr, "CHUNK_EDGES", 16)
        source = edge_artifact(tmp_path_factory.mktemp("graph"), edges, nodes)
        made, part = partition(tmp_path_factory.mktemp("parts"), source, parts)
        layout = Draft(tmp_path_factory.mktemp("layout"))
        write_layout(source, made, layout, 300)
    fan = made.facts["parts_per_group"]
    sizes = np.bincount(part, minlength=made.facts["groups"] * fan).reshape(
        made.facts["groups"], fan
    )
    assert (sizes.max(axis=1) <= np.ceil(1.1 * sizes.mean(axis=1) + 1e-9)).all()
    order = np.load(layout / ORDER)
    assert (np.diff(part[order]) >= 0).all()
    original = lists_of(Graph(source.path))
    assert [order[each].tolist() for each in lists_of(Graph(layout.path))] == [
        original[v] for v in order
    ]


def test_planted_communities_and_their_groups_are_found(tmp_path):
    rng = np.random.default_rng(0)
    source = np.repeat(np.arange(10_000), 8)
    span = rng.choice([100, 1000], len(source), p=[0.75, 0.25])
    ids = rng.permutation(10_000)
    edges = ids[np.column_stack([source, source // span * span + rng.integers(span)])]
    made, part = partition(tmp_path, edge_artifact(tmp_path / "edges", edges, 10_000), 100)
    assert np.mean(part[edges[:, 0]] != part[edges[:, 1]]) < 0.35  # 0.225 at best, 0.99 at random
    group = part // made.facts["parts_per_group"]
    assert np.mean(group[edges[:, 0]] != group[edges[:, 1]]) < 0.12


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_means_equal_the_plain_ones_and_ignore_memory_and_threads(tmp_path, monkeypatch, dtype):
    monkeypatch.setattr(aggregate, "BUCKET_BYTES", 256)
    monkeypatch.setattr(aggregate, "LONGEST_STRETCH", 100)
    monkeypatch.setattr(aggregate, "chunk_rows", lambda width: 50)
    sample = planted(degree=1)
    graph, x = disk_graph(tmp_path, sample.edges, 300, directed=True), sample.x.astype(dtype)
    nodes, row_of = (
        np.random.default_rng(seed).permutation(300).astype(np.int32) for seed in (0, 1)
    )
    results = []
    for memory, threads in ((1 << 30, "1"), (3000, "3")):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        blocks = [
            each.copy()
            for _, each in neighbor_means(graph, nodes, MemoryFeatures(x), row_of, memory)
        ]
        assert (len(blocks) > 5) == (memory == 3000)
        results.append(np.concatenate(blocks))
    lists = lists_of(graph)
    plain = [x[row_of[lists[v]]].astype(float).sum(0) / max(1, len(lists[v])) for v in nodes]
    np.testing.assert_allclose(results[0], plain, atol=1e-6)
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("mapped", [False, True])
@pytest.mark.parametrize("step", [1, 2])
def test_means_by_columns_equal_the_plain_ones_under_any_budget(
    tmp_path, monkeypatch, dtype, mapped, step
):
    monkeypatch.setattr(column_means, "CHUNK_EDGES", 40)
    sample, rng = planted(width=70, degree=1), np.random.default_rng(0)
    graph, x = disk_graph(tmp_path, sample.edges, 300, directed=True), sample.x.astype(dtype)
    nodes, row_of = np.arange(0, 300, step, dtype=np.int32), rng.permutation(300).astype(np.int32)
    mapping = aggregate.RowTransform(70, x.dtype, np.negative) if mapped else None
    (scratch := tmp_path / "scratch").mkdir()
    results = []
    for columns, threads in ((70, "1"), (40, "3"), (9, "2"), (0, "1")):
        monkeypatch.setenv("OMP_NUM_THREADS", threads)
        given = (
            graph,
            nodes,
            MemoryFeatures(x),
            row_of,
            columns * 300 * x.itemsize,
            scratch,
            mapping,
        )
        blocks = [(some, each.copy()) for some, each in column_means.column_means(*given)]
        np.testing.assert_array_equal(np.concatenate([some for some, _ in blocks]), nodes)
        results.append(np.concatenate([each for _, each in blocks]))
        np.testing.assert_array_equal(results[0], results[-1])
    lists = lists_of(graph)
    plain = np.array(
        [x[row_of[lists[v]]].astype(float).sum(0) / max(1, len(lists[v])) for v in nodes]
    )
    assert results[0].dtype == dtype and not list(scratch.iterdir())
    np.testing.assert_allclose(
        results[0], -plain if mapped else plain, 2 * np.finfo(dtype).eps, 1e-6
    )


@given(st.integers(1, 600), st.integers(0, 700))
def test_slices_cover_the_columns_and_the_first_is_the_widest(width, most):
    sizes = np.diff(ends := column_means._slice_ends(width, most))
    assert (ends[0], ends[-1]) == (0, width)
    assert 0 < sizes.min() <= sizes.max() == sizes[0] <= max(1, most)


@pytest.mark.parametrize("share, passes", [(0.6, 2), (0.3, 1)])
def test_reordering_in_blocks_equals_indexing_and_many_take_one_pass(tmp_path, share, passes):
    x, order = planted().x, np.random.default_rng(0).permutation(300).astype(np.int32)
    np.save(tmp_path / "x.npy", x)
    rows, memory = DiskFeatures(tmp_path / "x.npy"), int(share * x.nbytes / 2)
    blocks = [
        each.copy() for each in reordered(rows, np.argsort(order), "float16", memory, tmp_path)
    ]
    assert len(blocks) > 1 and rows.bytes_read / x.nbytes == pytest.approx(passes, rel=0.1)
    assert [each.name for each in tmp_path.iterdir()] == ["x.npy"]
    np.testing.assert_array_equal(np.concatenate(blocks), x[order].astype(np.float16))


@given(st.lists(st.integers(0, 5) | st.integers(0, 2**63 - 1)))
def test_sorting_equals_a_stable_argsort(numbers):
    for keys in (
        np.array(numbers, np.int64),
        *(np.array(numbers, np.int64) % n for n in (7, 3**25)),
    ):
        values, order = sorting(keys)
        np.testing.assert_array_equal(order, np.argsort(keys, kind="stable"))
        np.testing.assert_array_equal(values, keys[order])
