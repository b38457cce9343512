"""Emits the LLVM instructions that turn float16, held as 16-bit integers, into float32 and back.

An x86 processor without F16C has none for that, and LLVM would call library functions that numba does
not link. There the bits are moved by hand, with the same results. Each takes a number or a vector.
"""

import platform
from typing import Any

from llvmlite import ir

from graphmill.runtime.kernels.vector_ir import FEATURES, FLOAT, WORD

IN_HARDWARE = platform.machine() != "x86_64" or "+f16c" in FEATURES
_SHORT = ir.IntType(16)
_EXTRA_BITS = 13
"""float32's fraction has this many more bits."""
_EXTRA_BIAS = (127 - 15) << 23


def _like(value: Any, element: Any) -> Any:
    is_vector = isinstance(value.type, ir.VectorType)
    return ir.VectorType(element, value.type.count) if is_vector else element


def widened(builder: Any, halves: Any) -> Any:
    real, word = _like(halves, FLOAT), _like(halves, WORD)
    if IN_HARDWARE:
        return builder.fpext(builder.bitcast(halves, _like(halves, ir.HalfType())), real)
    bits = builder.zext(halves, word)
    size = builder.and_(bits, word(0x7FFF))
    shifted = builder.shl(size, word(_EXTRA_BITS))
    subnormal = builder.bitcast(builder.fmul(builder.sitofp(size, real), real(2.0**-24)), word)
    found = builder.add(shifted, word(_EXTRA_BIAS))
    found = builder.select(builder.icmp_signed("<", size, word(0x0400)), subnormal, found)
    not_finite = builder.or_(shifted, word(0x7F800000))
    found = builder.select(builder.icmp_signed(">=", size, word(0x7C00)), not_finite, found)
    sign = builder.shl(builder.xor(bits, size), word(16))
    return builder.bitcast(builder.or_(found, sign), real)


def rounded(builder: Any, numbers: Any) -> Any:
    """Round to the nearest float16, and a tie to the even one."""
    real, word, short = numbers.type, _like(numbers, WORD), _like(numbers, _SHORT)
    if IN_HARDWARE:
        return builder.bitcast(builder.fptrunc(numbers, _like(numbers, ir.HalfType())), short)
    bits = builder.bitcast(numbers, word)
    size = builder.and_(bits, word(0x7FFFFFFF))
    is_odd = builder.and_(builder.lshr(size, word(_EXTRA_BITS)), word(1))
    found = builder.add(builder.add(size, word(0xFFF - _EXTRA_BIAS)), is_odd)
    found = builder.lshr(found, word(_EXTRA_BITS))
    # The last bit of 0.5 is worth as much as a subnormal's, so adding it does the rounding.
    above_half = builder.bitcast(builder.fadd(builder.bitcast(size, real), real(0.5)), word)
    subnormal = builder.sub(above_half, word(0x3F000000))
    for test, limit, value in (
        ("<", 0x38800000, subnormal),  # 2 ** -14
        (">=", 0x47800000, word(0x7C00)),  # 2 ** 16 becomes infinity.
        (">", 0x7F800000, word(0x7E00)),  # NaN
    ):
        found = builder.select(builder.icmp_signed(test, size, word(limit)), value, found)
    sign = builder.lshr(builder.xor(bits, size), word(16))
    return builder.trunc(builder.or_(found, sign), short)
