"""Ten rounds of k-means on each chunk of 1,024 rows: 1.1 GB of features in blocks of 22, 64 centroids."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from graphmill.engines.quantize import gpu_codes
from graphmill.engines.quantize.config import Scheme
from graphmill.engines.quantize.encoding import encode_range
from graphmill.graph.features import DiskFeatures
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of
from graphmill.store.artifacts import Draft
from on_gpu.timing import beside, gap, timed

SCHEME = Scheme(264, 22, 64, "chunk", 1024, False, 10, 10, 0)


def ours(scheme: Scheme, blocks: torch.Tensor) -> torch.Tensor:
    centroids = blocks[:, : scheme.centroids].clone()
    gpu_codes.lloyd(blocks, centroids, scheme)
    return centroids


def with_cdist(scheme: Scheme, blocks: torch.Tensor) -> torch.Tensor:
    centroids, ones = blocks[:, : scheme.centroids].clone(), torch.ones_like(blocks[..., :1])
    for _ in range(scheme.rounds):
        owners = torch.cdist(blocks, centroids).argmin(2, keepdim=True)
        sums = torch.zeros_like(centroids).scatter_add_(1, owners.expand_as(blocks), blocks)
        counts = torch.zeros_like(centroids[..., :1]).scatter_add_(1, owners, ones)
        centroids = torch.where(counts > 0, sums / counts, centroids)
    return centroids


def run(gpu: Gpu, folder: Path, scale: float) -> Iterator[dict]:
    scheme = SCHEME if scale >= 0.001 else replace(SCHEME, width=44, chunk_rows=128, rounds=2)
    chunks, device = max(1, int(1024 * scale)), device_of(gpu)
    blocks = torch.randn(
        chunks, scheme.chunk_rows * scheme.blocks, scheme.block_size, device=device
    )
    errors, first = [], None

    def row(name: str, seconds: float, error: torch.Tensor, base: float) -> dict:
        errors.append(error.cpu())
        gap(errors[-1], errors[0], 1e-3, f"The error of {name}")
        figures = {"ms": f"{1000 * seconds:.1f}", "ratio": f"{seconds / base:.1f}"}
        return {"k-means": name, **figures, "relative error": f"{error:.4f}"}

    for name, fit in {"graphmill": ours, "batched cdist": with_cdist}.items():
        fit = partial(fit, scheme)
        seconds, _ = timed(partial(fit, blocks), 5)
        pieces = zip(blocks.split(64), fit(blocks).split(64), strict=True)
        nearest = torch.cat([torch.cdist(a.double(), b.double()).amin(2) for a, b in pieces])
        yield row(name, seconds, nearest.norm() / blocks.double().norm(), first := first or seconds)

    np.save(folder / "x.npy", blocks.view(-1, scheme.width).cpu().numpy())
    features, first = DiskFeatures(folder / "x.npy"), None
    coders = {"GPU": gpu_codes.GpuCoder(scheme, device), "CPU": None}
    for name, coder in coders.items():
        stage = partial(
            encode_range, features, 0, len(features), scheme, None, Draft(folder), coder
        )
        seconds, facts = timed(stage, 1)[0], stage()
        error = torch.tensor(facts["squared_error"] / facts["squared_norm"]).sqrt()
        yield row(
            f"the whole stage, disk to disk, on the {name}",
            seconds,
            error,
            first := first or seconds,
        )


def encoding(gpu: Gpu, folder: Path, scale: float) -> Iterator[dict]:
    """Encode 4 GB with a codebook for each position. A copy shows what the GPU's memory can deliver."""
    count, device, size = max(64, int(4e6 * scale)), device_of(gpu), SCHEME.block_size
    rows = torch.randn(count, SCHEME.width, device=device)
    books = torch.randn(SCHEME.blocks, SCHEME.centroids, size, device=device)
    sizes = torch.tensor([[SCHEME.centroids, 0]] * SCHEME.blocks, dtype=torch.int32, device=device)
    encode = partial(gpu_codes._encode, rows, books, sizes, None, False)

    def nearest() -> torch.Tensor:
        pieces = rows.view(count, -1, size).transpose(0, 1).split(1 << 18, 1)
        return torch.cat([torch.cdist(each, books).min(2).values.T for each in pieces])

    gap(encode()[1].sqrt(), nearest(), 2e-3, "The distance to the nearest centroid")
    row = beside(f"encoding {count:,} rows", encode, "batched cdist", nearest)
    copying = timed(partial(torch.empty_like(rows).copy_, rows))[0] / 2  # It reads and writes.
    yield row | {"of the memory's bandwidth": f"{copying / timed(encode)[0]:.0%}"}
