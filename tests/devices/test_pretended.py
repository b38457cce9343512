"""Every job on the second of two pretend GPUs, and the faults that this catches."""

import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import planted
from triples import ring, write

pytest.importorskip("triton")


from pretend_gpu import DeviceFault, pretend_gpus

import graphmill
from graphmill import InputError, Resources, load_model
from graphmill.engines.sage import gpu_learner
from graphmill.graph.features import empty_rows
from graphmill.graph.gpu_rows import GpuRows, gather
from graphmill.rehearsal import check
from graphmill.runtime import devices
from graphmill.runtime import gpu as gpu_runtime
from graphmill.runtime.devices import Gpu, interpreted
from graphmill.runtime.engines import BUILT_IN
from graphmill.runtime.progress import Bar, keeping_notes
from graphmill.training import checkpoint, gpu_adam

pytestmark = [
    pytest.mark.triton,
    pytest.mark.skipif(not interpreted(), reason="runs in Triton's interpreter"),
]
SECOND, ROOT = Gpu(1, 1 << 30), Path(__file__).parents[2]
CHURN = {"entity": "customers", "outcome": "count(*) = 0", "events": "orders"}


@pytest.fixture
def machine():
    with pretend_gpus() as mode:
        yield mode


def gathered(table):
    out = torch.zeros(2, 3, device="cuda:1")
    gather(GpuRows(table), torch.tensor([1, 0], dtype=torch.int32, device="cuda:1"), out)
    return out.cpu().numpy()


def test_operands_from_two_devices_are_caught_in_either_pass(machine):
    there = torch.ones(3).to("cuda:1").requires_grad_()
    assert (there * torch.tensor(2.0))[torch.tensor([0])].device == torch.device("cuda", 1)
    for other in (torch.ones(3), torch.ones(3, device="cuda")):
        with pytest.raises(DeviceFault, match="has operands on"):
            there + other
    with pytest.raises(DeviceFault, match="has operands on"):
        (there * there).backward(torch.ones(3))


def test_reading_a_gpus_tensor_as_an_array_is_caught(machine):
    there = torch.arange(4.0, device="cuda:1")[1:] * 2
    for read in (torch.Tensor.numpy, np.asarray):
        with pytest.raises(DeviceFault, match="read as an array"):
            read(there)
    assert there.cpu().numpy().tolist() == [2, 4, 6]


def test_host_memory_that_is_not_pinned_is_caught(machine):
    (host := empty_rows(2, 3))[:] = [[1], [2]]
    with gpu_runtime.using(SECOND):
        with pytest.raises(DeviceFault, match="not pinned"):
            gathered(torch.from_numpy(host))
        np.testing.assert_array_equal(gathered(gpu_runtime.pinned(host)), host[::-1])


def test_a_trainer_that_does_not_make_its_gpu_current_is_caught(machine, monkeypatch):
    monkeypatch.setattr("graphmill.rehearsal.nodes.using", lambda *_: nullcontext())
    with pytest.raises(DeviceFault, match="has cuda:1, but ran on GPU 0"):
        check.compare("sage", SECOND)


def kernels_of(engine):
    files = (Path(graphmill.__file__).parent / "engines" / engine).glob("**/gpu_*.py")
    return {
        x for file in files for x in re.findall(r"@gpu_kernel\ndef ([a-z]\w*)", file.read_text())
    }


@pytest.mark.parametrize("engine", check.REHEARSALS)
def test_each_engines_check_passes_and_launches_its_kernels(machine, monkeypatch, engine):
    monkeypatch.setattr("graphmill.engines.links.gpu_steps.CELLS", 1 << 16)  # for fewer programs
    check.compare(engine, SECOND)
    assert machine.operations > 10
    assert kernels_of(engine) <= machine.launched
    assert (machine.streams.replays >= 3) == (engine in ("sage", "links", "kge"))
    assert {*check.REHEARSALS, "embed"} == {*BUILT_IN}


def replaying_nothing(patch):
    patch.setattr("pretend_streams.Graph.replay", lambda _: None)


def replaying_stale_inputs(patch):
    """The recorded step keeps reading the tensors of the step that it was recorded in."""
    feed = gpu_learner.GpuLearner._feed

    def moved(learner, *args):
        lane = feed(learner, *args)
        lane.first = lane.first.clone()
        return lane

    patch.setattr(gpu_learner.GpuLearner, "_feed", moved)


def without_waiting(event, wait):
    def seed(patch):
        make = gpu_learner._Lane.__init__

        def careless(lane, *args):
            make(lane, *args)
            setattr(getattr(lane, event), wait, lambda: None)

        patch.setattr(gpu_learner._Lane, "__init__", careless)

    return seed


def scaling_gradients(factor, name=""):
    def seed(patch):
        step = gpu_adam.GpuAdam.step

        def wrong(adam, gradients, *rest):
            for each in (x for own, x in gradients.items() if own.endswith(name)):
                each *= factor
            step(adam, gradients, *rest)

        patch.setattr(gpu_adam.GpuAdam, "step", wrong)

    return seed


def wrong_k_means(patch):
    from graphmill.engines.quantize import gpu_codes

    lloyd = gpu_codes.lloyd
    patch.setattr(gpu_codes, "lloyd", lambda x, *rest: lloyd(x / 2, *rest))


FAULTS = {
    "a replay that does nothing": ("sage", replaying_nothing),
    "a replay that does nothing to embeddings": ("kge", replaying_nothing),
    "a replay that does nothing to items": ("links", replaying_nothing),
    "a replay of stale inputs": ("sage", replaying_stale_inputs),
    "a step before its batch is gathered": ("sage", without_waiting("ready", "hold_stream")),
    "a gather over a batch in use": ("sage", without_waiting("done", "hold_stream")),
    "rows reused before they are read": ("sage", without_waiting("ready", "hold_host")),
    "no gradients": ("sage", scaling_gradients(0.0)),
    "gradients a fifth too large": ("transformer", scaling_gradients(1.2)),
    "no gradient for one bias": ("sage", scaling_gradients(0.0, "layers.0.bias")),
    "wrong k-means": ("quantize", wrong_k_means),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_check_fails_on_a_seeded_fault(machine, monkeypatch, fault):
    monkeypatch.setattr("graphmill.engines.links.gpu_steps.CELLS", 1 << 16)
    engine, seed = FAULTS[fault]
    seed(monkeypatch)
    with pytest.raises((ArithmeticError, InputError), match=r"differ from the CPU's|diverged"):
        check.compare(engine, SECOND)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (torch.OutOfMemoryError("CUDA out of memory"), "GPU 1 ran out of memory."),
        (RuntimeError("CUDA error: an illegal memory access"), "GPU 1 failed: CUDA error: an"),
    ],
    ids=["memory", "fault"],
)
def test_auto_goes_on_from_the_checkpoint_on_the_cpu(
    machine, train, tmp_path, monkeypatch, error, cause
):
    step, advance, ended = gpu_learner.GpuLearner.step, Bar.advance, []

    def failing(learner, loaded, stream):
        if stream[2] == 1:
            raise error
        step(learner, loaded, stream)

    def counted(bar, amount=1, text=None):
        ended.extend([text[:7]] if text and text.startswith("epoch") else [])
        advance(bar, amount, text)

    data = planted(30, degree=2).write_arrays(tmp_path / "data")
    unbroken = train(data, epochs=3, store=tmp_path / "cpu")
    monkeypatch.setattr(devices, "fault_of", lambda *_: None)
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(gpu_learner.GpuLearner, "step", failing)
    with pytest.raises(InputError, match=cause):
        train(data, epochs=3, device="cuda", store=tmp_path / "named")
    monkeypatch.setattr(Bar, "advance", counted)
    result = train(data, epochs=3, device="auto")
    assert (result["device"], ended) == ("cpu", ["epoch 1", "epoch 2", "epoch 3"])
    assert [x for x in result["notes"] if x.startswith(cause) and "The CPU takes over" in x]
    np.testing.assert_allclose(result["loss_by_epoch"], unbroken["loss_by_epoch"], 5e-3)


def test_predict_under_auto_goes_on_on_the_cpu(machine, train, tmp_path, monkeypatch):
    from graphmill.engines.sage.inference import _Product

    model = load_model(
        train(planted(30).write_arrays(tmp_path / "data"), blend=False)["model_path"]
    )
    multiply = _Product.__call__

    def failing(product, *args, **named):
        if not product._weight.is_cpu:
            raise torch.OutOfMemoryError("CUDA out of memory")
        return multiply(product, *args, **named)

    monkeypatch.setattr(devices, "fault_of", lambda *_: None)
    monkeypatch.setattr(_Product, "__call__", failing)
    with keeping_notes() as notes:
        assert model.predict(tmp_path / "p.csv") == 30
    assert notes == ["GPU 1 ran out of memory. The CPU takes over, from any checkpoint."]


@pytest.mark.parametrize("engine", ["gnn", "transformer", "relational", "kge", "links"])
def test_a_whole_job_keeps_its_devices_apart(machine, run_flow, tmp_path, monkeypatch, engine):
    monkeypatch.setattr("graphmill.engines.links.gpu_steps.CELLS", 1 << 16)
    data, settings = planted(15, degree=2).write_arrays(tmp_path / "data"), {"hidden": 8}
    if engine == "transformer":
        settings |= {"heads": 2, "layers": 1}
    elif engine == "relational":
        read = graphmill.DatabaseOptions(**CHURN, horizon="30d", max_examples=300)
        data, settings = ROOT / "data" / "shop", settings | {"read": read, "model": "gnn"}
    elif engine == "kge":
        data, settings = write(tmp_path / "ring.tsv", ring(8, 1)), {"width": 8}
    elif engine == "links":
        lines = (f"u{a},i{(a + b) % 15}\n" for a in range(15) for b in range(8))
        (data := tmp_path / "pairs.csv").write_text("user,item\n" + "".join(lines))
        settings = {"width": 64, "negatives": 16}
    config = getattr(graphmill, "LinkConfig" if engine == "links" else f"{engine.title()}Config")
    result = run_flow(f"train_{engine}", config, data, device="cuda", epochs=1, **settings)
    assert result["device"] == "cuda" and machine.operations > 10
    if engine not in ("kge", "links"):
        before, model = machine.operations, load_model(result["model_path"])
        assert model.predict(tmp_path / "p.csv", resources=Resources(device="cuda"))
        assert machine.operations > before


def test_an_embedding_cache_beyond_gpu_memory_is_pinned_and_gives_the_same_losses(
    machine, train, tmp_path, monkeypatch
):
    from graphmill.engines.sage.gpu_network import GpuSageNetwork

    keep, places = GpuSageNetwork.keep_history, []

    def watched(network, *args):
        keep(network, *args)
        places.append(str(network._history.device))

    monkeypatch.setattr(GpuSageNetwork, "keep_history", watched)
    data = planted(30, degree=2).write_arrays(tmp_path / "data")
    settings = {"layers": 2, "staleness": 5, "alpha": 0.5, "batch_size": 8, "epochs": 2}
    roomy, tight = (
        train(data, device="cuda", gpu_memory=size, store=tmp_path / size, **settings)
        for size in ("1MiB", "1KB")
    )
    assert places == ["cuda:1", "cpu"]
    assert roomy["loss_by_epoch"] == tight["loss_by_epoch"]


def test_gpu_memory_bounds_the_sequences_of_predict(machine, run_flow, tmp_path, monkeypatch):
    from graphmill.engines.transformer import gpu_network, plan
    from graphmill.families.nodes.training import transformer

    for module in (plan, transformer):
        monkeypatch.setattr(module, "LEAST_TOKENS", 4)
    data = planted(24, degree=1).write_arrays(tmp_path / "data")
    settings = {"hidden": 8, "heads": 2, "layers": 1, "epochs": 1, "blend": False}
    result = run_flow("train_transformer", graphmill.TransformerConfig, data, **settings)
    outputs, lengths = gpu_network.GpuTransformerNetwork.outputs, []

    def watched(network, sequence, *args):
        lengths.append(len(sequence.nodes))
        return outputs(network, sequence, *args)

    monkeypatch.setattr(gpu_network.GpuTransformerNetwork, "outputs", watched)
    model = load_model(result["model_path"])
    limits = Resources(store=tmp_path / "new", device="cuda", gpu_memory="12KB")
    assert model.predict(tmp_path / "new.csv", data=data, resources=limits) == 24
    assert sum(lengths) == 24 and max(lengths) < 12
    with pytest.raises(InputError, match="too small for the model's sequences of 24 nodes"):
        model.predict(tmp_path / "own.csv", resources=Resources(device="cuda", gpu_memory="1KB"))
