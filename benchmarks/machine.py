"""The hardware, and the most that it was seen to do in a second, on all its cores."""

import os
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path

import numpy as np
import psutil

from graphmill.graph.features import empty_rows
from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.kernels.fixed_point import multiply_pairs
from graphmill.runtime.kernels.jit import address_of, kernel
from graphmill.runtime.kernels.simd import LANES, STRIP
from graphmill.runtime.kernels.strips import aligned_zeros
from graphmill.runtime.threads import for_each, thread_count

DEPTH = 96


def hardware() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((each.split(": ")[1] for each in lines if each.startswith("model name")), "unnamed")
    for mark in ("(R)", "(TM)", " Processor", " CPU"):
        name = name.replace(mark, "")
    name += " without AVX-512" * (LANES == 8)
    cores = "1 core" if thread_count() == 1 else f"{thread_count()} cores"
    return f"{cores} of {name}, {psutil.virtual_memory().total / 2**30:.0f} GiB"


def _rate(amount: float, work: Callable[[], object], runs: int = 5) -> float:
    seconds = []
    for _ in range(runs):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return amount / min(seconds)


@kernel
def _multiply_pairs_often(times: int) -> float:
    left, right, out = (
        aligned_zeros(7, DEPTH),
        aligned_zeros(1, DEPTH * STRIP),
        aligned_zeros(6, STRIP),
    )
    first, second = (address_of(left, 0), left.strides[0], 4), (address_of(right, 0), DEPTH)
    lines = np.empty(0, np.int64)
    for _ in range(times):
        multiply_pairs(
            *first, address_of(left, 6), *second, address_of(out, 0), out.strides[0], lines
        )
    return left.sum() + right.sum() + out.sum()


def _disk_rate(work: Path, rows: np.ndarray) -> float:
    with tempfile.TemporaryDirectory(dir=work) as folder:
        with RowWriter(path := Path(folder) / "rows.npy", np.float32, rows.shape[1:]) as writer:
            writer.append(rows)
        os.sync()
        return _rate(rows.nbytes, lambda: [None for _ in RowFile(path).scan()], 3)


@cache
def limits(work: Path) -> dict[str, float]:
    """Multiply-adds, or bytes, a second."""
    import torch

    threads, square = thread_count(), torch.randn(2048, 2048)
    source, target = (empty_rows(1 << 20, 256) for _ in range(2))
    source[:] = np.random.default_rng(0).random(256)
    pieces = list(zip(*(np.array_split(each, threads) for each in (target, source)), strict=True))
    return {
        "float32": _rate(2048**3, lambda: square @ square),
        "int16": _rate(
            threads * 10**5 * 12 * DEPTH * STRIP,
            lambda: for_each(_multiply_pairs_often, [10**5] * threads),
        ),
        "memory": _rate(2 * source.nbytes, lambda: for_each(lambda p: np.copyto(*p), pieces)),
        "disk": _disk_rate(work, source),
    }
