"""Brings the facts that an earlier release stored up to today's format, as an artifact is opened.

Nothing on disk changes. Each step knows only the formats before and after it, and so never changes again.
"""

from typing import Any

_Facts = dict[str, Any]


def _from_format_1(stage: str, facts: _Facts) -> _Facts:
    if stage != "register":
        return facts
    if "read" not in facts:  # knowledge-graph embeddings
        return {"kinds": None} | facts
    # These models of nodes predicted from every edge, whatever its time.
    given = facts["given"] | {"read": facts["given"]["read"] | {"time_column": None}}
    read = facts["read"] | {"extras": {"texts": {}, "edges": [], "weight": None}}
    unknown = {"empty": None, "positive_label": None, "chance": None}
    return unknown | facts | {"given": given, "read": read}


def _from_format_2(stage: str, facts: _Facts) -> _Facts:
    if stage == "rows" and "whole_days" in facts:
        return {"resolution": "day" if facts["whole_days"] else "clock"} | facts
    if stage != "register":
        return facts
    if "read" in facts:  # a model of nodes
        read = {"width": facts["dataset"]["features"]} | facts["read"]
        return {"blend": None} | facts | {"read": read}
    if "database" in facts:
        unknown: _Facts = {"learned_until": None, "faults": [], "proved": {}, "notes": []}
        return {"blend": None} | unknown | facts
    if "ranking" in facts:  # a model of links, whose first ten parts of pairs were for training
        features: list[str] | None = None if facts["content"] else []
        pairs = sum(facts["shape"]["pairs"][:10])
        return {"features": features, "late": [], "ranker_pairs": pairs} | facts
    return facts


_STEPS = _from_format_1, _from_format_2
FORMAT = len(_STEPS) + 1


def upgraded(manifest: _Facts) -> _Facts:
    """Return a manifest's facts as this release would have written them."""
    facts: _Facts = manifest["facts"]
    for step in _STEPS[manifest["format"] - 1 :]:
        facts = step(manifest["stage"], facts)
    return facts
