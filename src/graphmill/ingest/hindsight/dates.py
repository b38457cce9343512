"""Tells a date that is set once, such as a delivery's, from one that moves, such as a last visit's.

An example sees a date only once it has passed. For a date that is set once, that is just what an
export of the example's day would show. For one that moves, a hidden date says that more is to come.
`filled_with` lists the other columns that get their values along with such a date.
"""

import numpy as np

from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.hindsight.fitting import ranks_of
from graphmill.ingest.hindsight.sample import TableSample
from graphmill.runtime.arrays import Array

FEWEST = 5
LATE_SHARE = 0.002
YOUNG = 0.4
"""The rows of this last share of the table's span are compared with the older ones."""
AGREEMENT = 0.95
CENTURY = 36_500 * DAY
"""A date this far beyond the export stands for none."""


def is_late(created: Array, dates: Array, end: int) -> bool:
    """Return whether a column's dates come after their rows' own times, and so are hidden at first."""
    late = (created < end) & (dates > created) & (dates < end + CENTURY)
    return bool(late.sum() >= max(FEWEST, LATE_SHARE * len(dates)))


def is_set_once(created: Array, dates: Array, end: int) -> bool:
    """Return whether the newest rows are still waiting for their date, as often as older rows did.

    A date that moves is never seen waiting, since it always holds the latest value so far.
    """
    known = created < end
    ages, dates = (end - created[known]).astype(float), dates[known]
    lags = np.where(dates == NEVER, np.inf, dates.astype(float) - created[known])
    young = ages < YOUNG * ages.max()
    old = np.sort(lags[~young])
    if min(len(old), young.sum()) < FEWEST:
        return False
    expected = np.searchsorted(old, ages[young]) / len(old)
    waiting = (dates[~young] < end).mean() - expected
    weight = np.square(waiting).sum()
    if weight < 1e-9:  # no row is young enough to be waiting
        return True
    # This is near 0 for a date that is set once, and near 1 for one that moves.
    excess = (waiting * ((dates[young] < end) - expected)).sum() / weight
    noise = np.sqrt((waiting**2 * expected * (1 - expected)).sum()) / weight
    return bool(excess + min(noise, 0.3) < 0.5)


def _agree(flags: Array, others: Array) -> bool:
    return all(
        (left & right).sum() >= max(FEWEST, AGREEMENT * (left | right).sum())
        for left, right in ((flags, others), (~flags, ~others))
    )


def filled_with(sample: TableSample, created: Array, dates: Array) -> list[str]:
    """List the columns that get their value when these dates do, or that say how late those are."""
    filled, found = dates != NEVER, list[str]()
    late = filled & (created != NEVER) & (dates > created)
    lags = ranks_of(dates[late] - created[late])
    for name, values in sample.numbers.items():
        values = values.reshape(len(dates), -1)[:, 0]
        ranks = ranks_of(values[late])
        spread = np.sqrt((ranks @ ranks) * (lags @ lags))
        follows = late.sum() >= 10 * FEWEST and abs(ranks @ lags) > 0.8 * spread > 0
        flags = ~np.isnan(values), np.nan_to_num(values) != 0
        if follows or any(_agree(each, filled) for each in flags):
            found.append(name)
    for name, codes in sample.categories.items():
        unfilled = np.unique(codes[~filled], return_counts=True)
        waiting = unfilled[0][unfilled[1] >= 0.02 * (~filled).sum()]
        if _agree(~np.isin(codes, waiting), filled):
            found.append(name)
    return found + [name for name, flags in sample.links.items() if _agree(flags, filled)]
