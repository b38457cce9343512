"""Baselines, blends, probabilities and thresholds, from files to predictions."""

import numpy as np
import polars as pl
import pytest
from databases import CHURN, save, store_tables
from graphs import Sample, planted
from pairs import tastes
from sklearn import metrics
from triples import ring, write

import graphmill
from graphmill import InputError

pytestmark = pytest.mark.unabridged


def predicted(result, out, **options):
    graphmill.load_model(result["model_path"]).predict(out, probabilities=True, **options)
    return pl.read_csv(out)


def rare(nodes=6000):
    """About one node in twenty is positive, by a column of its own."""
    sample, random = planted(nodes), np.random.default_rng(1)
    sample.y[:] = random.logistic(size=nodes) < 3 * sample.x[:, 5] - 3.8
    return sample


def only_labels(nodes=900):
    """The features are noise, so the labels of the neighbors are all there is to go by."""
    sample = planted(nodes, degree=6)
    sample.x[:] = np.random.default_rng(0).standard_normal(sample.x.shape)
    return sample


def assert_whole(result, names):
    assert list(result["baselines"]) == names
    for name, splits in ({"model": result["metrics"]} | result["baselines"]).items():
        for split in ("valid", "test"):
            assert splits[split].keys() == result["metrics"][split].keys()
            low, high = result["intervals"][name][split][metric := result["settings"]["metric"]]
            assert low <= splits[split][metric] <= high and low < high
    assert result["against_baselines"]["leads"].keys() == set(names)


def test_every_kind_of_job_has_baselines_with_intervals(
    train, train_kge, train_links, run_flow, tmp_path
):
    sample = planted(600)
    result = train(sample.write_arrays(tmp_path / "nodes"), epochs=20)
    assert_whole(result, ["commonest", "trees", "label_propagation"])
    commonest = np.bincount(sample.y[sample.split == "train"]).argmax()
    scores = {name: each["test"]["accuracy"] for name, each in result["baselines"].items()}
    assert scores["commonest"] == pytest.approx(
        (sample.y[sample.split == "test"] == commonest).mean()
    )
    assert scores["trees"] > 0.85 and scores["label_propagation"] > 0.85
    assert_whole(train_kge(write(tmp_path / "ring.tsv", ring())), ["counting"])
    assert_whole(train_links(tastes()), ["popularity", "repeats", "common_neighbors"])
    shop, read = save(tmp_path / "shop", store_tables()), graphmill.DatabaseOptions(**CHURN)
    result = run_flow(
        "train_relational", graphmill.RelationalConfig, shop, read=read, epochs=2, model="gnn"
    )
    assert_whole(result, ["commonest", "recency", "rfm", "last_window", "own_rate"])


def test_the_job_says_when_a_baseline_wins_and_the_blend_catches_up(
    train, cli, store, without_prefect, tmp_path
):
    data = only_labels().write_tables(tmp_path / "data")
    status, text = cli("train", "sage", data, "--store", store.root, "--no-blend", "--epochs", 5)
    assert status == 0 and "The model is worse than" in text
    result = train(data, name="blend")
    assert {"near_labels", "far_labels", "label_trees"} & set(result["blend"])
    assert (
        result["metrics"]["test"]["accuracy"] > 0.9
        and result["against_baselines"]["verdict"] != "loses"
    )


def test_structure_counts_beside_the_users_own_features(train, tmp_path):
    sample = only_labels(1500)
    degrees = np.bincount(np.unique(np.sort(sample.edges), axis=0).ravel())
    sample.y[:] = degrees > np.median(degrees)
    result = train(sample.write_arrays(tmp_path / "data"))
    assert result["metrics"]["test"]["accuracy"] > 0.9
    assert result["importance"]["columns"][0]["name"] == "degree"


def some_link_to_others(nodes=3000):
    """A node links to its own class or, if its first column is positive, to the other. The rest is noise."""
    sample, random = only_labels(nodes), np.random.default_rng(2)
    sample.y[:] = random.integers(2, size=nodes)
    wanted = sample.y ^ (sample.x[:, 0] > 0)
    pairs = random.integers(nodes, size=(16 * nodes, 2))
    sample.edges = pairs[sample.y[pairs[:, 0]] == wanted[pairs[:, 1]]]
    return sample


def test_the_blend_keeps_up_with_trees_where_a_column_says_what_the_labels_nearby_mean(
    train, tmp_path
):
    data = some_link_to_others().write_tables(tmp_path / "data")
    result = train(data, read=graphmill.ReadOptions(directed=True))
    scores = {name: each["test"]["accuracy"] for name, each in result["baselines"].items()}
    assert scores["label_propagation"] < 0.6 and scores["trees"] > 0.95
    assert result["answers_with"] == "model" and "label_trees" in result["blend"]
    assert result["metrics"]["test"]["accuracy"] > scores["trees"] - 0.01
    found = graphmill.load_model(result["model_path"]).explain(3)
    assert {each["name"] for each in found["features"][:2]} == {"f0", "neighbors' labels"}


@pytest.mark.parametrize("name", ["tolokers", "minesweeper"])
def test_the_blend_is_ahead_of_the_trees_on_public_graphs(run_flow, public_data, name):
    result = run_flow("train_sage", graphmill.SageConfig, public_data / name, metric="roc_auc")
    trees = result["baselines"]["trees"]["test"]["roc_auc"]
    assert result["answers_with"] == "model" and result["metrics"]["test"]["roc_auc"] > trees > 0.84


def test_a_blend_predicts_what_was_scored_on_the_same_graph_in_any_order(train, tmp_path, caplog):
    sample, ids = only_labels(), np.array([f"n{i}" for i in range(900)])
    result, test = train(sample.write_tables(tmp_path / "data", ids=ids)), sample.split == "test"
    own = predicted(result, tmp_path / "own.csv")
    assert (own["prediction"].to_numpy() == sample.y)[test].mean() == result["metrics"]["test"][
        "accuracy"
    ]

    order = np.random.default_rng(0).permutation(900)
    moved = Sample(sample.x[order], np.full(900, -1), np.argsort(order)[sample.edges], sample.split)
    again = predicted(
        result, tmp_path / "again.csv", data=moved.write_tables(tmp_path / "moved", ids=ids[order])
    )
    np.testing.assert_allclose(
        again["probability_0"], own["probability_0"].to_numpy()[order], atol=1e-4
    )
    assert "shares few edges" not in caplog.text

    other = Sample(sample.x, sample.y, order[sample.edges], sample.split)
    foreign = predicted(
        result, tmp_path / "other.csv", data=other.write_tables(tmp_path / "other", ids=ids)
    )
    assert (
        "shares few edges" in caplog.text
        and foreign["confidence"].mean() < 0.6 < own["confidence"].mean()
    )


def test_held_out_labels_change_no_probability_unless_they_are_for_stopping(train, store, tmp_path):
    sample = planted(900)
    first = train(data := sample.write_arrays(tmp_path / "data"))
    promotion = np.load(next(store.all_of("split")) / "promotion_nodes.npy")
    for rows in (promotion, sample.split == "test"):
        sample.y[rows] = (sample.y[rows] + 1) % 3
    second = train(sample.write_arrays(data))
    assert second["metrics"]["test"]["accuracy"] < 0.2 < first["metrics"]["test"]["accuracy"]
    assert predicted(first, tmp_path / "a.csv").equals(predicted(second, tmp_path / "b.csv"))


def test_a_rare_class_gets_probabilities_that_mean_what_they_say(train, tmp_path):
    sample = rare()
    result, test = train(sample.write_arrays(tmp_path / "data"), epochs=15), sample.split == "test"
    frame, rate, said = (
        predicted(result, tmp_path / "out.csv"),
        sample.y.mean(),
        result["calibration"],
    )
    chances = frame["probability_1"].to_numpy()
    assert 0.03 < rate < 0.08 and chances.mean() == pytest.approx(rate, rel=0.2)
    assert said["brier"]["model"] == pytest.approx(
        metrics.brier_score_loss(sample.y[test], chances[test]), 1e-4
    )
    assert said["brier"]["model"] < 0.95 * said["brier"]["commonest"]
    assert rate / 2 < frame["prediction"].mean() < 2.5 * rate
    assert (
        frame["prediction"].to_numpy() == (chances >= said["threshold"]["probability"])
    ).mean() > 0.999


def test_a_threshold_meets_its_goal_on_validation_without_training_again(train, tmp_path):
    sample = rare()
    first, valid = (
        train(data := sample.write_arrays(tmp_path / "data"), epochs=15),
        sample.split == "valid",
    )
    scorers = {
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
        "share": lambda _, flags: flags.mean(),
    }
    for rule, goal in (("precision", 0.3), ("recall", 0.9), ("share", 0.02)):
        result = train(data, epochs=15, threshold=f"{rule}={goal}")
        assert (
            result["promoted"]
            and next(x for x in result["stages"] if x["name"] == "train")["cached"]
        )
        flags = predicted(result, tmp_path / f"{rule}.csv")["prediction"].to_numpy()
        reached = scorers[rule](sample.y[valid], flags[valid])
        assert reached == pytest.approx(result["calibration"]["threshold"][rule])
        assert goal - 0.001 <= reached < goal + 0.05
        assert result["metrics"]["test"]["roc_auc"] == first["metrics"]["test"]["roc_auc"]
    frame = predicted(train(data, epochs=15, threshold="0.3"), tmp_path / "fixed.csv")
    assert (frame["prediction"] == (frame["probability_1"] >= 0.3)).all()


def test_a_threshold_that_cannot_be_met_is_refused_before_training(train, store, tmp_path):
    sample = planted()
    data = sample.write_tables(tmp_path / "data")
    with pytest.raises(InputError, match=r"there are 3\. Name it with --positive-label"):
        train(data, threshold="0.3")
    with pytest.raises(InputError, match="does not suit regression"):
        train(data, threshold="0.3", read=graphmill.ReadOptions(task="regression"))
    assert not list(store.all_of("train"))
    result = train(data, threshold="share=0.1", read=graphmill.ReadOptions(positive_label="2"))
    assert (predicted(result, tmp_path / "out.csv")["prediction"] == 2).mean() == pytest.approx(
        0.1, abs=0.06
    )


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_amounts_and_tags_are_blended_and_have_baselines(train, tmp_path, task):
    sample = only_labels()
    data = sample.write_tables(tmp_path / "data")
    labels = 10.5 * sample.y if task == "regression" else np.array(["a|b", "b|c", "c"])[sample.y]
    pl.read_csv(data / "nodes.csv").with_columns(label=labels).write_csv(data / "nodes.csv")
    result, alone = (
        train(data, read=graphmill.ReadOptions(task=task), blend=x) for x in (True, False)
    )
    assert_whole(
        result, ["average" if task == "regression" else "commonest", "trees", "label_propagation"]
    )
    assert (
        alone["against_baselines"]["verdict"] == "loses" != result["against_baselines"]["verdict"]
    )
    assert len(alone["worst_errors"]) == 10 and "id" in alone["worst_errors"][0]
    assert (
        graphmill.load_model(result["model_path"]).explain(3)["features"][0]["name"]
        == "neighbors' labels"
    )


def test_a_budget_without_room_for_trees_says_so_and_still_trains(train, tmp_path, monkeypatch):
    monkeypatch.setattr("graphmill.families.nodes.training.engine.TREE_BYTES", 1 << 50)
    result = train(planted(600).write_arrays(tmp_path / "data"))
    assert list(result["baselines"]) == ["commonest", "label_propagation"]
    assert "no room" in result["baselines_left_out"][0]
