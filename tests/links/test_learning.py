"""The kernels that learn, each against the same loss in torch."""

import numpy as np
import pytest
import torch
from torch.nn import functional

from graphmill.engines.links.kernels import softmax, towers
from graphmill.engines.links.kernels.softmax import CONTEXT, GROUP, TARGETS
from graphmill.engines.links.ranker import (
    HIDDEN,
    Examples,
    Ranker,
    fit_ranker,
    gradients_of,
    logits_of,
)
from graphmill.runtime.arrays import offsets_of

ITEMS, WIDTH, NEGATIVES, TEMPERATURE = 90, 64, 24, 0.2


def examples_of(lengths, shared, shuffle=True):
    random = np.random.default_rng(0)
    items = random.integers(ITEMS, size=sum(lengths), dtype=np.int32)
    owners = (
        np.arange(len(lengths), dtype=np.int32) if shared else np.full(len(lengths), -1, np.int32)
    )
    return items, towers.cut_examples(
        offsets_of(np.array(lengths)), items, owners, shuffle, np.uint64(5)
    )


@pytest.mark.parametrize("shuffle", [True, False])
def test_each_pair_is_a_target_once_and_has_a_context_from_its_own_list(shuffle):
    lengths = [0, 1, 2, 3, 7, 16, 33, 150]
    items, examples = examples_of(lengths, False, shuffle)
    targets = [at for _, first, count, _, _ in examples for at in range(first, first + count)]
    assert sorted(targets) == list(range(1, len(items)))  # a list of one has nothing to go by
    lists = np.repeat(np.arange(len(lengths)), lengths)
    for _, first, count, low, high in examples:
        assert low <= first < first + count <= high and lists[low] == lists[high - 1]
        assert count <= TARGETS and 0 < high - low - count <= CONTEXT


def learned_group(shared, count):
    items, examples = examples_of([1, 2, 5, 9, 40, 70] * 8, shared)
    examples, work = examples[:count], softmax.make_buffers(1, NEGATIVES, WIDTH)
    vectors = np.random.default_rng(1).normal(0, 0.3, (ITEMS, WIDTH)).astype(np.float32)
    chances = np.append(0, np.cumsum(np.arange(ITEMS) % 2.0))
    towers.learn_group(vectors, items, examples, chances, TEMPERATURE, np.uint64(3), work, 0)
    return vectors, items, examples, work, work.updates[0, : work.counts[0]]


@pytest.mark.parametrize(("shared", "count"), [(False, GROUP), (True, GROUP), (False, 19)])
def test_a_group_has_the_loss_and_the_gradients_of_a_sampled_softmax(shared, count):
    vectors, items, examples, work, updates = learned_group(shared, count)
    table, losses = torch.tensor(vectors, dtype=torch.float64, requires_grad=True), []
    negatives = updates[:NEGATIVES, 0].tolist()
    assert len(examples) == count and all(each % 2 for each in negatives)
    for owner, first, size, low, high in examples:
        context = [*items[low:first], *items[first + size : high], *[owner] * shared]
        user = functional.normalize(table[context].sum(0), dim=0)
        for target in items[first : first + size]:
            logits = functional.normalize(table[[target, *negatives]]) @ user / TEMPERATURE
            losses.append(-logits.log_softmax(0)[0])
    loss = sum(losses)
    loss.backward()
    np.testing.assert_allclose(work.losses[0], [loss.item(), len(losses)], rtol=1e-4)
    found = np.zeros_like(vectors)
    np.add.at(found, updates[:, 0], work.gradients[0, updates[:, 1]])
    np.testing.assert_allclose(found, table.grad, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("owners", [1, 3])
def test_updates_are_those_of_adagrad_however_they_are_shared_out(owners):
    vectors, _, _, work, updates = learned_group(False, GROUP)
    expected, sums, state = vectors.astype(float), np.ones(ITEMS), np.ones(ITEMS, np.float32)
    for item, row in updates:
        gradient = work.gradients[0, row]
        sums[item] += np.square(gradient).sum()
        expected[item] -= 0.5 * gradient / np.sqrt(sums[item])
    for owner in range(owners):
        softmax.apply_updates(vectors, state, work, 1, 0.5, owner, owners)
    np.testing.assert_allclose(vectors, expected, atol=1e-5)
    np.testing.assert_allclose(state, sums, rtol=1e-5)


@pytest.mark.parametrize("count", [1, 64, 201])
def test_the_ranker_has_the_values_and_the_gradients_of_its_formula(count):
    random = np.random.default_rng(count)
    first, second, rows = (
        random.normal(0, 0.5, shape).astype(np.float32)
        for shape in ((HIDDEN, 13), HIDDEN, (count, 13))
    )
    second[0] = 1
    batch = Examples(rows, random.random(count) < 0.3, random.random(count, np.float32))
    a, b = (torch.tensor(each, requires_grad=True) for each in (first, second))
    hidden = torch.tensor(rows) @ a.T
    logits = torch.cat([hidden[:, :1], hidden[:, 1:].relu()], 1) @ b
    functional.binary_cross_entropy_with_logits(
        logits, torch.tensor(batch.occurred).float(), torch.tensor(batch.weights), reduction="sum"
    ).backward()
    for found in (
        Ranker(first, second)(np.ascontiguousarray(rows.T)),
        logits_of(first, second, rows)[0],
    ):
        np.testing.assert_allclose(found, logits.detach(), atol=1e-5)
    for found, expected in zip(gradients_of(first, second, batch), (a.grad, b.grad), strict=True):
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_the_ranker_learns_true_chances_from_thinned_examples():
    random = np.random.default_rng(0)
    rows = np.column_stack([np.ones(200_000), random.normal(5, 2, (200_000, 2))]).astype(np.float32)
    truth = 1 / (1 + np.exp(2 + np.abs(rows[:, 1] - 5)))
    occurred = random.random(len(rows)) < truth
    kept = occurred | (random.random(len(rows)) < 0.1)
    examples = Examples(
        rows[kept], occurred[kept], np.where(occurred[kept], 1, 10).astype(np.float32)
    )
    logits = fit_ranker(examples, np.zeros(3, np.float32), [], 1, 0)(np.ascontiguousarray(rows.T))
    assert np.abs(1 / (1 + np.exp(-logits)) - truth).mean() < 0.1 * truth.mean()
