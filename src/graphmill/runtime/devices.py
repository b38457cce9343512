"""Chooses between the CPU and the GPUs, and gives each worker a GPU. Without one, this imports no torch.

It may run `nvidia-smi`. Under `auto`, `on_best_device` may also run a small job in a new process to check
each GPU, which leaves a file in the cache folder. It runs `attempt` again on the CPU if memory is short.
"""

import os
import shutil
import subprocess
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TypeVar

from graphmill.runtime.errors import InputError
from graphmill.runtime.gpu_checks import fault_of
from graphmill.runtime.memory import GIB, MIB, BudgetError, has_cuda_build, parse_size
from graphmill.runtime.progress import note
from graphmill.runtime.resources import Resources

T = TypeVar("T")

DEFAULT_SHARE = 0.7
CLUSTER_CARD = 16 * GIB
"""A Ray cluster's GPUs are taken to have this much, unless --gpu-memory is given."""


class DriverError(InputError):
    """The machine has a GPU, and torch cannot use its driver."""


@dataclass(frozen=True)
class Gpu:
    """One worker's share of a GPU."""

    number: int
    memory: int
    precision: str = "tf32"
    remedy: str = "what else runs on it"
    """The settings to lower if it runs out of memory."""
    crowded: bool = False
    """Whether any two of the job's workers have the same GPU."""


@dataclass(frozen=True)
class Gpus:
    numbers: tuple[int, ...]
    memory: int
    """Each GPU has this many bytes."""
    precision: str = "tf32"
    on_ray: bool = False
    """Ray shows each worker one GPU of its own, as number 0."""
    is_named: bool = False
    """Whether the user named `memory`."""

    def here(self, remedy: str = Gpu.remedy) -> Gpu | None:
        """Return the freest GPU for this process. The machine that submits to Ray may have none."""
        with suppress(DriverError):
            if not self.on_ray or interpreted() or any(total_memory()[:1]):
                return self.assign(1, remedy)[0]
        return None

    def share(self, workers: int) -> int:
        """Return the GPU memory that each worker may use."""
        return self.memory // (1 if self.on_ray else -(-workers // len(self.numbers)))

    def assign(self, workers: int, remedy: str = Gpu.remedy) -> list[Gpu]:
        """Give each worker a GPU, those with most free memory first. Further workers share them."""
        if self.on_ray:
            return [Gpu(0, self.memory, self.precision, remedy)] * workers
        order = list(self.numbers)
        if len(order) > 1:
            free = free_memory()
            order.sort(key=lambda number: -free[number])
        share, crowded = self.share(workers), workers > len(order)
        return [
            Gpu(order[rank % len(order)], share, self.precision, remedy, crowded)
            for rank in range(workers)
        ]


def interpreted() -> bool:
    """Return whether Triton runs kernels slowly on the CPU, which then stands in for one GPU."""
    return os.environ.get("TRITON_INTERPRET") == "1"


def total_memory() -> list[int]:
    """Return the memory of each GPU that torch can use and that Triton's kernels are built for."""
    if not (has_cuda_build() and shutil.which("nvidia-smi")):
        return []
    import torch

    try:
        cards = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise DriverError(f"torch cannot use this machine's GPU driver. It says: {cause}") from None
    return [each.total_memory if each.major >= 8 else 0 for each in cards]


def why_no_gpu() -> str:
    """Return what this machine has in place of a usable GPU."""
    return "no NVIDIA GPU from Ampere on" if has_cuda_build() else "a torch without CUDA"


def free_memory() -> list[int]:
    """Ask the driver for each GPU's free memory, since asking CUDA would itself take some on each."""
    import torch

    query = ["nvidia-smi", "--query-gpu=uuid,memory.free", "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True, check=True).stdout.splitlines()
    free = dict(line.split(", ") for line in lines)
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [int(free.get(f"GPU-{each.uuid}", 0)) * MIB for each in cards]


def find_gpus(resources: Resources, on_ray: bool = False) -> Gpus | None:
    """Return the GPUs to use, or None for the CPU."""
    if resources.device == "cpu":
        return None
    named = parse_size(resources.gpu_memory, "--gpu-memory") if resources.gpu_memory else None
    if on_ray:
        memory = int(DEFAULT_SHARE * CLUSTER_CARD) if named is None else named
        return Gpus((0,), memory, resources.precision, on_ray=True, is_named=named is not None)
    sizes = [GIB] if resources.device == "cuda" and interpreted() else total_memory()
    usable = tuple(number for number, size in enumerate(sizes) if size)
    if not usable:
        if resources.device == "auto" and resources.gpus is None:
            return None
        option = "--gpus" if resources.gpus else "--device cuda"
        raise InputError(f"{option}: this machine has {why_no_gpu()}. Use --device cpu.")
    numbers = tuple(dict.fromkeys(resources.gpus or usable))
    if unknown := set(numbers) - set(usable):
        raise InputError(
            f"--gpus names {min(unknown)}, but the usable GPUs are {','.join(map(str, usable))}."
        )
    least = min(sizes[number] for number in numbers)
    memory = int(DEFAULT_SHARE * least) if named is None else min(named, least)
    return Gpus(numbers, memory, resources.precision, is_named=named is not None)


def _fault(resources: Resources, engines: Sequence[str]) -> str | None:
    """Return why `auto` should leave this machine's GPUs alone, if it should."""
    try:
        gpus = find_gpus(resources)
    except DriverError as error:
        return str(error)
    numbers = gpus.numbers if gpus else ()
    faults = (fault_of(engine, number) for engine in engines for number in numbers)
    return next(filter(None, faults), None)


def on_best_device(
    resources: Resources, attempt: Callable[[Resources], T], engines: Sequence[str] = ()
) -> T:
    """Run `attempt`. Under `auto`, it gets a GPU only if that has room and passes the engines' checks."""
    if resources.device != "auto":
        return attempt(resources)
    if fault := _fault(resources, engines):
        note(f"Using the CPU, since {fault}")
        return attempt(replace(resources, device="cpu"))
    try:
        return attempt(resources)
    except BudgetError as error:
        if not find_gpus(resources):
            raise
        found = attempt(replace(resources, device="cpu"))
        note(f"Using the CPU, since with a GPU {error}")
        return found
