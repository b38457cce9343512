import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from graphs import Sample, planted

import graphmill
from graphmill import SageConfig
from graphmill.engines.sage import network, plan
from graphmill.graph.defaults import DataSize

STAGES = (
    "ingest partition layout feature-layout neighbor-means neighbor-cache "
    "profile traces train simple-models baselines evaluate assess plots importance register promote"
)
SMALL_BATCHES = {"batches": "partition", "batch_size": 20, "layers": 3, "fanouts": (3,)}


@pytest.fixture
def data(tmp_path):
    return planted().write_tables(tmp_path / "data")


@pytest.fixture
def cache_bytes(monkeypatch):
    return lambda size: monkeypatch.setattr(plan.SagePlan, "cache_bytes", lambda *_: size)


def repeated(result):
    return " ".join(stage["name"] for stage in result["stages"] if not stage["cached"])


def weights(result):
    return (Path(result["model_path"]) / "weights.safetensors").read_bytes()


def predictions(result, tmp_path):
    graphmill.load_model(result["model_path"]).predict(tmp_path / "out.parquet", probabilities=True)
    return pl.read_parquet(tmp_path / "out.parquet")


def test_it_learns_from_the_edges(train, tmp_path):
    sample = planted(900)
    with_edges = train(sample.write_arrays(tmp_path / "a"), epochs=40)
    sample.edges = sample.edges[:0]
    without = train(sample.write_arrays(tmp_path / "b"), epochs=40)
    assert (
        with_edges["metrics"]["test"]["accuracy"]
        > 0.9
        > 0.75
        > without["metrics"]["test"]["accuracy"]
    )


def test_each_change_repeats_only_what_depends_on_it(train, tmp_path):
    sample, folder = planted(), tmp_path / "data"
    sample.y[:30] = -1

    def run(**settings):
        return repeated(train(sample.write_tables(folder), **settings))

    assert run() == STAGES
    last = "assess plots importance register promote"
    assert run(learning_rate=0.02) == f"train evaluate {last}"
    sample.y[30 + np.argmax(sample.split[30:] == "train")] += 1
    assert run() == f"ingest train simple-models baselines evaluate {last}"
    sample.y[30 + np.argmax(sample.split[30:] == "test")] += 1
    assert run() == f"ingest baselines evaluate {last}"
    sample.y[:30] = 0
    assert run() == f"ingest profile traces train simple-models baselines evaluate {last}"
    sample.x[0, 0] += 1
    assert (
        run()
        == f"ingest feature-layout neighbor-means train simple-models baselines evaluate {last}"
    )


def test_a_lost_artifact_is_built_again(train, data, store):
    first = train(data)
    next(store.root.glob("artifacts/edges-*/neighbors.npy")).unlink()
    next(store.root.glob("artifacts/neighbor-means-*/features.npy")).write_bytes(b"")
    again = train(data)
    assert (repeated(again), again["model"]) == ("ingest neighbor-means", first["model"])


@pytest.mark.parametrize("means", [True, False])
def test_caches_layout_and_overlap_change_no_weight(
    train, data, tmp_path, cache_bytes, monkeypatch, means
):
    monkeypatch.setattr(network, "LEAST_MASKED_ROWS", 1)
    base = SMALL_BATCHES | {"neighbor_means": means}
    whole = train(data, **base)
    assert whole["hit_rates"]["feature"] == 1
    cache_bytes(3000)
    variants = [
        {},
        {"layout": False, "neighbor_cache": False},
        {"feature_cache": False, "overlap": False},
        {"packing": False, "trace_disk": "30KB"},
    ]
    for i, settings in enumerate(variants):
        tiny = train(data, store=tmp_path / str(i), **base | settings)
        assert tiny["hit_rates"]["feature"] < 0.7
        assert weights(tiny) == weights(whole), settings


def test_a_feature_cache_that_would_serve_few_rows_stays_empty(train, data, cache_bytes):
    rates = []
    for size in (200, 8000):
        cache_bytes(size)
        rates.append(
            train(data, **SMALL_BATCHES, epochs=1, name=f"n{size}", seed=size)["hit_rates"]
        )
    assert rates[0]["feature"] == 0 < rates[1]["feature"]


def test_the_plan_takes_only_the_mechanisms_that_pay():
    def chosen(train, **settings):
        made = plan.make_plan(SageConfig(**settings), DataSize(10**6, 8, train))
        return made.sampling.batches, made.sampling.staleness, made.layout

    assert chosen(10**4) == ("random", 0, False)
    assert chosen(10**5) == ("partition", 0, False)
    assert chosen(10**5, batches="random", parts=50) == ("random", 100, True)


def test_historical_embeddings_prune_rows_and_still_learn(train, tmp_path):
    data = planted(900).write_arrays(tmp_path / "data")
    exact, cached = (
        train(data, **SMALL_BATCHES | {"batches": "random"}, staleness=each, epochs=8)
        for each in (0, 10)
    )
    assert exact["hit_rates"]["embedding"] == 0 < 0.1 < cached["hit_rates"]["embedding"]
    assert cached["rows_per_epoch"] < 0.95 * exact["rows_per_epoch"]
    assert cached["metrics"]["valid"]["accuracy"] > 0.9


def test_changing_test_labels_changes_no_prediction(train, tmp_path):
    sample = planted()
    honest = train(sample.write_arrays(tmp_path / "a"))
    sample.y[sample.split == "test"] = 77
    scrambled = train(sample.write_arrays(tmp_path / "b"), store=tmp_path / "other")
    assert predictions(honest, tmp_path).equals(predictions(scrambled, tmp_path))
    assert scrambled["metrics"]["test"]["accuracy"] == 0


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"parts": 50, "staleness": 3, "batch_size": 1},
        {"layers": 1, "neighbor_means": False},
        {"layers": 1},
    ],
)
@pytest.mark.parametrize("edges", ["a,b\nb,c\n", ""])
def test_three_nodes(train, tmp_path, edges, settings):
    (tmp_path / "nodes.csv").write_text("id,label,f\na,x,1\nb,y,2\nc,x,3\n")
    (tmp_path / "edges.csv").write_text("source,target\n" + edges)
    result = train(tmp_path, **settings)
    assert predictions(result, tmp_path)["id"].to_list() == ["a", "b", "c"]
    json.dumps(result, allow_nan=False)


def test_a_hub_with_a_million_neighbors(train, tmp_path):
    nodes = 1_000_001
    y = np.arange(nodes) % 2
    split = np.concatenate([np.repeat(["train", "valid", "test"], 200), np.full(nodes - 600, "")])
    star = np.column_stack([np.zeros(nodes - 1, int), np.arange(1, nodes)])
    sample = Sample(np.eye(2, dtype=np.float32)[y], y, star, split)
    result = train(sample.write_arrays(tmp_path / "star"), epochs=30, learning_rate=0.05, hidden=8)
    assert result["dataset"]["edges"] == 1_000_000
    assert result["settings"]["feature_type"] == "float16"
    assert (predictions(result, tmp_path)["prediction"].to_numpy() == y).mean() > 0.999


def test_features_beyond_float16_stay_float32_or_are_refused():
    size = plan.DataSize(10**6, 8, largest_feature=1e6)
    assert plan.make_plan(SageConfig(), size).feature_type == "float32"
    with pytest.raises(graphmill.InputError, match="float16 cannot hold"):
        plan.make_plan(SageConfig(feature_type="float16"), size)


def test_cora(train, public_data):
    result = train(public_data / "cora", epochs=None, hidden=None)
    assert (
        result["dataset"].items()
        >= {"nodes": 2708, "edges": 5278, "features": 1433, "classes": 7}.items()
    )
    assert result["metrics"]["test"]["accuracy"] > 0.78
