"""Users' kinds of labels and features, from files to predictions."""

import re
import unicodedata
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import torch
from graphs import planted

import graphmill
from graphmill import InputError, ReadOptions
from graphmill.cli.output import print_job
from graphmill.engines.sage import network, trainer
from graphmill.families.nodes.scoring.reading import as_trained
from graphmill.families.nodes.training.sage import ENGINE
from graphmill.ingest.nodes.stage import ingest
from graphmill.ingest.source import locate
from graphmill.objectives import footprint
from graphmill.prediction import predictions as predictions_module
from graphmill.runtime.memory import Budget, BudgetError
from graphmill.store.registry import find_version


def write(folder, nodes, edges):
    folder.mkdir(exist_ok=True)
    pl.DataFrame(nodes).with_row_index("id").write_csv(folder / "nodes.csv")
    pl.DataFrame(edges, ["from", "to"], orient="row").write_csv(folder / "edges.csv")
    return folder


def predictions(result, path, **options):
    graphmill.load_model(result["model_path"]).predict(path, **options)
    return pl.read_csv(path)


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
        | {"learning_rate": 0.005, "weight_decay": 0.01}
        if engine == "Transformer"
        else {}
    )
    amounts = 5e4 + 1e3 * (a - b).astype(float)
    result, found = run(amounts, "amounts", **more)
    assert max(result["metrics"]["test"]["rmse"], (found - amounts).std()) < 0.3 * amounts.std()
    warm, _ = run(amounts * 1.01, "amounts", warm_start=True, accept_changes=True, **more)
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
    blind = train(tmp_path / "data", epochs=1, blend=False)
    assert not predictions(blind, tmp_path / "out.csv")["prediction"].any()
    assert blind["metrics"]["test"]["accuracy"] > 0.99
    assert blind["valid_by_epoch"][0] < 0.02 < max(good["valid_by_epoch"])
    assert not blind["promoted"]


def test_encoders_are_the_models_in_predict_and_in_a_warm_start(train, tmp_path):
    sample = planted()
    kinds = np.array([*"abc"])[sample.x[:, :3].argmax(axis=1)]
    nodes = {"label": sample.y, "size": 1e5 * sample.x[:, 0], "kind": kinds}
    result = train(write(tmp_path / "data", nodes, sample.edges))
    before = predictions(result, tmp_path / "out.csv")
    more = {"kind": np.append(nodes["kind"], "new"), "size": np.append(nodes["size"], 1e12)}
    after = predictions(
        result, tmp_path / "out.csv", data=write(tmp_path / "new", more, sample.edges)
    )
    np.testing.assert_allclose(after["confidence"][:300], before["confidence"], atol=1e-4)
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


@pytest.mark.parametrize("engine", ["Sage", "Transformer"])
def test_unknown_flags_are_learned_around_and_set_aside_with_their_nodes(
    run_flow, tmp_path, engine
):
    sample, config = planted(), getattr(graphmill, f"{engine}Config")
    truth, rng = np.eye(3)[sample.y], np.random.default_rng(0)

    def run(**options):
        sample.y = np.where(rng.random(truth.shape) < 0.3, np.nan, truth)
        data = sample.write_arrays(tmp_path / "data")
        return run_flow(f"train_{engine.lower()}", config, data, hidden=16, epochs=30, **options)

    result = run()
    assert result["metrics"]["test"]["average_precision"] > 0.8
    y = graphmill.load_dataset(
        tmp_path / "data", resources=graphmill.Resources(store=tmp_path / "store")
    )
    np.testing.assert_array_equal(y.to_pyg().y, sample.y)
    sample.split[:30] = "test"
    warm = run(warm_start=True)
    assert warm["dataset"]["test"] < (sample.split == "test").sum() - 10
    assert warm["metrics"]["test"]["average_precision"] > 0.8
    assert warm["promotion"]["scores"]["data@1"] > 0.8


def test_two_workers_score_tags_as_one_does(run_flow, tmp_path):
    sample = planted()
    sample.y = sample.x[:, :4] > 0
    data, shape = sample.write_arrays(tmp_path / "data"), {"hidden": 8, "heads": 2, "layers": 1}
    one, two = (
        run_flow(
            "train_transformer", graphmill.TransformerConfig, data, workers=count, epochs=3, **shape
        )["valid_by_epoch"]
        for count in (1, 2)
    )
    np.testing.assert_allclose(one, two, atol=1e-3)


def test_a_parents_task_settles_what_one_hot_labels_are(train, tmp_path, store):
    sample = planted()
    sample.y = np.eye(3, dtype=bool)[sample.y]
    train(data := sample.write_arrays(tmp_path / "data"), read=ReadOptions(task="multilabel"))
    source = as_trained(find_version(store, "data"), locate(data, ReadOptions()))
    assert ingest(store, source, Budget(1 << 30, 0)).labels.facts["task"] == "multilabel"


def test_the_scored_class_is_named_beside_every_figure(train, tmp_path, store, capsys):
    from sklearn.metrics import average_precision_score

    sample = planted()
    data, test = sample.write_arrays(tmp_path / "data"), sample.split == "test"
    with pytest.raises(InputError, match="--positive-label"):
        train(data, metric="average_precision")
    assert train(data)["positive_label"] is None
    result = train(data, metric="average_precision", read=ReadOptions(positive_label="1"))
    odds = predictions(result, tmp_path / "out.csv", probabilities=True)["probability_1"].to_numpy()
    expected = average_precision_score(sample.y[test] == 1, odds[test])
    assert result["metrics"]["test"]["average_precision"] == pytest.approx(expected)
    version = find_version(store, "data@2")
    assert result["positive_label"] == version.facts["positive_label"] == 1
    assert "average_precision for class 1" in result["promotion"]["reason"]
    assert "roc_auc for class 1" in Path(result["report_path"]).read_text()
    print_job(result, ENGINE.lines(result))
    assert capsys.readouterr().out.count("for class 1") >= 2
    chance, judged = version.facts["chance"], result["promotion"]
    assert (chance["items"], chance["score"]) == (judged["items"], judged["scores"]["data@2"])
    assert chance["expected"] < chance["score"] and chance["spread"] > 0


def test_a_warm_start_matches_classes_however_accents_are_composed(train, tmp_path, store):
    sample, scores = planted(), []
    for form in ("NFC", "NFD"):
        names = np.array([unicodedata.normalize(form, each) for each in ("é", "f", "ñ")])
        nodes = {"label": names[sample.y], "a": sample.x[:, 0], "b": sample.x[:, 1]}
        result = train(write(tmp_path / "data", nodes, sample.edges), epochs=20, warm_start=True)
        assert graphmill.load_model(result["model_path"]).classes == sorted(names)
        scores.append(find_version(store, result["model"]).facts["chance"]["score"])
    assert result["promotion"]["scores"]["data@1"] == scores[0] > 0.7


def test_probabilities_are_the_same_in_groups_of_any_length(train, tmp_path, monkeypatch):
    result = train(planted().write_arrays(tmp_path / "data"))
    whole = predictions(result, tmp_path / "out.csv", probabilities=True)
    monkeypatch.setattr(predictions_module, "MOST_CHUNK_ROWS", 47)
    assert predictions(result, tmp_path / "out.csv", probabilities=True).equals(whole)


def test_many_tags_are_refused_up_front_with_a_budget_that_works(train, tmp_path, monkeypatch):
    sample = planted(2000)
    sample.y, sample.split[:] = np.eye(2000, dtype=bool), "train"
    data, read = sample.write_arrays(tmp_path / "data"), ReadOptions(task="multilabel")

    def least(refused):
        with pytest.raises(BudgetError) as refusal:
            refused()
        return re.search(r"Pass --memory (\w+)", str(refusal.value))[1], str(refusal.value)

    def run(memory):
        return train(data, read=read, epochs=1, batch_size=2000, memory=memory)

    memory, message = least(lambda: run(least(lambda: run("1MiB"))[0]))
    assert "2,000 classes" in message
    model = graphmill.load_model(run(memory)["model_path"])

    def predict(memory, probabilities):
        resources = graphmill.Resources(memory=memory, device="cpu")
        return model.predict(
            tmp_path / "out.parquet", probabilities=probabilities, resources=resources
        )

    monkeypatch.setattr(footprint, "ALLOWANCE", 0)
    plain, _ = least(lambda: predict("1MiB", False))
    memory, message = least(lambda: predict(plain, True))
    assert "leave out --probabilities" in message
    assert predict(plain, False) == predict(memory, True) == 2000
