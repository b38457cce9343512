"""The names that start with `test_fault` are for faults in TorchGT's released driver."""

from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.torch
import torch
from graphs import planted
from interruptions import interrupted
from patterns import plain_logits
from probes import Probe

from graphmill import InputError, QuantizeConfig, TransformerConfig, load_model
from graphmill.cli.main import main
from graphmill.engines.transformer.plan import make_plan
from graphmill.engines.transformer.replica import TransformerInputs
from graphmill.families.nodes.scoring.prepared_rows import open_rows
from graphmill.graph.defaults import DataSize
from graphmill.objectives.objective import Objective
from graphmill.runtime.memory import GIB, Budget
from graphmill.store.artifacts import open_artifact
from graphmill.training import checkpoint
from graphmill.workers.group import start_workers
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.rank import WorkerError


@pytest.fixture
def sample():
    sample = planted(151)
    sample.edges = sample.edges[sample.edges[:, 0] != sample.edges[:, 1]]
    return sample


@pytest.fixture
def data(sample, tmp_path):
    return sample.write_tables(tmp_path / "data", ids=[f"n{i}" for i in range(151)])


@pytest.fixture
def fit(run_flow):
    return partial(run_flow, "train_transformer", TransformerConfig, epochs=3)


def weights(result):
    return safetensors.torch.load_file(Path(result["model_path"]) / "weights.safetensors")


def probabilities(result, folder, **options):
    load_model(Path(result["model_path"])).predict(
        folder / "out.parquet", probabilities=True, **options
    )
    return pl.read_parquet(folder / "out.parquet").select("^probability.*$").to_numpy()


@pytest.mark.parametrize(
    "settings",
    [{}, {"model": "gt", "quantize": QuantizeConfig(block_size=2)}],
    ids=["graphormer", "gt"],
)
def test_each_model_learns_from_the_edges(fit, data, tmp_path, settings):
    result = fit(data, epochs=40, **settings)
    assert result["metrics"]["test"]["accuracy"] > 0.85  # the features alone give about 0.6
    np.testing.assert_allclose(
        probabilities(result, tmp_path, data=data), probabilities(result, tmp_path), atol=1e-5
    )
    assert load_model(Path(result["model_path"])).export(tmp_path / "e.parquet") == 151
    assert pl.read_parquet(tmp_path / "e.parquet")["embedding"].to_numpy().shape == (151, 64)


@pytest.mark.parametrize(
    "settings", [{}, {"reorder": False, "global_tokens": 3}, {"attention": "flash"}], ids=str
)
def test_fault_predictions_equal_the_plain_model_and_repeat(fit, data, sample, tmp_path, settings):
    """With one worker and default flags; with global tokens in place, reordered or not; no dropout."""
    result = fit(data, **settings)
    expected = plain_logits(weights(result), result["settings"], sample.x, sample.edges).softmax(1)
    first, second = (probabilities(result, tmp_path) for _ in range(2))
    np.testing.assert_allclose(first, expected, atol=1e-5)
    assert (first == second).all()
    right = first.argmax(1) == sample.y
    assert result["metrics"]["test"]["accuracy"] == pytest.approx(
        right[sample.split == "test"].mean()
    )


def test_reordering_changes_no_output(fit, data, tmp_path):
    runs = [
        fit(data, reorder=reorder, sequence_length=60, consistency=0) for reorder in (True, False)
    ]
    orders = [
        np.load(Path(next(s["path"] for s in run["stages"] if s["name"] == "layout")) / "order.npy")
        for run in runs
    ]
    assert (orders[0] != orders[1]).any()
    np.testing.assert_allclose(*(probabilities(run, tmp_path) for run in runs), atol=2e-4)
    np.testing.assert_allclose(
        probabilities(runs[1], tmp_path, data=data), probabilities(runs[1], tmp_path), atol=1e-5
    )
    assert 0.3 < runs[0]["edges_kept"]["sequences"] < 1


def test_fault_the_model_is_that_of_the_best_validation(fit, data, sample, store, tmp_path):
    runs = (fit(data, epochs=12, learning_rate=0.3, decay_power=0, seed=i) for i in range(9))
    result = next(each for each in runs if each["valid_by_epoch"][-1] < max(each["valid_by_epoch"]))
    split = open_artifact(Path(result["stages"][0]["path"])).facts["parts"]["split"]
    rows = np.load(store.root / "artifacts" / split / "valid_nodes.npy")
    right = probabilities(result, tmp_path).argmax(1)[rows] == sample.y[rows]
    assert right.mean() == pytest.approx(max(result["valid_by_epoch"]))


def test_fault_hybrid_takes_dense_steps_at_set_points_and_when_conditions_fail(fit, data):
    settings = {"attention": "hybrid", "epochs": 7, "switch_freq": 3}
    assert [fit(data, global_tokens=count, **settings)["dense_steps"] for count in (1, 0)] == [2, 7]


def test_fault_no_sequence_is_empty_and_the_loss_is_that_of_all(fit, tmp_path):
    sample = planted(120)
    sample.edges, sample.split[:] = sample.edges[:0], "train"
    still = {
        "dropout": 0,
        "input_dropout": 0,
        "label_smoothing": 0,
        "consistency": 0,
        "global_tokens": 0,
    }
    sample.split[::3] = "valid"
    result = fit(
        sample.write_arrays(tmp_path / "d"),
        sequence_length=40,
        epochs=1,
        learning_rate=1e-12,
        **still,
    )
    logits = plain_logits(weights(result), result["settings"], sample.x, sample.edges)
    expected = torch.nn.functional.cross_entropy(
        logits[sample.split == "train"], torch.from_numpy(sample.y[sample.split == "train"])
    )
    assert result["steps"] == 3
    assert open_artifact(Path(result["model_path"])).facts["epochs"][0]["loss"] == pytest.approx(
        float(expected), rel=1e-5
    )


def test_reformation_reports_the_edges_it_kept(fit, tmp_path):
    data = planted(900).write_arrays(tmp_path / "d")
    kept = [
        fit(data, reform=True, beta=beta, epochs=1)["edges_kept"]["reformation"]
        for beta in (0, 1, 100)
    ]
    assert 1 == kept[0] > kept[1] > kept[2] > 0


def test_reformation_is_left_off_where_it_would_save_no_time(fit, data):
    def reforms(degree, **settings):
        config, size = TransformerConfig(reform=True, **settings), DataSize(10**5, 8, degree=degree)
        return make_plan(config, size, 1, Budget(8 * GIB, 0)).learning.reform

    assert reforms(16) and reforms(4, beta=1.0)
    assert not (reforms(4) or reforms(16, sequence_length=5000))
    result = fit(data, reform=True, epochs=1)
    assert result["edges_kept"]["reformation"] == 1
    assert any(text.startswith("--reform has no effect") for text in result["notes"])


def test_1_2_and_4_workers_give_the_same_loss_and_gradients(
    fit, sample, tmp_path, store, monkeypatch
):
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[1]))
    config = TransformerConfig(hidden=8, heads=4, global_tokens=2, residual=1)
    sample.split[:] = np.where(np.arange(151) % 10, "valid", "train")
    stages = {
        each["name"]: open_artifact(Path(each["path"]))
        for each in fit(sample.write_arrays(tmp_path / "d"), epochs=1, sequence_length=80)["stages"]
    }
    labelled = (
        store.require(stages["ingest"].facts["parts"][name]) for name in ("split", "labels")
    )
    inputs = TransformerInputs(
        stages["sequences"],
        stages["layout"],
        *labelled,
        partial(open_rows, stages["layout"], stages["feature-layout"]),
        Objective(outputs=3),
    )
    found = {}
    for count in (1, 2, 4):  # 77 and 78 tokens
        plan = make_plan(config, DataSize(151, 8, 16, 3, degree=8), count, Budget(4 * GIB, 0))
        with start_workers(WorkerPlacement(store, count), Probe, inputs, plan, 1.0) as workers:
            found[count] = [
                workers.call("gradients", float, *case)[-1] for case in ((0, None), (1, "flash"))
            ]
            if count == 4:
                with pytest.raises(WorkerError, match=r"(?s)Worker 2 of 4 failed.*out of luck"):
                    workers.call("fail", float)
        torch.testing.assert_close(found[count], found[1], atol=1e-5, rtol=1e-4)


def test_two_workers_train_as_one_does(fit, data, tmp_path):
    runs = [fit(data, workers=count, hidden=8, heads=4, sequence_length=100) for count in (1, 2)]
    np.testing.assert_allclose(*(probabilities(run, tmp_path) for run in runs), atol=1e-3)


def test_a_resumed_run_restores_the_tuner_of_beta(fit, data, tmp_path, monkeypatch):
    settings = {"epochs": 12, "reform": True, "hidden": 8}
    unbroken = fit(data, store=tmp_path / "other", **settings)
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    with interrupted():
        fit(data, **settings)
    resumed = fit(data, **settings)
    assert resumed["resumed_after"] == [2] and unbroken["settings"]["reform"]
    torch.testing.assert_close(weights(resumed), weights(unbroken), atol=0, rtol=0)


def test_two_classes_can_be_judged_by_roc_auc(fit, data, tmp_path):
    result = fit(planted(150, classes=2).write_arrays(tmp_path / "d"), metric="roc_auc")
    assert result["settings"]["metric"] == "roc_auc"
    assert result["metrics"]["valid"]["roc_auc"] == pytest.approx(
        max(result["valid_by_epoch"]), abs=0.2
    )
    with pytest.raises(InputError, match="does not suit 3 classes"):
        fit(data, metric="roc_auc")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--workers 3", "Try --workers 2"),
        ("--hidden 60", "Try --hidden 64"),
        ("--beta 1", "--reform"),
        ("--attention full --heads 64 --sequence-length 9000", "--sequence-length"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_starts(
    store, capsys, tmp_path, flags, message
):
    data = planted(9000).write_arrays(tmp_path / "d")
    assert (
        main(
            [
                "train",
                "transformer",
                str(data),
                "--store",
                str(store.root),
                "--memory",
                "4GiB",
                *flags.split(),
            ]
        )
        == 2
    )
    assert message in capsys.readouterr().err
    assert not store.root.exists()
