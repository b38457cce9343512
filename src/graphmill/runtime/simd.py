"""Vectors of float32 held in registers, for kernels that the compiler cannot vectorize well.

A strip is as wide as lets six of sums, and one of operands, just fit the registers. Addresses are
raw, so the caller answers for the bounds.
"""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
import numpy as np
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.extending import intrinsic, models, register_model

from graphmill.runtime.arrays import Rows
from graphmill.runtime.jit import address_of, kernel

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = llvmlite.binding.get_host_cpu_features().flatten()

STRIP = 64 if "+avx512f" in _FEATURES else 16


class VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


def _floats(vector: VectorType) -> Any:
    return ir.VectorType(ir.FloatType(), vector.lanes)


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, _floats(vector))


register_model(VectorType)(_VectorModel)
_STRIP, _EIGHT = VectorType(STRIP), VectorType(8)


def _operation(signature: Any, emit: Callable[..., Any]) -> Any:
    return signature, lambda _, builder, __, args: emit(builder, *args)


def _read(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=4)


def _spread(builder: Any, number: Any) -> Any:
    blank = _floats(_STRIP)(ir.Undefined)
    first = builder.insert_element(blank, number, cgutils.int32_t(0))
    return builder.shuffle_vector(first, blank, ir.VectorType(cgutils.int32_t, STRIP)(None))


def _load(_: Any, address: Any) -> Any:
    return _operation(_STRIP(types.intp), lambda builder, at: _read(builder, at, _floats(_STRIP)))


def _load_eight(_: Any, address: Any) -> Any:
    return _operation(_EIGHT(types.intp), lambda builder, at: _read(builder, at, _floats(_EIGHT)))


def _load_one(_: Any, address: Any) -> Any:
    return _operation(
        _STRIP(types.intp), lambda builder, at: _spread(builder, _read(builder, at, ir.FloatType()))
    )


def _splat(_: Any, number: Any) -> Any:
    return _operation(_STRIP(types.float32), _spread)


def _store(_: Any, address: Any, value: Any) -> Any:
    def emit(builder: Any, at: Any, vector: Any) -> None:
        builder.store(vector, builder.inttoptr(at, vector.type.as_pointer()), align=4)

    return _operation(types.void(types.intp, value), emit)


def _add(_: Any, left: Any, right: Any) -> Any:
    return _operation(left(left, left), lambda builder, a, b: builder.fadd(a, b))


def _fma(_: Any, left: Any, right: Any, total: Any) -> Any:
    def emit(builder: Any, *args: Any) -> Any:
        shape = ir.FunctionType(_floats(left), [_floats(left)] * 3)
        name = f"llvm.fmuladd.v{left.lanes}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), args)

    return _operation(left(left, left, left), emit)


def _where_less(_: Any, left: Any, right: Any, yes: Any, no: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), if_less, otherwise)

    return _operation(left(left, left, left, left), emit)


load: Callable[[int], Any] = intrinsic(_load)
load_eight: Callable[[int], Any] = intrinsic(_load_eight)
load_one: Callable[[int], Any] = intrinsic(_load_one)
"""The number at an address, all along a strip."""
splat: Callable[[Any], Any] = intrinsic(_splat)
store: Callable[[int, Any], None] = intrinsic(_store)
add: Callable[[Any, Any], Any] = intrinsic(_add)
fma: Callable[[Any, Any, Any], Any] = intrinsic(_fma)
"""left * right + total"""
where_less: Callable[[Any, Any, Any, Any], Any] = intrinsic(_where_less)
"""`yes` where left < right, and `no` elsewhere."""


@kernel
def aligned_zeros(rows: int, width: int) -> Rows:
    """Rows that start on cache lines, an odd number apart so that they do not crowd one cache set."""
    step = 16 * ((width + 15) // 16 | 1)
    flat = np.zeros(rows * step + 16, np.float32)
    lead = -address_of(flat, 0) % 64 // 4
    return flat[lead : lead + rows * step].reshape(rows, step)


@kernel
def multiply_strip(
    left: int, across: int, along: int, right: int, depth: int, out: int, step: int
) -> None:
    """out[i] += sum over k < depth of left[i, k] * right[k], for six rows i. All are addresses.

    left[i, k] is the number at left + i * across + k * along; right is `depth` strips end to end;
    out[i] is the strip at out + i * step.
    """
    a, b, c = load(out), load(out + step), load(out + 2 * step)
    d, e, f = load(out + 3 * step), load(out + 4 * step), load(out + 5 * step)
    for k in range(depth):
        strip, at = load(right + 4 * STRIP * k), left + k * along
        a = fma(load_one(at), strip, a)
        b = fma(load_one(at + across), strip, b)
        c = fma(load_one(at + 2 * across), strip, c)
        d = fma(load_one(at + 3 * across), strip, d)
        e = fma(load_one(at + 4 * across), strip, e)
        f = fma(load_one(at + 5 * across), strip, f)
    store(out, a)
    store(out + step, b)
    store(out + 2 * step, c)
    store(out + 3 * step, d)
    store(out + 4 * step, e)
    store(out + 5 * step, f)
