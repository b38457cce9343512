"""A token's numbers for all heads as one vector, with the heads side by side: number d * heads + h.

So one instruction serves every head, however narrow each is. `heads` and `depth` are tuples whose
lengths give the sizes: numba compiles, and caches, a kernel for each length.
"""

from collections.abc import Callable
from typing import Any

from numba.core import types
from numba.extending import intrinsic

from graphmill.runtime.kernels.vector_ir import VectorType, floats, operation, pick, read, spread


def _load(lanes: int, *sizes: Any) -> Any:
    signature = VectorType(lanes)(types.intp, *sizes)
    return operation(signature, lambda builder, at, *_: read(builder, at, floats(lanes)))


def _load_token(_: Any, address: Any, heads: Any, depth: Any) -> Any:
    return _load(len(heads) * len(depth), heads, depth)


def _load_heads(_: Any, address: Any, heads: Any) -> Any:
    return _load(len(heads), heads)


def _splat_heads(_: Any, number: Any, heads: Any) -> Any:
    return operation(
        VectorType(len(heads))(types.float32, heads),
        lambda builder, each, _: spread(builder, each, len(heads)),
    )


def _sum_by_head(_: Any, token: Any, heads: Any) -> Any:
    def emit(builder: Any, vector: Any, _: Any) -> Any:
        left, odd = token.lanes // len(heads), []
        while left > 1:
            half = left // 2 * len(heads)
            if left % 2:
                odd.append(pick(builder, vector, vector, range(2 * half, 2 * half + len(heads))))
            halves = (pick(builder, vector, vector, range(at, at + half)) for at in (0, half))
            vector, left = builder.fadd(*halves), left // 2
        for each in odd:
            vector = builder.fadd(vector, each)
        return vector

    return operation(VectorType(len(heads))(token, heads), emit)


def _repeat(_: Any, by_head: Any, depth: Any) -> Any:
    places = list(range(by_head.lanes)) * len(depth)
    return operation(
        VectorType(len(places))(by_head, depth),
        lambda builder, vector, _: pick(builder, vector, vector, places),
    )


Sizes = tuple[int, ...]

load_token: Callable[[int, Sizes, Sizes], Any] = intrinsic(_load_token)
load_heads: Callable[[int, Sizes], Any] = intrinsic(_load_heads)
splat_heads: Callable[[float, Sizes], Any] = intrinsic(_splat_heads)
sum_by_head: Callable[[Any, Sizes], Any] = intrinsic(_sum_by_head)
repeat: Callable[[Any, Sizes], Any] = intrinsic(_repeat)
"""Each head's number at all of its places."""
