import numpy as np
from graphs import edge_artifact, lists_of, neighbor_sets
from hypothesis import given
from hypothesis import strategies as st

from graphmill.graph.csr import Graph
from graphmill.graph.csr_build import build_graph
from graphmill.graph.csr_growth import add_edges, changed_lists
from graphmill.graph.patches import PatchWriter, changed_rows, open_features
from graphmill.graph.row_writer import write_rows
from graphmill.graph.stages import partition_stage
from graphmill.store.store import Store

seeds = st.integers(0, 10**6)


@given(seeds, st.sampled_from(["float16", "float32"]))
def test_patched_features_read_as_the_matrix_does(tmp_path_factory, seed, dtype):
    store, rng = Store(tmp_path_factory.mktemp("store")), np.random.default_rng(seed)
    matrix = rng.standard_normal((200, 5)).astype(dtype)
    with store.draft() as draft:
        write_rows(draft, "features.npy", dtype, matrix.shape, [matrix])
        artifact = store.add("features", draft)
    for _ in range(4):
        before, earlier = matrix, artifact
        matrix = np.vstack([matrix, rng.standard_normal((rng.integers(12), 5)).astype(dtype)])
        matrix[rng.integers(len(matrix), size=rng.integers(20))] += 1
        with store.draft() as draft:
            with PatchWriter(earlier, draft) as writer:
                for at in range(0, len(matrix), 70):
                    writer.put_if_changed(at, matrix[at : at + 70])
            artifact = store.add("features", draft)
        features, rows = open_features(artifact), rng.integers(len(matrix), size=rng.integers(90))
        assert np.array_equal(np.vstack([x.copy() for _, x in features.scan(33)]), matrix)
        out, at = np.zeros((len(rows), 7), np.float32), rng.permutation(len(rows))
        features.take(rows, out[:, 2:], at)
        assert np.array_equal(out[at, 2:], matrix[rows])
        if (changed := changed_rows(earlier, artifact)) is not None:
            assert np.array_equal(changed[: len(before)], (before != matrix[: len(before)]).any(1))
            assert changed[len(before) :].all()
        assert changed is not None or "patch.npy" not in artifact.files


@given(seeds, st.booleans(), st.sampled_from([24, 500, 1 << 20]))
def test_adding_edges_gives_the_graph_of_all_of_them(tmp_path_factory, seed, directed, memory):
    rng, folders = np.random.default_rng(seed), [tmp_path_factory.mktemp("graph") for _ in range(4)]
    nodes = 20 + int(rng.integers(5))
    old, new = (rng.integers(n, size=(rng.integers(60), 2), dtype=np.int32) for n in (20, nodes))
    before = build_graph([old], 20, directed, folders[0], folders[3], 1 << 20)
    chunks = np.array_split(new, 3)
    counts = add_edges(folders[0], before, chunks, nodes, directed, folders[1], folders[3], memory)
    assert counts == build_graph([old, new], nodes, directed, folders[2], folders[3], 1 << 20)
    was, now = (neighbor_sets(each, nodes, directed) for each in (old, np.vstack([old, new])))
    assert lists_of(Graph(folders[1])) == list(map(sorted, now))
    senders = rng.random(nodes) < 0.1
    expected = [v >= 20 or was[v] != now[v] or senders[list(now[v])].any() for v in range(nodes)]
    assert changed_lists(Graph(folders[0]), Graph(folders[1]), senders).tolist() == expected


def test_new_nodes_join_their_neighbors_parts_until_the_parts_no_longer_suit(store, tmp_path):
    rng = np.random.default_rng(0)

    def partition(name, community, earlier=None):
        members = [np.flatnonzero(community == each) for each in range(9)]
        pairs = np.vstack([rng.choice(each, (8 * len(each), 2)) for each in members])
        edges = edge_artifact(tmp_path / name, pairs, len(community))
        edges.key, edges.facts = name, {"nodes": len(community)}
        made = store.run(partition_stage(edges, 9, earlier))
        return made, np.load(made / "part.npy")

    first, old = partition("first", np.arange(900) % 9)
    grown, part = partition("grown", np.arange(945) % 9, first)
    assert np.array_equal(part[:900], old) and grown.facts["fitted"]["nodes"] == 900
    assert np.mean(part[900:] == old[:45]) > 0.9
    for name, community in (("mixed", np.arange(945) // 105), ("doubled", np.arange(1800) % 9)):
        again, _ = partition(name, community, first)
        assert again.facts["fitted"]["nodes"] == len(community) and again.facts["cut"] < 0.2
