"""What a large graph does by default: the head start, no layout, and a stop at a given score."""

from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from graphs import planted

import graphmill
from graphmill import SageConfig
from graphmill.engines.sage import head_start, plan
from graphmill.graph.defaults import DataSize


def weights(result):
    return safetensors.numpy.load_file(Path(result["model_path"]) / "weights.safetensors")


def own_share(result):
    own, neighbors = (abs(each).sum() for each in np.hsplit(weights(result)["layers.1.weight"], 2))
    return round(float(own / (own + neighbors)), 2)


def repeated(result):
    return [stage["name"] for stage in result["stages"] if not stage["cached"]]


@pytest.fixture
def data(tmp_path):
    return planted(1500).write_arrays(tmp_path / "data")


def test_a_head_start_learns_what_the_first_epoch_does_not(train, data):
    cold, started = (train(data, epochs=1, blend=False, head_start=steps) for steps in (0, 60))
    assert cold["head_start"] is None and len(started["valid_by_epoch"]) == 1
    assert cold["valid_by_epoch"][0] < 0.8 < 0.9 < started["valid_by_epoch"][0]
    assert started["head_start"]["valid"] > 0.9


def test_validation_gives_the_weight_to_neighbors_only_if_they_are_alike(train, tmp_path):
    sample, settings = planted(3000, degree=8), {"head_start": 60, "stop_at": 0.0, "blend": False}
    sample.edges[::3, 1] = np.random.default_rng(0).permutation(sample.edges[::3, 1])
    assert own_share(train(sample.write_arrays(tmp_path / "alike"), **settings)) <= 0.5
    sample.edges[:, 1] = (sample.edges[:, 0] + 3 * np.arange(len(sample.edges)) + 1) % 3000
    assert own_share(train(sample.write_arrays(tmp_path / "unlike"), **settings)) == 0.85


def test_training_stops_at_the_first_validation_that_is_good_enough(train, data):
    whole = train(data, epochs=12)["valid_by_epoch"]
    goal = max(whole[:6])
    assert train(data, epochs=12, stop_at=goal)["valid_by_epoch"] == whole[: whole.index(goal) + 1]
    early = train(data, head_start=60, stop_at=0.8)
    assert "train" not in [stage["name"] for stage in early["stages"]]
    assert early["valid_by_epoch"] == [early["head_start"]["valid"]]
    assert early["metrics"]["test"]["accuracy"] > 0.9


def test_the_head_start_is_shared_by_learning_rates_and_left_out_of_a_warm_start(train, data):
    assert "head-start" in repeated(train(data, head_start=5))
    assert repeated(train(data, head_start=5, learning_rate=0.02))[0] == "train"
    np.save(data / "x.npy", np.load(data / "x.npy") + np.float32(0.01))
    warm = train(data, head_start=5, warm_start=True)
    assert warm["parent"] and warm["head_start"] is None


def test_the_head_start_is_the_same_however_its_rows_are_read(train, data, tmp_path):
    common = {"head_start": 9, "stop_at": 0.0, "batch_size": 100}
    plain = train(
        data, store=tmp_path / "plain", packing=False, overlap=False, layout=False, **common
    )
    for name, each in weights(train(data, **common)).items():
        np.testing.assert_array_equal(each, weights(plain)[name])


@pytest.mark.parametrize("task", ["regression", "multilabel", "unvalidated"])
def test_the_head_start_suits_every_task(train, tmp_path, task):
    sample = planted(1500)
    if task == "unvalidated":
        sample.split[sample.split == "valid"] = "train"
    sample.y = {"regression": sample.y + 0.25, "multilabel": np.eye(3, dtype=int)[sample.y]}.get(
        task, sample.y
    )
    data = sample.write_arrays(tmp_path / "data")
    read = graphmill.ReadOptions(task=task if task == "regression" else None)
    cold, started = (train(data, epochs=1, blend=False, head_start=x, read=read) for x in (0, 60))
    assert started["loss_by_epoch"][0] < 0.7 * cold["loss_by_epoch"][0]


def test_a_large_graph_is_partitioned_only_where_something_uses_the_parts():
    def planned(train, **settings):
        made = plan.make_plan(SageConfig(**settings), DataSize(10**6, 8, train))
        return made.parts > 1, made.layout, made.sampling.batches, made.sampling.staleness

    assert planned(10_000) == (False, False, "random", 0)
    assert planned(100_000) == (True, False, "partition", 0)
    assert planned(100_000, batches="random") == (False, False, "random", 100)
    assert planned(10_000, layout=True) == planned(10_000, parts=50) == (True, True, "random", 0)
    assert planned(10_000, batches="partition", layout=False) == (True, False, "partition", 0)


def test_a_large_graph_without_a_layout_predicts_what_was_evaluated(
    train, data, tmp_path, monkeypatch
):
    monkeypatch.setattr(plan, "LARGE_GRAPH", 1000)
    monkeypatch.setattr(plan, "DENSE_LABELS", 1)
    result = train(data, head_start=40, feature_type="float16")
    stages = {stage["name"]: Path(stage["path"]) for stage in result["stages"]}
    assert (stages["layout"] / "neighbors.npy").stat().st_nlink == 2
    graphmill.load_model(result["model_path"]).predict(out := tmp_path / "out.csv")
    right = np.loadtxt(out, int, delimiter=",", skiprows=1, usecols=1) == np.load(data / "y.npy")
    assert right[np.load(data / "test_idx.npy")].mean() == pytest.approx(
        result["metrics"]["test"]["accuracy"]
    )


def test_the_head_start_is_kept_if_the_epochs_spoil_it(train, data):
    spoiled = train(data, head_start=60, learning_rate=50.0)
    assert (
        spoiled["best_epoch"] == 0
        and max(spoiled["valid_by_epoch"]) < spoiled["head_start"]["valid"]
    )
    assert spoiled["metrics"] == train(data, head_start=60, stop_at=0.0)["metrics"]
    assert train(data, head_start=1)["best_epoch"] > 0


@pytest.mark.parametrize("steps", [0, 30])
def test_features_that_are_never_negative_learn_as_centered_ones_do(train, tmp_path, steps):
    sample, settings = planted(900), {"epochs": 6, "blend": False, "head_start": steps}
    sample.edges = np.concatenate([sample.edges, np.arange(900).repeat(2).reshape(-1, 2)])
    settings |= {"read": graphmill.ReadOptions(scale=False), "weight_decay": 0.0, "dropout": 0.0}
    centered = train(sample.write_arrays(tmp_path / "centered"), **settings)
    sample.x += 3
    shifted = train(sample.write_arrays(tmp_path / "shifted"), **settings)
    assert shifted["loss_by_epoch"] == pytest.approx(centered["loss_by_epoch"], abs=0.03)
    assert shifted["valid_by_epoch"] == pytest.approx(centered["valid_by_epoch"], abs=0.05)


@pytest.mark.parametrize("decays", [(3e-4, 30.0), (30.0, 3e-4)])
def test_validation_chooses_the_head_starts_decay(train, data, monkeypatch, decays):
    monkeypatch.setattr(head_start, "DECAYS", decays)
    assert train(data, head_start=60, stop_at=0.0, blend=False)["head_start"]["valid"] > 0.9


def test_whole_neighbor_lists_are_planned_by_the_graphs_degree():
    def planned(degree):
        size = DataSize(400_000, 128, 4000, 32, degree=degree)
        return plan.make_plan(SageConfig(fanouts=(-1,)), size).training_bytes / 2**30

    assert planned(0) < 0.2 and 0.9 < planned(16) < 1.5 < planned(100)
