"""The kernels that several engines share, and the ranking of triples."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

from graphmill.engines.kge.kernels import gpu_ranking
from graphmill.engines.kge.kernels.known import KnownAnswers
from graphmill.graph.features import empty_rows
from graphmill.graph.gpu_rows import GpuRows, gather, gather_mean
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of, pinned
from graphmill.training.adam import Adam
from graphmill.training.gpu_adam import GpuAdam
from on_gpu.timing import beside, gap

WIDTH, FANOUT = 256, 10


def rows(device: torch.device, scale: float) -> Iterator[dict]:
    count, targets = max(64, int(4e6 * scale)), max(8, int(1e5 * scale))
    table = torch.randn(count, WIDTH, device=device)
    ids = torch.randint(count, (FANOUT * targets,), dtype=torch.int32, device=device)
    offsets = FANOUT * torch.arange(targets + 1, dtype=torch.int32, device=device)
    out, means = table.new_empty(len(ids), WIDTH), table.new_empty(targets, WIDTH)
    (host := pinned(empty_rows(count, WIDTH))).copy_(table)
    staging, on_host = pinned(empty_rows(len(ids), WIDTH)), ids.cpu()

    def averaged() -> torch.Tensor:
        return functional.embedding_bag(ids, table, offsets, include_last_offset=True)

    def copied() -> torch.Tensor:
        return torch.index_select(host, 0, on_host, out=staging).to(device, non_blocking=True)

    for work, ours, found, peer, theirs in (
        (
            "gathering rows",
            lambda: gather(GpuRows(table), ids, out),
            out,
            "index_select",
            lambda: table.index_select(0, ids),
        ),
        (
            "the same from pinned memory",
            lambda: gather(GpuRows(host), ids, out.zero_()),
            out,
            "index_select and a copy",
            copied,
        ),
        (
            "neighbors' means",
            lambda: gather_mean([GpuRows(table)], offsets, ids, means),
            means,
            "embedding_bag",
            averaged,
        ),
    ):
        yield beside(work, ours, peer, theirs)
        gap(found, theirs(), 1e-5, work)


def adam(device: torch.device, scale: float) -> dict:
    start = {"weight": torch.randn(max(64, int(1e6 * scale)))}
    ours = GpuAdam(Adam(start, 0.01, {"weight": torch.zeros(())}), device)
    weight = start["weight"].to(device, copy=True).requires_grad_()
    weight.grad, theirs = (
        ours.gradients["weight"].normal_().clone(),
        torch.optim.Adam([weight], 0.01, fused=True),
    )
    row = beside("a step of Adam", lambda: ours.step(ours.gradients), "fused Adam", theirs.step)
    gap(ours.parameters["weight"], weight.detach(), 1e-5, "Adam's weights")
    return row


def ranking(gpu: Gpu, scale: float) -> dict:
    count, asked, device = max(64, int(1e6 * scale)), max(4, int(2048 * scale)), device_of(gpu)
    table, queries = (torch.randn(each, 128).numpy() for each in (count, asked))
    answers = np.arange(asked)
    known = KnownAnswers(answers[:, None] + [0, 1], answers)

    def ours() -> np.ndarray:
        return gpu_ranking.ranks_of(gpu, queries, table[answers], known, [(0, table)])

    def theirs() -> torch.Tensor:
        scores = torch.from_numpy(queries).to(device) @ torch.from_numpy(table).to(device).T
        return 1 + (scores > scores.diagonal()[:, None]).sum(1).cpu()

    gap(torch.from_numpy(ours()), theirs(), 1e-2, "The ranks")
    return beside(f"ranking among {count:,} entities", ours, "a product and a count", theirs)


def run(gpu: Gpu, folder: Path, scale: float) -> Iterator[dict]:
    yield from rows(device_of(gpu), scale)
    yield adam(device_of(gpu), scale)
    yield ranking(gpu, scale)
