import os
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import safetensors.torch
import torch
from graphs import disk_graph, full_graph_outputs, planted, pyg_layers

from graphmill.engines.sage import network
from graphmill.engines.sage.inference import SageInference
from graphmill.engines.sage.kernels.exact import ExactLayer
from graphmill.engines.sage.kernels.layers import activate
from graphmill.engines.sage.masked_layer import MaskedLayer
from graphmill.engines.sage.network import SageNetwork, initial_weights
from graphmill.engines.sage.plan import MASK_LANES
from graphmill.graph import diffusion
from graphmill.graph.aggregate import neighbor_means
from graphmill.graph.features import JoinedFeatures, MemoryFeatures
from graphmill.sampling.batch import Inputs
from graphmill.sampling.gather import ResidentGatherer
from graphmill.sampling.history import HistorySchedule
from graphmill.sampling.neighbor_cache import NeighborLists
from graphmill.sampling.plan import Sampling
from graphmill.sampling.sampler import Sampler

NODES = 310
"""The last ten have no edges."""
SEEDS = np.array([5, 305, 17, 120, 44], np.int32)


def weights_for(widths):
    weights = initial_weights(widths, 0)
    for name, value in weights.items():
        if name.endswith("bias"):
            value.copy_(torch.linspace(-0.2, 0.3, len(value)))
    return weights


def assert_close(found, expected, rounded):
    """`rounded` products are of 16-bit integers."""
    assert abs(found - expected).max() <= (1e-3 if rounded else 3e-6) * abs(expected).max()


@pytest.fixture
def data(tmp_path):
    x = np.random.default_rng(0).standard_normal((NODES, 8), np.float32)
    return x, planted().edges, disk_graph(tmp_path, planted().edges, NODES)


def whole_batch(data, layers, history=None, step=0):
    x, _, graph = data
    sampling = Sampling((-1,) * layers, False, 1000, "random", True, 0, 0)
    sampler = Sampler(
        NeighborLists(graph, graph.neighbors.path.parent, 1 << 30),
        np.arange(NODES, dtype=np.int32),
        sampling,
    )
    batch = next(sampler.sample_all([(SEEDS, SEEDS, (step,))], history))
    return ResidentGatherer(MemoryFeatures(x), NODES).gather(batch, None)[0], batch


@pytest.mark.parametrize(
    ("layers", "masked"), [(1, False), (2, False), (3, False), (2, True), (3, True)]
)
def test_values_and_gradients_match_pyg(data, monkeypatch, layers, masked):
    monkeypatch.setattr(network, "LEAST_MASKED_ROWS", 1)
    weights = weights_for([8, *[19] * (layers - 1), 4])
    ours, (inputs, batch) = (
        SageNetwork(weights, [NODES] * layers, 0, masked),
        whole_batch(data, layers),
    )
    theirs = pyg_layers(weights)
    expected = full_graph_outputs(theirs, *data[:2])[-1][SEEDS]
    assert_close(ours.forward(inputs, batch), expected.detach(), masked)
    gradient = torch.randn(expected.shape, generator=torch.Generator().manual_seed(0))
    expected.backward(gradient)
    ours.backward(gradient.clone(), batch, 0.0)
    for i, layer in enumerate(theirs):
        weight = torch.cat([layer.lin_r.weight.grad, layer.lin_l.weight.grad], dim=1)
        assert_close(ours.gradients[f"layers.{i}.weight"], weight, masked)
        assert_close(ours.gradients[f"layers.{i}.bias"], layer.lin_l.bias.grad, masked)


@pytest.mark.parametrize("masked", [False, True])
def test_gradients_under_dropout_and_history_match_autograd(data, monkeypatch, masked):
    monkeypatch.setattr(network, "LEAST_MASKED_ROWS", 1)
    weights = weights_for([8, 16, 16, 4])
    history = HistorySchedule(np.arange(0, NODES, 2, dtype=np.int32), 5)
    ours = SageNetwork(weights, [NODES] * 3, NODES, masked)
    ours.forward(*whole_batch(data, 3, history), 0.25, (0,))
    inputs, batch = whole_batch(data, 3, history, step=1)
    stored = ours._history[batch.read_slots].clone()
    assert len(stored)
    logits = ours.forward(inputs, batch, 0.25, (1,)).clone()
    masks = [hidden > 0 for hidden in ours._hidden]

    leaves = {name: value.clone().requires_grad_() for name, value in weights.items()}
    joined = torch.from_numpy(inputs.table[inputs.rows])
    for i, (offsets, neighbors) in enumerate(batch.blocks):
        product = torch.cat([joined @ leaves[f"layers.{i}.weight"].T, stored[: i * len(stored)]])
        hidden = (product + leaves[f"layers.{i}.bias"]).relu() * masks[i] / 0.75
        means = [
            hidden[each].sum(0) / max(1, len(each)) for each in np.split(neighbors, offsets[1:-1])
        ]
        joined = torch.cat([hidden[: len(means)], torch.stack(means)], dim=1)
    expected = joined @ leaves["layers.2.weight"].T + leaves["layers.2.bias"]
    assert_close(logits, expected.detach(), masked)
    expected.backward(logits)
    ours.backward(logits, batch, 0.25)
    for name, leaf in leaves.items():
        assert_close(ours.gradients[name], leaf.grad, masked)


def test_a_historical_embedding_equals_the_computed_one_while_the_weights_stand_still(data):
    history = HistorySchedule(np.arange(1, NODES, 2, dtype=np.int32), 5)
    ours = SageNetwork(weights_for([8, 16, 16, 4]), [NODES] * 3, NODES, False)
    computed = ours.forward(*whole_batch(data, 3, history)).clone()
    inputs, batch = whole_batch(data, 3, history, step=1)
    assert len(batch.read_slots) > 5
    torch.testing.assert_close(ours.forward(inputs, batch), computed)


@pytest.mark.parametrize(
    ("rows", "width", "units", "dtype"),
    [(5000, 130, 200, "float16"), (7, 1, 1, "float32"), (2300, 64, 128, "float32")],
)
def test_masked_products_match_plain_ones(rows, width, units, dtype):
    rng = np.random.default_rng(0)
    table = rng.standard_normal((500, width)).astype(dtype)
    inputs = Inputs(table, rng.integers(500, size=rows).astype(np.int32))
    weight = rng.standard_normal((units, width), np.float32)
    gradient = rng.standard_normal((rows, units), np.float32)
    bias, layer = rng.standard_normal(units, np.float32), MaskedLayer.drawn(inputs, units, 0.4, 1)
    mask = np.array([np.isin(np.arange(units), kept) for kept in layer.kept])[
        np.arange(rows) % MASK_LANES
    ]
    x, out = table[inputs.rows].astype(float), np.full((rows, units), np.nan, np.float32)
    layer.forward(weight, bias, out, relu=True)
    assert_close(out, np.maximum(x @ weight.T + bias, 0) * mask / 0.6, True)
    MaskedLayer.whole(x.astype(np.float32), units).forward(weight, None, out)
    assert_close(out, x @ weight.T, True)
    layer.backward(gradient, weight, bias)
    assert_close(weight, (gradient * mask).T @ x, True)
    assert_close(bias, (gradient * mask).sum(0), False)


@pytest.mark.parametrize("size", [0, 1e-12, 1, 1e12])
def test_rounded_products_of_aligned_rows_do_not_overflow_at_any_scale(size):
    x, gradient = np.zeros((300, 70), np.float32), np.full((300, 5), -0.1, np.float32)
    x[:, 3] = size
    layer, weight, bias = MaskedLayer.whole(x, 5), np.sign(x[:5]), np.empty(5, np.float32)
    layer.forward(weight, None, out := np.empty_like(gradient))
    assert_close(out, x @ weight.T, True)
    layer.backward(gradient, weight, bias)
    assert_close(weight, gradient.T @ x, True)
    x[7, 0] = np.nan
    layer.forward(weight, bias, out, relu=True)
    assert np.isnan(out).any(axis=1).tolist() == [i == 7 for i in range(300)]


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="compiles for an x86 processor")
def test_masked_products_match_without_avx512(tmp_path):
    features = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma,+f16c"}
    test = f"{__file__}::test_masked_products_match_plain_ones[5000-130-200-float16]"
    environment = os.environ | features | {"NUMBA_CACHE_DIR": str(tmp_path)}
    run = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", test],
        env=environment,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout


def test_dropout_keeps_its_share_independently():
    rows = np.ones((4000, 64), np.float32)
    activate(0, 4000, rows, np.zeros(64, np.float32), 0.3, np.uint64(9))
    assert np.abs((rows > 0).mean(axis=0) - 0.7).max() < 0.03
    assert np.abs(np.corrcoef(rows.T) - np.eye(64)).max() < 0.075
    masks = [
        kept for key in range(200) for kept in MaskedLayer.drawn(Inputs(None, []), 5, 0.3, key).kept
    ]
    assert np.abs(np.bincount(np.concatenate(masks)) / len(masks) - 0.7).max() < 0.03


@pytest.mark.parametrize("widths", [[8, 4], [8, 5, 6], [8, 16, 16, 4], [8, 40, 40, 4], [8, 40, 30]])
@pytest.mark.parametrize("means", [False, True])
def test_layer_by_layer_equals_the_full_graph(data, tmp_path, widths, means):
    (x, edges, graph), weights = data, weights_for(widths)
    safetensors.torch.save_file(weights, tmp_path / "weights")
    rows = MemoryFeatures(x)
    if means:
        _, block = next(
            neighbor_means(graph, np.arange(NODES, dtype=np.int32), rows, None, 1 << 30)
        )
        rows = JoinedFeatures([rows, MemoryFeatures(block)])
    expected = [each.detach().numpy() for each in full_graph_outputs(pyg_layers(weights), x, edges)]
    inference = SageInference(graph, rows, tmp_path / "weights", tmp_path, 10_000)
    targets = np.sort(SEEDS)
    np.testing.assert_allclose(inference.run().read(), expected[-1], atol=2e-6)
    np.testing.assert_allclose(inference.run(targets).read(), expected[-1][targets], atol=2e-6)
    np.testing.assert_allclose(inference.run(embeddings=True).read(), expected[-2:][0], atol=2e-6)


@pytest.mark.parametrize("widths", [[8, 40, 40, 4], [8, 5, 6]])
@pytest.mark.parametrize("columns", [8, 16])
def test_inference_from_float16_rows_is_as_near_as_they_are(data, tmp_path, widths, columns):
    (x, edges, graph), weights = data, weights_for(widths)
    safetensors.torch.save_file(weights, tmp_path / "weights")
    _, means = next(
        neighbor_means(graph, np.arange(NODES, dtype=np.int32), MemoryFeatures(x), None, 1 << 30)
    )
    rows = MemoryFeatures(np.hstack([x, means])[:, :columns].astype(np.float16))
    found = SageInference(graph, rows, tmp_path / "weights", tmp_path, 10_000).run().read()
    assert_close(
        found, full_graph_outputs(pyg_layers(weights), x, edges)[-1].detach().numpy(), True
    )


def test_hidden_values_too_large_for_float16_are_kept_in_float32(data, tmp_path):
    (x, edges, graph), weights = data, weights_for([8, 16, 16, 4])
    weights["layers.0.weight"] *= 1e6
    safetensors.torch.save_file(weights, tmp_path / "weights")
    rows = MemoryFeatures(x.astype(np.float16))
    found = SageInference(graph, rows, tmp_path / "weights", tmp_path, 10_000).run().read()
    assert_close(
        found, full_graph_outputs(pyg_layers(weights), x, edges)[-1].detach().numpy(), True
    )


def test_some_nodes_get_the_outputs_that_they_get_among_all(data, tmp_path, monkeypatch):
    (x, _, graph), weights = data, weights_for([8, 40, 40, 4])
    safetensors.torch.save_file(weights, tmp_path / "weights")
    rows, few = MemoryFeatures(np.hstack([x, x]).astype(np.float16)), np.sort(SEEDS)[:2]
    inference = SageInference(graph, rows, tmp_path / "weights", tmp_path, 10_000)
    whole = inference.run().read()
    np.testing.assert_allclose(inference.run(few).read(), whole[few], atol=1e-6)
    monkeypatch.setattr(
        diffusion, "shutil", SimpleNamespace(disk_usage=lambda _: SimpleNamespace(free=0))
    )
    monkeypatch.setattr(diffusion, "column_means", None)
    inference = SageInference(graph, rows, tmp_path / "weights", tmp_path, 1000)
    np.testing.assert_allclose(inference.run().read(), whole, atol=1e-6)


@pytest.mark.parametrize(
    ("width", "units", "kind"), [(130, 67, "f4"), (5, 3, "f4"), (64, 128, "f2")]
)
def test_the_exact_products_equal_numpys(width, units, kind):
    rng = np.random.default_rng(0)
    table, rows = (
        rng.normal(size=(300, width)).astype(kind),
        rng.integers(300, size=1003, dtype="i4"),
    )
    weight, gradient = (rng.normal(size=x).astype("f4") for x in ((units, width), (1003, units)))
    out, slope, plain = np.empty_like(gradient), np.empty_like(weight), table[rows].astype(float)
    layer, bias = ExactLayer(Inputs(table, rows)), np.empty(units, "f4")
    layer.forward(weight, None, out)
    layer.backward(gradient, slope, bias)
    np.testing.assert_allclose(bias, gradient.sum(0), atol=3e-4)
    np.testing.assert_allclose(out, plain @ weight.T, atol=1e-4)
    np.testing.assert_allclose(slope, gradient.T @ plain, atol=3e-4)
