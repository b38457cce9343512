"""Works out the memory budget, measures real use on a thread, and tunes and trims this process's malloc."""

import ctypes
import gc
import re
import runpy
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import psutil

from graphmill.runtime import cgroups
from graphmill.runtime.errors import InputError

KIB, MIB, GIB = 2**10, 2**20, 2**30

# Estimated resident sizes on Linux, with a margin. They are constants so that plans repeat.
READERS_BYTES = 300 * MIB  # Python, numpy, numba with its compiler, pyarrow and polars
PREFECT_BYTES = 300 * MIB  # the client, and the embedded server
WORKER_BYTES = 160 * MIB  # Python, numpy and numba in a worker's own process
PYG_BYTES = 290 * MIB  # PyG, with the compiler of torch that it imports
COMPILING_BYTES = 48 * MIB  # what a first run needs to compile, if an engine has many kernels
RAY_BYTES = 100 * MIB
TORCH_BYTES = 180 * MIB
CUDA_LIBRARY_BYTES = 330 * MIB  # a CUDA build of torch maps these even when it runs on the CPU
GPU_BYTES = 1536 * MIB  # the driver, the kernels that are loaded, Triton's compiler, and staging

DEFAULT_SHARE = 0.5
_UNITS = {"": 1, "b": 1}
for _power, _letter in enumerate("kmgt", start=1):
    _UNITS |= {f"{_letter}b": 1000**_power, f"{_letter}ib": 1024**_power, _letter: 1024**_power}


def parse_size(text: str | int, setting: str) -> int:
    found = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", str(text).lower())
    if not found or found[2] not in _UNITS:
        raise InputError(f"{setting} is {text!r}, which is not a size. Write it as 2GiB or 500MB.")
    return int(float(found[1]) * _UNITS[found[2]])


def format_size(size: float) -> str:
    for unit, name in ((GIB, "GiB"), (MIB, "MiB"), (KIB, "KiB")):
        if size >= unit:
            return f"{size / unit:.4g}{name}"
    return f"{size:.0f}B"


def default_budget() -> int:
    """Return a share of the machine's memory, or of what this process's control groups allow."""
    total = psutil.virtual_memory().total
    return int(min(total, cgroups.memory_limit() or total) * DEFAULT_SHARE)


@cache
def has_cuda_build() -> bool:
    """Read this from torch's file of versions, as every builder writes it. Importing torch takes seconds."""
    package = find_spec("torch")
    if sys.platform != "linux" or not (package and package.origin):
        return False
    return bool(runpy.run_path(str(Path(package.origin).with_name("version.py"))).get("cuda"))


def torch_bytes() -> int:
    return TORCH_BYTES + (CUDA_LIBRARY_BYTES if has_cuda_build() else 0)


class BudgetError(InputError):
    """--memory is too small."""


@dataclass(frozen=True)
class Budget:
    """`total` bytes for a whole job, of which the libraries that it loads take `fixed`."""

    total: int
    fixed: int
    shares: int = 1
    """The rest is shared equally by this many users, of which this is one."""

    @property
    def working(self) -> int:
        return (self.total - self.fixed) // self.shares

    def holding(self, size: int) -> "Budget":
        """Return the budget that is left while `size` more bytes are held."""
        return Budget(self.total, self.fixed + size * self.shares, self.shares)

    def require(self, working: int, what: str, remedy: str = "") -> None:
        """Refuse a budget that leaves less than `working` bytes, and name the least that would do."""
        if self.working < working:
            least = -(-(self.fixed + working * self.shares) // (16 * MIB)) * 16
            raise BudgetError(
                f"--memory {format_size(self.total)} is too small for {what}. "
                f"Pass --memory {least}MiB or more{remedy}."
            )


def release_memory() -> None:
    """Hand freed memory back to the system, so that each stage starts with the whole budget."""
    gc.collect(1)
    if arrow := sys.modules.get("pyarrow"):
        arrow.default_memory_pool().release_unused()
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Have glibc reuse large blocks. Otherwise each large tensor costs a page fault for every 4 KiB."""
    mallopt = getattr(ctypes.CDLL(None), "mallopt", None) if sys.platform == "linux" else None
    trim_threshold, mmap_threshold = -1, -3

    def set_thresholds(trim: int, mmap: int) -> None:
        if mallopt:
            mallopt(trim_threshold, trim)
            mallopt(mmap_threshold, mmap)

    set_thresholds(2 * GIB - 1, 2 * GIB - 1)
    try:
        yield
    finally:
        set_thresholds(64 * MIB, 32 * MIB)  # where glibc's own adjustment would have ended
        release_memory()


class Peak:
    """The most memory that this process and its children have been seen to hold together."""

    def __init__(self) -> None:
        self._bytes = 0
        self._process = psutil.Process()

    def sample(self) -> int:
        total = 0
        for process in (self._process, *self._process.children(recursive=True)):
            with suppress(psutil.Error):
                total += process.memory_info().rss
        self._bytes = max(self._bytes, total)
        return self._bytes


@contextmanager
def watch_memory() -> Iterator[Peak]:
    peak, done = Peak(), threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            peak.sample()

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield peak
    finally:
        done.set()
