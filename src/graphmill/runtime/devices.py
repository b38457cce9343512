"""Chooses between the CPU and the GPUs, and gives each worker a GPU. Without one, this imports no torch.

It may run `nvidia-smi`. Under `auto`, `on_best_device` may also check each GPU in a new process, which
leaves a file in the cache folder. It runs `attempt` again on the CPU if memory is short or the GPU fails.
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
MOST_HALVINGS = 6
CLUSTER_CARD = 16 * GIB
"""A Ray cluster's GPUs are taken to have this much, unless --gpu-memory is given."""


class DriverError(InputError):
    """The machine has a GPU, and torch cannot use its driver."""


class GpuError(InputError):
    """A GPU failed or ran out of memory. The first line says which, and the next what to do."""

    def as_note(self) -> str:
        return f"{str(self).splitlines()[0]} The CPU takes over, from any checkpoint."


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
    """Ask the driver for each GPU's free memory, since asking CUDA would itself take some on each.

    It gives no figure for a slice of a GPU, or for one that shares the host's memory. Those count as free.
    """
    import torch

    query = ["nvidia-smi", "--query-gpu=uuid,memory.free", "--format=csv,noheader,nounits"]
    lines = subprocess.run(query, capture_output=True, text=True).stdout.splitlines()
    cells = (line.partition(", ") for line in lines)
    free = {uuid: int(size) * MIB for uuid, _, size in cells if size.isdigit()}
    cards = map(torch.cuda.get_device_properties, range(torch.cuda.device_count()))
    return [free.get(f"GPU-{each.uuid}", each.total_memory) for each in cards]


def _default_memory(total: int, free: int) -> int:
    """Halve the usual share until it is free. Small changes in what is free then leave a plan as it is."""
    shares = [int(DEFAULT_SHARE * total) >> halvings for halvings in range(MOST_HALVINGS + 1)]
    return next((each for each in shares if each <= 0.9 * free), shares[-1])


def find_gpus(resources: Resources, on_ray: bool = False, workers: int = 1) -> Gpus | None:
    """Return the GPUs to use, or None for the CPU. The freest ones, one for each worker, set the memory."""
    if resources.device == "cpu":
        return None
    named = parse_size(resources.gpu_memory, "--gpu-memory") if resources.gpu_memory else None
    if on_ray:
        memory = int(DEFAULT_SHARE * CLUSTER_CARD) if named is None else named
        return Gpus((0,), memory, resources.precision, on_ray=True, is_named=named is not None)
    is_stand_in = resources.device == "cuda" and interpreted()
    sizes = [GIB] if is_stand_in else total_memory()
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
    if named is not None:
        return Gpus(numbers, min(named, least), resources.precision, is_named=True)
    free = sizes if is_stand_in else free_memory()
    taken = sorted(free[number] for number in numbers)[-workers:]
    return Gpus(numbers, _default_memory(least, taken[0]), resources.precision)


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
    except GpuError as error:
        note(error.as_note())
        return attempt(replace(resources, device="cpu"))
    except BudgetError as error:
        if not find_gpus(resources):
            raise
        found = attempt(replace(resources, device="cpu"))
        note(f"Using the CPU, since with a GPU {error}")
        return found
