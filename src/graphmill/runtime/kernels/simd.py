"""Gives kernels float32 vectors in registers, for loops that the compiler cannot vectorize well.

There are four sizes: eight numbers, LANES (one register), SPAN (a cache line of float16) and STRIP (as wide
as lets six of sums, and one of operands, just fit the registers). They take + - * / with each other and with
a float32. Addresses are raw, so the caller answers for the bounds.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, overload

from graphmill.runtime.kernels.halves import widened
from graphmill.runtime.kernels.vector_ir import (
    FEATURES,
    FLOAT,
    WORD,
    VectorType,
    call_llvm,
    floats,
    operation,
    pick,
    read,
    read_some,
    spread,
    words,
    write,
    write_some,
)

LANES, STRIP = (16, 64) if "+avx512f" in FEATURES else (8, 16)
SPAN = 32
_CONTRACT = ("contract",)


def _loader(lanes: int) -> Any:
    def typed(_: Any, address: Any) -> Any:
        signature = VectorType(lanes)(types.intp)
        return operation(signature, lambda builder, at: read(builder, at, floats(lanes)))

    return intrinsic(typed)


def _splatter(lanes: int) -> Any:
    def typed(_: Any, number: Any) -> Any:
        signature = VectorType(lanes)(types.float32)
        return operation(signature, lambda builder, each: spread(builder, each, lanes))

    return intrinsic(typed)


load: Callable[[int], Any] = _loader(STRIP)
load_lanes: Callable[[int], Any] = _loader(LANES)
load_eight: Callable[[int], Any] = _loader(8)
splat: Callable[[Any], Any] = _splatter(STRIP)
splat_lanes: Callable[[Any], Any] = _splatter(LANES)
splat_span: Callable[[Any], Any] = _splatter(SPAN)


def _load_span(_: Any, array: Any, address: Any) -> Any:
    def emit(builder: Any, _: Any, at: Any) -> Any:
        if array.dtype == types.float32:
            return read(builder, at, floats(SPAN))
        halves = builder.inttoptr(at, ir.VectorType(ir.IntType(16), SPAN).as_pointer())
        return widened(builder, builder.load(halves, align=2))

    return operation(VectorType(SPAN)(array, types.intp), emit)


def _load_one(_: Any, address: Any) -> Any:
    def emit(builder: Any, at: Any) -> Any:
        return spread(builder, read(builder, at, FLOAT), STRIP)

    return operation(VectorType(STRIP)(types.intp), emit)


def _unless_whole(builder: Any, count: Any, lanes: int) -> Any:
    """Branch into (plain, masked) code. Without AVX-512, a mask costs AMD's processors more than that."""
    whole = builder.icmp_signed(">=", count, count.type(lanes))
    return builder.if_else(builder.and_(whole, whole.type(LANES == 8)), likely=True)


def _load_some(_: Any, address: Any, count: Any) -> Any:
    def emit(builder: Any, at: Any, some: Any) -> Any:
        found = cgutils.alloca_once(builder, floats(LANES))
        with _unless_whole(builder, some, LANES) as (plain, masked):
            with plain:
                builder.store(read(builder, at, floats(LANES)), found)
            with masked:
                builder.store(read_some(builder, at, some, LANES), found)
        return builder.load(found)

    return operation(VectorType(LANES)(types.intp, types.intp), emit)


def _store(_: Any, address: Any, value: Any) -> Any:
    return operation(types.void(types.intp, value), write)


def _store_some(_: Any, address: Any, count: Any, value: Any) -> Any:
    def emit(builder: Any, at: Any, some: Any, vector: Any) -> None:
        with _unless_whole(builder, some, value.lanes) as (plain, masked):
            with plain:
                write(builder, at, vector)
            with masked:
                write_some(builder, at, some, vector)

    return operation(types.void(types.intp, types.intp, value), emit)


def _permute(_: Any, value: Any, places: Any) -> Any:
    def emit(builder: Any, vector: Any, held: Any) -> Any:
        whole, out = words(LANES), vector
        held = builder.and_(builder.bitcast(held, whole), whole(LANES - 1))
        for lane in map(WORD, range(LANES)):  # which LLVM makes one instruction
            number = builder.extract_element(vector, builder.extract_element(held, lane))
            out = builder.insert_element(out, number, lane)
        return out

    return operation(value(value, value), emit)


def _arithmetic(symbol: Any, instruction: str) -> None:
    def typed(_: Any, left: Any, right: Any) -> Any:
        vector = left if isinstance(left, VectorType) else right

        def emit(builder: Any, *args: Any) -> Any:
            operands = (spread(builder, each, vector.lanes) for each in args)
            return getattr(builder, instruction)(*operands, flags=_CONTRACT)

        return operation(
            vector(*(a if a == vector else types.float32 for a in (left, right))), emit
        )

    operate = intrinsic(typed)

    def choose(left, right):  # type: ignore[no-untyped-def]  # numba compares it with the lambda
        if isinstance(left, VectorType) or isinstance(right, VectorType):
            return lambda left, right: operate(left, right)
        return None

    overload(symbol)(choose)


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _arithmetic(getattr(operator, _name), _instruction)
    _arithmetic(getattr(operator, f"i{_name}"), _instruction)


def _fma(_: Any, left: Any, right: Any, total: Any) -> Any:
    def emit(builder: Any, *args: Any) -> Any:
        return call_llvm(builder, f"fmuladd.v{left.lanes}f32", floats(left.lanes), *args)

    return operation(left(left, left, left), emit)


def _where_less(_: Any, left: Any, right: Any, yes: Any, no: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, if_less: Any, otherwise: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", a, b), if_less, otherwise)

    return operation(left(left, left, left, left), emit)


def _any_less(_: Any, left: Any, right: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any) -> Any:
        bits = ir.IntType(left.lanes)
        return builder.icmp_unsigned(
            "!=", builder.bitcast(builder.fcmp_ordered("<", a, b), bits), bits(0)
        )

    return operation(types.boolean(left, left), emit)


def _where_id(_: Any, ids: Any, wanted: Any, yes: Any, no: Any) -> Any:
    def emit(builder: Any, held: Any, number: Any, if_same: Any, otherwise: Any) -> Any:
        number = spread(builder, number, ids.lanes)
        same = builder.icmp_signed("==", builder.bitcast(held, number.type), number)
        return builder.select(same, if_same, otherwise)

    return operation(ids(ids, types.int32, ids, ids), emit)


def _total(_: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        name = f"vector.reduce.fadd.v{value.lanes}f32"
        return call_llvm(builder, name, FLOAT, FLOAT(-0.0), vector, fastmath=("reassoc",))

    return operation(types.float32(value), emit)


def _sqrt(_: Any, value: Any) -> Any:
    name, kind = f"sqrt.v{value.lanes}f32", floats(value.lanes)
    return operation(value(value), lambda builder, vector: call_llvm(builder, name, kind, vector))


def _exp(_: Any, value: Any) -> Any:
    kind, whole = floats(value.lanes), words(value.lanes)

    def emit(builder: Any, x: Any) -> Any:
        def fused(a: Any, b: Any, c: Any) -> Any:
            return call_llvm(builder, f"fmuladd.v{value.lanes}f32", kind, a, b, c)

        # Adding 1.5 * 2^23 rounds x / ln 2 to a whole number, which then lies in the lowest bits.
        rounded = fused(x, kind(1 / math.log(2)), kind(1.5 * 2**23))
        rest = fused(builder.fsub(rounded, kind(1.5 * 2**23)), kind(-math.log(2)), x)
        series = kind(1 / math.factorial(6))
        for power in reversed(range(6)):
            series = fused(series, rest, kind(1 / math.factorial(power)))
        exponent = builder.shl(builder.bitcast(rounded, whole), whole(23))
        result = builder.bitcast(builder.add(builder.bitcast(series, whole), exponent), kind)
        return builder.select(builder.fcmp_ordered("<", x, kind(-40.0)), kind(0.0), result)

    return operation(value(value), emit)


def _transpose_eight(
    _: Any, source: Any, step: Any, rows: Any, columns: Any, target: Any, target_step: Any
) -> Any:
    def emit(builder: Any, at: Any, down: Any, count: Any, some: Any, to: Any, along: Any) -> None:
        parts = []
        for i in map(at.type, range(8)):
            wanted = builder.select(builder.icmp_signed("<", i, count), some, at.type(0))
            parts.append(read_some(builder, builder.add(at, builder.mul(i, down)), wanted, 8))
        for _ in range(3):  # three perfect shuffles of 64 numbers swap row and column
            halves = [[j + side for j in range(h, h + 4) for side in (0, 8)] for h in (0, 4)]
            parts = [pick(builder, parts[i], parts[i + 4], h) for i in range(4) for h in halves]
        for j, line in enumerate(parts):
            write(builder, builder.add(to, builder.mul(at.type(j), along)), line)

    return operation(types.void(*[types.intp] * 6), emit)


def _squared_gap(_: Any, first: Any, second: Any, count: Any) -> Any:
    def emit(builder: Any, a: Any, b: Any, some: Any) -> Any:
        double = ir.DoubleType()
        wide = ir.VectorType(double, 8)
        gap = builder.fsub(*(builder.fpext(read_some(builder, at, some, 8), wide) for at in (a, b)))
        args = double(-0.0), builder.fmul(gap, gap)
        return call_llvm(builder, "vector.reduce.fadd.v8f64", double, *args, fastmath=("reassoc",))

    return operation(types.float64(*[types.intp] * 3), emit)


def _add_wide(_: Any, target: Any, source: Any, count: Any, factor: Any) -> Any:
    def emit(builder: Any, to: Any, at: Any, some: Any, times: Any) -> None:
        wide = ir.VectorType(ir.DoubleType(), 8)
        term = builder.fpext(read_some(builder, at, some, 8), wide)
        term = builder.fmul(term, spread(builder, times, 8), flags=_CONTRACT)
        write(builder, to, builder.fadd(read(builder, to, wide), term, flags=_CONTRACT))

    return operation(types.void(*[types.intp] * 3, types.float64), emit)


load_one: Callable[[int], Any] = intrinsic(_load_one)
"""The number at an address, all along a strip."""
load_span: Callable[[Any, int], Any] = intrinsic(_load_span)
"""(array, address): SPAN numbers, which are float32 or float16 as the array's are."""
load_some: Callable[[int, int], Any] = intrinsic(_load_some)
"""(address, count): up to LANES numbers, then zeros."""
permute: Callable[[Any, Any], Any] = intrinsic(_permute)
"""(vector, places): vector[places], where `places` was loaded from LANES int32 numbers."""
store: Callable[[int, Any], None] = intrinsic(_store)
store_some: Callable[[int, int, Any], None] = intrinsic(_store_some)
"""(address, count, vector)"""
fma: Callable[[Any, Any, Any], Any] = intrinsic(_fma)
"""left * right + total"""
where_less: Callable[[Any, Any, Any, Any], Any] = intrinsic(_where_less)
"""(left, right, yes, no): `yes` where left < right, and `no` elsewhere."""
any_less: Callable[[Any, Any], bool] = intrinsic(_any_less)
where_id: Callable[[Any, Any, Any, Any], Any] = intrinsic(_where_id)
"""(ids, wanted, yes, no), where `ids` was loaded from int32 numbers."""
total: Callable[[Any], Any] = intrinsic(_total)
sqrt: Callable[[Any], Any] = intrinsic(_sqrt)
exp: Callable[[Any], Any] = intrinsic(_exp)
"""It takes numbers up to 88. It is 0 below -40, so that no product with it is a slow subnormal number."""
transpose_eight: Callable[[int, int, int, int, int, int], None] = intrinsic(_transpose_eight)
"""(source, step, rows, columns, target, step): write 8 x 8 numbers, with zeros where the source ends."""
squared_gap: Callable[[int, int, int], float] = intrinsic(_squared_gap)
"""(address, address, count): the squared distance over up to eight numbers, in float64."""
add_wide: Callable[[int, int, int, float], None] = intrinsic(_add_wide)
"""(target, source, count, factor): add a multiple of up to eight float32 to eight float64."""
