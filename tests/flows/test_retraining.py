import json
from copy import deepcopy
from importlib import metadata
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.numpy
from graphs import Sample, planted
from triples import ring, write
from versions import bare_facts

import graphmill
from graphmill import InputError, QuantizeConfig, TransformerConfig
from graphmill.cli.main import main
from graphmill.release import promotion
from graphmill.release.promotion import Comparison
from graphmill.store import registry
from graphmill.store.promotion_state import promote_by_hand
from graphmill.store.registry import find_version, reference

FROZEN = {"epochs": 1, "learning_rate": 1e-12, "warm_start": True}


def built(result):
    return [stage["name"] for stage in result["stages"] if not stage["cached"]]


def weights(result):
    return safetensors.numpy.load_file(Path(result["model_path"]) / "weights.safetensors")


def first(sample, nodes):
    edges = sample.edges[(sample.edges < nodes).all(axis=1)]
    return Sample(sample.x[:nodes], sample.y[:nodes], edges, sample.split[:nodes])


def embeddings(result, path):
    graphmill.load_model(result["model_path"]).export(path, relations=path.with_stem("r"))
    return {
        name: row
        for file in (path, path.with_stem("r"))
        for name, row, *_ in pl.read_parquet(file).rows()
    }


@pytest.mark.server
def test_a_nightly_job_makes_a_version_only_when_its_data_changes(train, tmp_path):
    sample, out = planted(1500), tmp_path / "out.csv"

    def night(nodes):
        data = first(sample, nodes).write_tables(tmp_path / "data")
        return train(
            data,
            epochs=None,
            patience=10,
            warm_start=True,
            cold_every=3,
            margin=0.05,
            predictions=out,
        )

    one, again, two, same = night(1400), night(1400), night(1450), night(1450)
    assert [each["model"] for each in (one, again, two, same)] == ["data@1"] * 2 + ["data@2"] * 2
    assert (built(again), built(same), two["parent"], two["promoted"]) == ([], [], "data@1", True)
    assert len(two["epoch_seconds"]) <= len(one["epoch_seconds"]) / 3
    assert two["valid_by_epoch"][0] > 0.9 > 0.7 > one["valid_by_epoch"][0]
    assert list(two["promotion"]["scores"]) == ["data@2", "data@1"]
    assert pl.read_csv(out)["model"].to_list() == ["data@2"] * 1450
    assert [night(nodes)["parent"] for nodes in (1470, 1500)] == ["data@2", None]
    out.unlink()
    assert built(night(1500)) == ["predict"]


@pytest.mark.parametrize("warm", [True, False])
def test_scrambled_labels_are_refused_and_the_old_version_predicts(train, tmp_path, warm):
    sample, out = planted(1500), tmp_path / "out.parquet"
    train(first(sample, 1400).write_tables(tmp_path / "data"), epochs=40)
    truth, training = sample.y.copy(), sample.split == "train"
    sample.y[training] = np.random.default_rng(0).permutation(sample.y[training])
    bad = train(sample.write_tables(tmp_path / "data"), warm_start=warm, predictions=out)
    assert (bad["model"], bad["promoted"], bad["predictions"]["model"]) == (
        "data@2",
        False,
        "data@1",
    )
    assert (pl.read_parquet(out)["prediction"].to_numpy() == truth).mean() > 0.9


@pytest.mark.parametrize("engine", ["sage", "transformer"])
def test_a_warm_start_keeps_weights_and_codebooks_and_aligns_classes_by_name(
    run_flow, tmp_path, engine
):
    config = graphmill.SageConfig if engine == "sage" else TransformerConfig
    head = "layers.1.weight" if engine == "sage" else "classes.weight"
    sample = planted()
    sample.y = 2 * sample.y

    def run(**settings):
        data = sample.write_tables(tmp_path / "data")
        return run_flow(
            f"train_{engine}", config, data, quantize=QuantizeConfig(centroids=8), **settings
        )

    old = run(epochs=3, hidden=16)
    sample.y[:20], sample.x[:20] = 1, 3
    new = run(hidden=16, **FROZEN)
    kept = weights(new) | {
        name: weights(new)[name][[0, 2, 3]] for name in (head, head[:-6] + "bias")
    }
    for name, value in weights(old).items():
        np.testing.assert_allclose(kept[name], value, atol=1e-8)
    books = [np.load(Path(each["model_path"]) / "centroids.npy") for each in (old, new)]
    np.testing.assert_array_equal(*books)
    assert run(epochs=1, hidden=8, warm_start=True)["parent"] is None
    with pytest.raises(InputError, match=r"cannot be continued from: it has --hidden 16"):
        run(hidden=24, warm_start="data@1")


def test_nodes_that_an_ancestor_learned_never_validate(train, tmp_path):
    sample = planted(600)
    learned, sizes = sample.split == "train", []
    train(sample.write_tables(tmp_path / "data"))
    for moved in ("", "valid"):  # out of the data for a night, then back in another split
        later = deepcopy(sample)
        later.split[:200][learned[:200]] = moved
        result = train(later.write_tables(tmp_path / "data"), warm_start=True, margin=1)
        sizes.append((result["parent"], result["dataset"]["valid"]))
    assert sizes == [(f"data@{each}", (sample.split == "valid").sum()) for each in (1, 2)]
    later.x[0] += 1
    cold = train(later.write_tables(tmp_path / "data"))
    assert cold["dataset"]["valid"] == (later.split == "valid").sum()
    assert cold["promotion"]["items"] == result["promotion"]["items"] < cold["dataset"]["valid"] / 2


def test_embeddings_carry_over_by_name_and_learned_triples_stay_in_training(train_kge, tmp_path):
    rows, folder = ring(), tmp_path / "facts"

    def run(train, valid, **settings):
        write(folder / "train.tsv", train), write(folder / "valid.tsv", valid)
        return train_kge(folder, margin=1, **settings)

    held, training = rows[::9], [row for i, row in enumerate(rows) if i % 9]
    old = run(training, held)
    new = run([("fresh", "other", "e1"), *training[:20:-1]], held, partitions=3, **FROZEN)
    before, after = (embeddings(each, tmp_path / "e.parquet") for each in (old, new))
    assert after.keys() - before.keys() == {"fresh", "other"}
    np.testing.assert_allclose([after[name] for name in before], list(before.values()), atol=1e-8)
    scores = new["promotion"]["scores"]
    assert scores["facts@2"] == pytest.approx(scores["facts@1"], abs=0.02)
    last = run(training[21:], held + training[:21], **FROZEN)
    assert (last["dataset"]["valid"], last["dataset"]["train"]) == (len(held), len(training))


def test_scrambled_triples_are_refused(train_kge, tmp_path):
    rows, folder = ring(200), tmp_path / "facts"
    training = [row for i, row in enumerate(rows) if i % 9]
    write(folder / "valid.tsv", rows[::9]), write(folder / "train.tsv", training)
    assert train_kge(folder, epochs=10)["metrics"]["valid"]["mrr"] > 0.8
    tails = np.random.default_rng(0).permutation([row[2] for row in training])
    write(
        folder / "train.tsv", [(*row[:2], tail) for row, tail in zip(training, tails, strict=True)]
    )
    assert not train_kge(folder, warm_start=True, epochs=1, learning_rate=0.01)["promoted"]


def test_the_margin_does_not_compound_and_a_rollback_stands(store):
    scores = {}

    def describe(draft):
        return bare_facts({})

    def release(score, key=None):
        version = registry.register(store, "m", key or str(len(scores)), describe)
        scores.setdefault(reference(version), score)

        def compare(rivals):
            return Comparison(
                "accuracy",
                500,
                {reference(v): scores[reference(v)] for v in (version, *rivals)},
                None,
            )

        return promotion.decide(store, version, graphmill.Retraining(), compare)[0]["current"]

    assert [release(score) for score in (0.9, 0.893, 0.886, 0.95)] == [1, 2, 2, 4]
    promote_by_hand(store, find_version(store, "m@2"), False)
    assert [release(None, key="3"), release(0.89)] == [2, 5]
    promote_by_hand(store, find_version(store, "m@1"), True)
    assert release(0.99) == 1


def test_the_models_commands_list_show_and_roll_back(train, store, tmp_path, capsys):
    data = planted().write_tables(tmp_path / "data")
    train(data, epochs=1), train(data, epochs=30, margin=0.1)

    def ask(*arguments):
        assert main(["models", *arguments, "--store", str(store.root)]) == 0
        return capsys.readouterr().out

    shown = json.loads(ask("show", "data", "--json"))
    assert (shown["model"], set(shown["data"]), shown["code"]["graphmill"]) == (
        "data@2",
        {"nodes", "edges"},
        metadata.version("graphmill"),
    )
    assert "data@1 is promoted" in ask("promote", "data@1")
    assert not train(data, epochs=30)["promoted"]
    assert [each["promoted"] for each in json.loads(ask("ls", "--json"))["models"]] == [True, False]
    assert "data@1  promoted" in ask("ls")
    assert "epochs 30" in ask("show", "data@2")


def test_a_knowledge_graph_supplies_features_by_id(train, train_kge, tmp_path):
    sample = planted(300)
    names = [f"n{i}" for i in range(300)]
    facts = [(names[i], "is", f"kind {sample.y[i]}") for i in range(299, 9, -1)]
    train_kge(
        write(tmp_path / "kinds.tsv", facts), read=graphmill.TripleOptions(holdout=0), epochs=10
    )
    sample.x[:], sample.edges = 1, sample.edges[:0]
    data = sample.write_tables(tmp_path / "data", ids=names)
    result = train(data, features_from="kinds", epochs=40)
    assert result["metrics"]["test"]["accuracy"] > 0.9
    model, files = (
        graphmill.load_model(result["model_path"]),
        [tmp_path / f"{i}.parquet" for i in range(2)],
    )
    model.predict(files[0]), model.predict(files[1], data=data)
    assert pl.read_parquet(files[0])["prediction"].equals(pl.read_parquet(files[1])["prediction"])
    assert (
        train(data, name="second", features_from="data", epochs=40)["metrics"]["test"]["accuracy"]
        > 0.9
    )
    with pytest.raises(InputError, match="no node's id is among those of kinds@1"):
        train(sample.write_tables(tmp_path / "other"), features_from="kinds")
