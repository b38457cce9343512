"""Wraps torch's GPU calls: settings, pinned memory, a second stream, and steps replayed as CUDA graphs.

In Triton's interpreter the device is the CPU, and everything here happens at once and in order.
"""

import gc
import re
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from itertools import cycle
from typing import Any

import numpy as np
import torch

from graphmill.runtime.arrays import Array
from graphmill.runtime.devices import Gpu, GpuError, interpreted
from graphmill.runtime.errors import first_line
from graphmill.runtime.memory import format_size

PORTABLE_AND_MAPPED = 1 | 2
"""These flags of cudaHostRegister let the kernels of every GPU reach the memory."""
STALL_CYCLES, STALLS_IN_A_ROW = 40_000_000, 6
"""A stall lasts about 20 ms, in which the host can queue several small steps."""
_OF_THE_GPU = re.compile(r"cuda|cublas|cudnn|cusparse|nccl|triton", re.IGNORECASE)

_recording = threading.RLock()
"""A wait for the whole GPU, from any thread, would spoil a graph that is being recorded."""
_stalls = ContextVar[Iterator[bool] | None]("stalls", default=None)


def device_of(gpu: Gpu | None) -> torch.device:
    return torch.device("cuda", gpu.number) if gpu and not interpreted() else torch.device("cpu")


def dtype_of(gpu: Gpu) -> torch.dtype:
    """Return the type of the inputs of matrix products. Weights and updates are always float32."""
    return torch.bfloat16 if gpu.precision == "bf16" else torch.float32


def _failure_of(gpu: Gpu, error: BaseException) -> GpuError | None:
    """Say how the GPU failed, if it did. An error in a user's network has torch's own as its cause."""
    for each in filter(None, (error, error.__cause__)):
        if isinstance(each, torch.OutOfMemoryError):
            remedy = f"Lower {gpu.remedy}, or use --device cpu."
            return GpuError(f"GPU {gpu.number} ran out of memory.\n{remedy}")
        is_tritons = type(each).__module__.startswith("triton")
        if is_tritons or (isinstance(each, RuntimeError) and _OF_THE_GPU.search(str(each))):
            cause = first_line(str(each))
            return GpuError(f"GPU {gpu.number} failed: {cause}.\nUse --device cpu.")
    return None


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
    except Exception as error:
        if not isinstance(error, GpuError) and (failure := _failure_of(gpu, error)):
            raise failure from error
        raise
    finally:
        products.fp32_precision = before
        with suppress(RuntimeError):  # After a fault in a kernel, every call to CUDA fails.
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
    """Pin whole pages of host memory, as a tensor that kernels read and write in place over the bus.

    They stay pinned for as long as the array that owns them lives, whichever of its views was given.
    """
    tensor = torch.from_numpy(array)
    if not array.size or interpreted():
        return tensor
    number = torch.cuda.current_device()  # Until this starts CUDA, torch calls no tensor pinned.
    if not tensor.is_pinned():
        driver, address = torch.cuda.cudart(), array.ctypes.data  # type: ignore[no-untyped-call]
        if int(driver.cudaHostRegister(address, array.nbytes, PORTABLE_AND_MAPPED)):
            size = format_size(array.nbytes)
            raise GpuError(
                f"The system would not pin {size} of memory for the GPU.\nLower --memory."
            )
        while isinstance(array.base, np.ndarray):
            array = array.base
        weakref.finalize(array, _unpin, number, address).atexit = False
    return tensor


def _unpin(number: int, address: int) -> None:
    with _recording, suppress(RuntimeError):
        torch.cuda.synchronize(number)
        torch.cuda.cudart().cudaHostUnregister(address)  # type: ignore[no-untyped-call]


@contextmanager
def stalling() -> Iterator[None]:
    """Delay each side stream and the main one in turn. A race that is rare in a job is then certain."""
    token = _stalls.set(cycle([True] * STALLS_IN_A_ROW + [False] * STALLS_IN_A_ROW))
    try:
        yield
    finally:
        _stalls.reset(token)


def side_stream(device: torch.device) -> Callable[[], AbstractContextManager[object]]:
    """Return a context whose queued work runs beside the main stream's, and is started ahead of it."""
    if device.type != "cuda":
        return nullcontext
    stream, stalls = torch.cuda.Stream(device, priority=-1), _stalls.get()  # type: ignore[no-untyped-call]

    def entered() -> AbstractContextManager[object]:
        if stalls:
            with torch.cuda.stream(stream if next(stalls) else None):
                torch.cuda._sleep(STALL_CYCLES)  # type: ignore[no-untyped-call]
        return torch.cuda.stream(stream)

    return entered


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


@contextmanager
def _without_collection() -> Iterator[None]:
    """Hold the garbage collector off, since freeing an old graph or pinned memory spoils a recording."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class ReplayedStep:
    """Runs a step once, records it as a CUDA graph, and then replays that. Its tensors must never move.

    The first run is on the stream that then records, as torch asks, so that cuBLAS and autograd have set
    up whatever they keep for a stream. The loader's threads may call CUDA meanwhile.
    """

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream: torch.cuda.Stream | None = None
        self._graph: torch.cuda.CUDAGraph | None = None

    def _warm_up(self, work: Callable[[], object]) -> None:
        main = torch.cuda.current_stream(self._device)
        self._stream = stream = torch.cuda.Stream(self._device)  # type: ignore[no-untyped-call]
        stream.wait_stream(main)
        with torch.cuda.stream(stream):
            work()
        main.wait_stream(stream)

    def _record(self, work: Callable[[], object]) -> torch.cuda.CUDAGraph:
        graph = torch.cuda.CUDAGraph()
        recording = torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local")
        with _recording, _without_collection(), recording:
            work()
        return graph

    def run(self, work: Callable[[], object]) -> None:
        if self._device.type != "cuda":
            work()
        elif self._stream is None:
            self._warm_up(work)
        else:
            self._graph = self._graph or self._record(work)
            self._graph.replay()
