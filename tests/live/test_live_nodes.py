"""A live answer equals the batch answer on the merged graph."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from graphs import disk_graph, neighbor_sets, planted
from hypothesis import given
from hypothesis import strategies as st

import graphmill
from graphmill import InputError, QuantizeConfig, ReadOptions, load_model
from graphmill.blending.fitting import Fitter
from graphmill.families.nodes.live import model as live_nodes
from graphmill.runtime.progress import keeping_notes
from graphmill.sampling.overlay import OverlaidGraph

STORED, NODES = 480, 492


def tables(kind="plain"):
    sample, rng = planted(NODES), np.random.default_rng(1)
    ids = np.array([f"n{i}" for i in range(NODES)])
    nodes = pl.DataFrame({"id": ids, "label": sample.y})
    if kind != "bare":
        nodes = nodes.hstack(pl.DataFrame(sample.x))
    edges = pl.DataFrame({"source": ids[sample.edges[:, 0]], "target": ids[sample.edges[:, 1]]})
    if kind == "mixed":
        nodes = nodes.with_columns(
            color=pl.Series(rng.choice(["red", "green", "blue"], NODES)),
            price=pl.Series(rng.random(NODES) * 1e4).scatter(np.arange(0, NODES, 7), None),
            joined=pl.Series([f"2024-01-{1 + i % 28:02}" for i in range(NODES)]),
            about=pl.Series([f"a note on topic{y} by person{i}" for i, y in enumerate(sample.y)]),
        )
        edges = edges.with_columns(
            weight=rng.normal(1, 1, len(edges)), kind=pl.Series(rng.choice(["a", "b"], len(edges)))
        )
    if kind == "wide with loops":
        nodes = nodes.with_columns(words=(rng.random((NODES, 150)) < 0.2).astype(np.float32))
        edges = pl.concat([edges, pl.DataFrame({"source": ids[::3], "target": ids[::3]})])
    if kind == "codes":
        nodes = nodes.with_columns(zip=10_001 + 7 * sample.y, born=20_000_101 + sample.y)
    if kind == "timed":
        nodes = nodes.with_columns(time=rng.integers(100, size=NODES))
    return nodes, edges


def split_off(nodes, edges, joins_stored=True):
    """Return the stored tables, and the new ones. Some new edges join stored nodes, or repeat."""
    known = nodes["id"][:STORED].implode()
    old = edges["source"].is_in(known) & edges["target"].is_in(known)
    old = old & (pl.int_range(len(edges), eager=True) % 200 >= joins_stored)
    new = pl.concat([edges.filter(~old), edges.filter(old)[:2]])
    return (nodes[:STORED], edges.filter(old)), (nodes[STORED:].drop("label"), new)


def assert_same(live, batch, atol=2e-4):
    batch = live.select("id").join(batch, "id", maintain_order="left")
    assert live.schema == batch.schema and len(live) == len(batch)
    floats = [name for name, kind in live.schema.items() if kind.is_float()]
    np.testing.assert_allclose(live[floats], batch[floats], atol=atol)


def assert_as_merged(result, stored, new, tmp_path, atol=2e-4, **opening):
    model, out = load_model(result["model_path"], **opening), tmp_path / "batch.parquet"
    merged = pl.concat([stored[0].drop("label"), new[0]]), pl.concat([stored[1], new[1]])
    asked = [*new[0]["id"], *stored[0]["id"][::9], "n0"]
    with model.open() as live:
        found = live.predict(asked, nodes=new[0].to_dicts(), edges=new[1], probabilities=True)
        alone = live.predict(asked[12:], probabilities=True)
    model.predict(out, data=merged, probabilities=True)
    assert_same(found, pl.read_parquet(out), atol)
    model.predict(out, probabilities=True)
    assert_same(alone, pl.read_parquet(out), atol)
    assert not np.allclose(found["confidence"][12:], alone["confidence"], atol=atol)


@pytest.fixture
def every_component(monkeypatch):
    """Validation would keep only some components of the blend."""

    def mix(fitter, candidates):
        return {"weights": dict.fromkeys([fitter._first, *candidates], 0.5), "bias": [0.0]}

    monkeypatch.setattr(Fitter, "mix", mix)
    monkeypatch.setattr("graphmill.blending.plan.LEAST_VALID", 0)


@pytest.fixture
def as_if_large(monkeypatch):
    for name in ("SMALL_NODES", "SMALL_EDGES"):
        monkeypatch.setattr(live_nodes, name, 0)


CASES = {
    "means": ("plain", {"layers": 3, "neighbor_means": True}),
    "directed": ("plain", {"read": ReadOptions(directed=True), "neighbor_means": False}),
    "text and edge columns": ("mixed", {"neighbor_means": True}),
    "times": ("timed", {"read": ReadOptions(time_column="time")}),
    "chosen columns and self-loops": ("wide with loops", {}),
    "kinds": ("codes", {"read": ReadOptions(kinds={"zip": "category", "born": "date"})}),
    "no features": ("bare", {}),
    "codes": ("plain", {"quantize": QuantizeConfig(block_size=2, centroids=16)}),
}


@pytest.mark.parametrize(("kind", "settings"), CASES.values(), ids=CASES)
def test_graphsage_answers_as_on_the_merged_graph(train, tmp_path, every_component, kind, settings):
    stored, new = split_off(*tables(kind))
    result = train(stored, epochs=2, **settings)
    assert len(result["blend"]) == 7
    assert_as_merged(result, stored, new, tmp_path)


def test_a_service_that_keeps_the_rows_around_hubs_gives_the_same(train, as_if_large, monkeypatch):
    monkeypatch.setattr("graphmill.families.nodes.live.features.HUB_DEGREE", 3)
    monkeypatch.setattr(live_nodes, "MOST_KEPT", 6000)
    stored, new = split_off(*tables())
    model = load_model(train(stored, layers=3, epochs=1, feature_type="float16")["model_path"])
    asked = {"nodes": new[0].to_dicts(), "edges": new[1], "probabilities": True}
    with model.open() as live:
        before = live.predict([*new[0]["id"], *stored[0]["id"]], **asked)
        live._opened.warm_up()
        assert 0 < len(live._opened._live._features.means._kept.rows) < len(stored[0])
        assert live.predict(before["id"].to_list(), **asked).equals(before)


def test_rows_read_from_disk_in_float16_give_the_same(
    train, tmp_path, every_component, as_if_large
):
    stored, new = split_off(*tables())
    settings = {"layers": 3, "neighbor_means": True, "feature_type": "float16", "parts": 4}
    assert_as_merged(train(stored, layout=True, **settings), stored, new, tmp_path, 3e-3)


def test_a_grown_graph_is_read_through_its_patches(train, tmp_path, store, as_if_large):
    stored, new = split_off(*tables())
    early = stored[0]["id"][:470].implode()
    first = stored[1].filter(pl.all_horizontal(pl.all().is_in(early)))
    stored = stored[0], pl.concat([first, stored[1].join(first, ["source", "target"], "anti")])
    (folder := tmp_path / "data").mkdir()
    for nodes, edges in ((stored[0][:470], first), stored):
        nodes.write_csv(folder / "nodes.csv"), edges.write_csv(folder / "edges.csv")
        result = train(folder, warm_start=True, neighbor_means=True, blend=False)
    assert list(store.root.glob("artifacts/feature-layout-*/patch.npy"))
    assert_as_merged(result, stored, new, tmp_path)


def test_new_nodes_get_the_embeddings_of_another_model(train, train_kge, tmp_path):
    nodes, edges = tables()
    stored, new = split_off(nodes, edges)
    train_kge(edges.filter(pl.all_horizontal(pl.all() != "n490")), name="facts")
    assert_as_merged(train(stored, features_from="facts"), stored, new, tmp_path)


@pytest.mark.parametrize(
    ("flow", "config", "settings"),
    [
        ("train_gnn", graphmill.GnnConfig, {"network": "gcn"}),
        (
            "train_gnn",
            graphmill.GnnConfig,
            {"network": "gat", "batches": "random", "fanouts": (3, 3)},
        ),
        ("train_transformer", graphmill.TransformerConfig, {"layers": 2}),
    ],
    ids=["gcn", "sampled gat", "transformer"],
)
def test_other_networks_answer_as_on_the_merged_graph(run_flow, tmp_path, flow, config, settings):
    stored, new = split_off(*tables(), joins_stored="fanouts" not in settings)
    result = run_flow(flow, config, stored, epochs=3, hidden=16, blend=False, **settings)
    assert_as_merged(result, stored, new, tmp_path)


def test_a_transformer_of_several_sequences_answers_for_stored_nodes_as_a_batch_does(
    run_flow, tmp_path
):
    stored, new = split_off(*tables())
    settings = {"epochs": 3, "hidden": 16, "layers": 1, "sequence_length": 100, "blend": False}
    model = load_model(
        run_flow("train_transformer", graphmill.TransformerConfig, stored, **settings)["model_path"]
    )
    model.predict(out := tmp_path / "batch.parquet", probabilities=True)
    batch, touched = pl.read_parquet(out), {*new[1]["source"], *new[1]["target"]}
    with model.open() as live, keeping_notes() as notes:
        assert_same(live.predict(stored[0]["id"], probabilities=True), batch, 1e-6)
        assert not notes
        found = live.predict(stored[0]["id"], nodes=new[0], edges=new[1], probabilities=True)
    moved = (found["confidence"] - batch["confidence"]).abs() > 1e-5
    assert moved.filter(batch["id"].is_in(touched)).mean() > 0.5 and moved.mean() < 0.9


def test_a_row_that_is_sent_again_counts_once(train):
    (nodes, edges), new = split_off(*tables("mixed"))
    asked = [*new[0]["id"], *nodes["id"]]
    again = pl.concat([new[0], new[0][:3], nodes[:9].drop("label")])
    with load_model(train((nodes, edges), epochs=2)["model_path"]).open() as live:
        once = live.predict(asked, nodes=new[0], edges=new[1])
        assert_same(
            live.predict(asked, nodes=again, edges=pl.concat([new[1], new[1][:9], edges[:50]])),
            once,
            1e-6,
        )
        assert live.predict(["N7"]).equals(live.predict(["n7"]))


def test_a_hub_is_sampled_and_that_is_said_whatever_else_is_asked(train, monkeypatch, as_if_large):
    nodes, edges = tables()
    star = pl.DataFrame({"source": "n0", "target": nodes["id"][1:400]})
    model = load_model(train((nodes, pl.concat([edges, star])), blend=False)["model_path"])
    with model.open() as live, keeping_notes() as notes:
        exact = live.predict(["n0", "n3"])
    monkeypatch.setattr(live_nodes, "NETWORK_EDGES", 200)
    with model.open() as live, keeping_notes() as sampled:
        alone, together = live.predict(["n0"]), live.predict(["n0", *nodes["id"][1:50]])
    assert not notes and len(sampled) == 2 and "a part of the graph" in sampled[0]
    assert alone.equals(together[:1]) and not alone.equals(exact[:1])
    assert_same(alone, exact, 0.05)


@pytest.mark.parametrize("nodes_for_each", [1, 10**6], ids=["neighborhoods", "passes"])
def test_predict_for_some_ids_gives_their_rows_in_order(
    train, cli, tmp_path, monkeypatch, nodes_for_each
):
    monkeypatch.setattr("graphmill.families.nodes.asked_nodes.NODES_FOR_EACH_ID", nodes_for_each)
    path, ids, out = train(tables())["model_path"], tmp_path / "ids.csv", tmp_path / "out.parquet"
    load_model(path).predict(whole := tmp_path / "whole.parquet", probabilities=True)
    if nodes_for_each == 1:
        monkeypatch.delattr("graphmill.engines.sage.inference.SageInference")
    for text in ("id\nn7\nn3\nn7\n", "n7\r\nn3\r\nn7", "\ufeffnote;ID\na;n7\nb; n3\nc;n7\n"):
        ids.write_text(text)
        assert cli("predict", path, "--ids", ids, "--out", out, "--probabilities")[0] == 0
        assert pl.read_parquet(out)["id"].to_list() == ["n7", "n3", "n7"]
        assert_same(pl.read_parquet(out), pl.read_parquet(whole))
    ids.write_text("id\nn7\nm3\n")
    status, said = cli("predict", path, "--ids", ids, "--out", out)
    assert status == 2 and "ids.csv, line 3: 'm3' is not a node" in said


def test_a_graph_of_arrays_takes_a_list_of_numbers(train, tmp_path):
    sample = planted()
    model = load_model(train(sample.write_arrays(tmp_path / "data"), blend=False)["model_path"])
    twin = [{"source": 300, "target": each} for each in neighbor_sets(sample.edges, 300)[5]]
    with model.open() as live:
        ask = partial(live.predict, edges=twin)
        named = [ask(nodes=[{"id": 300, x: sample.x[5].tolist()}]) for x in ("x", "features", "v")]
        with pytest.raises(InputError, match="a list of 8 numbers"):
            ask(nodes=[{"id": 300, "x": [1.0]}])
    assert named[0].equals(named[1]) and named[0].equals(named[2])
    assert named[0]["id"].to_list() == [300]


def test_bad_rows_are_refused_by_field_and_leave_no_trace(train):
    stored, (nodes, _) = split_off(*tables("mixed"))
    row, edge = (
        nodes.row(1, named=True),
        {"source": "n481", "target": "n0", "weight": 1, "kind": "a"},
    )
    with load_model(train(stored, epochs=1)["model_path"]).open() as live:
        before = live.predict(["n0"])
        for asked, message in [
            ({"ids": ["n0", "zz"]}, r"ids\[1\]: 'zz' is not a node"),
            ({"ids": [None]}, r"ids\[0\] is empty"),
            ({"ids": []}, "ids is empty"),
            ({"nodes": [row | {"id": "n1"}]}, r"nodes\[0\]: the id 'n1' is in the graph"),
            ({"nodes": [row, row | {"price": 1}]}, r"nodes\[1\]: the id 'n481' is repeated"),
            ({"nodes": [row | {"price": "dear"}]}, r"nodes\[0\]: column 'price' is 'dear'"),
            ({"nodes": [row | {"price": 1e300}]}, r"nodes\[0\]: column 'price'"),
            ({"nodes": [row | {"price": [1, 2]}]}, "nodes.*price"),
            ({"nodes": [row | {"price": 10**50}]}, "nodes.*price"),
            ({"nodes": [row | {"about": "\ud800"}]}, "nodes.*about"),
            ({"nodes": [{"id": "new"}]}, "nodes has no column"),
            ({"nodes": [row], "edges": [edge | {"target": "zz"}]}, r"edges\[0\].target: 'zz'"),
            ({"nodes": [row], "edges": [{"source": "n481"}]}, "edges has no column 'target'"),
            ({"ids": ["n0"], "rows": {"orders": [{}]}}, "rows does not suit"),
        ]:
            with pytest.raises(InputError, match=message) as raised:
                live.predict(**asked)
            assert raised.value.field in asked and "--" not in str(raised.value)
        with keeping_notes() as notes:
            live.predict(nodes=[row | {"color": "mauve"}], edges=[edge])
        assert "unseen categories" in notes[0] and live.predict(["n0"]).equals(before)
    with pytest.raises(InputError, match="has been closed"):
        live.predict(["n0"])


def test_clean_up_spares_an_open_version_and_nothing_else(train, store, cli):
    nodes, edges = tables()
    results = [train((nodes, edges[at:]), margin=1, epochs=1 + at) for at in range(3)]
    cli("models", "promote", "graph@3", "--store", store.root)
    first, second = (Path(each["model_path"]) for each in results[:2])
    clean = partial(cli, "store", "gc", "--keep", 1, "--max-size", "1B", "--store", store.root)
    with load_model(first).open():
        clean()
        graph = json.loads((first / "manifest.json").read_text())["facts"]["graph"]
        assert all(map(store.find, graph.values())) and not second.exists()
    clean()
    assert not first.exists()


pairs = st.lists(st.tuples(st.integers(0, 11), st.integers(0, 11)), max_size=40)


@given(pairs, pairs, st.integers(0, 3), st.booleans())
def test_a_neighborhood_has_the_lists_of_the_merged_graph(
    tmp_path_factory, old, added, hops, resident
):
    old = [(0, 1), *(each for each in old if max(each) < 9)]
    disk_graph(folder := tmp_path_factory.mktemp("graph"), old, 9, directed=True)
    graph = OverlaidGraph.open(folder, np.arange(9, dtype=np.int32), resident)
    graph = graph.with_added(3, np.array(added, np.int32).reshape(-1, 2))
    expected, targets = neighbor_sets(old + added, 12, True), np.array([1, 10], np.int32)
    around = graph.around(targets, hops, 10**6, False)
    for found, listed in ((around, around.within(hops - 1)), (graph.whole(targets), 12)):
        lists = np.split(found.nodes[found.sources], found.offsets[1:-1])
        assert [sorted(x) for x in lists[:listed]] == [
            sorted(expected[x]) for x in found.nodes[:listed]
        ]
        assert found.degrees.tolist() == [len(expected[each]) for each in found.nodes]
    assert (graph.local == -1).all()
