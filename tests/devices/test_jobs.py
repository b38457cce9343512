"""Whole jobs on a GPU, beside the same on the CPU. The smallest also run in Triton's interpreter."""

import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch
from graphs import planted
from triples import ring, write

pytest.importorskip("triton")

import graphmill
from graphmill import InputError, QuantizeConfig, Resources, load_model
from graphmill.families.nodes.training.transformer import _plan_for_any_device
from graphmill.graph.defaults import DataSize
from graphmill.runtime import gpu_turns
from graphmill.runtime.devices import Gpus, interpreted
from graphmill.runtime.memory import GIB, GPU_BYTES, Budget
from graphmill.runtime.progress import Bar
from graphmill.store.inventory import foreign_paths
from graphmill.tasks.stage_task import Job
from graphmill.training import checkpoint

needs_a_gpu = pytest.mark.gpu


@pytest.fixture
def fit(run_flow):
    def run(engine, data, **settings):
        config = getattr(graphmill, f"{engine.title()}Config")
        return run_flow(f"train_{engine}", config, data, **settings)

    return run


def outputs(result, path, device):
    import polars as pl

    model = load_model(result["model_path"])
    model.predict(path, probabilities=True, resources=Resources(device=device))
    return pl.read_parquet(path).select("^probability.*$").to_numpy()


@pytest.mark.parametrize("devices", [("cuda", "cpu"), ("cpu", "cuda")], ids="-".join)
@pytest.mark.parametrize(
    ("engine", "settings"),
    [
        ("sage", {"hidden": 8, "quantize": QuantizeConfig(block_size=4, centroids=4, rounds=1)}),
        ("transformer", {"hidden": 8, "heads": 2, "layers": 1, "consistency": 0}),
        ("kge", {"width": 8, "initial_scale": 0.3}),
    ],
    ids=["sage", "transformer", "kge"],
)
def test_a_job_goes_on_from_the_other_devices_checkpoint(
    gpu, fit, tmp_path, monkeypatch, engine, settings, devices
):
    if engine == "kge":
        data = write(tmp_path / "ring.tsv", ring(8, 1))
    else:
        data = planted(12, degree=1).write_arrays(tmp_path / "data")
    run, advance, ended = partial(fit, engine, data, epochs=2, **settings), Bar.advance, []
    unbroken = run(store=tmp_path / "other")

    def failing_once(bar, amount=1, text=None):
        if text and text.startswith("epoch"):
            ended.append(text)
            if len(ended) == 1:
                raise RuntimeError("power cut")
        advance(bar, amount, text)

    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(Bar, "advance", failing_once)
    with pytest.raises(RuntimeError, match="power cut"):
        run(device=devices[0])
    resumed = run(device=devices[1])
    assert (len(ended), resumed["device"]) == (2, devices[1])
    np.testing.assert_allclose(resumed["loss_by_epoch"], unbroken["loss_by_epoch"], 5e-3)
    if engine != "kge":
        found = (outputs(resumed, tmp_path / "out.parquet", each) for each in devices)
        np.testing.assert_allclose(*found, atol=2e-3)


@needs_a_gpu
@pytest.mark.parametrize(
    ("engine", "settings"),
    [
        ("sage", {}),
        ("sage", {"precision": "bf16"}),
        ("sage", {"gpu_memory": "10KB", "layers": 3, "staleness": 5, "batch_size": 100}),
        ("sage", {"gpu_memory": "10KB", "neighbor_means": False}),
        ("sage", {"feature_cache": False}),
        ("sage", {"quantize": QuantizeConfig(block_size=2, codebook="chunk", centroids=32)}),
        ("transformer", {}),
        ("transformer", {"precision": "bf16", "model": "gt"}),
        (
            "transformer",
            {"reform": True, "beta": 1.0, "attention": "hybrid", "sequence_length": 500},
        ),
        ("transformer", {"workers": 2}),
    ],
    ids=str,
)
def test_a_model_of_nodes_learns_as_on_the_cpu(fit, tmp_path, engine, settings):
    data = planted(900).write_tables(tmp_path / "data")
    cpus, ours = (
        fit(engine, data, epochs=30, device=each, store=tmp_path / each, **settings)
        for each in ("cpu", "auto")
    )
    assert ours["device"] == "cuda"
    assert ours["metrics"]["test"]["accuracy"] > cpus["metrics"]["test"]["accuracy"] - 0.03 > 0.8
    found = (outputs(ours, tmp_path / "out.parquet", each) for each in ("cpu", "cuda"))
    np.testing.assert_allclose(*found, atol=5e-3)


@needs_a_gpu
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"precision": "bf16", "shared_negatives": 30, "p": 1, "q": 2, "learn_gates": True},
        {"negatives": 8, "optimizer": "adam", "learning_rate": 0.05},
        {"gpu_memory": "1KB"},
        {"partitions": 7},
        {"partitions": 3, "gpu_memory": "1KB", "workers": 2},
    ],
    ids=str,
)
def test_embeddings_learn_the_ring_from_any_memory(train_kge, tmp_path, settings):
    data = write(tmp_path / "ring.tsv", ring())
    result = train_kge(data, epochs=25, width=32, device="cuda", **settings)
    assert result["metrics"]["test"]["mrr"] > 0.8
    best = load_model(result["model_path"]).query(subject="e0", relation="r0", top=1)
    assert best[0]["id"] in {"e4", "e5", "e6", "e7"}


@needs_a_gpu
@pytest.mark.parametrize("codebook", ["shared", "position", "chunk"])
def test_codes_are_as_good_as_the_cpus(quantize, tmp_path, codebook):
    np.save(data := tmp_path / "x.npy", planted(5000, width=21).x)
    cpus, ours = (
        quantize(data, codebook=codebook, centroids=50, device=each, store=tmp_path / each)
        for each in ("cpu", "cuda")
    )
    assert ours["metrics"] == pytest.approx(cpus["metrics"], rel=0.01)


@needs_a_gpu
def test_running_out_of_memory_names_the_setting(train_kge, tmp_path):
    data = write(tmp_path / "ring.tsv", ring(4000))
    torch.cuda.empty_cache()
    torch.cuda.set_per_process_memory_fraction(1e-3)
    try:
        with pytest.raises(InputError, match="Lower --gpu-memory or --batch-size"):
            train_kge(data, device="cuda", width=4096, batch_size=8192, epochs=1)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


HOLDER = """
import time
from graphmill.runtime.gpu_turns import turn_at
with turn_at([0]):
    print(flush=True)
    time.sleep(100)
"""


def test_a_job_waits_for_the_gpu_unless_it_is_cached_and_until_the_holder_is_killed(
    gpu, quantize, tmp_path, monkeypatch
):
    np.save(tmp_path / "x.npy", planted(12).x)
    run = partial(quantize, tmp_path / "x.npy", device="cuda", codebook="chunk", rounds=1)
    run(centroids=4)
    with subprocess.Popen([sys.executable, "-c", HOLDER], stdout=subprocess.PIPE) as holder:
        try:
            holder.stdout.readline()
            notes = []
            monkeypatch.setattr(gpu_turns, "status", lambda x: (notes.append(x), holder.kill()))
            run(centroids=4)
            assert not notes
            assert run(centroids=5)["device"] == "cuda"
            assert notes == ["Waiting for another job that is using GPU 0."]
        finally:
            holder.kill()


def test_a_transformer_keeps_its_sequences_on_another_device(store):
    size, config = DataSize(10**6, 64, 10**5, 5, degree=10), graphmill.TransformerConfig()

    def sequences(gpus):
        job = Job(store, Budget(6 * GIB, GIB + GPU_BYTES * bool(gpus)), gpus=gpus)
        return _plan_for_any_device(job, config, size, 1, job.budget).sequences

    assert (usual := sequences(None)) == sequences(Gpus((0,), 50 * GIB)) > 1
    assert (more := sequences(Gpus((0,), GIB))) > usual
    assert sequences(None) == sequences(Gpus((0,), 50 * GIB)) == more
    assert sequences(Gpus((0,), 50 * GIB, is_named=True)) == sequences(None) == usual
    assert not foreign_paths(store)


@pytest.mark.parametrize("attention", ["flash", pytest.param("hybrid", marks=pytest.mark.slow)])
def test_dense_attention_repeats_and_asks_torch_for_that(
    gpu, fit, tmp_path, monkeypatch, attention
):
    fused, modes = torch.nn.functional.scaled_dot_product_attention, set()

    def watched(q, *args):
        modes.update([torch.get_deterministic_debug_mode()] * q.requires_grad)
        return fused(q, *args)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    data = planted(12 if interpreted() else 3000, degree=1).write_arrays(tmp_path / "data")
    settings = {"hidden": 8, "heads": 2, "layers": 1, "epochs": 2, "attention": attention}
    first, second = (
        fit("transformer", data, device="cuda", store=tmp_path / s, **settings) for s in "ab"
    )
    assert first["loss_by_epoch"] == second["loss_by_epoch"]
    assert (modes, torch.get_deterministic_debug_mode()) == ({2}, 0)


@needs_a_gpu
def test_doctor_finds_that_every_engine_agrees_with_the_cpu():
    from graphmill.cli.main import main

    assert main(["doctor"]) == 0
