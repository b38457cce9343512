"""The kernels that read the order of pairs, each against a plain reference."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn import functional

from graphmill.engines.links.kernels import sequences, softmax, transitions
from graphmill.engines.links.kernels.sequences import AGE_GAIN, BLOCKS, WIDTH
from graphmill.engines.links.kernels.softmax import CONTEXT, TARGETS
from graphmill.engines.links.order_statistics import PRIOR_PAIRS, habits_of, transitions_of
from graphmill.engines.links.sequence import entries_of, next_queries
from graphmill.graph.pair_facts import FOLDS, PART, TEST, VALID, WEAK
from graphmill.graph.pair_lists import PairEntries
from graphmill.ingest.pairs.steps import number_steps
from graphmill.runtime.arrays import offsets_of
from graphmill.runtime.kernels.jit import mix
from graphmill.runtime.kernels.simd import STRIP

ITEMS, NEGATIVES, TEMPERATURE = 40, 24, 0.2


def random_lists(lengths, seed=0):
    """Return lists in which about a third of the entries share a step with the one before."""
    random, count = np.random.default_rng(seed), sum(lengths)
    times = [np.cumsum(random.choice([0, 1, 5], each)) for each in lengths]
    items, tags = random.integers(ITEMS, size=count, dtype=np.int32), np.zeros(count, np.uint8)
    return PairEntries(
        offsets_of(np.array(lengths)), items, tags, np.hstack(times), np.empty(0, "f")
    )


def each_list(lists):
    """Yield each list's items and their steps."""
    for low, high in zip(lists.offsets[:-1], lists.offsets[1:], strict=True):
        yield lists.targets[low:high], np.unique(lists.times[low:high], return_inverse=True)[1]


class InMemory:
    def __init__(self, lists):
        self.lists, self.shape = lists, {"targets": ITEMS, "span": 10}

    def blocks(self, mask):
        yield np.arange(len(self.lists.lengths)), self.lists


@given(st.lists(st.integers(0, 12), min_size=1, max_size=8), st.integers(0, 99))
def test_each_lists_last_steps_are_held_out_and_one_is_left(lengths, seed):
    lists = random_lists(lengths, seed)
    expected = [steps for _, steps in each_list(lists)]
    number_steps(0, len(lengths), lists, np.array([TEST, VALID]))
    assert lists.times.tolist() == [x + 1 for steps in expected for x in steps]
    order = [TEST, VALID], [*range(FOLDS - 1, 0, -1), *[0] * 12]
    parts = [
        (order[0][: steps.max()] + order[1])[steps.max() - x] for steps in expected for x in steps
    ]
    assert (lists.tags & PART).tolist() == parts


def test_a_step_that_weighs_too_little_is_not_the_test():
    tags = np.array([0, 0, 0, WEAK], np.uint8)
    lists = random_lists([4])._replace(times=np.arange(4), tags=tags)
    number_steps(0, 1, lists, np.array([TEST, VALID]))
    assert (tags & PART).tolist() == [FOLDS - 1, VALID, TEST, TEST]


@given(st.lists(st.integers(0, 30), min_size=1, max_size=60))
def test_transitions_are_the_faded_counts_of_what_comes_near(lengths):
    lists, sums = random_lists(lengths), np.zeros((ITEMS, ITEMS + 1))
    for items, steps in each_list(lists):
        for (a, start), (b, end) in product(zip(items, steps, strict=True), repeat=2):
            if a != b and 0 < abs(end - start) <= transitions.REACH:
                way = 1 if end > start else transitions.BACKWARD
                sums[a, b] += way * transitions.FADING ** (abs(end - start) - 1)
    counts = np.bincount(lists.targets, minlength=ITEMS + 1).clip(1)
    sums *= np.outer(counts[:-1] ** -transitions.START_POWER, counts**-transitions.END_POWER)
    ids, weights = transitions_of(InMemory(lists), 1, lists.lengths, 256, 7)
    np.testing.assert_allclose(weights, np.take_along_axis(sums, ids, 1), rtol=1e-5)
    np.testing.assert_allclose(np.sort(weights), np.sort(sums)[:, -7:], rtol=1e-5)


def test_habits_are_the_share_of_repeats_and_their_usual_gap():
    lists, repeats, gaps = random_lists([30, 0, 50, 9] * 5), Counter(), Counter()
    latest = {}
    for user, item, time in zip(lists.owners, lists.targets, lists.times, strict=True):
        if (user, item) in latest:
            repeats[item] += 1
            gaps[item] += np.log(max(1, time - latest[user, item]) / 10)
        latest[user, item] = time
    share, gap = repeats.total() / len(lists.targets), gaps.total() / repeats.total()
    expected = [
        (
            (repeats[item] + PRIOR_PAIRS * share) / (count + PRIOR_PAIRS),
            np.exp((gaps[item] + PRIOR_PAIRS * gap) / (repeats[item] + PRIOR_PAIRS)),
        )
        for item, count in enumerate(np.bincount(lists.targets))
    ]
    np.testing.assert_allclose(habits_of(InMemory(lists), 1), expected, rtol=1e-5)


def random_model():
    random = np.random.default_rng(1)
    return (random.normal(0, 0.2, x).astype("f") for x in ((ITEMS, WIDTH), (BLOCKS, WIDTH, WIDTH)))


def plain_query(table, network, items, steps, masks):
    ask, from_last, from_attended, last_in, attended_in, hidden_out, biases = network
    rows, ages = table[items.tolist()], torch.tensor(steps[-1] - steps).long()
    last = rows[ages == 0].mean(0) * masks[:WIDTH]
    attended = (rows @ (last @ ask) + AGE_GAIN * biases[1, ages]).softmax(0) @ rows * masks[WIDTH:]
    hidden = (last @ last_in + attended @ attended_in + biases[0]).relu()
    query = last @ from_last + attended @ from_attended + hidden @ hidden_out
    return functional.normalize(query, dim=0)


def test_a_query_attends_to_its_own_last_entries():
    lists, (vectors, network) = random_lists([3, 0, 1, 50, 7] * 20), random_model()
    lengths = np.linspace(0.5, 2, ITEMS, dtype=np.float32)
    table, weights = torch.tensor(vectors * lengths[:, None]), torch.tensor(network)
    expected = [
        plain_query(table, weights, items[-CONTEXT:], steps[-CONTEXT:], torch.ones(2 * WIDTH))
        if len(items)
        else np.zeros(WIDTH)
        for items, steps in each_list(lists)
    ]
    np.testing.assert_allclose(next_queries(lists, vectors, lengths, network), expected, atol=1e-5)


def test_an_example_sees_only_earlier_steps_of_its_own_list():
    lists = random_lists([0, 1, 2, 9, 70])
    entries, before = (
        entries_of(lists),
        sorted(zip(lists.owners, lists.times, lists.targets, strict=True)),
    )
    examples, owners = sequences.cut_examples(lists.offsets, entries, np.uint64(1)), lists.owners
    assert sorted(zip(owners, lists.times, entries.items, strict=True)) == before
    for _, first, count, low, high in examples:
        assert (
            owners[low] == owners[first + count - 1]
            and count <= TARGETS
            and 0 < high - low <= CONTEXT
        )
        assert lists.times[high - 1] < lists.times[high] == lists.times[first + count - 1]
    assert len({*examples[:, 4]}) == sum(steps.max(initial=0) for _, steps in each_list(lists))


@pytest.mark.parametrize("count", [softmax.GROUP, 19])
def test_a_group_has_the_gradients_that_torch_finds(count):
    lists, (vectors, network), key = random_lists([2, 5, 9, 50] * 6), random_model(), np.uint64(3)
    items, steps = entries = entries_of(lists)
    examples = sequences.cut_examples(lists.offsets, entries, key)[:count]
    work, found = softmax.make_buffers(1, NEGATIVES, WIDTH, CONTEXT), np.empty_like(network)
    networks, chances = (network, network.transpose(0, 2, 1).copy()), np.arange(ITEMS + 1.0)
    sequences.learn_group(
        vectors, networks, entries, examples, chances, TEMPERATURE, key, work, 0, found
    )
    updates, masks = work.updates[0, : work.counts[0]], np.empty((count + STRIP, 2 * WIDTH), "f")
    sequences.draw_masks(np.uint64(mix(key)), masks)
    assert (masks > 0).mean() == pytest.approx(sequences.KEPT_SHARE, abs=0.03)
    table, weights = (
        torch.tensor(x, dtype=torch.float64, requires_grad=True) for x in (vectors, network)
    )
    loss = 0
    for (_, first, size, low, high), mask in zip(examples, torch.tensor(masks), strict=False):
        query = plain_query(table, weights, items[low:high], steps[low:high], mask)
        for target in items[first : first + size]:
            rows = functional.normalize(table[[target, *updates[:NEGATIVES, 0].tolist()]])
            loss -= (rows @ query / TEMPERATURE).log_softmax(0)[0]
    loss.backward()
    assert len(examples) == count and work.losses[0, 0] == pytest.approx(loss.item(), rel=1e-4)
    summed = np.zeros_like(vectors)
    np.add.at(summed, updates[:, 0], work.gradients[0, updates[:, 1]])
    np.testing.assert_allclose(summed, table.grad, atol=1e-3, rtol=1e-3)
    np.testing.assert_allclose(found, weights.grad, atol=1e-3, rtol=1e-3)
