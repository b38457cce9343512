"""Shows where a model's lists miss: by users' histories, by items' popularity and age, and for whom."""

from collections.abc import Iterator

import numpy as np

from graphmill.engines.links.evaluation import RankedLists
from graphmill.engines.links.facts import MAIN_METRIC, MAIN_TOP, WORST_USERS
from graphmill.engines.links.pair_features import PairFeatures
from graphmill.graph.pair_facts import WEAK, end_of, is_dated
from graphmill.graph.pair_lists import PairEntries
from graphmill.graph.snapshot import DAY, NEVER
from graphmill.objectives.ranking import list_metrics
from graphmill.runtime.arrays import Array
from graphmill.runtime.kernels.jit import no_alloc_kernel
from graphmill.store.artifacts import Facts

COUNTS = 0, 1, 2, 5, 10, 20, 50, 100, 1000, 10_000
AGES = 0, 1, 7, 30, 90, 365, 1000
"""Each group starts at one of these."""
WORST, SHOWN_ITEMS = 10, 3
_RECALL = f"recall@{MAIN_TOP}"


@no_alloc_kernel
def _note_firsts(lists: PairEntries, firsts: Array) -> None:
    for at in range(len(lists.targets)):
        if not lists.tags[at] & WEAK:
            firsts[lists.targets[at]] = min(firsts[lists.targets[at]], lists.times[at])


def _groups(values: Array, starts: tuple[int, ...]) -> Iterator[tuple[str, Array]]:
    """Yield the title and the members of each group that has any."""
    for start, stop in zip(starts, (*starts[1:], np.inf), strict=True):
        if (members := (values >= start) & (values < stop)).any():
            last = " or more" if stop == np.inf else f" to {stop - 1:,}" * (stop > start + 1)
            yield f"{start:,}{last}", members


def _ages(pair_features: PairFeatures, items: Array) -> Array:
    """Return the whole days or steps since each item's first pair, or -1 if it has had none."""
    shape, firsts = pair_features.shape, np.full(pair_features.shape["targets"], NEVER)
    for _, lists in pair_features.pairs.blocks(pair_features.mask):
        _note_firsts(lists, firsts)
    now = end_of(shape, pair_features.mask)
    return np.where(firsts[items] == NEVER, -1, (now - firsts[items].clip(max=now)) // DAY)


def misses_of(pair_features: PairFeatures, lists: RankedLists) -> dict[str, list[Facts]]:
    """Return the tables by their titles. That of the worst users has numbers in place of ids."""
    metrics, items = list_metrics(lists.hits[0], lists.wanted, MAIN_TOP), lists.wanted_items
    owners = np.repeat(np.arange(len(lists.users)), lists.wanted)
    found = (lists.items[0, owners, :MAIN_TOP] == items[:, None]).any(axis=1)

    def by_item(column: str, groups: list[tuple[str, Array]]) -> list[Facts]:
        return [
            {column: x, "pairs": int(y.sum()), _RECALL: float(found[y].mean())} for x, y in groups
        ]

    counts = pair_features.statistics.activity[items, 0]
    tables: dict[str, list[Facts]] = {
        "By the length of a user's history": [
            {"earlier pairs": title, "users": int(some.sum())}
            | {
                _RECALL: float(metrics["recall"][some].mean()),
                MAIN_METRIC: float(metrics["ndcg"][some].mean()),
            }
            for title, some in _groups(lists.history, COUNTS)
        ],
        "By an item's popularity": by_item("earlier pairs", [*_groups(counts, COUNTS)]),
    }
    if is_dated(pair_features.shape):
        ages, unit = (
            _ages(pair_features, items),
            "steps" if pair_features.shape["steps"] else "days",
        )
        new = [("new", ages < 0)] if (ages < 0).any() else []
        tables["By an item's age"] = by_item(
            f"{unit} since its first pair", [*new, *_groups(ages, AGES)]
        )
    tables[WORST_USERS] = [
        {
            "user": int(lists.users[at]),
            "earlier pairs": int(lists.history[at]),
            "held-out items": int(lists.wanted[at]),
            MAIN_METRIC: float(metrics["ndcg"][at]),
            "missed": items[(owners == at) & ~found][:SHOWN_ITEMS].tolist(),
            "offered": [x for x in lists.items[0, at, :SHOWN_ITEMS].tolist() if x >= 0],
        }
        for at in np.lexsort((-lists.history, -lists.wanted, metrics["ndcg"]))[:WORST]
    ]
    return tables
