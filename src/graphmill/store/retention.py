"""Says which versions and checkpoints clean-up keeps, in a store and in its mirror alike."""

from collections.abc import Callable, Mapping

from graphmill.store.artifacts import Facts

CHECKPOINT_DAYS = 7


def versions_to_keep(
    numbers: Mapping[str, list[int]],
    states: Mapping[str, Facts],
    facts_of: Callable[[str], Facts],
    keep: int | None,
) -> set[str]:
    """Return each model's newest `keep` versions and those that are in use, as name@3.

    Each model has its ascending `numbers`, and its record of promotions in `states`.
    """

    def linked(version: str, fact: str) -> set[str]:
        return {link["model"]} if (link := facts_of(version).get(fact)) else set()

    def relied_on(version: str) -> set[str]:
        """Return the version that supplies one's features, or that learned some of its held-out pairs."""
        return linked(version, "parent" if facts_of(version).get("set_aside") else "features_from")

    kept = set()
    for name, own in numbers.items():
        chosen = {*own[-(keep or len(own)) :], *map(states[name].get, ("version", "best", "sound"))}
        kept |= {f"{name}@{each}" for each in chosen if each}
        # An unchanged job is recognized through the newest version's parent.
        kept |= linked(f"{name}@{own[-1]}", "parent")
    while more := {each for one in kept for each in relied_on(one)} - kept:
        kept |= more
    return kept


def data_among(facts: Facts, is_there: Callable[[str], object]) -> list[str]:
    """Name the artifacts of a version's data or, if some are gone, those that make them again."""
    graph = [*facts.get("graph", {}).values()]
    return graph if all(map(is_there, graph)) else [*facts.get("origins", {}).values()] or graph
