"""Every GPU kernel against a plain reference. They share a file so that the last test can compile them."""

import os
import re
import subprocess
import sys
from copy import deepcopy
from dataclasses import asdict, replace
from pathlib import Path
from types import SimpleNamespace

import launches
import numpy as np
import pytest
import torch
from graphs import disk_graph, planted
from patterns import mask_of, pattern_of, plain_attention, plain_logits
from steppers import KEY, Setup
from triton.runtime.interpreter import InterpretedFunction

import graphmill
from graphmill import SageConfig
from graphmill.engines.kge.gpu_step import GpuStepper
from graphmill.engines.kge.kernels import gpu_losses, gpu_ranking, gpu_updates, ranking
from graphmill.engines.kge.kernels.known import KnownAnswers
from graphmill.engines.links.kernels.towers import cut_examples
from graphmill.engines.links.plan import TowerLearning
from graphmill.engines.links.towers import TowerEpochs, Towers
from graphmill.engines.quantize import gpu_codes
from graphmill.engines.quantize.codebooks import Codebooks, blocks_of
from graphmill.engines.quantize.config import Scheme
from graphmill.engines.quantize.kernels.bit_packing import pack
from graphmill.engines.sage.gpu_learner import GpuLearner
from graphmill.engines.sage.learner import CpuLearner
from graphmill.engines.sage.network import initial_weights, layers_of
from graphmill.engines.sage.plan import make_plan
from graphmill.engines.transformer import weights
from graphmill.engines.transformer.gpu_attention import sparse_attention
from graphmill.engines.transformer.gpu_network import GpuTransformerNetwork
from graphmill.engines.transformer.kernels import gpu_pattern
from graphmill.engines.transformer.network import TransformerNetwork
from graphmill.engines.transformer.plan import Architecture
from graphmill.engines.transformer.reformation import reform
from graphmill.engines.transformer.sequence import Sequence
from graphmill.graph.defaults import DataSize
from graphmill.graph.features import Coding, DiskFeatures, MemoryFeatures, empty_rows
from graphmill.graph.gpu_rows import GpuRows, gather, gather_mean
from graphmill.objectives.losses import Loss
from graphmill.objectives.objective import Objective
from graphmill.runtime.arrays import offsets_of
from graphmill.runtime.devices import interpreted
from graphmill.runtime.gpu import device_of, pinned
from graphmill.sampling.history import HistorySchedule
from graphmill.sampling.loader import Loaded
from graphmill.sampling.neighbor_cache import NeighborLists
from graphmill.sampling.sampler import Sampler
from graphmill.training.adam import Adam
from graphmill.training.gpu_adam import GpuAdam
from graphmill.workers.rank import WorkerRank

ROUNDED = 2e-5 if interpreted() else 4e-3
"""Of what passes through tensor cores. The interpreter's products are plain float32."""
BF16 = pytest.param("bf16", marks=pytest.mark.gpu)
launched = {}


@pytest.fixture(autouse=True)
def recording(monkeypatch):
    run = InterpretedFunction.run

    def record(kernel, *args, **options):
        name = kernel.fn.__module__, kernel.fn.__name__
        launched.setdefault(name, {})[launches.describe(kernel, args, options)] = None
        return run(kernel, *args, **options)

    monkeypatch.setattr(InterpretedFunction, "run", record)


def assert_near(found, expected, tolerance=2e-5, floor=1e-6):
    found, expected = (torch.as_tensor(each).detach().cpu().double() for each in (found, expected))
    assert found.shape == expected.shape
    assert (found - expected).norm() <= tolerance * expected.norm() + floor


def on(gpu, *arrays):
    return [torch.as_tensor(each).to(device_of(gpu), copy=True) for each in arrays]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def check_rows(gpu, tables, x):
    rng = np.random.default_rng(0)
    offsets = offsets_of(rng.integers(5, size=30))
    ids = rng.integers(len(x), size=offsets[-1], dtype=np.int32)
    (out,), given = on(gpu, np.full((30, 2 * x.shape[1]), np.nan, "f")), on(gpu, offsets, ids)
    for table in tables:
        gather(table, given[1], out[:, : x.shape[1]])
    gather_mean(tables, *given, out[:, x.shape[1] :])
    means = [x[each].sum(0) / max(1, len(each)) for each in np.split(ids, offsets[1:-1])]
    assert_near(out, np.hstack([x[ids[:30]], means]))


@pytest.mark.parametrize(("width", "dtype"), [(5, "float32"), (600, "float16")])
def test_rows_from_the_gpu_and_from_pinned_memory_equal_plain_indexing(gpu, width, dtype):
    x, host = normal(50, width).astype(dtype), empty_rows(20, width, dtype)
    host[:] = x[:20]
    check_rows(gpu, [GpuRows(*on(gpu, x[20:]), 20), GpuRows(pinned(host))], x.astype(float))


@pytest.mark.parametrize(("bits", "by_row"), [(8, False), (2, False), (11, True)])
def test_rows_decoded_on_the_way_equal_a_lookup(gpu, bits, by_row):
    codes = np.random.default_rng(0).integers(2**bits, size=(50, 7)).astype(np.uint16)
    centroids = normal(8 << bits, 3)
    rows, positions = (np.arange(50, dtype=np.int32) % 2 * by_row) << bits, np.arange(7) << bits
    coding = Coding(on(gpu, rows)[0] if by_row else None, *on(gpu, positions, centroids), 3, bits)
    x = centroids[rows[:, None] + positions + codes].reshape(50, -1)[:, :20]
    check_rows(gpu, [GpuRows(*on(gpu, pack(codes, bits)), 0, coding)], x)


@pytest.mark.parametrize("decoupled", [False, True])
def test_adam_equals_torchs(gpu, decoupled):
    start = {"a": torch.tensor(normal(70, 21)), "b": torch.tensor(normal(3))}
    ours = GpuAdam(
        Adam(start, 0.1, dict.fromkeys(start, torch.tensor(0.3)), decoupled, 2), device_of(gpu)
    )
    theirs = torch.optim.Adam(
        start.values(), 0.1, weight_decay=0.3, decoupled_weight_decay=decoupled
    )
    for step in range(3):
        theirs.param_groups[0]["lr"] = 0.1 if step else 0.05
        for value in start.values():
            value.grad = torch.tensor(normal(*value.shape, seed=step + 1))
        ours.step({name: on(gpu, value.grad)[0] for name, value in start.items()})
        theirs.step()
    for name, value in start.items():
        assert_near(ours.parameters[name], value)


class SageSetup:
    """Batches of a small graph, and learners whose weights never move."""

    def __init__(self, folder, **settings):
        self.sample = planted(200)
        config = SageConfig(hidden=19, batch_size=30, learning_rate=1e-30, **settings)
        self.plan = make_plan(config, DataSize(200, 8, 200, 3))
        self.x = normal(200, 16) if config.neighbor_means else self.sample.x
        np.save(folder / "x.npy", self.x)
        self.features, self.nodes = DiskFeatures(folder / "x.npy"), np.arange(200, dtype=np.int32)
        lists = NeighborLists(disk_graph(folder, self.sample.edges, 200), folder, 1 << 30)
        sampler = Sampler(lists, self.nodes, self.plan.sampling)
        history = HistorySchedule(self.nodes[::2], 5) if config.staleness else None
        sizes = [3, 30, 28, 29] if interpreted() else [3, *[30, 28, 29] * 4]
        seeds = [self.nodes[7 * step :][:size] for step, size in enumerate(sizes)]
        self.batches = list(
            sampler.sample_all([(each, each, (i,)) for i, each in enumerate(seeds)], history)
        )
        self.weights = initial_weights([8, *[19] * (config.layers - 1), 3], 0)

    def steps(self, kind, hot, *rest):
        """Each batch's loss and gradients."""
        optimizer = Adam(self.weights, 1e-30, dict.fromkeys(self.weights, torch.tensor(0.0)))
        loss = Loss(Objective("classification", "accuracy", 3), self.sample.y, 0.0)
        center, slots = (
            torch.zeros(self.weights["layers.0.weight"].shape[1]),
            100 * bool(self.plan.sampling.staleness),
        )
        learner = kind(optimizer, center, loss, self.plan, slots, *rest)
        gatherer, _ = learner.gatherer(self.features, self.nodes[:hot])
        before = dict.fromkeys(self.weights, 0)
        for step, batch in enumerate(self.batches):
            learner.step(Loaded(batch, *gatherer.gather(batch, self.features.take), 0), (step,))
            means = {name: learner.optimizer.state[f"mean.{name}"].cpu().clone() for name in before}
            yield learner.take_loss(), [10 * means[name] - 9 * before[name] for name in before]
            before = means

    def plain(self, batch):
        leaves = {name: value.double().requires_grad_() for name, value in self.weights.items()}

        def joined(own, rows, block):
            lists = np.split(block.neighbors, block.offsets[1:-1])
            means = torch.stack([rows[each].sum(0) / max(1, len(each)) for each in lists])
            return torch.cat([own[: len(means)], means], 1)

        x, (first, *others) = torch.tensor(self.x).double(), layers_of(leaves)
        rows = x[batch.nodes] if x.shape[1] == 16 else joined(x[batch.nodes], x, batch.outer)
        rows = torch.nn.functional.linear(rows, *first)
        for layer, block in zip(others, batch.blocks, strict=True):
            rows = torch.nn.functional.linear(joined(rows.relu(), rows.relu(), block), *layer)
        loss = torch.nn.functional.cross_entropy(rows, torch.tensor(self.sample.y[batch.examples]))
        return loss.item() * len(rows), torch.autograd.grad(loss, list(leaves.values()))


def assert_same_steps(found, expected, tolerance):
    for (loss, gradients), (plain_loss, plain_gradients) in zip(found, expected, strict=True):
        assert loss == pytest.approx(plain_loss, rel=tolerance)
        for ours, plain in zip(gradients, plain_gradients, strict=True):
            assert_near(ours, plain, 20 * tolerance)  # rounding can tip a value over a ReLU's edge


@pytest.mark.parametrize("precision", ["tf32", BF16])
@pytest.mark.parametrize(
    ("layers", "means", "hot"), [(1, True, 150), (3, True, 20), (2, False, 150), (2, False, 20)]
)
def test_graphsage_equals_autograd_wherever_its_rows_lie(
    gpu, tmp_path, layers, means, hot, precision
):
    setup = SageSetup(tmp_path, layers=layers, fanouts=(3,), neighbor_means=means, dropout=0.0)
    found = setup.steps(GpuLearner, hot, setup.nodes[150:], replace(gpu, precision=precision))
    assert_same_steps(
        found, map(setup.plain, setup.batches), ROUNDED if precision == "tf32" else 0.015
    )


def test_graphsage_has_the_cpus_masks_and_historical_embeddings(gpu, tmp_path):
    setup = SageSetup(tmp_path, layers=3, fanouts=(3,), staleness=5)
    assert len(setup.batches[-1].read_slots)
    found = setup.steps(GpuLearner, 0, setup.nodes, gpu)
    assert_same_steps(found, setup.steps(CpuLearner, 200, 200), ROUNDED)


SCHEME = Scheme(14, 5, 12, "chunk", 100, False, 4, 0, 0)


def clustered(*shape):
    centers = 3 * normal(12, shape[-1], seed=1)
    return centers[np.random.default_rng(2).integers(12, size=shape[:-1])] + 0.1 * normal(*shape)


@pytest.mark.parametrize(("reduced", "offset"), [(False, 500), (True, 0)])
def test_rounds_of_k_means_equal_plain_ones(gpu, reduced, offset):
    blocks, start = clustered(2, 300, 5) + offset, 3 * normal(12, 5, seed=1) + offset + 0.2
    if reduced:
        blocks[:, ::3], start[0] = 0, 0
    given = on(gpu, blocks, np.stack([start, start]))
    counts = gpu_codes.lloyd(*given, replace(SCHEME, reduced=reduced, rounds=2))
    for own, found, members in zip(torch.tensor(blocks).double(), given[1], counts, strict=True):
        own, centroids = own[own.any(1)], torch.tensor(start).double()
        for _ in range(2):
            owner = torch.cdist(own, centroids).argmin(1)
            for k in set(owner.tolist()) - ({0} if reduced else set()):
                centroids[k] = own[owner == k].mean(0)
        assert_near(found - offset, centroids - offset, 3e-4)
        assert members.tolist() == owner.bincount(minlength=12).tolist()


def test_an_empty_cluster_restarts_at_the_block_served_worst(gpu):
    blocks, start = clustered(1, 200, 5), 3 * normal(1, 12, 5, seed=1)
    blocks[0, 77], start[0, 4] = 40, -90
    given = on(gpu, blocks, start)
    counts = gpu_codes.lloyd(*given, replace(SCHEME, repairs=3, rounds=2))
    assert counts[0, 4] == 1
    assert_near(given[1][0, 4], blocks[0, 77], 1e-3)


@pytest.mark.parametrize(("codebook", "books"), [("chunk", 2), ("position", 3), ("shared", 1)])
def test_codes_name_the_nearest_centroids(gpu, codebook, books):
    x, tables = normal(130, 14) + 500, [normal(12 - i, 5, seed=i + 1) + 500 for i in range(books)]
    coder = gpu_codes.GpuCoder(replace(SCHEME, codebook=codebook, width=14), device_of(gpu))
    codes, error = coder.encode(x, Codebooks.of([(each, False) for each in tables]))
    expected = 0
    for (row, position), code in np.ndenumerate(codes):
        table = tables[{"chunk": row // 100, "position": position, "shared": 0}[codebook]]
        gaps = np.square(table.astype(float) - blocks_of(x, 5)[row, position])
        assert gaps[code].sum() <= gaps.sum(1).min() * (1 + 1e-6)
        expected += gaps[code, : 14 - 5 * position].sum()
    assert error == pytest.approx(expected, rel=1e-6)


def test_a_codebook_is_searched_a_part_at_a_time(gpu):
    x, table = normal(70, 5), normal(150, 5, seed=1)
    scheme = replace(SCHEME, codebook="shared", width=5, centroids=200)
    codes, _ = gpu_codes.GpuCoder(scheme, device_of(gpu)).encode(x, Codebooks.of([(table, False)]))
    np.testing.assert_array_equal(codes[:, 0], np.square(x[:, None] - table).sum(2).argmin(1))


def test_few_distinct_blocks_are_kept_exactly_however_close(gpu):
    values = np.float32([0, 1, 1 + 2**-23, 1e6])
    x = np.repeat(values[np.arange(60) % 4], 5).reshape(20, 15)
    coder = gpu_codes.GpuCoder(replace(SCHEME, width=15, reduced=True), device_of(gpu))
    books = Codebooks.of(coder.fit([x.reshape(-1, 5)], [()]))
    codes, error = coder.encode(x, books)
    assert error == 0
    np.testing.assert_array_equal(books.centroids[codes].reshape(20, 15), x)


@pytest.mark.parametrize("precision", ["tf32", BF16])
@pytest.mark.parametrize(
    ("heads", "depth", "global_tokens", "tiled", "scale"),
    [(8, 8, 0, False, 4), (3, 5, 2, False, 1), (2, 8, 0, True, 1), (1, 20, 1, True, 1)],
)
def test_attention_equals_a_masked_softmax(
    gpu, monkeypatch, heads, depth, global_tokens, tiled, scale, precision
):
    monkeypatch.setattr(gpu_pattern, "SEGMENT", 11)
    mask = (np.random.default_rng(0).random((21, 21)) < 0.1) | np.eye(21, dtype=bool)
    mask[:, 3] = mask[17] = True  # hubs
    pattern = pattern_of(mask, global_tokens)
    if tiled:
        pattern = reform(pattern, 1.2)[0]
        mask = mask_of(pattern) > 0
        assert len(pattern.tiles.ids)
    dtype, tolerance = (torch.bfloat16, 0.04) if precision == "bf16" else (torch.float32, 2e-5)
    qkv, d_out = (torch.tensor(normal(pattern.tokens, k * heads * depth)).to(dtype) for k in (3, 1))
    source, (ours, given) = (scale * qkv).double().requires_grad_(), on(gpu, scale * qkv, d_out)
    whole = np.pad(mask, (0, global_tokens), constant_values=True)
    expected = plain_attention(*source.view(-1, 3, heads, depth).unbind(1), whole).flatten(1)
    out = sparse_attention(
        ours.requires_grad_(), heads, gpu_pattern.GpuPattern(pattern, ours.device)
    )
    out.backward(given), expected.backward(d_out)
    assert_near(out, expected, max(tolerance, ROUNDED * tiled))
    assert_near(ours.grad, source.grad, max(tolerance, ROUNDED * tiled))


@pytest.mark.parametrize(
    ("model", "attention", "heads", "dropout"),
    [("graphormer", "sparse", 2, 0.3), ("gt", "full", 1, 0.3), ("gt", "flash", 2, 0.0)],
)
def test_a_transformer_has_the_cpus_loss_and_gradients(gpu, model, attention, heads, dropout):
    """GT drops attention's output, whose columns the devices order alike only with one head."""
    shape, sample = (
        Architecture(
            model, attention, 8, 3, 1, 16, heads, 7, 1, 0.6, dropout, dropout, attention != "sparse"
        ),
        planted(12),
    )
    edges, mask = sample.edges[sample.edges[:, 0] != sample.edges[:, 1]], np.zeros((12, 12), bool)
    mask[tuple(edges.T)] = mask[tuple(edges.T[::-1])] = True
    start = weights.initial_weights(shape, 0)
    start = {
        name: value + 0.2 * torch.tensor(normal(*value.shape)) for name, value in start.items()
    }
    pattern, rows = pattern_of(mask | np.eye(12, dtype=bool), 1), np.arange(0, 12, 2)
    ids, degrees = np.int32([*range(12), -1]), torch.tensor(weights.degree_codes(mask.sum(1)))
    sequence = Sequence(pattern, range(12), ids, degrees, MemoryFeatures(sample.x), 0)
    given = sequence, pattern if attention == "sparse" else attention, rows
    ours, cpus = (
        GpuTransformerNetwork(shape, start, WorkerRank(), gpu),
        TransformerNetwork(shape, start, WorkerRank(), 13),
    )
    plain = plain_logits(start, asdict(shape), sample.x, edges)[rows]
    assert_near(next(ours.outputs(*given)), plain, ROUNDED)
    (loss, found), (cpu_loss, expected) = (
        each.differentiate(*given, lambda _, logits: logits.sin().sum(), 2**64 - 5)
        for each in (ours, cpus)
    )
    assert loss == pytest.approx(cpu_loss, abs=10 * ROUNDED)
    for name in expected:
        assert_near(found[name], expected[name], 5 * ROUNDED, ROUNDED)


def twin(setup, gpu, summed=None):
    """A copy's weights and states, and a function that steps them on the GPU."""
    own, states = deepcopy(setup.weights), deepcopy(setup.states)
    (entities := empty_rows(*own.entities.shape))[:] = own.entities
    own, states = (
        own._replace(entities=entities),
        replace(states, entities=empty_rows(*states.entities.shape)),
    )
    stepper = GpuStepper(own, states, setup.layout, setup.learning, summed, gpu)

    def run(triples, keys):
        stepper.loaded(None), stepper.loaded(slice(None))
        loss = stepper.run(triples, keys, 0, lambda _: None)
        stepper.saving(None), stepper.saving(slice(None))
        return loss

    return own, states, run


@pytest.mark.parametrize("precision", ["tf32", BF16])
@pytest.mark.parametrize(
    ("settings", "fused"),
    [
        ({"p": 0, "q": 0, "width": 5}, True),
        ({"shared_negatives": 70, "width": 70, "dropout": 0.3}, True),
        ({"shared_negatives": 13, "p": 2, "q": 2, "width": 15}, False),
        ({"negatives": 3, "p": 2, "q": 2, "width": 15, "dropout": 0.3}, False),
    ],
    ids=["all", "shared", "stored", "binary"],
)
def test_embeddings_get_the_gradients_of_the_formulas(gpu, settings, fused, precision):
    setup, tolerance = (
        Setup(count=43, **{"dropout": 0.0} | settings),
        ROUNDED if precision == "tf32" else 0.03,
    )
    own, states, run = twin(
        setup, replace(gpu, precision=precision), None if fused else lambda _: None
    )
    loss = run(setup.triples, np.array([KEY]))
    setup.gradients()
    plain_loss, plain = setup.plain()
    assert loss == pytest.approx(plain_loss, rel=tolerance)
    moves = [old - new for old, new in zip(setup.weights[:3], own[:3], strict=True)]
    sums = states.entities, states.relations, states.gates
    for move, squares, expected in zip([*moves[:2], moves[2][0]], sums, plain, strict=True):
        assert_near(move * np.sqrt(squares) / setup.learning.learning_rate, expected, 2 * tolerance)


@pytest.mark.parametrize(("optimizer", "memory"), [("adagrad", 0), ("adam", 1 << 30)])
def test_embeddings_take_the_cpus_steps_from_either_memory(gpu, optimizer, memory):
    count = 25 if interpreted() else 65
    setup = Setup(
        count, width=6, shared_negatives=9, batch_size=10, optimizer=optimizer, learning_rate=0.01
    )
    own, _, run = twin(setup, replace(gpu, memory=memory))
    keys, start = (
        np.arange(count // 10 + 1, dtype=np.uint64) - np.uint64(1),
        deepcopy(setup.weights),
    )
    expected = setup.stepper.run(setup.triples, keys, 0, lambda _: None)
    assert run(setup.triples, keys) == pytest.approx(expected, rel=ROUNDED)
    for found, wanted, before in zip(own[:3], setup.weights[:3], start[:3], strict=True):
        assert_near(found - before, wanted - before, 10 * ROUNDED)


@pytest.mark.gpu
@pytest.mark.parametrize("width", [128, gpu_losses.FUSED_WIDTH, 1000])
def test_wide_embeddings_take_the_cpus_steps(gpu, width):
    setup = Setup(300, width=width, shared_negatives=80, group_size=128)
    own, _, run = twin(setup, gpu)
    assert run(setup.triples, np.array([KEY])) == pytest.approx(
        setup.stepper.step(setup.triples, KEY, 1), rel=ROUNDED
    )
    assert_near(own.entities, setup.weights.entities, ROUNDED)


def test_long_runs_of_one_row_are_summed_in_full(gpu, monkeypatch):
    monkeypatch.setattr(gpu_updates, "SPAN", 2 if interpreted() else 16)
    rng, count = np.random.default_rng(0), 40 if interpreted() else 30_000
    ids, gradients = rng.choice(4, count, p=[0.1, 0.6, 0.3, 0]).astype(np.int32), normal(count, 3)
    given = on(gpu, ids, gradients, np.zeros((4, 3), "f"), np.zeros((4, 1), "f"))
    gpu_updates.update(*given, 1.0, 3, None, None)
    sums = np.stack([gradients[ids == row].sum(0) for row in range(4)])
    assert_near(-given[2] * given[3].sqrt(), sums, 1e-4)


def test_ranks_equal_the_cpus_with_ties(gpu, monkeypatch):
    monkeypatch.setattr(gpu_ranking, "QUERIES", 7)
    monkeypatch.setattr(gpu_ranking, "CANDIDATES", 50)
    table, queries, answers = (
        normal(40, 33)[np.arange(200) % 40],
        normal(20, 33, seed=1),
        9 * np.arange(20),
    )
    known = KnownAnswers(
        2 * np.arange(20)[:, None] + [0, 2], np.column_stack([answers, answers + 7]).ravel()
    )
    given = queries, table[answers], known, [(0, table[:120]), (120, table[120:])]
    np.testing.assert_array_equal(gpu_ranking.ranks_of(gpu, *given), ranking.ranks_of(*given))
    table[3, 3] = np.nan
    with pytest.raises(graphmill.InputError, match="not finite"):
        gpu_ranking.ranks_of(gpu, *given)


def tower_steps(gpu, width, negatives, examples=200):
    """The vectors, Adagrad's sums and the losses after two steps on each device."""
    rng = np.random.default_rng(0)
    offsets = offsets_of(rng.integers(1, 60, size=40))
    items = rng.zipf(1.3, offsets[-1]).astype(np.int32) % 90
    owners = np.where(np.arange(40) % 2, np.arange(40), -1).astype(np.int32)
    cut = cut_examples(offsets, items, owners, False, np.uint64(1))[:examples]
    fields = dict.fromkeys(TowerLearning.__dataclass_fields__, 1) | {"temperature": 0.2}
    plan = TowerLearning(**fields | {"width": width, "negatives": negatives, "learning_rate": 0.1})
    for device in (gpu, None):
        (vectors := empty_rows(90, width))[:] = normal(90, width) / width**0.5
        towers = Towers(vectors, np.ones(90, "f"), np.zeros(90, np.int32))
        steps = TowerEpochs._steps_on(
            SimpleNamespace(_groups=2, _plan=plan), device, towers, np.arange(91.0)
        )
        steps.step(items, cut, 5), steps.step(items, cut[:70], 9)
        yield steps.end_epoch(), vectors, towers.state


def test_the_vectors_of_items_take_the_cpus_steps(gpu, monkeypatch):
    if interpreted():  # it takes as long for a small program as for a large one
        monkeypatch.setattr("graphmill.engines.links.gpu_steps.CELLS", 1 << 16)
    for found, expected in zip(*tower_steps(gpu, 64, 16), strict=True):
        assert_near(found, expected, ROUNDED)


def launch_at_extremes(gpu):
    """Launch each kernel whose tiles grow with a setting, at the largest that it is given."""
    for size, clusters in ((48, 256), (63, 256), (63, 64), (1, 256)):
        scheme = replace(SCHEME, block_size=size, centroids=clusters, rounds=1, reduced=True)
        gpu_codes.lloyd(*on(gpu, normal(1, 512, size), normal(1, clusters, size)), scheme)
        books = np.int32([[clusters, 0]])
        gpu_codes._encode(*on(gpu, normal(64, size), normal(1, clusters, size), books), 64, True)
    pattern = pattern_of(np.eye(32, dtype=bool) | (np.arange(32) < 12), 1)
    for form in (pattern, reform(pattern, 1.2)[0]):
        for heads, depth in ((1, 256), (64, 16)):
            qkv = torch.zeros(33, 3 * heads * depth, requires_grad=True)
            sparse_attention(qkv, heads, gpu_pattern.GpuPattern(form, qkv.device)).sum().backward()
    for precision, width in (("tf32", 128), ("tf32", 256), ("bf16", 256), ("tf32", 2048)):
        for negatives in ({"shared_negatives": 1024}, {"negatives": 64}):
            setup = Setup(256, width=width, group_size=128, **negatives)
            twin(setup, replace(gpu, precision=precision))[2](setup.triples, np.array([KEY]))
    next(tower_steps(gpu, 1024, 16)), next(tower_steps(gpu, 64, 16))


def compile_for(architectures, lines, folder):
    path = os.pathsep.join(sys.path)  # graphmill need not be installed.
    done = subprocess.run(
        [sys.executable, launches.__file__, *map(str, architectures)],
        input="\n".join(lines),
        env=os.environ
        | {"TRITON_INTERPRET": "0", "TRITON_CACHE_DIR": str(folder), "PYTHONPATH": path},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-6000:]


@pytest.mark.interpreter
@pytest.mark.parametrize(
    "architectures",
    [[86], pytest.param([75, 80, 89, 90], marks=pytest.mark.slow)],
    ids=["tightest", "others"],
)
def test_every_kernel_ran_above_and_fits_a_real_gpu_at_its_extremes(
    gpu, request, tmp_path, monkeypatch, architectures
):
    """Of the cards that graphmill takes, sm_86 has the least shared memory."""
    root = Path(graphmill.__file__).parent
    kernels = {
        (".".join(file.relative_to(root.parent).with_suffix("").parts), name)
        for file in root.glob("**/gpu_*.py")
        if not file.is_relative_to(root / "runtime")
        for name in re.findall(r"@gpu_kernel\ndef ([a-z]\w*)", file.read_text())
    }
    if not request.config.option.keyword:
        assert set(launched) == kernels
    extremes = {}

    def record(kernel, *args, **options):
        name = kernel.fn.__module__, kernel.fn.__name__
        extremes.setdefault(name, {})[launches.describe(kernel, args, options)] = None

    monkeypatch.setattr(InterpretedFunction, "run", record)
    launch_at_extremes(gpu)
    forms = {name: list(each)[-1:] for name, each in launched.items()} | extremes
    compile_for(architectures, [line for each in forms.values() for line in each], tmp_path)
