"""Every engine trains and predicts from arrays, beside the same on the CPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from graphmill.engines.sage.gpu_batch import PaddedSizes
from graphmill.engines.sage.gpu_learner import LANES, GpuLearner
from graphmill.rehearsal import databases, nodes, triples
from graphmill.rehearsal.check import REHEARSALS, rehearse
from graphmill.rehearsal.figures import gaps, require_same
from graphmill.runtime.devices import Gpu, GpuError, interpreted
from graphmill.runtime.direct_io import page_buffer
from graphmill.runtime.gpu import ReplayedStep, pinned, using
from graphmill.workers.rank import WorkerRank

CHECKED = {name: each for own in REHEARSALS.values() for name, each in own.items()}
"""These are what `--device auto` relies on."""
FURTHER = {
    "GraphSAGE with three layers": partial(nodes.sage, on_disk=True, layers=3),
    "GraphSAGE whose outer hop is on disk": partial(nodes.sage, on_disk=True, neighbor_means=False),
    "GIN": partial(nodes.gnn, network="gin", is_sampled=True),
    "a transformer with dense attention": partial(
        nodes.transformer, model="gt", attention="flash", dropout=0.0, input_dropout=0.0
    ),
    "embeddings against all entities": partial(triples.kge, p=1, q=2, learn_gates=True),
}
DROPPING = {
    "gnn": partial(nodes.gnn, network="gcn", is_sampled=True),
    "relational": databases.relational,
}
CARD = Gpu(0, 1 << 30)


@pytest.mark.parametrize(
    "name", [*CHECKED, *(pytest.param(each, marks=pytest.mark.slow) for each in FURTHER)]
)
def test_an_engine_has_the_cpus_figures(name, monkeypatch):
    if interpreted():  # It takes as long for a small program as for a large one.
        monkeypatch.setattr("graphmill.engines.links.gpu_steps.CELLS", 1 << 16)
    rehearsal = (CHECKED | FURTHER)[name]
    require_same(name, rehearse(rehearsal, CARD), rehearse(rehearsal, None))


@pytest.mark.parametrize("engine", DROPPING)
def test_torchs_dropout_changes_a_run_and_repeats(engine):
    plain, first, second = (
        rehearse(partial(DROPPING[engine], dropout=x), CARD) for x in (0, 0.3, 0.3)
    )
    assert gaps(first, plain)["gradients"] > 0.05
    assert not any(gaps(first, second).values())


@pytest.mark.gpu
@pytest.mark.parametrize("name", CHECKED)
def test_a_run_repeats_exactly(name):
    assert not any(gaps(*(rehearse(CHECKED[name], CARD) for _ in range(2))).values())


@pytest.mark.gpu
@pytest.mark.parametrize("engine", ["sage", "transformer", "kge"])
def test_bf16_has_nearly_the_same_losses(engine):
    rehearsal = next(iter(REHEARSALS[engine].values()))
    found = rehearse(rehearsal, replace(CARD, precision="bf16"))
    assert 0 < gaps(found, rehearse(rehearsal, CARD))["losses"] < 0.02


@pytest.mark.gpu
def test_a_replayed_step_of_graphsage_never_waits_for_the_gpu(monkeypatch):
    run, step, recorded, checked = ReplayedStep.run, GpuLearner.step, [], []

    def watched(learner, loaded, stream):
        fits = learner._sizes.holds(PaddedSizes.of(loaded.batch))
        is_settled = fits and sum(recorded[-LANES:]) == LANES
        torch.cuda.set_sync_debug_mode("error" if is_settled else "default")
        try:
            step(learner, loaded, stream)
        finally:
            torch.cuda.set_sync_debug_mode("default")
        checked.append(is_settled)

    def counted(replayed, work):
        run(replayed, work)
        recorded.append(replayed._graph is not None)

    monkeypatch.setattr(GpuLearner, "step", watched)
    monkeypatch.setattr(ReplayedStep, "run", counted)
    rehearse(partial(nodes.sage, on_disk=False), CARD)
    assert sum(checked) >= LANES


@pytest.mark.gpu
def test_memory_stays_pinned_while_its_owner_lives(gpu):
    pages = page_buffer(1 << 20)
    pinned(pages[:])
    assert torch.from_numpy(pages).is_pinned()


@pytest.mark.gpu
def test_running_out_of_memory_names_the_setting():
    with pytest.raises(GpuError, match="Lower --width"), using(replace(CARD, remedy="--width")):
        torch.empty(1 << 42, device="cuda")


@pytest.mark.gpu
def test_a_worker_with_a_gpu_of_its_own_joins_through_nccl(gpu, monkeypatch):
    """It joins a group of one, which is all that one GPU allows."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    WorkerRank(0, 1, gpu).join(torch.distributed.HashStore())
    try:
        member, ones = WorkerRank(0, 2, gpu), torch.ones(3, device="cuda")
        member.sum(ones), member.sum(np.ones(3))
        assert (torch.distributed.get_backend(), ones.sum()) == ("cpu:gloo,cuda:nccl", 3)
    finally:
        torch.distributed.destroy_process_group()
