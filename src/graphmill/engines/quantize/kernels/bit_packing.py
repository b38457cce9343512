"""Packs rows of codes into `bits` bits each, lowest bit first, with each row starting on a byte."""

import numpy as np

from graphmill.runtime.arrays import Array
from graphmill.runtime.kernels.jit import kernel


@kernel
def pack(codes: Array, bits: int) -> Array:
    """Pack (N, M) uint16 codes into (N, ceil(M * bits / 8)) bytes."""
    if bits == 8:
        return codes.astype(np.uint8)
    out = np.zeros((len(codes), -(-codes.shape[1] * bits // 8)), np.uint8)
    for i in range(len(codes)):
        held, count, place = 0, 0, 0
        for code in codes[i]:
            held, count = held + code * (1 << count), count + bits
            while count >= 8:
                out[i, place], held, count, place = held & 255, held >> 8, count - 8, place + 1
        if count:
            out[i, place] = held
    return out


@kernel
def unpack_row(packed: Array, bits: int, codes: Array) -> None:
    if bits == 8:
        for j in range(len(codes)):
            codes[j] = packed[j]
        return
    held, count, place = 0, 0, 0
    for j in range(len(codes)):
        while count < bits:
            held, count, place = held + packed[place] * (1 << count), count + 8, place + 1
        codes[j], held, count = held & ((1 << bits) - 1), held >> bits, count - bits


@kernel
def unpack(packed: Array, bits: int, width: int) -> Array:
    codes = np.empty((len(packed), width), np.uint16)
    for i in range(len(packed)):
        unpack_row(packed[i], bits, codes[i])
    return codes
