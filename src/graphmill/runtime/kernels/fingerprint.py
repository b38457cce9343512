"""Hashes all that is compiled into a kernel, so that the cache on disk never serves stale code.

numba notices a change only in a kernel's own file. But the helpers that it calls, and the constants
that it reads, become part of its code wherever they are defined.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
import xxhash
from numba.core.dispatcher import Dispatcher
from numba.core.extending import _Intrinsic

_ALWAYS = b"".join(
    Path(__file__).with_name(name).read_bytes() for name in ("jit.py", "simd.py", "vector_ir.py")
)
"""These hold the compiler's options and the operators on vectors, which no kernel names."""
_CONSTANTS = int, float, complex, str, bytes, np.generic, np.dtype, type(None)


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for each in code.co_consts:
        if isinstance(each, CodeType):
            yield from _names(each)


def _used_by(function: FunctionType) -> list[Any]:
    """Return a function's code and defaults, and each value that it takes from around it."""
    names = list(dict.fromkeys(_names(function.__code__)))
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    modules = (value for value in values if isinstance(value, ModuleType))
    namespaces = (vars(module) for module in modules if _is_ours(module.__name__, function))
    attributes = [each[name] for each in namespaces for name in names if name in each]
    return [function.__code__, function.__defaults__, *values, *attributes]


def _is_ours(module: str | None, kernel: Callable[..., Any]) -> bool:
    """Return whether a module is in graphmill or the kernel's own package, and so in no library."""
    return str(module).partition(".")[0] in ("graphmill", kernel.__module__.partition(".")[0])


def _parts(value: Any, kernel: Callable[..., Any]) -> list[Any]:
    """Return what a value is made of, as far as that can change a kernel."""
    match value:
        case Dispatcher():
            return [repr(value.targetoptions.get("fastmath")), value.py_func]
        case _Intrinsic():
            return [value._defn]
        case FunctionType() if _is_ours(value.__module__, kernel):
            return _used_by(value)
        case CodeType():
            return [value.co_code, value.co_names, value.co_consts]
        case type() if _is_ours(value.__module__, kernel):
            return [getattr(value, "_fields", None), *filter(callable, vars(value).values())]
        case type() | FunctionType():
            return [value.__qualname__]
        case partial():
            return [value.func, value.args, value.keywords]
        case np.ndarray():
            return [value.dtype, value.shape, value.tobytes()]
        case dict():
            return [*value, *value.values()]
        case tuple() | list():
            return list(value)
        case set() | frozenset():
            return sorted(map(repr, value))
    return []


def fingerprint(kernel: Callable[..., Any]) -> str:
    """Hash the code as it is loaded, since its files may have been replaced since then."""
    digest, waiting, seen = xxhash.xxh3_128(_ALWAYS), list[Any]([kernel]), set[Any]()
    while waiting:
        value = waiting.pop()
        if isinstance(value, _CONSTANTS):
            digest.update(repr(value).encode() + b"\n")
        elif not isinstance(value, FunctionType | type):
            waiting += _parts(value, kernel)
        elif value not in seen:
            seen.add(value)
            waiting += _parts(value, kernel)
    return digest.hexdigest()
