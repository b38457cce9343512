"""Fits ranges around predicted amounts to held-out errors, by split-conformal prediction in bins.

An error is scaled as (label - amount) / (|amount| + offset), so a range grows with its amount.
"""

import numpy as np

from graphmill.objectives.facts import RangeTable
from graphmill.runtime.arrays import Array

LEAST_ERRORS, LEAST_IN_BIN, MOST_BINS = 20, 200, 8
_TAILS = [0.0, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4]
_SHARES = [*_TAILS, 0.5, *(1 - tail for tail in reversed(_TAILS))]


def _offset(sizes: Array, errors: Array) -> float:
    """Return the offset under which Laplace errors of the scale `sizes + offset` are likeliest."""
    if not errors.any():
        return 1.0

    def cost(offset: float) -> float:
        return float(np.log(np.mean(errors / (sizes + offset))) + np.log(sizes + offset).mean())

    return float(min((sizes.mean() + errors.mean()) * 2.0 ** np.arange(-8, 5), key=cost))


def _bins(amounts: Array) -> list[Array]:
    """Split the places of the amounts into ascending bins of like size. Equal amounts share a bin."""
    order = np.argsort(amounts, kind="stable")
    ascending, size = amounts[order], max(LEAST_IN_BIN, len(amounts) // MOST_BINS)
    cuts, last = [0], len(amounts) - size
    while cuts[-1] + size <= last:
        cuts.append(int(np.searchsorted(ascending, ascending[cuts[-1] + size - 1], "right")))
    return np.split(order, [cut for cut in cuts[1:] if cut <= last])


def fit_ranges(
    amounts: Array, labels: Array, never_negative: bool | None = None
) -> RangeTable | None:
    """Return the table for some held-out predictions and their labels, or None if they are too few.

    By default, ranges are `never_negative` if none of these labels is.
    """
    amounts, labels = np.asarray(amounts, float), np.asarray(labels, float)
    known = np.isfinite(amounts) & np.isfinite(labels)
    amounts, labels = amounts[known], labels[known]
    if len(labels) < LEAST_ERRORS:
        return None
    offset, bins = _offset(np.abs(amounts), np.abs(labels - amounts)), _bins(amounts)
    scaled = (labels - amounts) / (np.abs(amounts) + offset)
    centers, medians = ([float(np.median(x[each])) for each in bins] for x in (amounts, scaled))
    # `range_bounds` follows a bias from bin to bin, so its slope must not widen the ranges as well.
    spread = scaled - np.interp(amounts, centers, medians)
    # "weibull" takes the rank share * (n + 1), which is the conformal correction for a finite sample.
    quantiles = [
        median + np.quantile(spread[each], _SHARES, method="weibull")
        for each, median in zip(bins, medians, strict=True)
    ]
    return {
        "offset": offset,
        "centers": centers,
        "shares": list(_SHARES),
        "quantiles": [[float(f"{value:.6g}") for value in row] for row in quantiles],
        "zeros": [float(np.mean(labels[each] == 0)) for each in bins],
        "never_negative": bool(labels.min() >= 0) if never_negative is None else never_negative,
    }


def range_bounds(table: RangeTable, amounts: Array, level: float) -> tuple[Array, Array]:
    """Return the lower and the upper end of each amount's range. Each leaves out half of 1 - `level`."""
    amounts, tail = np.asarray(amounts, float), (1 - level) / 2

    def end(share: float) -> Array:
        by_bin = [np.interp(share, table["shares"], row) for row in table["quantiles"]]
        scaled = np.interp(amounts, table["centers"], by_bin)
        return np.asarray(amounts + scaled * (np.abs(amounts) + table["offset"]))

    lower, upper = end(tail), end(1 - tail)
    if table["never_negative"]:
        # Where zeros fill the lower tail, an end just above zero would miss every one of them.
        below = (np.searchsorted(table["centers"], amounts, "right") - 1).clip(min=0)
        lower = np.where(np.array(table["zeros"])[below] > tail, 0, lower.clip(min=0))
        upper = upper.clip(min=0)
    return lower, np.maximum(lower, upper)


def range_coverage(
    table: RangeTable | None, amounts: Array, labels: Array, level: float
) -> float | None:
    """Return the share of the labels that lie in their ranges, or None without a table or labels."""
    if table is None or not len(labels):
        return None
    lower, upper = range_bounds(table, amounts, level)
    return float(np.mean((lower <= labels) & (labels <= upper)))
