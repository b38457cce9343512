"""The columns of a node table that earlier versions show to be late, and the versions that read one."""

from fnmatch import fnmatchcase

from graphmill.families.nodes.facts import NodeVersion
from graphmill.families.nodes.model import NodeModel
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.facts import ColumnEncoder
from graphmill.ingest.source import ReadOptions
from graphmill.store.promotion_state import read_promotion_state
from graphmill.store.registry import open_version, reference
from graphmill.store.store import Store


def _columns(encoders: list[ColumnEncoder]) -> list[str]:
    return [name for each in encoders for name in each["columns"]]


def _is_named(column: str, names: tuple[str, ...] | None) -> bool:
    patterns = [each.strip() for name in names or () for each in (name, *name.split(","))]
    return any(column.lower() == x.lower() or fnmatchcase(column, x) for x in patterns)


def _overwritten_since(store: Store, version: NodeVersion, dataset: Dataset) -> dict[str, str]:
    name, cells = version.facts.get("cells"), dataset.parts.get("cells")
    if not (name and cells and name != cells.path.name and (earlier := store.find(name))):
        return {}
    from graphmill.ingest.nodes.late_columns import overwritten_between
    from graphmill.ingest.nodes.row_sample import NODE_SAMPLE, HashedSample

    then, now = (HashedSample.load(each / NODE_SAMPLE) for each in (earlier, cells))
    changed = overwritten_between(then, now)
    return dict.fromkeys(changed, f"its cells have changed since {reference(version)} read them")


def late_by_earlier_nights(
    store: Store, name: str, options: ReadOptions, dataset: Dataset
) -> dict[str, str]:
    """Return the dataset's features that the current version left out, or that have changed since."""
    number = read_promotion_state(store, name).version
    current = open_version(store, name, number) if number else None
    if not (current and NodeModel.owns(current)):
        return {}
    given = current.facts["given"]["read"]
    if any(given.get(each) != getattr(options, each) for each in ("label_column", "time_column")):
        return {}
    known = _overwritten_since(store, current, dataset) | current.facts.get("late", {})
    used = [x for x in _columns(dataset.record.facts["encoders"]) if x in known]
    return {x: known[x] for x in used if not _is_named(x, options.fixed_columns)}


def leak_read_by(version: NodeVersion, late: dict[str, str]) -> str | None:
    """Say which of the `late` columns a version reads, if any."""
    for name in _columns(version.facts["read"]["encoders"]):
        if name in late:
            return f"it reads the column {name!r}, which is left out now: {late[name]}"
    return None


def leaking_rivals(version: NodeVersion, rivals: list[NodeVersion]) -> dict[str, str]:
    """Return the rivals that read a column which `version` does without, each with that column."""
    facts, leaking = version.facts, {}
    ignored, own = facts["given"]["read"].get("ignore_columns"), _columns(facts["read"]["encoders"])
    late = list(facts.get("late", {}))
    if time := facts["read"].get("time"):
        late.append(time["column"])
    for rival in rivals:
        theirs = [x for x in _columns(rival.facts["read"]["encoders"]) if x not in own]
        if read := [x for x in theirs if x in late or _is_named(x, ignored)]:
            leaking[reference(rival)] = ", ".join(read)
    return leaking
