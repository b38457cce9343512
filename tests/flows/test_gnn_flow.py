"""The job that trains a built-in network or the user's own, from files to predictions."""

import sys
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch
from graphs import calibrated, planted
from interruptions import interrupted

import graphmill
from graphmill.engines.gnn import plan
from graphmill.training import checkpoint

NETWORK = """
import torch
from torch_geometric.nn import SAGEConv

from .sizes import HIDDEN


class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.first, self.second = SAGEConv(in_channels, HIDDEN), SAGEConv(HIDDEN, HIDDEN)
        self.norm, self.head = torch.nn.BatchNorm1d(HIDDEN), torch.nn.Linear(HIDDEN, out_channels)

    def embed(self, x, edge_index):
        x = self.norm(self.first(x, edge_index)).relu()
        return self.second(torch.dropout(x, 0.2, self.training), edge_index).relu()

    def forward(self, x, edge_index):
        return self.head(self.embed(x, edge_index))


class OneArgument(Net):
    def __init__(self, in_channels): ...


class Pooled(Net):
    def forward(self, x, edge_index):
        return super().forward(x, edge_index).mean(0)


class Broken(Net):
    def forward(self, x, edge_index):
        return self.missing
"""
NET = "mine.model:Net"
SAMPLED = {"fanouts": (4, 3), "batch_size": 50}


def forget():
    for name in [name for name in sys.modules if name.split(".")[0] == "mine"]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def package(tmp_path, monkeypatch):
    """The user's package, in the current directory."""
    (folder := tmp_path / "mine").mkdir()
    for name, text in {"__init__": "", "model": NETWORK, "sizes": "HIDDEN = 12\n"}.items():
        (folder / f"{name}.py").write_text(text)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setenv("PYTHONPATH", "")
    yield folder
    forget()


@pytest.fixture
def data(tmp_path):
    return planted().write_tables(tmp_path / "graph")


@pytest.fixture
def train(run_flow):
    return partial(run_flow, "train_gnn", graphmill.GnnConfig, epochs=4)


def weights(result):
    return (Path(result["model_path"]) / "weights.safetensors").read_bytes()


def probabilities(model, out, **options):
    model.predict(out, probabilities=True, **options)
    return pl.read_csv(out)[:, -3:].to_numpy()


@pytest.mark.parametrize(("network", "settings"), [("gcn", {}), ("gat", SAMPLED), ("gin", SAMPLED)])
def test_a_built_in_network_learns_and_predicts_alike_on_the_same_data_given_anew(
    train, data, tmp_path, network, settings
):
    result = train(data, network=network, epochs=15, **settings)
    assert result["settings"]["batches"] == ("random" if settings else "whole")
    assert result["metrics"]["test"]["accuracy"] > 0.8
    model, out = graphmill.load_model(result["model_path"]), tmp_path / "out.csv"
    np.testing.assert_allclose(
        probabilities(model, out), probabilities(model, out, data=data), atol=1e-4
    )


@pytest.mark.parametrize("settings", [{}, {"fanouts": (-1,)}])
def test_predictions_and_embeddings_equal_those_of_the_class_itself(train, data, store, settings):
    result = train(data, network=NET, blend=False, **settings)
    module = sys.modules["mine.model"].Net(8, 3).eval()
    module.load_state_dict(safetensors.torch.load(weights(result)))
    assert module.norm.num_batches_tracked > 0
    whole = graphmill.load_dataset(data, resources=graphmill.Resources(store=store.root)).to_pyg()
    model = graphmill.load_model(result["model_path"], network=type(module))
    model.export("embeddings.parquet")
    with torch.no_grad():
        expected = (
            calibrated(module(whole.x, whole.edge_index), model),
            module.embed(whole.x, whole.edge_index),
        )
    np.testing.assert_allclose(probabilities(model, "out.csv"), expected[0], atol=1e-4)
    np.testing.assert_allclose(
        pl.read_parquet("embeddings.parquet")["embedding"].to_list(), expected[1], atol=1e-4
    )


def test_a_resumed_run_restores_the_buffers_of_a_users_network(train, data, tmp_path, monkeypatch):
    unbroken = train(data, network=NET, store=tmp_path / "other")
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    with interrupted():
        train(data, network=NET)
    resumed = train(data, network=NET)
    assert resumed["resumed_after"] == [2] and weights(resumed) == weights(unbroken)
    assert resumed["loss_by_epoch"] == unbroken["loss_by_epoch"]


def test_no_cache_equals_a_full_one_and_pieces_equal_whole_batches(
    train, data, tmp_path, monkeypatch
):
    train = partial(train, data, dropout=0.0, **SAMPLED)
    cached, uncached = train(), train(feature_cache=False, store=tmp_path / "other")
    assert weights(cached) == weights(uncached)
    assert cached["bytes_read"] < uncached["bytes_read"]
    monkeypatch.setattr(plan, "LEAST_PIECE", 0)
    monkeypatch.setattr(plan, "PIECE_SHARE", 1e-4)
    cut = train(memory="3GiB")
    assert cut["rows_per_epoch"] > cached["rows_per_epoch"]
    np.testing.assert_allclose(cut["loss_by_epoch"], cached["loss_by_epoch"], rtol=1e-4)


def test_a_models_code_is_imported_only_when_it_is_named(train, data, store, cli, package):
    train(data, network=NET)
    forget()
    predict = partial(cli, "predict", "graph", "--out", "out.csv", "--store", store.root)
    status, printed = predict()
    assert status == 2 and f"--network {NET}" in printed
    assert train(data, network="gcn", warm_start=True)["parent"] is None
    assert "mine" not in sys.modules
    predict = partial(
        cli, "predict", "graph@1", "--out", "out.csv", "--store", store.root, "--network", NET
    )
    assert predict()[0] == 0
    (package / "sizes.py").write_text("HIDDEN = 12  # as before\n")
    status, printed = predict()
    assert status == 0 and "has changed" in printed
    (package / "sizes.py").write_text("HIDDEN = 6\n")
    status, printed = predict()
    assert status == 2 and "do not fit" in printed


def test_an_edit_makes_a_new_version_which_starts_warm_only_if_the_shapes_fit(train, data, package):
    train = partial(train, data, network=NET, warm_start=True)
    first = train()
    (package / "unused.py").write_text("")
    assert train()["model"] == first["model"] == "graph@1"
    (package / "sizes.py").write_text("HIDDEN = 12  # as before\n")
    second = train()
    assert (second["model"], second["parent"]) == ("graph@2", "graph@1")
    assert second["loss_by_epoch"][0] < first["loss_by_epoch"][0]
    (package / "sizes.py").write_text("HIDDEN = 6\n")
    third = train()
    assert (third["model"], third["parent"]) == ("graph@3", None)


def test_a_warm_start_matches_classes_by_name(train, tmp_path):
    sample = planted()
    sample.y = sample.y + 1
    first = train(sample.write_tables(tmp_path / "graph"), epochs=20)
    sample.y[np.flatnonzero(sample.split == "train")[:3]] = 0
    second = train(sample.write_tables(tmp_path / "graph"), warm_start=True, epochs=1)
    assert second["parent"] == first["model"]
    assert second["metrics"]["test"]["accuracy"] > first["metrics"]["test"]["accuracy"] - 0.1 > 0.7


@pytest.mark.parametrize(("task", "settings"), [("regression", {}), ("multilabel", SAMPLED)])
def test_the_other_tasks_are_learned(train, data, store, task, settings):
    nodes, label = pl.read_csv(data / "nodes.csv"), pl.col("label")
    tags = label.replace_strict({0: "a;b", 1: "b;c", 2: "c"}, return_dtype=pl.String)
    nodes.with_columns(label * 10.5 if task == "regression" else tags).write_csv(data / "nodes.csv")
    read = graphmill.ReadOptions(task=task)
    result = train(data, network=NET, epochs=25, read=read, **settings)
    assert max(result["valid_by_epoch"]) > (0.3 if task == "regression" else 0.9)
    assert graphmill.load_model(result["model_path"], network=NET).predict("out.csv") == 300
    batch = next(
        iter(graphmill.loader(data, read=read, resources=graphmill.Resources(store=store.root)))
    )
    assert batch.y[: batch.batch_size].isfinite().all() and batch.y.isnan().any()


def test_a_job_file_imports_from_its_own_folder_and_may_quantize(
    data, tmp_path, cli, without_prefect, monkeypatch
):
    lines = f'job = "gnn"\ndata = "graph"\nnetwork = "{NET}"\nepochs = 2\nfanouts = [3]\nquantize = true\n'
    (tmp_path / "job.toml").write_text(lines + 'store = "store"\npredictions = "out.csv"\n')
    monkeypatch.chdir(data)
    status, printed = cli("run", tmp_path / "job.toml")
    assert status == 0, printed
    assert len(pl.read_csv(tmp_path / "out.csv")) == 300


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": "sage"}, "must be gcn, gat, gin, or a class"),
        ({"network": "absent.model:Net"}, "there is no module absent.model"),
        ({"network": "mine.model:Absent"}, "has no attribute 'Absent'"),
        ({"network": "mine.model:OneArgument"}, r"Class\(in_channels, out_channels\) failed"),
        ({"network": "mine.model:Pooled"}, r"returned shape \(2,\)"),
        ({"network": "mine.model:Broken"}, r"model\.py, line \d+\)\. AttributeError"),
        ({"network": NET, "hidden": 8}, "--hidden is for gcn, gat and gin"),
        ({"memory": "1GiB"}, "too small"),
    ],
)
def test_mistakes_are_refused_before_any_stage(train, data, store, settings, message):
    with pytest.raises(graphmill.InputError, match=message):
        train(data, **settings)
    assert not list(store.root.glob("artifacts/*"))
