"""A strip of float32 held in vector registers, for kernels that the compiler cannot vectorize well.

Six strips of sums, and one of operands, just fit the registers. Addresses are raw, so the caller
answers for the bounds.
"""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.extending import intrinsic, models, register_model

from graphmill.runtime.jit import kernel

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = llvmlite.binding.get_host_cpu_features().flatten()

STRIP = 64 if "+avx512f" in _FEATURES else 16

_FLOATS = ir.VectorType(ir.FloatType(), STRIP)
_INTEGERS = ir.VectorType(ir.IntType(32), STRIP)


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(f"float32x{STRIP}")


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


register_model(VectorType)(_VectorModel)
_vector = VectorType()


def _pointer(builder: Any, address: Any, kind: Any = _FLOATS) -> Any:
    return builder.inttoptr(address, kind.as_pointer())


def _spread(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, _FLOATS(ir.Undefined), _INTEGERS(None))


def _load(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return builder.load(_pointer(builder, args[0]), align=4)

    return _vector(types.intp), emit


def _load_one(_: Any, address: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        return _spread(builder, builder.load(_pointer(builder, args[0], ir.FloatType())))

    return _vector(types.intp), emit


def _store(_: Any, address: Any, value: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> None:
        builder.store(args[1], _pointer(builder, args[0]), align=4)

    return types.void(types.intp, _vector), emit


def _fma(_: Any, left: Any, right: Any, total: Any) -> Any:
    def emit(_: Any, builder: Any, __: Any, args: Any) -> Any:
        shape = ir.FunctionType(_FLOATS, [_FLOATS] * 3)
        name = f"llvm.fmuladd.v{STRIP}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, name), args)

    return _vector(_vector, _vector, _vector), emit


load: Callable[[int], Any] = intrinsic(_load)
load_one: Callable[[int], Any] = intrinsic(_load_one)
"""The number at an address, all along a strip."""
store: Callable[[int, Any], None] = intrinsic(_store)
fma: Callable[[Any, Any, Any], Any] = intrinsic(_fma)
"""left * right + total"""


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
