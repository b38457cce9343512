"""Standardizes numeric columns, unless they are on one scale already. NaN means no value."""

import numpy as np

from graphmill.ingest.facts import Scaler
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.kernels.jit import kernel
from graphmill.runtime.threads import for_each

WIDE = 64
"""More columns than this are taken to be one thing, such as an embedding or a bag of words."""


@kernel
def accumulate(start: int, stop: int, rows: Array, origins: Array, sums: Array) -> None:
    """Add a range of the rows' columns to `sums`, whose shape is (6, columns).

    Its rows: counts of values, of nonzero ones and of those not 0 or 1; sums of (value - origin) and of
    its square; the largest absolute value.
    """
    local, origin = sums[:, start:stop].copy(), origins[start:stop]
    values, nonzero, other = local[0], local[1], local[2]
    first, second, largest = local[3], local[4], local[5]
    for i in range(len(rows)):
        row = rows[i][start:stop]
        for j in range(len(row)):
            known = row[j] == row[j]
            value = np.float64(row[j]) if known else 0.0
            gap = value - origin[j] if known else 0.0
            values[j] += known
            nonzero[j] += value != 0
            other[j] += (value != 0) & (value != 1)
            first[j] += gap
            second[j] += gap * gap
            largest[j] = max(largest[j], abs(value))
    for i in range(len(local)):
        for j in range(start, stop):
            sums[i, j] = local[i, j - start]


class Moments:
    """Running counts, means and variances of some columns, from which a scaler is fitted."""

    def __init__(self, width: int) -> None:
        self.rows, self._origin, self._sums = 0, np.zeros(width), np.zeros((6, width))

    def add(self, rows: Array) -> None:
        if len(rows) and len(fresh := np.flatnonzero(self._sums[0] == 0)):
            firsts = np.isfinite(rows[:, fresh]).argmax(axis=0)
            self._origin[fresh] = np.nan_to_num(rows[firsts, fresh], posinf=0, neginf=0)
        given, step = (np.ascontiguousarray(rows), self._origin, self._sums), 2 * WIDE
        width = len(self._origin)
        for_each(lambda at: accumulate(at, min(width, at + step), *given), range(0, width, step))
        self.rows += len(rows)

    @property
    def counts(self) -> Array:
        return self._sums[0]  # type: ignore[no-any-return]

    @property
    def largest(self) -> Array:
        return self._sums[5]  # type: ignore[no-any-return]

    def scaler(self, wanted: bool | None, kept: Array | None = None) -> Scaler:
        """Return `center` and `scale` for the `kept` columns, or None for each if they stay as they are."""
        chosen = slice(None) if kept is None else kept
        count, nonzero, other, first, second, largest = self._sums[:, chosen]
        shift = first / count.clip(1)
        mean = self._origin[chosen] + shift
        spread = np.sqrt((second / count.clip(1) - shift**2).clip(0))
        varies = (other > 0) & (spread > 1e-14 * largest)
        sizes = np.sqrt((spread**2 + mean**2) * count / nonzero.clip(1))[nonzero > 0]
        if len(count) > WIDE:
            fine = not len(sizes) or 0.01 <= sizes.max() <= min(10, 50 * sizes.min())
            fine = fine and (abs(mean) <= 20 * spread)[varies].all()
        else:
            ordinary = (spread >= 0.25) & (spread <= 2.5) & (abs(mean) <= 2 * spread)
            fine = np.where(varies, ordinary, largest <= 10).all()
        whole = (count == self.rows).all() or not other.any()
        if wanted is False or (fine and whole and not wanted):
            return {"center": None, "scale": None}
        # Rounded, so that the same numbers give the same features from text as from float32.
        scale = np.array([float(f"{each:.3g}") for each in np.where(varies, spread, 1)])
        center = np.where(varies, np.round(mean / scale, 2) * scale, np.where(other > 0, mean, 0))
        return {"center": center.tolist(), "scale": scale.tolist()}


def scaled(rows: Array, scaler: Scaler) -> Rows:
    """Apply a scaler. A missing value becomes 0, a scaler's mean. It may return `rows` itself, unchanged."""
    if scaler["scale"]:
        center, scale = np.array(scaler["center"]), np.array(scaler["scale"])
        if rows.dtype != np.float32:
            with np.errstate(over="ignore"):
                single = rows.astype(np.float32)
            enough = (abs(center) < 100 * scale) & (scale > 1e-30) & (scale < 1e30)
            rows = np.where(enough, single, rows)
        rows = (rows - center) / scale
    with np.errstate(over="ignore"):
        out = rows.astype(np.float32, copy=False)
    return np.where(np.isnan(out), np.float32(0), out) if np.isnan(out.sum()) else out
