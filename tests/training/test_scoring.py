"""Losses and metrics against plain references."""

import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics

from graphmill.graph import features
from graphmill.objectives.chance import Chance
from graphmill.objectives.collector import collector_for
from graphmill.objectives.losses import Loss
from graphmill.objectives.objective import Objective
from graphmill.objectives.tags import UNKNOWN, Tags
from graphmill.objectives.task import task_of
from graphmill.runtime.arrays import offsets_of

SEEDS = st.integers(0, 2**32 - 1)


def tags_of(flags):
    rows, columns = np.nonzero(flags)
    entries = (2 * columns + (flags[rows, columns] == UNKNOWN)).astype(np.int16)
    return Tags(offsets_of(np.count_nonzero(flags, axis=1)), entries, flags.shape[1])


def random_flags(rng, nodes, width):
    """Every tag is known to be on one node and off another."""
    flags = rng.choice([0, 1, UNKNOWN], (nodes, width), p=[0.6, 0.25, 0.15]).astype(np.int8)
    flags[0], flags[1] = 0, 1
    return flags


def figures(objective, labels, logits, rng, scratch=None):
    """Score logits that come in a random order and in uneven tiles."""
    collector = collector_for(objective, labels, scratch)
    cuts = np.sort(rng.integers(len(logits), size=3))
    for rows in np.split(rng.permutation(len(logits)), cuts):
        collector.add(rows, logits[rows])
    return collector.figures()


@given(SEEDS)
def test_sparse_tags_index_as_a_matrix_does(seed):
    rng = np.random.default_rng(seed)
    flags = random_flags(rng, 12, 9)
    tags, columns = tags_of(flags), slice(*np.sort(rng.integers(12, size=2)))
    for rows in (rng.integers(12, size=20), rng.random(12) < 0.5, slice(1, None, 5)):
        found = tags[rows].flags(np.arange(len(flags[rows])), columns)
        np.testing.assert_array_equal(found, flags[rows][:, columns])
    np.testing.assert_array_equal(tags.counts(), (flags == 1).sum(axis=0))


@pytest.mark.parametrize("chunk_bytes", [1 << 20, 1000])
@pytest.mark.parametrize("seed", range(3))
def test_the_metrics_of_tags_equal_scikit_learns_on_the_known_flags(monkeypatch, seed, chunk_bytes):
    monkeypatch.setattr(features, "CHUNK_BYTES", chunk_bytes)
    rng = np.random.default_rng(seed)
    flags, logits = random_flags(rng, 100, 7), rng.integers(-4, 5, (100, 7)).astype("f4")
    found = figures(Objective("multilabel", outputs=7), tags_of(flags), logits, rng)
    known = flags != UNKNOWN
    columns = [(flags[known[:, j], j], logits[known[:, j], j]) for j in range(7)]
    assert found.metrics == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(flags[known], logits[known] > 0),
            "macro_f1": np.mean([metrics.f1_score(true, own > 0) for true, own in columns]),
            "roc_auc": np.mean([metrics.roc_auc_score(*each) for each in columns]),
            "average_precision": np.mean(
                [metrics.average_precision_score(*each) for each in columns]
            ),
        }
    )
    expected = metrics.log_loss(flags[known], 1 / (1 + np.exp(-logits[known].astype(float))))
    assert found.loss == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(("classes", "positive"), [(2, 0), (2, 1), (5, 0), (5, 3)])
def test_the_metrics_of_classes_equal_scikit_learns(classes, positive):
    rng = np.random.default_rng(0)
    labels, logits = rng.integers(classes, size=300), rng.standard_normal((300, classes), "f4")
    objective = Objective(outputs=classes, positive=positive, positive_label="named")
    odds = torch.from_numpy(logits).double().softmax(1)[:, positive]
    assert figures(objective, labels, logits, rng).metrics == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, logits.argmax(1)),
            "macro_f1": metrics.f1_score(labels, logits.argmax(1), average="macro"),
            "roc_auc": metrics.roc_auc_score(labels == positive, odds),
            "average_precision": metrics.average_precision_score(labels == positive, odds),
        }
    )


def test_scoring_many_tags_never_holds_all_their_logits(tmp_path):
    rng, nodes, width = np.random.default_rng(0), 20_000, 2000
    own = rng.integers(width, size=nodes)
    tags = Tags(np.arange(nodes + 1), (2 * own).astype(np.int16), width)
    tags.flags(np.arange(1))  # so that no kernel is loaded below
    tracemalloc.start()
    collector = collector_for(Objective("multilabel", "average_precision", width), tags, tmp_path)
    for rows in np.split(np.arange(nodes), 20):
        collector.add(rows, tags.flags(rows).astype("f4"))
    score, peak = collector.score(), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert score == 1 and peak < 4 * nodes * width / 4


def assert_unknown_flags_are_masked(seed, device, as_examples):
    rng = np.random.default_rng(seed)
    flags, examples = random_flags(rng, 30, 6), rng.integers(30, size=11).astype(np.int32)
    logits = torch.tensor(rng.standard_normal((11, 6), "f4"), device=device, requires_grad=True)
    loss = Loss(Objective("multilabel", outputs=6), tags_of(flags), 0.0).to(logits.device)
    own = torch.from_numpy(flags[examples]).to(device)
    odds = logits.sigmoid()
    expected = -(odds.log() * (own == 1) + (1 - odds).log() * (own == 0)).sum(1)
    found = loss.each(logits, as_examples(examples))
    torch.testing.assert_close(found, expected)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sum(), logits) for each in (found, expected))
    )


@given(SEEDS, st.sampled_from([np.asarray, torch.from_numpy]))
def test_the_loss_of_tags_leaves_out_unknown_flags(seed, as_examples):
    assert_unknown_flags_are_masked(seed, "cpu", as_examples)


@pytest.mark.gpu
def test_the_loss_of_tags_leaves_out_unknown_flags_on_a_gpu():
    for as_examples in (np.asarray, lambda rows: torch.from_numpy(rows).cuda()):
        assert_unknown_flags_are_masked(0, "cuda", as_examples)


def chance_of(objective, labels, logits):
    chance = Chance(objective, labels)
    chance.add(np.arange(len(logits)), logits)
    return chance.facts()


def test_chance_is_what_shuffled_labels_score_in_theory():
    rng = np.random.default_rng(0)
    labels = (rng.random(900) < 0.3).astype(np.int32)
    perfect, objective = np.eye(2, dtype="f4")[labels], Objective(metric="roc_auc")
    found, positives = chance_of(objective, labels, perfect), labels.sum()
    assert (found["items"], found["score"]) == (positives, 1)
    assert found["expected"] == pytest.approx(0.5, abs=0.01)
    assert found["spread"] == pytest.approx(0.5 / 900**0.5, rel=0.3)
    assert found == chance_of(objective, labels, perfect)
    constant = chance_of(Objective(), labels, np.zeros((900, 2), "f4"))
    assert constant == pytest.approx(
        {"items": 900, "score": 1 - labels.mean(), "expected": 1 - labels.mean(), "spread": 0}
    )
    assert chance_of(Objective(), labels[:0], perfect[:0]) is None
    assert chance_of(objective, 0 * labels, perfect) is None


@pytest.mark.parametrize("task", ["regression", "multilabel"])
def test_a_model_beats_chance_only_if_it_has_learned(task):
    rng = np.random.default_rng(0)
    if task == "regression":
        objective, labels = Objective(task, "rmse", 1), rng.standard_normal(500)
        dense, right = labels, labels[:, None].astype("f4")
    else:
        objective, dense = Objective(task, "average_precision", 50), random_flags(rng, 500, 50)
        labels, right = tags_of(dense), dense.astype("f4")
    learned, blind = (
        chance_of(objective, labels, each) for each in (right, rng.permutation(right))
    )
    own = task_of(objective)
    whole = own.figures(own.summarize(right, dense), dense, [own.metric])
    assert learned["score"] == pytest.approx(own.score(whole.metrics))
    assert learned["score"] > learned["expected"] + 10 * learned["spread"]
    assert abs(blind["score"] - blind["expected"]) < 4 * blind["spread"]


@pytest.mark.parametrize(("least", "expected"), [(0.0, [0, 5, 15]), (-1.0, [-5, 5, 15])])
def test_an_amount_is_negative_only_if_some_label_is(least, expected):
    from graphmill.objectives.objective import choose_objective
    from graphmill.objectives.task import task_of

    facts = {"task": "regression", "classes": 1, "mean": 5.0, "scale": 10.0, "least": least}
    task, logits = task_of(choose_objective(facts, None)), np.float32([[-1], [0], [1]])
    assert task.columns(logits, [], False)[0]["prediction"].to_pylist() == expected
    assert task.figures(logits, np.array(expected), task.metrics).metrics["rmse"] == 0


@pytest.mark.parametrize(("is_outcome", "metric"), [(True, "rmse"), (False, "mae")])
def test_an_outcome_is_learned_as_a_mean(is_outcome, metric):
    from graphmill.engines.relational.plan import objective_of

    facts = {"task": "regression", "classes": 1, "mean": 5, "scale": 1, "least": 0}
    assert objective_of(facts | {"largest_share": 0.1}, None, is_outcome).metric == metric
