"""Users' kinds of labels and features, from files to predictions."""

import numpy as np
import polars as pl
import pytest
import torch
from graphs import planted

import graphmill
from graphmill import InputError, ReadOptions
from graphmill.sage import network, trainer
from graphmill.training.metrics import metrics_of
from graphmill.training.objective import Objective


def write(folder, nodes, edges):
    folder.mkdir(exist_ok=True)
    pl.DataFrame(nodes).with_row_index("id").write_csv(folder / "nodes.csv")
    pl.DataFrame(edges, ["from", "to"], orient="row").write_csv(folder / "edges.csv")
    return folder


def predictions(result, path, **options):
    graphmill.load_model(result["model_path"]).predict(path, **options)
    return pl.read_csv(path)


def test_metrics_equal_scikit_learns():
    from sklearn import metrics

    rng = np.random.default_rng(0)
    scores, flags = (
        rng.integers(-4, 5, (300, 3)).astype("f4"),
        (rng.random((300, 3)) < 0.2).astype("u1"),
    )
    found = metrics_of(Objective("multilabel", outputs=3), scores, flags)
    assert found["roc_auc"] == pytest.approx(metrics.roc_auc_score(flags, scores))
    assert found["average_precision"] == pytest.approx(
        metrics.average_precision_score(flags, scores)
    )
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(flags, scores > 0, average="macro"))
    chosen, labels = rng.integers(4, size=(2, 300))
    found = metrics_of(Objective(outputs=5), np.column_stack([chosen] * 3), labels)
    assert found["macro_f1"] == pytest.approx(metrics.f1_score(labels, chosen, average="macro"))


@pytest.mark.parametrize("engine", ["Sage", "Transformer"])
def test_regression_and_several_labels(run_flow, tmp_path, engine):
    sample, config = planted(600), getattr(graphmill, f"{engine}Config")
    a, b = sample.x[:, :2].T

    def run(labels, name, **options):
        data = write(tmp_path / name, {"a": 1e6 * a, "b": b / 1e3, "label": labels}, sample.edges)
        result = run_flow(
            f"train_{engine.lower()}",
            config,
            data,
            epochs=60,
            dropout=0.0,
            **{"hidden": 16} | options,
        )
        return result, predictions(result, tmp_path / "out.csv")["prediction"]

    more = (
        {"residual": 1.0, "input_dropout": 0.0, "consistency": 0.0}
        if engine == "Transformer"
        else {}
    )
    amounts = 5e4 + 1e3 * (a - b).astype(float)
    result, found = run(amounts, "amounts", **more)
    assert max(result["metrics"]["test"]["rmse"], (found - amounts).std()) < 0.3 * amounts.std()
    warm, _ = run(amounts * 1.01, "amounts", warm_start=True, **more)
    assert warm["promoted"]
    assert warm["promotion"]["scores"]["amounts@1"] < 0.5 < warm["promotion"]["scores"]["amounts@2"]

    tags = [
        "|".join(["any"] + ["up"] * int(p > 0) + ["wide"] * int(q > 0))
        for p, q in zip(a, b, strict=True)
    ]
    result, found = run(tags, "tags", read=ReadOptions(task="multilabel"), **more)
    assert result["metrics"]["test"]["average_precision"] > 0.95
    assert (found == pl.Series(tags)).mean() > 0.75
    with pytest.raises(InputError, match="--metric rmse does not suit multilabel"):
        run(tags, "tags", read=ReadOptions(task="multilabel"), metric="rmse")


def test_with_half_a_percent_of_positives_always_no_is_neither_selected_nor_promoted(
    train, tmp_path, monkeypatch
):
    rng = np.random.default_rng(0)
    fraud, edges = rng.random(20_000) < 0.005, rng.integers(20_000, size=(9000, 2))
    sign = rng.standard_normal(20_000) + 3 * fraud
    good = train(write(tmp_path / "data", {"sign": sign, "label": fraud}, edges), epochs=12)
    assert good["settings"]["metric"] == "average_precision"
    assert good["metrics"]["test"]["average_precision"] > 0.3
    assert predictions(good, tmp_path / "out.csv")["prediction"].to_numpy()[fraud].mean() > 0.3

    def zeros(widths, seed):
        weights = {name: 0 * each for name, each in network.initial_weights(widths, seed).items()}
        return weights | {"layers.1.bias": torch.tensor([9.0, -9.0])}

    monkeypatch.setattr(trainer, "initial_weights", zeros)
    blind = train(tmp_path / "data", epochs=1)
    assert not predictions(blind, tmp_path / "out.csv")["prediction"].any()
    assert blind["metrics"]["test"]["accuracy"] > good["metrics"]["test"]["accuracy"]
    assert blind["valid_by_epoch"][0] < 0.02 < max(good["valid_by_epoch"])
    assert not blind["promoted"]


def test_encoders_are_the_models_in_predict_and_in_a_warm_start(train, tmp_path):
    sample = planted()
    nodes = {"label": sample.y, "size": 1e5 * sample.x[:, 0], "kind": np.array([*"abc"])[sample.y]}
    result = train(write(tmp_path / "data", nodes, sample.edges))
    before = predictions(result, tmp_path / "out.csv")
    more = {"kind": np.append(nodes["kind"], "new"), "size": np.append(nodes["size"], 1e12)}
    after = predictions(
        result, tmp_path / "out.csv", data=write(tmp_path / "new", more, sample.edges)
    )
    np.testing.assert_allclose(after["confidence"][:300], before["confidence"], atol=1e-5)
    warm = train(
        write(tmp_path / "data", more | {"label": np.append(sample.y, 0)}, sample.edges),
        warm_start=True,
    )
    assert (warm["parent"], warm["dataset"]["features"]) == ("data@1", 4)


def test_without_features_the_structure_is_learned_from(train, tmp_path):
    sample = planted(900)
    result = train(data := write(tmp_path / "data", {"label": sample.y}, sample.edges), epochs=60)
    assert result["metrics"]["test"]["accuracy"] > 0.7
    assert predictions(result, tmp_path / "a.csv")["prediction"].equals(
        predictions(result, tmp_path / "b.csv", data=data)["prediction"]
    )


def test_later_edges_and_labels_change_no_weight(run_flow, tmp_path):
    sample, losses = planted(), []
    for name in ("a", "b"):
        data = write(
            tmp_path / name, {"label": sample.y, "a": sample.x[:, 0], "t": range(300)}, sample.edges
        )
        losses += [
            run_flow(
                flow, config, data, read=ReadOptions(time_column="t"), epochs=3, dropout=0.0, **more
            )["loss_by_epoch"]
            for flow, config, more in (
                ("train_sage", graphmill.SageConfig, {"fanouts": (-1,)}),
                ("train_transformer", graphmill.TransformerConfig, {}),
            )
        ]
        sample.y[180:], sample.edges = 0, sample.edges[(sample.edges < 180).all(axis=1)]
    np.testing.assert_allclose(losses[:2], losses[2:], rtol=1e-4)
