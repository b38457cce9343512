"""Names each feature of a model of nodes after the user's columns, and profiles them for the drift report."""

from graphmill.families.nodes.facts import InputFacts
from graphmill.ingest.columns.encoders import width_of
from graphmill.ingest.columns.structure_features import ENCODER as STRUCTURE
from graphmill.ingest.facts import ColumnEncoder
from graphmill.runtime.arrays import Array, Rows

MOST_PROFILED = 200


def _names(encoder: ColumnEncoder) -> list[str]:
    """Name each feature of an encoder. Flags of categories and of empty cells get their column's name."""
    kind, width, columns = encoder["kind"], encoder["width"], encoder["columns"]
    if kind == "structure":
        return ["degree", "neighbors' degrees", *["place in the graph"] * (width - 2)]
    if kind == "category":
        return columns * width
    name = columns[0] if columns else "features"
    own = columns if kind == "numbers" else encoder.get("names")
    own = own or [f"{name}[{at}]" for at in range(width)]
    return [*own, *(own[at] if kind == "numbers" else name for at in encoder.get("missing", ()))]


def _own_encoders(facts: InputFacts) -> list[ColumnEncoder]:
    read = facts["read"]
    return [] if read["extras"]["texts"] and read["encoders"] == [STRUCTURE] else read["encoders"]


def feature_names(facts: InputFacts, width: int) -> list[str]:
    """Name each of a model's `width` features, in the order in which ingest and its extras lay them."""
    read, names = facts["read"], [x for each in _own_encoders(facts) for x in _names(each)]
    texts, is_weighted = read["extras"]["texts"], bool(read["extras"]["weight"])
    edges = [f"edges' {name}" for each in read["extras"]["edges"] for name in _names(each)]
    # A sentence encoder gives each text its own width, which is whatever is left over.
    left = (read["width"] - len(edges)) // (2 if is_weighted else 1) - len(names)
    for name, ngrams in texts.items():
        names += [name] * (ngrams if left == sum(texts.values()) else left // len(texts))
    names += edges + (names if is_weighted else [])
    other = facts["features_from"]
    return names[:width] + [f"embedding in {other and other['model']}"] * (width - len(names))


def named_columns(facts: InputFacts, rows: Rows) -> dict[str, Array]:
    """Return each number and each category's flag in the user's own units, from some encoded rows."""
    found, at = dict[str, Array](), 0
    for encoder in _own_encoders(facts):
        own, at = rows[:, at : at + encoder["width"]].astype(float), at + width_of([encoder])
        own = own * (encoder.get("scale") or 1) + (encoder.get("center") or 0)
        names = {
            "numbers": encoder["columns"],
            "category": [f"{encoder['columns'][0]} = {x}" for x in encoder.get("values", ())],
        }.get(encoder["kind"], [])
        for name, column in zip(names[: MOST_PROFILED - len(found)], own.T, strict=False):
            if name not in encoder.get("dates", ()):
                found[name] = column
    return found


def profile(facts: InputFacts, rows: Rows) -> dict[str, list[float]]:
    """Return the mean and the spread of each of the `named_columns`."""
    return {x: [float(y.mean()), float(y.std())] for x, y in named_columns(facts, rows).items()}
