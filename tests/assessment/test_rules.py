"""The arithmetic of blends, thresholds, baselines and intervals, against plain references."""

import numpy as np
import pytest
from graphs import disk_graph, neighbor_sets, planted
from hypothesis import given
from hypothesis import strategies as st
from sklearn.linear_model import LogisticRegression, Ridge

from graphmill import InputError
from graphmill.assessment.intervals import Jackknife
from graphmill.assessment.verdict import verdict_on
from graphmill.blending import components as components
from graphmill.blending import propagation
from graphmill.blending.fitting import Fitter, mixed
from graphmill.blending.graph_passes import DAMPING, GraphPasses
from graphmill.blending.label_rows import LabelRows
from graphmill.blending.propagation import KnownLabels, Propagation
from graphmill.engines.kge.counting import FrequencyBaseline
from graphmill.graph import diffusion
from graphmill.graph.features import MemoryFeatures, all_rows
from graphmill.graph.neighborhood import neighborhood_of
from graphmill.objectives.classification import Classification
from graphmill.objectives.threshold import Threshold, flagging
from graphmill.training.loop import stops_after
from graphmill.tuning.facts import merit, stopping_marks

SAMPLE = planted(90, degree=2)
EDGES = np.vstack([SAMPLE.edges, [[4, 4], [9, 9]]])
EVERYONE = np.arange(90, dtype=np.int32)


def means(directed=False):
    steps = np.zeros((90, 90))
    for node, neighbors in enumerate(neighbor_sets(EDGES, 90, directed)):
        steps[node, list(neighbors)] = 1 / max(1, len(neighbors))
    return steps


def spreading(hops, directed=False):
    return sum(
        DAMPING**hop * np.linalg.matrix_power(means(directed), hop + 1) for hop in range(hops)
    )


def around(folder, directed=False):
    graph = disk_graph(folder / "graph", EDGES, 90, directed=directed)
    return GraphPasses(graph, MemoryFeatures(SAMPLE.x), 3, folder, 1 << 20)


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("on_disk", [False, True])
def test_diffusion_equals_powers_of_the_mean(tmp_path, monkeypatch, directed, on_disk):
    if on_disk:
        monkeypatch.setattr(diffusion, "chunk_rows", lambda width: 2)
        monkeypatch.setattr(diffusion, "IN_MEMORY", 0)
    graph = around(tmp_path, directed)
    for targets in (EVERYONE, EVERYONE[5:40:7]):
        found = all_rows(graph.spread(graph.features, targets, 3))
        np.testing.assert_allclose(found, (spreading(3, directed) @ SAMPLE.x)[targets], atol=1e-5)


@pytest.mark.parametrize("in_memory", [0, 1 << 20])
def test_the_trees_rows_hold_the_features_and_the_structure(tmp_path, monkeypatch, in_memory):
    monkeypatch.setattr(diffusion, "IN_MEMORY", in_memory)
    degrees, steps = (means() > 0).sum(axis=1), means()
    columns = [
        SAMPLE.x,
        np.log1p(degrees),
        steps @ np.log1p(degrees),
        steps @ (1 / degrees.clip(1)),
        steps @ steps @ np.log1p(degrees),
        steps @ SAMPLE.x,
    ]
    found = np.concatenate(list(around(tmp_path).tree_rows(EVERYONE[::4])))
    np.testing.assert_allclose(found, np.column_stack(columns)[::4], atol=1e-5)


def test_the_linear_component_is_ridge_regression_on_smoothed_features(tmp_path):
    graph, task, train = around(tmp_path, True), Classification(outputs=3), EVERYONE[40:10:-1]
    components._write_linear(task, graph, (train, SAMPLE.y[train]), tmp_path / "linear.npy")
    smoothing = graph.smoothing * (np.eye(90) + DAMPING * spreading(3, True))
    rows, targets = (
        smoothing @ (SAMPLE.x - SAMPLE.x[train].mean(0)),
        np.eye(3)[SAMPLE.y[train]] - 1 / 3,
    )
    ridge = Ridge(components.RIDGE * np.square(rows[train]).sum(1).mean(), fit_intercept=False)
    found = components.ComponentSource(task, graph, tmp_path, None, None).component(
        "linear", EVERYONE
    )
    np.testing.assert_allclose(
        found(slice(0, 90)), ridge.fit(rows[train], targets).predict(rows), atol=1e-4
    )


def label_rows(folder, labels, directed, plain=False):
    """The first 45 nodes have labels, and two of them are their own neighbors."""
    known, graph = (
        KnownLabels(EVERYONE[:45], EVERYONE[:45] % 2 == 0, labels),
        around(folder, directed),
    )
    spread = Propagation(Classification(outputs=3), known)
    spread._prior = np.zeros((1, 3), np.float32)
    return np.concatenate(list(LabelRows(spread, np.array([1, 4])).of(graph, EVERYONE, plain)))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("in_memory", [0, 1 << 20])
def test_the_label_trees_rows_count_the_labels_nearby(tmp_path, monkeypatch, directed, in_memory):
    monkeypatch.setattr(diffusion, "IN_MEMORY", in_memory)
    steps, own = means(directed), SAMPLE.x[:, [1, 4]]
    labels = np.column_stack([np.eye(3)[SAMPLE.y], np.ones(90)]) * (EVERYONE < 45)[:, None]
    seen = np.where(EVERYONE[:, None] < 45, 2 * (EVERYONE[:, None] % 2 != EVERYONE % 2), 1)
    counts = ((steps > 0) * np.where(steps.diagonal()[:, None] > 0, seen, 1)) @ labels
    far = (steps @ steps * seen) @ labels
    shares = counts[:, :3] / (counts[:, 3:] + 1), far[:, :3] / (far[:, 3:] + 1e-6)
    columns = [own, steps @ own, counts, *shares, far[:, 3], np.log1p((steps > 0).sum(axis=1))]
    found = label_rows(tmp_path, SAMPLE.y[:45], directed, plain=True)
    np.testing.assert_allclose(found, np.column_stack(columns), rtol=3e-4, atol=2e-5)
    assert (label_rows(tmp_path, SAMPLE.y[:45], directed)[:, : found.shape[1]] == found).all()


def test_no_row_of_the_label_trees_depends_on_its_own_label(tmp_path):
    before = label_rows(tmp_path, SAMPLE.y[:45], False)
    for node in range(45):
        after = label_rows(tmp_path, (SAMPLE.y[:45] + (EVERYONE[:45] == node)) % 3, False)
        assert (after[node] == before[node]).all()
        assert (after != before).any() or not np.delete(means()[node], node).any()


def test_of_many_features_the_label_trees_get_those_that_tell_the_label():
    rows = np.random.default_rng(0).standard_normal((2000, 1000), np.float32)
    labels = (rows[:, 700] > 0) + 2 * (abs(rows[:, 900]) > 0.7)
    known = KnownLabels(np.arange(2000), labels > 9, labels)
    columns = LabelRows.choose(Classification(outputs=4), known, MemoryFeatures(rows)).columns
    assert len(columns) == 128 and {700, 900} <= {*columns}


def propagated(folder, labels, hops, targets=EVERYONE):
    known = KnownLabels(EVERYONE[:45], EVERYONE[:45] % 2 == 0, labels)
    spread = Propagation(Classification(outputs=3), known)
    spread._prior = np.full((1, 3), 1 / 3, np.float32)
    graph = (surroundings := around(folder)).graph
    means = spread.component(surroundings, targets, hops)(slice(0, len(targets)))
    return means, spread.prior_weight(graph.degrees(targets), graph.nodes, hops)


@pytest.mark.parametrize("hops", [1, 3])
def test_propagation_is_a_weighted_mean_in_which_no_node_sees_its_own_label(tmp_path, hops):
    labels, weights = SAMPLE.y[:45].copy(), spreading(hops)[45:, :45]
    found, doubt = propagated(tmp_path, labels, hops)
    expected = weights @ (np.eye(3)[labels] - 1 / 3) / (weights.sum(1, keepdims=True) + doubt[45:])
    np.testing.assert_allclose(found[45:], expected, atol=1e-5)
    np.testing.assert_allclose(
        propagated(tmp_path, labels, hops, EVERYONE[45:])[0], expected, atol=1e-5
    )
    for node in (4, 9, 20):  # the first two have self-loops
        changed = propagated(
            tmp_path, np.where(EVERYONE[:45] == node, (labels + 1) % 3, labels), hops
        )[0]
        assert (changed[node] == found[node]).all() and (hops == 1 or (changed != found).any())


def test_sketched_labels_mostly_choose_what_exact_ones_do(tmp_path, monkeypatch):
    task, known = (
        Classification(outputs=200),
        KnownLabels(EVERYONE[:45], np.zeros(45, bool), 4 * EVERYONE[:45] % 30),
    )
    rows = []
    for width in (200, 64):
        monkeypatch.setattr(propagation, "SKETCH", width)
        rows.append(
            Propagation(task, known).component(around(tmp_path), EVERYONE[45:], 1)(slice(0, 45))
        )
    chosen = rows[0][np.arange(45), rows[1].argmax(axis=1)]
    assert np.isclose(chosen, rows[0].max(axis=1), atol=0.02).mean() > 0.9


def test_calibration_equals_logistic_regression_and_noise_is_left_out():
    random = np.random.default_rng(0)
    signal, extra, noise = random.standard_normal((3, 4000, 1), np.float32)
    labels = (random.logistic(size=4000) < (signal + extra / 2 - 2)[:, 0]).astype(np.int64)
    rows = {
        x: y * np.float32([-0.5, 0.5])
        for x, y in (("network", 3 * signal), ("a", noise), ("b", extra))
    }
    fitter = Fitter(Classification(), rows, labels, np.zeros(2))
    assert list(fitter.mix(["a", "b"])["weights"]) == ["network", "b"]
    expected = LogisticRegression(C=1e6).fit(signal, labels).decision_function(signal)
    np.testing.assert_allclose(np.diff(mixed(fitter.mix([]), rows))[:, 0], expected, atol=0.03)


def test_too_few_nodes_only_take_the_class_weights_off():
    logits, shift = {"network": np.ones((5, 2), np.float32)}, np.array([0.1, -2])
    mix = Fitter(Classification(), logits, np.arange(5) % 2, shift).mix([])
    assert mix == {"weights": {"network": 1}, "bias": [0.1, -2]}


@given(st.integers(0, 99), st.sampled_from(["precision", "recall", "share"]), st.floats(0.05, 1))
def test_a_threshold_is_the_best_of_all_cuts(seed, rule, goal):
    random = np.random.default_rng(seed)
    scores = random.integers(-9, 9, 60).astype(np.float32)
    truth = random.logistic(size=60) < scores / 4
    found = flagging(Threshold(rule, goal).cut(scores, truth), scores, truth)
    cuts = [flagging(float(each), scores, truth) for each in np.unique(scores)]
    if rule == "share":
        assert abs(found["share"] - goal) == pytest.approx(
            min(abs(x["share"] - goal) for x in cuts)
        )
    elif rule == "recall":
        assert found["share"] == min(x["share"] for x in cuts if x["recall"] >= goal - 1e-9)
    else:
        least = min(goal, max(x["precision"] for x in cuts))
        assert found["precision"] >= least
        assert found["recall"] == max(x["recall"] for x in cuts if x["precision"] >= least)


def test_a_threshold_is_read_as_people_write_it():
    assert Threshold.parse("Recall = 90%") == Threshold("recall", 0.9)
    assert Threshold.parse(0.3) == Threshold.parse(".3") == Threshold("probability", 0.3)
    for text in ("1", "0", "precision", "f1=0.5", "share=2", "0,3"):
        with pytest.raises(InputError, match="such as"):
            Threshold.parse(text)


def jackknife(ours, theirs):
    def scorer(hits):
        return lambda kept: {"accuracy": hits[kept].mean()}

    return Jackknife.of({"model": scorer(ours), "trees": scorer(theirs)}, len(ours))


def test_intervals_cover_the_truth_nineteen_times_in_twenty():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        found = jackknife(*random.random((2, 400)) < [[0.7], [0.6]])
        own = found.intervals("model", found.whole["model"], 400)["accuracy"]
        lead = found.lead("trees", "accuracy", 400)["interval"]
        covered.append([own[0] < 0.7 < own[1], lead[0] < 0.1 < lead[1]])
    assert (abs(np.mean(covered, axis=0) - 0.95) < 0.03).all()


@pytest.mark.parametrize(
    ("items", "rates", "verdict", "words"),
    [
        (2000, (0.8, 0.7), "beats", "The model beats trees"),
        (2000, (0.7, 0.8), "loses", "is worse than trees"),
        (20_000, (0.8, 0.8), "ties", "does not beat trees"),
        (60, (0.8, 0.75), "too_small", "test split is too small to tell"),
        (9, (1, 0), "too_small", "test split is too small to tell"),
    ],
)
def test_the_verdict_says_what_the_data_can_show(items, rates, verdict, words):
    hits = np.random.default_rng(1).random((2, items)) < np.array(rates)[:, None]
    found = verdict_on(jackknife(*hits), "accuracy", "test", items, "nodes")
    assert found["verdict"] == verdict and words in found["text"]


@given(st.integers(0, 99), st.sampled_from([1 << 10, 1 << 30]))
def test_counting_ranks_as_a_plain_loop_does(tmp_path_factory, seed, memory):
    folder, random = tmp_path_factory.mktemp("triples"), np.random.default_rng(seed)
    triples = np.unique(random.integers([12, 3, 12], size=(150, 3), dtype=np.int32), axis=0)
    train, test = np.split(random.permutation(triples), [90])
    test = np.vstack([test, train[:2]])
    np.save(folder / "train.npy", train), np.save(folder / "test.npy", test)
    found = FrequencyBaseline(folder / "train.npy", 14).ranks(
        test, sorted(folder.iterdir()), memory
    )
    for triple, ranks in zip(test, found, strict=True):
        for (source, answer), rank in zip([(0, 2), (2, 0)], ranks, strict=True):
            counts = np.bincount(train[train[:, 1] == triple[1], answer], minlength=14)
            alike = (triples[:, 1] == triple[1]) & (triples[:, source] == triple[source])
            others, own = np.delete(counts, triples[alike, answer]), counts[triple[answer]]
            assert rank == 1 + (others > own).sum() + (others == own).sum() / 2


@pytest.mark.parametrize("most", [12, 1000])
def test_a_neighborhood_has_real_edges_and_all_of_them_if_it_has_room(tmp_path, most):
    found = neighborhood_of(around(tmp_path).graph, EVERYONE[[3, 50]], 2, 2, most)
    real, inner = neighbor_sets(EDGES, 90), np.flatnonzero(found.hops < 2)
    kept = [set(found.nodes[found.sources[found.receivers == at]]) for at in inner]
    assert all(own and own <= real[node] for own, node in zip(kept, found.nodes, strict=False))
    assert (kept != [real[x] for x in found.nodes[inner]]) == found.is_sampled == (most == 12)
    assert len(set(found.nodes)) == len(found.nodes) <= most


@pytest.mark.parametrize("most", [5, 12, 40, 1000])
def test_targets_that_are_kept_apart_have_the_neighborhoods_that_they_have_alone(tmp_path, most):
    graph, targets = around(tmp_path).graph, EVERYONE[::7]
    both = neighborhood_of(graph, targets, 2, 4, most, apart=True)
    assert (both.owners[both.sources] == both.owners[both.receivers]).all()
    for at in range(len(targets)):
        alone, own = neighborhood_of(graph, targets[at : at + 1], 2, 4, most), both.owners == at
        assert both.nodes[own].tolist() == alone.nodes.tolist()
        sources = both.sources[own[both.receivers]]
        assert both.nodes[sources].tolist() == alone.nodes[alone.sources].tolist()


def test_a_trial_stops_only_below_the_median_and_one_lucky_epoch_does_not_win():
    curves = [[0.1 * epoch * pace for epoch in range(8)] for pace in (1, 0.8, 0.6)]
    marks = stopping_marks([{"state": "finished", "scores": each} for each in curves])
    assert [stops_after(each, marks) for each in curves] == [None, None, 4]
    assert stopping_marks([{"state": "finished", "scores": curves[0]}]) == []
    assert merit([0.7] * 40) > merit([0.6] * 20 + [0.8] + [0.6] * 19)
