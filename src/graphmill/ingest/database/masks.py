"""Turns what a schema says of when cells were known into the masks that the temporal sampler applies."""

from graphmill.graph.snapshot import DAY
from graphmill.ingest.database.schema import Schema, delay_in, time_forms, times_of
from graphmill.sampling.temporal.facts import Mask

ZONE_LAG = 14 * DAY // 24
"""No zone's clock is further than this from UTC."""


def in_other_zone(schema: Schema, zoned: bool) -> list[str]:
    """List the tables whose times have a zone while the examples' have none, or the reverse."""
    return [name for name in schema if any(f["zoned"] != zoned for f in time_forms(schema, name))]


def _unlisted(schema: Schema, name: str) -> list[str]:
    """List the links whose lists would hold rows of the future.

    A list cannot hide each row until its own date. And a table that has no time, but links to one that has,
    is known to be in the past only when it is reached from there.
    """
    table = schema[name]
    timed = {link for link, to in table["links"].items() if times_of(schema[to["table"]])}
    return [
        link
        for link in table["links"]
        if link in table.get("known_after", ()) or (not times_of(table) and timed - {link})
    ]


def masks_of(schema: Schema, zoned: bool) -> dict[str, Mask]:
    """Return what examples that have times must not see of each table."""
    lagging, masks = in_other_zone(schema, zoned), dict[str, Mask]()
    for name, table in schema.items():
        gates = {}
        for column, gate in table.get("known_after", {}).items():
            delay = delay_in(gate)
            gates[column] = (gate, 0) if delay is None else ("", delay)
        masks[name] = {
            "left_out": table.get("overwritten", []),
            "known_after": gates,
            "unlisted": _unlisted(schema, name),
            "lag": ZONE_LAG if name in lagging else 0,
        }
    return masks
