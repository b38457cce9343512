"""Says what a stored index records, and when one is worth building. Importing this loads no kernel."""

from typing import TypedDict

INDEXED_FROM = 50_000
"""Below this many vectors, comparing a query with all of them costs little more than using an index."""
ALONE_INDEXED_FROM = 1_000_000
"""For one query at a time, building an index pays only from this many."""
RECALL_TOP = 20


class SearchFacts(TypedDict):
    vectors: int
    lists: int
    probes: int
    """A query reads this many lists. With 0 it reads all, and the search is exact."""
    recall: float
    """This share of the exact top RECALL_TOP was found, for queries that did not set `probes`."""


def describe_search(facts: SearchFacts) -> str:
    if not facts["probes"]:
        return f"all {facts['vectors']:,} vectors are searched, since they form no clusters"
    return (
        f"{facts['probes']:,} of {facts['lists']:,} lists are searched, which finds "
        f"{facts['recall']:.1%} of the exact top {RECALL_TOP}"
    )
