"""Wraps torch's GPU calls: settings, pinned memory, a second stream, and steps replayed as CUDA graphs.

In Triton's interpreter the device is the CPU, and everything here happens at once and in order.
"""

import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from graphmill.runtime.arrays import Array
from graphmill.runtime.devices import Gpu, interpreted
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import format_size


def device_of(gpu: Gpu | None) -> torch.device:
    return torch.device("cuda", gpu.number) if gpu and not interpreted() else torch.device("cpu")


def dtype_of(gpu: Gpu) -> torch.dtype:
    """Return the type of the inputs of matrix products. Weights and updates are always float32."""
    return torch.bfloat16 if gpu.precision == "bf16" else torch.float32


@contextmanager
def using(gpu: Gpu | None, exact: bool = False) -> Iterator[None]:
    """Make a GPU current, with TF32 products unless `exact`. On exit, torch's cached memory is freed."""
    if gpu is None:
        yield
        return
    products, device = torch.backends.cuda.matmul, device_of(gpu)
    before, products.fp32_precision = products.fp32_precision, "ieee" if exact else "tf32"
    try:
        with torch.cuda.device(device.index if device.type == "cuda" else -1):
            yield
    except torch.OutOfMemoryError:
        raise InputError(
            f"GPU {gpu.number} ran out of memory. Lower {gpu.remedy}, or use --device cpu."
        ) from None
    finally:
        products.fp32_precision = before
        torch.cuda.empty_cache()


@contextmanager
def repeatable(wanted: bool = True, strictly: bool = True) -> Iterator[None]:
    """Have torch use deterministic operations. Where it has none, it raises if `strictly`, or else warns.

    Fused attention uses its deterministic backward pass only if `strictly` is set.
    """
    before, mode = torch.get_deterministic_debug_mode(), 2 if strictly else 1
    flags: Any = torch.utils.deterministic
    filling, flags.fill_uninitialized_memory = flags.fill_uninitialized_memory, False
    torch.set_deterministic_debug_mode(max(before, mode if wanted else 0))
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(before)
        flags.fill_uninitialized_memory = filling


def pinned(array: Array) -> torch.Tensor:
    """Pin whole pages of host memory, as a tensor that kernels read and write in place over the bus."""
    tensor = torch.from_numpy(array)
    if array.size and not interpreted() and not tensor.is_pinned():
        driver = torch.cuda.cudart()  # type: ignore[no-untyped-call]
        if int(driver.cudaHostRegister(array.ctypes.data, array.nbytes, 0)):
            size = format_size(array.nbytes)
            raise InputError(f"The system would not pin {size} of memory. Lower --memory.")
        unpin = weakref.finalize(array, _unpin, torch.cuda.current_device(), array.ctypes.data)
        unpin.atexit = False
    return tensor


def _unpin(number: int, address: int) -> None:
    torch.cuda.synchronize(number)
    torch.cuda.cudart().cudaHostUnregister(address)  # type: ignore[no-untyped-call]


def side_stream(device: torch.device) -> Callable[[], AbstractContextManager[object]]:
    """Return a context whose queued work runs beside the main stream's, and is started ahead of it."""
    if device.type != "cuda":
        return nullcontext
    stream = torch.cuda.Stream(device, priority=-1)  # type: ignore[no-untyped-call]
    return lambda: torch.cuda.stream(stream)


class CudaEvent:
    """A CUDA event: a point in a stream's work that others can wait for. On the CPU it does nothing."""

    def __init__(self, device: torch.device) -> None:
        self._event = torch.Event(device) if device.type == "cuda" else None

    def set(self) -> None:
        if self._event:
            self._event.record()

    def hold_stream(self) -> None:
        """Make the current stream's further work wait for this mark. The host goes on."""
        if self._event:
            self._event.wait()

    def hold_host(self) -> None:
        if self._event:
            self._event.synchronize()


class ReplayedStep:
    """Runs a step once, records it as a CUDA graph, and then replays that. Its tensors must never move."""

    def __init__(self, device: torch.device) -> None:
        self._device, self._warm = device, False
        self._graph: torch.cuda.CUDAGraph | None = None

    def run(self, work: Callable[[], object]) -> None:
        if not self._warm or self._device.type != "cuda":
            self._warm = True
            work()
            return
        if self._graph is None:
            graph = torch.cuda.CUDAGraph()
            with side_stream(self._device)():
                graph.capture_begin(capture_error_mode="thread_local")
                try:
                    work()
                finally:
                    graph.capture_end()
            self._graph = graph
        self._graph.replay()
