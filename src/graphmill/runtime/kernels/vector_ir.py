"""Defines the numba type of a vector in registers, and emits the LLVM instructions that work on it."""

from collections.abc import Callable
from typing import Any

import llvmlite.binding
from llvmlite import ir
from numba.core import cgutils, config, types
from numba.extending import models, register_model

FEATURES = config.CPU_FEATURES
if FEATURES is None:
    FEATURES = llvmlite.binding.get_host_cpu_features().flatten()

FLOAT, WORD = ir.FloatType(), cgutils.int32_t


class VectorType(types.Type):
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        super().__init__(f"float32x{lanes}")


def floats(lanes: int) -> Any:
    return ir.VectorType(FLOAT, lanes)


def words(lanes: int) -> Any:
    return ir.VectorType(WORD, lanes)


class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, floats(vector.lanes))


register_model(VectorType)(_VectorModel)


def operation(signature: Any, emit: Callable[..., Any]) -> Any:
    return signature, lambda _, builder, __, args: emit(builder, *args)


def call_llvm(builder: Any, name: str, result: Any, *args: Any, **options: Any) -> Any:
    shape = ir.FunctionType(result, [each.type for each in args])
    function = cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}")
    return builder.call(function, args, **options)


def pick(builder: Any, first: Any, second: Any, places: Any) -> Any:
    places = list(places)
    return builder.shuffle_vector(first, second, ir.VectorType(WORD, len(places))(places))


def spread(builder: Any, number: Any, lanes: int) -> Any:
    if isinstance(number.type, ir.VectorType):
        return number
    blank = ir.VectorType(number.type, lanes)(ir.Undefined)
    return pick(builder, builder.insert_element(blank, number, WORD(0)), blank, [0] * lanes)


def read(builder: Any, address: Any, kind: Any) -> Any:
    return builder.load(builder.inttoptr(address, kind.as_pointer()), align=4)


def write(builder: Any, address: Any, value: Any) -> None:
    builder.store(value, builder.inttoptr(address, value.type.as_pointer()), align=4)


def _first_lanes(builder: Any, count: Any, lanes: int) -> Any:
    limit = spread(builder, builder.trunc(count, WORD), lanes)
    return builder.icmp_signed("<", limit.type(list(range(lanes))), limit)


def read_some(builder: Any, address: Any, count: Any, lanes: int) -> Any:
    at, kind = builder.inttoptr(address, cgutils.voidptr_t), floats(lanes)
    mask = _first_lanes(builder, count, lanes)
    return call_llvm(builder, f"masked.load.v{lanes}f32.p0", kind, at, WORD(4), mask, kind(None))


def write_some(builder: Any, address: Any, count: Any, value: Any) -> None:
    at, lanes = builder.inttoptr(address, cgutils.voidptr_t), value.type.count
    mask = _first_lanes(builder, count, lanes)
    call_llvm(builder, f"masked.store.v{lanes}f32.p0", ir.VoidType(), value, at, WORD(4), mask)
