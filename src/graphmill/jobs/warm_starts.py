"""What the families check and say alike when a job continues from an earlier version."""

from collections.abc import Iterable

from graphmill.runtime.progress import note
from graphmill.runtime.settings import flag
from graphmill.store.artifacts import Facts
from graphmill.store.registry import reference
from graphmill.store.version_facts import Version


def changed_option(parent: Version, given: Facts, names: Iterable[str]) -> str | None:
    """Say which of these options of reading differs from the parent's, if any does."""
    for name in names:
        # An older model has no record of a newer option, which it was trained without.
        if parent.facts["given"]["read"].get(name) != given["read"][name]:
            return f"it was trained with another {flag(name)}"
    return None


def note_set_aside(count: int, items: str, parent: Version) -> None:
    if count:
        learned = f"{reference(parent)} learned them"
        note(f"{count:,} validation or test {items} are set aside: {learned}.")
