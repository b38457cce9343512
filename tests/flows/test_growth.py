"""Nights that build on the last one's stages."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from histories import FORMS, GrowingGraph, GrowingTable, stage_folder
from pairs import stored_pairs, tastes
from triples import named, ring, write

import graphmill
from graphmill import CleanUp, QuantizeConfig, Resources, TransformerConfig, load_model
from graphmill.engines.quantize import config as quantize_config
from graphmill.graph.column_means import write_neighbor_means
from graphmill.graph.patches import open_features
from graphmill.ingest.source import SPLITS
from graphmill.store.artifacts import Draft, open_artifact
from graphmill.store.inventory import DiskUsage

NIGHT = {"warm_start": True, "epochs": 1, "blend": False, "margin": 1.0, "cold_every": 0}


def probabilities(result, tmp_path, data=None, store=None):
    out = tmp_path / "out.parquet"
    model = graphmill.load_model(result["model_path"], store)
    model.predict(
        out, data=data, probabilities=True, resources=Resources(store=store, device="cpu")
    )
    frame = pl.read_parquet(out).sort("id")
    return frame["id"].to_list(), frame.select(pl.selectors.float()).to_numpy()


def assert_predicts_as_afresh(result, graph, tmp_path, store, within=1e-5):
    grown = probabilities(result, tmp_path, None, store.root)
    fresh = probabilities(result, tmp_path, graph.folder, tmp_path / "fresh")
    assert grown[0] == fresh[0] and grown[1].shape[1] >= 3
    np.testing.assert_allclose(grown[1], fresh[1], atol=within)


@pytest.mark.parametrize("seed", range(3))
def test_the_same_weights_predict_the_same_after_any_history(train, store, tmp_path, seed):
    graph, patched = GrowingGraph(tmp_path / "data", FORMS[seed], seed), 0
    night = partial(train, graph.folder, feature_type="float32", layout=seed != 1, **NIGHT)
    night()
    for change in graph.rng.permutation(graph.CHANGES):
        graph.grow(3)
        getattr(graph, change)()
        assert_predicts_as_afresh(result := night(), graph, tmp_path, store)
        layout, rows, means = (
            open_artifact(stage_folder(result, x))
            for x in ("layout", "feature-layout", "neighbor-means")
        )
        write_neighbor_means(open_features(rows), layout, Draft(tmp_path), 1 << 26, tmp_path)
        assert np.array_equal(open_features(means).read(), np.load(tmp_path / "features.npy"))
        patched += "patch.npy" in means.files and "patch.npy" in rows.files
    assert patched >= 4


def test_a_cold_start_leaves_no_patch_and_a_repeated_night_builds_nothing(train, tmp_path):
    graph = GrowingGraph(tmp_path / "data", "parts")
    night = partial(train, graph.folder, **NIGHT | {"cold_every": 2})
    first, _, warm, again, _, cold = night(), graph.grow(), night(), night(), graph.grow(), night()
    assert warm["rows_kept"] == {"nodes.parquet": 900, "edges.parquet": 1802}
    assert all(each["cached"] for each in again["stages"])
    for name in ("feature-layout", "neighbor-means"):
        old, new, last = (stage_folder(each, name) for each in (first, warm, cold))
        assert (old / "features.npy").samefile(new / "features.npy")
        assert not (last / "patch.npy").exists()
    assert (cold["parent"], cold["rows_kept"]) == (None, {})


def test_a_night_goes_on_when_the_last_ones_stages_are_gone_or_damaged(train, store, tmp_path):
    graph = GrowingGraph(tmp_path / "data", "parts")
    night = partial(train, graph.folder, feature_type="float32", **NIGHT)
    night(gc=CleanUp(max_size="1B"))
    graph.grow()
    second = night()
    (stage_folder(second, "neighbor-means") / "features.npy").write_bytes(b"damaged")
    graph.grow()
    third = night()
    assert third["rows_kept"] and not second["rows_kept"]
    assert_predicts_as_afresh(third, graph, tmp_path, store)


def test_promotion_recalls_the_logits_that_it_would_compute(train, tmp_path, monkeypatch):
    graph, scores = GrowingGraph(tmp_path / "data", "csv"), []
    nights = [partial(train, graph.folder, store=tmp_path / x, **NIGHT) for x in "ab"]
    [night() for night in nights], graph.grow()
    for night, large in zip(nights, (10**9, 0), strict=True):
        monkeypatch.setattr("graphmill.families.nodes.scoring.evaluation.LARGE_GRAPH", large)
        scores.append((result := night())["promotion"]["scores"])
        assert (Path(result["model_path"]) / "judged.npy").exists() == (not large)
    assert scores[0] == scores[1] and len(scores[0]) == 2


def test_the_store_stays_bounded_with_clean_up(train, store, tmp_path):
    graph, sizes = GrowingGraph(tmp_path / "data", "csv"), []
    for _ in range(8):
        result = train(graph.folder, gc=CleanUp(keep=1), **NIGHT)
        sizes.append(DiskUsage.of_store(store).total)
        graph.grow(2)
    assert result["rows_kept"] and max(sizes[4:]) < 1.1 * max(sizes[:4])


def test_only_the_codes_of_changed_ranges_are_made(train, store, tmp_path, monkeypatch):
    ranges = lambda _, rows: [(at, min(rows, at + 300)) for at in range(0, rows, 300)]  # noqa: E731
    monkeypatch.setattr(quantize_config.Scheme, "ranges", ranges)
    graph = GrowingGraph(tmp_path / "data", "parts")
    night = partial(train, graph.folder, quantize=QuantizeConfig(codebook="position"), **NIGHT)
    night()
    graph.grow()
    result = night()
    assert [x["cached"] for x in result["stages"] if x["name"] == "encode"] == [True] * 3 + [False]
    assert_predicts_as_afresh(result, graph, tmp_path, store)


def test_embeddings_go_on_from_added_triples(train_kge, tmp_path):
    rows, path = ring(120), tmp_path / "facts.tsv"
    night = partial(train_kge, path, warm_start=True, margin=1.0)
    write(path, rows[:1300])
    first = night()
    write(path, rows)
    second, again = night(), night()
    assert second["rows_kept"] == {"facts.tsv": 1300} and again["outcome"] == "unchanged"
    old, new = (Path(each["model_path"]) for each in (first, second))
    assert set(named(old, "train")) < set(named(new, "train"))
    assert sorted(x for split in SPLITS for x in named(new, split)) == sorted(rows)


@pytest.mark.parametrize("form", FORMS[:2])
def test_added_pairs_give_the_lists_of_a_fresh_reading(train_links, tmp_path, form):
    timed, rng = form == "csv", np.random.default_rng(0)
    frame, folder = tastes(110, 60, 8, timed=timed), tmp_path / "data"
    pairs, items = (
        GrowingTable(folder, "train", form, rng),
        GrowingTable(folder, "items", "csv", rng),
    )
    frame = frame.with_columns(rating=rng.integers(0, 5, len(frame)))
    night = partial(train_links, folder, epochs=1, warm_start=True, margin=1.0)
    pairs.append(frame[:700])
    items.append(pl.DataFrame({"id": [f"i{x}" for x in range(5, 64)], "size": rng.random(59)}))
    night()
    pairs.append(frame[690:])
    items.change(lambda each: each[3:-2])  # some that have pairs, and some that have none
    grown, fresh = night(), night(store=tmp_path / "fresh")
    assert grown["rows_kept"][pairs.path.name] == 700 and night()["outcome"] == "unchanged"
    assert stored_pairs(grown).equals(stored_pairs(fresh))
    assert [grown[x] for x in ("dataset", "rows", "notes")] == [
        fresh[x] for x in ("dataset", "rows", "notes")
    ]
    pairs.change(lambda each: each[1:], 0)
    edited = night()
    assert pairs.path.name not in edited["rows_kept"]
    assert edited["rows"][-1]["read"] + 1 == grown["rows"][-1]["read"]


def test_a_transformer_keeps_its_parts_as_the_graph_grows(run_flow, store, tmp_path):
    graph = GrowingGraph(tmp_path / "data", "csv")
    night = partial(
        run_flow, "train_transformer", TransformerConfig, graph.folder, layers=1, **NIGHT
    )
    first = night()
    old = np.load(stage_folder(first, "partition") / "part.npy")  # The next night removes it.
    _, second = graph.grow(), night()
    new = np.load(stage_folder(second, "partition") / "part.npy")
    assert np.array_equal(old, new[:900]) and len(set(old)) > 1 and second["rows_kept"]
    assert len(load_model(first["model"], store.root).predict()) == 900
    assert_predicts_as_afresh(second, graph, tmp_path, store, 1e-3)
