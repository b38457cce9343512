"""Multiplies matrices of 16-bit integers, which a processor does twice as fast as float32.

A vector of `simd` then holds words: two integers in each lane, or one sum of 32 bits. Whole numbers add
exactly, so the instructions that a processor has change only the speed.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba.extending import intrinsic

from graphmill.runtime.arrays import Array
from graphmill.runtime.kernels.jit import no_alloc_kernel, prefetch
from graphmill.runtime.kernels.simd import LANES, load, load_one, splat, store
from graphmill.runtime.kernels.strips import STRIP_BYTES
from graphmill.runtime.kernels.vector_ir import FEATURES, call_llvm, floats, operation, pick, words

LONGEST = 32_000
"""Scaled to this length, a vector fits 16 bits, and its product with another such fits 32."""
TAGS = 256

binding.initialize_native_asmparser()


def _join_pairs(_: Any, low: Any, high: Any) -> Any:
    kind, whole = floats(low.lanes), words(low.lanes)

    def emit(builder: Any, *halves: Any) -> Any:
        # Adding 1.5 * 2^23 rounds a number to a whole one, which then lies in the lowest bits.
        a, b = (
            builder.bitcast(builder.fadd(each, kind(1.5 * 2**23), flags=("contract",)), whole)
            for each in halves
        )
        joined = builder.or_(builder.and_(a, whole(0xFFFF)), builder.shl(b, whole(16)))
        return builder.bitcast(joined, kind)

    return operation(low(low, low), emit)


def _add_products(builder: Any, left: Any, right: Any, total: Any) -> Any:
    """Add the products of pairs of 16-bit words to `total`, for one register."""
    whole = words(LANES)
    if "+avx512vnni" in FEATURES:  # left to itself, LLVM splits this instruction in two
        shape = ir.FunctionType(whole, [whole] * 3)
        return builder.asm(shape, "vpdpwssd $3, $2, $0", "=v,0,v,v", [total, left, right], False)
    shorts = ir.VectorType(ir.IntType(16), 2 * LANES)
    a, b = builder.bitcast(left, shorts), builder.bitcast(right, shorts)
    if f"+avx{'2' if LANES == 8 else '512bw'}" in FEATURES:
        name = "x86.avx2.pmadd.wd" if LANES == 8 else "x86.avx512.pmaddw.d.512"
        return builder.add(total, call_llvm(builder, name, whole, a, b))
    products = builder.mul(*(builder.sext(each, words(2 * LANES)) for each in (a, b)))
    even, odd = (pick(builder, products, products, range(i, 2 * LANES, 2)) for i in (0, 1))
    return builder.add(total, builder.add(even, odd))


def _add_pairs(_: Any, left: Any, right: Any, total: Any) -> Any:
    def emit(builder: Any, *args: Any) -> Any:
        given, parts = [builder.bitcast(each, words(left.lanes)) for each in args], []
        for at in range(0, left.lanes, LANES):
            registers = (pick(builder, each, each, range(at, at + LANES)) for each in given)
            parts.append(_add_products(builder, *registers))
        while len(parts) > 1:
            first, second, *rest = parts
            parts = [*rest, pick(builder, first, second, range(2 * first.type.count))]
        return builder.bitcast(parts[0], floats(left.lanes))

    return operation(left(left, left, left), emit)


def _as_numbers(_: Any, sums: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        return builder.sitofp(builder.bitcast(vector, words(sums.lanes)), floats(sums.lanes))

    return operation(sums(sums), emit)


def _least(_: Any, best: Any, sums: Any, tag: Any) -> Any:
    whole = words(best.lanes)

    def emit(builder: Any, *args: Any) -> Any:
        old, new, lowest = (builder.bitcast(each, whole) for each in args)
        new = builder.or_(builder.and_(new, whole(-TAGS)), lowest)
        lesser = builder.select(builder.icmp_signed("<", new, old), new, old)
        return builder.bitcast(lesser, args[0].type)

    return operation(best(best, best, best), emit)


join_pairs: Callable[[Any, Any], Any] = intrinsic(_join_pairs)
"""(low, high): the words of two vectors of numbers, each rounded."""
add_pairs: Callable[[Any, Any, Any], Any] = intrinsic(_add_pairs)
"""(left, right, sums): adds low * low + high * high."""
as_numbers: Callable[[Any], Any] = intrinsic(_as_numbers)
"""Sums as float32."""
least: Callable[[Any, Any, Any], Any] = intrinsic(_least)
"""(best, sums, tag): the lesser, once `tag` has taken the place of the lowest bits of `sums`."""


@no_alloc_kernel
def multiply_pairs(
    left: int,
    across: int,
    along: int,
    factors: int,
    right: int,
    depth: int,
    out: int,
    step: int,
    lines: Array,
) -> None:
    """out[i] += factors[i] * sum over k < depth of left[i, k] . right[k], for six rows i.

    left[i, k] is the word at left + i * across + k * along; right is `depth` strips of words end to end;
    out[i] is the strip of numbers at out + i * step. Meanwhile it fetches the cache `lines`, one at a
    time, since a burst of them would stall it.
    """
    a = b = c = d = e = f = splat(0)
    due, done, pace = 0, 0, max(1, depth // max(1, len(lines)))
    for k in range(depth):
        if k == due and done < len(lines):
            prefetch(lines[done])
            due, done = due + pace, done + 1
        strip, at = load(right + STRIP_BYTES * k), left + k * along
        a = add_pairs(load_one(at), strip, a)
        b = add_pairs(load_one(at + across), strip, b)
        c = add_pairs(load_one(at + 2 * across), strip, c)
        d = add_pairs(load_one(at + 3 * across), strip, d)
        e = add_pairs(load_one(at + 4 * across), strip, e)
        f = add_pairs(load_one(at + 5 * across), strip, f)
    store(out, load(out) + as_numbers(a) * load_one(factors))
    store(out + step, load(out + step) + as_numbers(b) * load_one(factors + 4))
    store(out + 2 * step, load(out + 2 * step) + as_numbers(c) * load_one(factors + 8))
    store(out + 3 * step, load(out + 3 * step) + as_numbers(d) * load_one(factors + 12))
    store(out + 4 * step, load(out + 4 * step) + as_numbers(e) * load_one(factors + 16))
    store(out + 5 * step, load(out + 5 * step) + as_numbers(f) * load_one(factors + 20))
