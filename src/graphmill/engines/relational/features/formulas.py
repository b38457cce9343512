"""Evaluates formulas on columns of float32. NaN stands for SQL's null, and 1 and 0 for true and false."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np

from graphmill.engines.relational.features.facts import Formula
from graphmill.runtime.arrays import Array

NULL = np.float32(np.nan)


def _comparison(compare: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    return lambda a, b: np.where(np.isnan(a + b), NULL, compare(a, b))


def _both(a: Array, b: Array) -> Array:
    return np.where((a == 0) | (b == 0), np.float32(0), np.abs(np.sign(a * b)))


def _negated(a: Array) -> Array:
    return 1 - np.abs(np.sign(a))


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "least": np.fmin,
    "greatest": np.fmax,
    "coalesce": lambda a, b: np.where(np.isnan(a), b, a),
    "and": _both,
    "or": lambda a, b: _negated(_both(_negated(a), _negated(b))),
    "=": _comparison(np.equal),
    "<": _comparison(np.less),
    "<=": _comparison(np.less_equal),
}
"""Each of these also takes more than two arguments, from left to right."""
_OTHERS: dict[str, Callable[..., Any]] = {
    "not": _negated,
    "abs": np.abs,
    "ln": np.log,
    "sqrt": np.sqrt,
    "null": lambda a: np.isnan(a).astype(np.float32),
    "if": lambda condition, then, otherwise: np.where(np.abs(condition) > 0, then, otherwise),
}


def _evaluate(formula: Formula, read: Callable[..., Array]) -> Any:
    operation, *arguments = formula
    if operation == "value":
        return NULL if arguments[0] is None else np.float32(arguments[0])
    if operation not in _BINARY and operation not in _OTHERS:
        return read(*formula)
    values = [_evaluate(each, read) for each in arguments]
    return (
        reduce(_BINARY[operation], values) if operation in _BINARY else _OTHERS[operation](*values)
    )


def evaluate(formula: Formula, read: Callable[..., Array], count: int) -> Array:
    """Return `count` values, in which an infinite one is null. `read` gives those of any other operation."""
    with np.errstate(all="ignore"):
        values = _evaluate(formula, read)
    if formula[0] in _BINARY or formula[0] in _OTHERS:
        values = np.where(np.isinf(values), NULL, values)
    return values if np.ndim(values) else np.full(count, values)
