from dataclasses import asdict, replace

import numpy as np
import pytest
import torch
from graphs import planted
from hypothesis import given
from hypothesis import strategies as st
from patterns import pattern_of, plain_logits, plain_structure

from graphmill import InputError, TransformerConfig
from graphmill.engines.transformer import network
from graphmill.engines.transformer.buffers import Buffers
from graphmill.engines.transformer.fused_block import FusedBlock
from graphmill.engines.transformer.inference import attention_at_rest
from graphmill.engines.transformer.kernels.blocks import DROP, Operation, TokenBlock
from graphmill.engines.transformer.kernels.structure import distance_matrix, return_chances
from graphmill.engines.transformer.plan import Architecture, make_plan
from graphmill.engines.transformer.sequence import Sequence
from graphmill.engines.transformer.weights import degree_codes, initial_weights
from graphmill.graph.defaults import DataSize
from graphmill.graph.features import MemoryFeatures
from graphmill.objectives.metrics import roc_auc
from graphmill.runtime.memory import GIB, Budget
from graphmill.training.adam import Adam
from graphmill.workers.rank import WorkerRank

SAMPLE = planted(60)
EDGES = SAMPLE.edges[SAMPLE.edges[:, 0] != SAMPLE.edges[:, 1]]
SHAPE = Architecture("graphormer", "sparse", 8, 3, 2, 15, 3, 7, 2, 0.6, 0.0, 0.0)
ROWS = np.arange(0, 60, 2)


def differentiate(shape, nudge=None, rows=ROWS, x=SAMPLE.x):
    rng, mask = torch.Generator().manual_seed(0), np.zeros((60, 60), bool)
    weights = {
        name: value + 0.8 / shape.hidden**0.5 * torch.randn(value.shape, generator=rng)
        for name, value in initial_weights(shape, 0).items()
    }
    weights = {name: value + (nudge or {}).get(name, 0) for name, value in weights.items()}
    mask[tuple(EDGES.T)] = mask[tuple(EDGES.T[::-1])] = True
    pattern = pattern_of(mask | np.eye(60, dtype=bool), shape.global_tokens)
    ids = np.append(np.arange(60), -1 - np.arange(shape.global_tokens)).astype(np.int32)
    sequence = Sequence(
        pattern,
        range(60),
        ids,
        torch.from_numpy(degree_codes(mask.sum(1))),
        MemoryFeatures(x),
        0,
    )

    def loss_of(tile, logits):
        return torch.nn.functional.cross_entropy(
            logits, torch.from_numpy(SAMPLE.y[rows][tile]), reduction="sum"
        )

    model = network.TransformerNetwork(shape, weights, WorkerRank(), pattern.tokens)
    return (
        weights,
        loss_of,
        *model.differentiate(sequence, attention_at_rest(shape, pattern), rows, loss_of, 5),
    )


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"model": "gt", "global_tokens": 0},
        {"layers": 3},
        {"attention": "flash"},
        {"attention": "flash", "structural": True},
        {"attention": "full", "structural": True, "model": "gt"},
        {"hidden": 66, "feed_forward": 130},
    ],
    ids=str,
)
@pytest.mark.parametrize("rows", [ROWS, ROWS[3:5]], ids=len)
def test_loss_and_gradients_equal_the_plain_model(changes, rows, monkeypatch):
    """Whatever a layer leaves out stays NaN, and would show if it were read."""
    take = Buffers.take
    monkeypatch.setattr(Buffers, "take", lambda *args: take(*args).fill_(torch.nan))
    monkeypatch.setattr("graphmill.engines.transformer.sequence.TILE_TOKENS", 20)
    shape = replace(SHAPE, **changes)
    weights, loss_of, loss, gradients = differentiate(shape, rows=rows)
    leaves = {name: value.clone().requires_grad_() for name, value in weights.items()}
    expected = loss_of(slice(None), plain_logits(leaves, asdict(shape), SAMPLE.x, EDGES)[rows])
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    torch.testing.assert_close(
        gradients, {name: each.grad for name, each in leaves.items()}, atol=5e-5, rtol=1e-4
    )


@pytest.mark.parametrize("model", ["graphormer", "gt"])
def test_gradients_under_dropout_are_the_slope_of_the_loss(model, monkeypatch):
    shape = replace(SHAPE, model=model, dropout=0.3, input_dropout=0.2)
    loss, gradients = differentiate(shape)[2:]
    assert loss != pytest.approx(differentiate(replace(SHAPE, model=model))[2], rel=1e-3)
    monkeypatch.setattr("graphmill.engines.transformer.sequence.TILE_TOKENS", 7)
    for name in ("input.weight", "global_tokens", "layers.0.out.weight", "layers.1.widen.weight"):
        step = 0.005 * gradients[name] / gradients[name].norm()
        up, down = (differentiate(shape, {name: each})[2] for each in (step, -step))
        assert (up - down) / 0.01 == pytest.approx(float(gradients[name].norm()), rel=0.02)


@given(st.integers(0, 99), st.booleans())
def test_distances_and_walks_equal_powers_of_the_adjacency(seed, symmetric):
    mask = (np.random.default_rng(seed).random((40, 40)) < 0.04) | np.eye(40, dtype=bool)
    mask |= mask.T & symmetric
    distances, walks = plain_structure(mask, 2)
    np.testing.assert_array_equal(distance_matrix(pattern_of(mask, 2)), distances)
    np.testing.assert_allclose(return_chances(pattern_of(mask, 2)), walks, atol=1e-6)


def test_float16_features_give_what_their_values_would():
    shape, x = replace(SHAPE, input_dropout=0.2), SAMPLE.x.astype(np.float16)
    narrow, wide = (differentiate(shape, x=each)[2:] for each in (x, x.astype(np.float32)))
    torch.testing.assert_close(narrow, wide, atol=0, rtol=0)


def test_dropout_drops_its_share_with_its_own_mask_at_each_site():
    block = TokenBlock([Operation(DROP, 0, "", site, 0.25) for site in (1, 2)], (2, 3))
    first, second, ids = torch.empty(900, 64), torch.empty(900, 64), np.arange(900, dtype=np.int32)
    FusedBlock(block, {}, 64, 3).forward(
        np.arange(900), ids, [torch.ones(900, 64)], (first, second)
    )
    assert float((first == 0).float().mean()) == pytest.approx(0.25, abs=0.01)
    assert float((first * second).mean()) == pytest.approx(1, abs=0.02)


def test_adamw_with_its_schedule_equals_torchs():
    config = TransformerConfig(learning_rate=0.1, warmup=0.2, decay_power=2)
    learning = make_plan(config, DataSize(10, 8), 1, Budget(GIB, 0)).learning
    rates = [learning.rate(step, 10) for step in range(10)]
    assert rates == pytest.approx([0.05, 0.1, *(0.1 * (k / 8) ** 2 for k in range(8, 0, -1))])
    ours, theirs = {"w": torch.ones(5)}, torch.ones(5, requires_grad=True)
    adam = Adam(ours, 1, {"w": torch.tensor(0.3)}, decoupled=True)
    reference = torch.optim.AdamW([theirs], weight_decay=0.3)
    for rate in rates:
        theirs.grad, reference.param_groups[0]["lr"] = torch.arange(5.0) - 20 * rate, rate
        adam.step({"w": theirs.grad.clone()}, rate)
        reference.step()
    torch.testing.assert_close(ours["w"], theirs.detach())


def test_roc_auc_equals_counting_pairs():
    rng = np.random.default_rng(0)
    scores, positive = rng.integers(9, size=200), rng.random(200) < 0.2
    leads = scores[positive][:, None] - scores[~positive]
    assert roc_auc(scores, positive) == pytest.approx(np.mean((leads > 0) + (leads == 0) / 2))
    assert roc_auc(scores, positive & False) is None


def test_the_length_follows_the_budget_and_a_refusal_names_one_that_works():
    def plan(size, **settings):
        return make_plan(
            TransformerConfig(**settings), DataSize(10**6, 100, degree=10), 1, Budget(size, 0)
        )

    assert plan(GIB).sequences > plan(2 * GIB).sequences > plan(16 * GIB).sequences == 1
    with pytest.raises(
        InputError, match=r"full attention over 50,000.*--attention flash"
    ) as refusal:
        plan(2 * GIB, attention="full", sequence_length=50_000)
    fits = int(str(refusal.value).split("--sequence-length ")[1].split(",")[0])
    assert plan(2 * GIB, attention="full", sequence_length=fits).sequences == -(-(10**6) // fits)
