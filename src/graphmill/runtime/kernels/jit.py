"""Compiles CPU kernels with numba, and adds the few primitives that it lacks."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np
from llvmlite import ir
from numba.core import cgutils, types
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.types.misc import unliteral
from numba.extending import intrinsic

from graphmill.runtime.kernels.cache import cache_for
from graphmill.runtime.kernels.halves import rounded, widened

F = TypeVar("F", bound=Callable[..., Any])


class _Callee(CPUDispatcher):  # type: ignore[misc]
    """A kernel as other kernels call it. It is compiled once for a type, and not for each constant."""

    def get_call_template(self, args: Any, kws: Any) -> Any:
        return super().get_call_template([unliteral(each) for each in args], kws)


class _Kernel(CPUDispatcher):  # type: ignore[misc]
    """A kernel as Python calls it. Only this form unpacks Python's objects, which is slow to compile."""

    callee: _Callee

    @property
    def _numba_type_(self) -> Any:
        return types.Dispatcher(self.callee)


def _compiled(function: F, **options: Any) -> F:
    options |= {"nopython": True, "nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = _Kernel(function, targetoptions=options)
    dispatcher.callee = _Callee(function, targetoptions=options | {"no_cpython_wrapper": True})
    dispatcher._cache = cache_for(function)  # as `cache=True` does, but with a cache of our choice
    return cast(F, dispatcher)


def start_compiler() -> None:
    """Do now what numba does before it loads its first kernel, which takes half a second."""
    cpu_target.target_context.refresh()


def kernel(function: F) -> F:
    """Compile on first use, keep the code on disk, and run without the GIL."""
    return _compiled(function)


def no_alloc_kernel(function: F) -> F:
    """Compile a kernel that allocates nothing. It counts no references to arrays, which in a short
    loop costs more than the arithmetic."""
    return _compiled(function, _nrt=False)


def fast_sum_kernel(function: F) -> F:
    """Compile like `no_alloc_kernel`, and let sums be taken in any order, so that they vectorize."""
    return _compiled(function, _nrt=False, fastmath={"reassoc"})


def inline(function: F) -> F:
    """Compile like `no_alloc_kernel`, and always inline into the callers."""
    return _compiled(function, _nrt=False, forceinline=True)


@inline
def mix(value: Any) -> Any:
    """Return a well-scrambled 64-bit function of a 64-bit value (SplitMix64's output step)."""
    bits = np.uint64(value) + np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@inline
def dropout_factor(stream: np.uint32, place: int, rate: float) -> np.float32:
    """Return 0 for a share `rate` of a stream's places, and 1 / (1 - rate) otherwise. It vectorizes."""
    bits = np.uint32(np.uint32(stream + np.uint32(place)) * np.uint32(0x9E3779B1))
    bits = np.uint32(np.uint32(bits ^ (bits >> np.uint32(15))) * np.uint32(0x85EBCA77))
    return np.float32(1 / (1 - rate)) if bits >= np.uint32(rate * 2.0**32) else np.float32(0)


def for_kernel(array: Any) -> Any:
    """Return an array as kernels take it, which for float16 is as its bits."""
    return array.view(np.uint16) if array.dtype == np.float16 else array


def random_key(*parts: int) -> np.uint64:
    """Return the key of one random stream, from (seed, epoch, item) or the like."""
    return np.uint64(np.random.SeedSequence([len(parts), *parts]).generate_state(1, np.uint64)[0])


def _converted(builder: Any, value: Any, source: Any, target: Any) -> Any:
    if source == target:
        return value
    return (widened if target == types.float32 else rounded)(builder, value)


def _convert(_: Any, value: Any, array: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _converted(builder, args[0], value, array.dtype)

    known = value == array.dtype or {value, array.dtype} == {types.uint16, types.float32}
    return (array.dtype(value, array), emit) if known else None


def _widen(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _converted(builder, args[0], value, types.float32)

    return (types.float32(value), emit) if value in (types.uint16, types.float32) else None


def _prefetcher(cache_level: int) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        word = cgutils.int32_t
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, word, word, word])
        function = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        read, locality, data = word(0), word(4 - cache_level), word(1)
        pointer = builder.inttoptr(args[0], cgutils.voidptr_t)
        builder.call(function, [pointer, read, locality, data])

    def typed(_: Any, address: Any) -> Any:
        return types.void(types.intp), emit

    return intrinsic(typed)


widen: Callable[[Any], Any] = intrinsic(_widen)
"""A float32 as it is, or a float16 as a float32. numba has no float16, so it passes as uint16."""

convert: Callable[[Any, Any], Any] = intrinsic(_convert)
"""(value, array): the value as the array holds it, rounded or widened between float32 and float16."""

prefetch: Callable[[int], None] = _prefetcher(2)
"""Start loading the cache line at an address, inside a kernel. Any address is safe."""
_prefetch_near: Callable[[int], None] = _prefetcher(1)


def _address_of(_: Any, array: Any, row: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = context.make_array(array)(context, builder, args[0])
        offset = builder.mul(args[1], builder.extract_value(parts.strides, 0))
        return builder.add(builder.ptrtoint(parts.data, cgutils.intp_t), offset)

    return types.intp(array, types.intp), emit


address_of: Callable[[Any, Any], int] = intrinsic(_address_of)
"""(array, row): where that row starts in memory."""


@inline
def put_row(row: Any, values: Any) -> None:
    """row[:] = values. numba takes three seconds to compile that, for the text of its error."""
    for j in range(len(values)):
        row[j] = values[j]


@inline
def prefetch_bytes(address: int, size: int) -> None:
    """Ask for some memory early. The processor follows on by itself after the first kilobyte."""
    for offset in range(0, min(size, 1024), 64):
        prefetch(address + offset)


@inline
def prefetch_near(address: int, size: int) -> None:
    """Prefetch some memory into the first-level cache, for a loop that needs little else there."""
    for offset in range(0, min(size, 1024), 64):
        _prefetch_near(address + offset)


@inline
def prefetch_row(rows: Any, row: Any) -> None:
    prefetch_bytes(address_of(rows, row), rows.shape[1] * rows.itemsize)
