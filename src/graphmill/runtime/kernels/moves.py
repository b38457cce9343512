"""Copies a run of values between two addresses, in whole registers, inside a kernel."""

from typing import Any

from llvmlite import ir
from numba.core import types
from numba.extending import intrinsic

from graphmill.runtime.arrays import Array
from graphmill.runtime.kernels.halves import rounded, widened
from graphmill.runtime.kernels.jit import inline
from graphmill.runtime.kernels.simd import SPAN
from graphmill.runtime.kernels.vector_ir import FLOAT, VectorType, operation


def _pointer(builder: Any, address: Any, array: Any, converts: bool, lanes: int) -> Any:
    kind = FLOAT if converts and array.dtype == types.float32 else ir.IntType(array.dtype.bitwidth)
    return builder.inttoptr(address, ir.VectorType(kind, lanes).as_pointer())


def _store(builder: Any, vector: Any, pointer: Any) -> None:
    if vector.type != (kind := pointer.type.pointee):
        vector = (widened if kind.element == FLOAT else rounded)(builder, vector)
    builder.store(vector, pointer, align=1)


def _mover(lanes: int) -> Any:
    def typed(_: Any, source: Any, start: Any, out: Any, place: Any) -> Any:
        converts = source.dtype != out.dtype

        def emit(builder: Any, _: Any, at: Any, __: Any, to: Any) -> None:
            vector = builder.load(_pointer(builder, at, source, converts, lanes), align=1)
            _store(builder, vector, _pointer(builder, to, out, converts, lanes))

        return operation(types.void(source, types.intp, out, types.intp), emit)

    return intrinsic(typed)


def _store_span(_: Any, out: Any, address: Any, value: Any) -> Any:
    def emit(builder: Any, _: Any, to: Any, vector: Any) -> None:
        _store(builder, vector, _pointer(builder, to, out, True, SPAN))

    return operation(types.void(out, types.intp, VectorType(SPAN)), emit)


_move_many, _move_few, _move_one = map(_mover, (SPAN, 8, 1))
store_span: Any = intrinsic(_store_span)
"""(array, address, vector): SPAN numbers, which become float32 or float16 as the array's are."""


@inline
def move(source: Array, start: int, out: Array, place: int, count: int) -> None:
    """Copy `count` values from the address `start` to the address `place`, and the two may not overlap.

    The arrays give only the types. If those differ, one is float32 and the other float16's bits.
    """
    read, written = source.itemsize, out.itemsize
    if count >= SPAN:
        for j in range(0, count, SPAN):
            at = min(j, count - SPAN)
            _move_many(source, start + at * read, out, place + at * written)
    elif count >= 8:
        for j in range(0, count, 8):
            at = min(j, count - 8)
            _move_few(source, start + at * read, out, place + at * written)
    else:
        for j in range(count):
            _move_one(source, start + j * read, out, place + j * written)
