"""Every job on the second of two pretend GPUs, and the faults that this catches."""

import re
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
import torch
from graphs import planted

pytest.importorskip("triton")

from pretend_gpu import DeviceFault, pretend_gpus

import graphmill
from graphmill import InputError, Resources, load_model
from graphmill.graph.features import empty_rows
from graphmill.graph.gpu_rows import GpuRows, gather
from graphmill.jobs import gpu_check
from graphmill.runtime import gpu as gpu_runtime
from graphmill.runtime.devices import Gpu, interpreted
from graphmill.runtime.engines import BUILT_IN

pytestmark = [
    pytest.mark.triton,
    pytest.mark.skipif(not interpreted(), reason="runs in Triton's interpreter"),
]
SECOND = Gpu(1, 1 << 30)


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


def test_a_trainer_that_does_not_make_its_gpu_current_is_caught(machine, tmp_path, monkeypatch):
    monkeypatch.setattr(gpu_runtime, "using", lambda *_: nullcontext())
    with pytest.raises(DeviceFault, match="has cuda:1, but ran on GPU 0"):
        gpu_check.compare("sage", 1, tmp_path, 15)


def kernels_of(engine):
    files = (Path(graphmill.__file__).parent / "engines" / engine).glob("**/gpu_*.py")
    return {
        x for file in files for x in re.findall(r"@gpu_kernel\ndef ([a-z]\w*)", file.read_text())
    }


@pytest.mark.parametrize("engine", BUILT_IN)
def test_each_engines_check_passes_and_launches_its_kernels(machine, tmp_path, monkeypatch, engine):
    monkeypatch.setattr("graphmill.engines.links.gpu_steps.CELLS", 1 << 16)  # for fewer programs
    gpu_check.compare(engine, 1, tmp_path, 15)
    assert machine.operations > 10
    assert kernels_of(engine) <= machine.launched
    if engine in ("sage", "gnn", "transformer", "relational"):
        (model,) = (tmp_path / "gpu" / "models").glob("*/")
        before, limits = machine.operations, Resources(store=tmp_path / "gpu", device="cuda")
        assert load_model(model.name, limits.store).predict(tmp_path / "p.csv", resources=limits)
        assert machine.operations > before


def test_a_check_fails_when_a_kernel_is_wrong(machine, tmp_path, monkeypatch):
    from graphmill.engines.quantize import gpu_codes

    lloyd = gpu_codes.lloyd
    monkeypatch.setattr(gpu_codes, "lloyd", lambda x, *rest: lloyd(x / 2, *rest))
    with pytest.raises(ArithmeticError, match="where the CPU gives"):
        gpu_check.compare("quantize", 1, tmp_path, 15)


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
