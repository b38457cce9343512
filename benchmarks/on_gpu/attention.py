"""Edge attention, forward and backward, with 8 heads of 8, on a clustered graph with hubs."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from make_graph import draw_targets, popularity
from torch.nn.attention import SDPBackend, sdpa_kernel

from graphmill.engines.transformer.gpu_attention import sparse_attention
from graphmill.engines.transformer.kernels.gpu_pattern import GpuPattern
from graphmill.engines.transformer.kernels.pattern import KeyLists, Pattern
from graphmill.runtime.arrays import offsets_of
from graphmill.runtime.devices import Gpu, interpreted
from graphmill.runtime.gpu import device_of
from on_gpu.timing import gap, timed

HEADS, DEPTH, DRAWN = 8, 8, 26


def edges_of(tokens: int, device: torch.device) -> tuple[torch.Tensor, torch.Tensor]:
    """Undirected, sorted, with self-loops, and numbered community by community, as a layout leaves them."""
    rng, sources = np.random.default_rng(0), np.repeat(np.arange(tokens), DRAWN)
    ends = sources, draw_targets(sources, popularity(tokens, rng), rng)
    a, b = (torch.from_numpy(each).to(device) for each in ends)
    pairs = torch.cat([a * tokens + b, b * tokens + a, a * tokens + a]).unique()
    return pairs // tokens, pairs % tokens


def gather_and_scatter(
    rows: torch.Tensor, columns: torch.Tensor, qkv: torch.Tensor
) -> torch.Tensor:
    q, k, v = qkv.view(-1, 3, HEADS, DEPTH).unbind(1)
    scores = (q.index_select(0, rows) * k.index_select(0, columns)).sum(2) * DEPTH**-0.5
    top = scores.new_full(q.shape[:2], -torch.inf)
    top.scatter_reduce_(0, rows[:, None].expand_as(scores), scores.detach(), "amax")
    odds = (scores - top.index_select(0, rows)).exp()
    sums = torch.zeros_like(top).index_add(0, rows, odds)
    total = q.new_zeros(q.shape).index_add(0, rows, odds[..., None] * v.index_select(0, columns))
    return (total / sums[..., None]).flatten(1)


def flash(qkv: torch.Tensor) -> torch.Tensor:
    q, k, v = qkv.view(1, -1, 3, HEADS, DEPTH).permute(2, 0, 3, 1, 4)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION):
        return (
            torch.nn.functional.scaled_dot_product_attention(q, k, v)[0].transpose(0, 1).flatten(1)
        )


def both_ways(attend: object, qkv: torch.Tensor, d_out: torch.Tensor) -> list[torch.Tensor]:
    out = attend(leaf := qkv.detach().requires_grad_())
    return [out.detach(), *torch.autograd.grad(out, leaf, d_out)]


def run(gpu: Gpu, folder: Path, scale: float) -> Iterator[dict]:
    tokens, device = max(8, int(262_144 * scale)), device_of(gpu)
    rows, columns = edges_of(tokens, device)
    lists = KeyLists(offsets_of(rows.bincount().cpu().numpy()), columns.int().cpu().numpy())
    ours = partial(
        sparse_attention, heads=HEADS, pattern=GpuPattern(Pattern(lists, 0, True), device)
    )
    given = [torch.randn(tokens, k * HEADS * DEPTH, device=device) for k in (3, 1)]
    plain = partial(gather_and_scatter, rows, columns)
    expected, first = torch.cat(both_ways(plain, *given), 1), None
    sides = {
        "graphmill": (ours, torch.float32, 1e-5),
        "graphmill, bf16": (ours, torch.bfloat16, 2e-2),
        "gather and scatter": (plain, torch.float32, 1e-5),
        "dense FlashAttention, bf16": (flash, torch.bfloat16, None),
    }
    if interpreted():  # It cannot compute in bf16.
        sides = {name: each for name, each in sides.items() if "bf16" not in name}
    for name, (attend, dtype, most) in sides.items():
        work = partial(both_ways, attend, *(each.to(dtype) for each in given))
        seconds, peak = timed(work, 15 if attend is ours else 3)
        first = first or seconds
        yield {
            f"{tokens:,} tokens, {len(rows) / 1e6:.1f}M edges": name,
            "ms": f"{1000 * seconds:.2f}",
            "ratio": f"{seconds / first:.1f}",
            "memory": f"{peak / 2**30:.2f} GiB",
            "difference": gap(torch.cat(work(), 1), expected, most, name) if most else "",
        }
