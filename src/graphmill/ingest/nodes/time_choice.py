"""Decides whether a graph is split by a column of times that the user did not name.

A model that is to label new nodes must be scored on the latest ones, with nothing later in sight. One
that is to fill in labels among nodes of all times is rightly scored on such nodes, with every edge.
"""

import numpy as np

from graphmill.graph.snapshot import NEVER
from graphmill.ingest.hindsight.fitting import ranks_of
from graphmill.ingest.nodes.row_sample import UNMARKED, HashedSample
from graphmill.ingest.splits.splitter import TEST, TRAIN, VALID
from graphmill.ingest.splits.time_column import is_named_as_event, is_named_as_time
from graphmill.objectives.giveaway import LeakDetector
from graphmill.runtime.arrays import Array

FEWEST_LABELLED, FEWEST_TO_PREDICT, FEWEST_OF_KIND = 50, 20, 10
MIXED, NEWEST = 0.6, 0.95
"""These are thresholds on the chance that a node to be predicted is later than a training node."""
MOSTLY_LATER = 0.8
"""Nodes are lasting things, and not events, if this share of their edges come after their times."""


class OtherTimeError(Exception):
    """The whole table shows that it must be read with another column as its time, or with none."""

    def __init__(self, column: str | None) -> None:
        self.column = column


def _chance_of_later(values: Array, to_predict: Array, learned: Array) -> float | None:
    later, earlier = (values[each & ~np.isnan(values)] for each in (to_predict, learned))
    if min(len(later), len(earlier)) < FEWEST_TO_PREDICT:
        return None
    ranks = ranks_of(np.concatenate([later, earlier]))
    return float(0.5 + (ranks[: len(later)].mean() - ranks[len(later) :].mean()) / 2)


def _are_another_kind(sample: HashedSample, some: Array) -> bool:
    """Return whether one column tells `some` of the nodes from the others."""
    some, values = some[: sample.even], sample.values[: sample.even]
    if min(some.sum(), (~some).sum()) < FEWEST_OF_KIND:
        return False
    test = LeakDetector(some.astype(np.int64), False)
    return any(test.is_given_by(column[test.places]) for column in values.T)


def choose_time(sample: HashedSample, named: str | None, has_split: bool) -> str | None:
    """Return the column to split by, or None. `named` is the column whose name suggests a time."""
    labelled, columns = sample.marks != UNMARKED, sample.columns
    if labelled.sum() < FEWEST_LABELLED:
        return None
    to_predict, learned = ~labelled, labelled
    if has_split:
        to_predict, learned = np.isin(sample.marks, (VALID, TEST)), sample.marks == TRAIN
    if named:
        times = columns.get(named, np.where(sample.times == NEVER, np.nan, sample.times))
        dated = times[labelled & ~np.isnan(times)]
        chance = _chance_of_later(times, to_predict, learned)
        is_mixed = chance is not None and chance < MIXED
        is_mixed = is_mixed and (has_split or not _are_another_kind(sample, ~labelled))
        can_split = 2 * len(dated) > labelled.sum() and len(np.unique(dated)) >= 3
        # Events keep coming, so a model of them will meet new ones, whichever lack a label today.
        if can_split and (not is_mixed or (is_named_as_event(named) and not has_split)):
            return named
    chances = {
        name: _chance_of_later(values, to_predict, learned) or 0
        for name, values in columns.items()
        if sample.kinds[name] == "date"
        or (sample.kinds[name] == "number" and is_named_as_time(name))
        if np.isnan(values[labelled]).mean() < 0.5 and len(np.unique(values[labelled])) > 3
    }
    best = max(chances, key=chances.__getitem__, default=None)
    return best if best and chances[best] >= NEWEST else None


def undated_are_another_kind(sample: HashedSample) -> bool:
    """Return whether the nodes without a time are things such as cards, and not events that lost theirs."""
    return _are_another_kind(sample, sample.times == NEVER)
