"""All the checks of one export, with each table's rows drawn once."""

from dataclasses import dataclass

from graphmill.graph.snapshot import Snapshot
from graphmill.ingest.database.checking.ending import Ending
from graphmill.ingest.database.checking.health import (
    faults_in,
    purge_in,
    recent_scales,
)
from graphmill.ingest.database.checking.late_cells import mark_late_cells
from graphmill.ingest.database.checking.samples import RowSample
from graphmill.ingest.database.facts import HealthFacts
from graphmill.ingest.database.linking import Segments
from graphmill.ingest.database.schema import Schema, TableSchema, mark_overwritten
from graphmill.ingest.soundness import lacking_in_newest
from graphmill.ingest.times.timeline import Timeline
from graphmill.runtime.progress import Bar


@dataclass(frozen=True)
class Export:
    snapshot: Snapshot
    segments: dict[str, Segments]
    timelines: dict[str, Timeline]
    ending: Ending
    steps: bool


def _is_left_out(table: TableSchema) -> bool:
    return bool(table["links"]) and {*table["links"]} <= {*table.get("overwritten", ())}


def _check_last_days(
    export: Export, name: str, own: TableSchema, rows: RowSample, for_training: bool
) -> list[str]:
    """Return a table's faults. In training, a column that only fills in slowly is left out instead."""
    timeline, end = export.timelines[name], export.ending.complete_until
    faults, slow = faults_in(name, own, rows, timeline, end, export.steps)
    if not for_training:
        return faults + [
            text for column, text in slow.items() if column not in own.get("fixed", ())
        ]
    for column in slow:
        mark_overwritten(own, column, "it fills in slowly as rows grow older")
    if faults:  # on a broken night, values vanish with their rows
        return faults
    for column in lacking_in_newest(timeline, end, rows.times, rows.categories(), rows.numbers()):
        mark_overwritten(own, column, "the newest rows hold other values than older ones ever did")
    return faults


def _purge(export: Export, name: str, rows: RowSample) -> str | None:
    for events, link in export.snapshot.links_into(name):
        if events == export.ending.busiest != name:
            start = int(export.timelines[events].firsts[0])
            if found := purge_in(export.snapshot, events, link, rows, start):
                return found
    return None


def check_export(
    export: Export, schema: Schema, for_training: bool
) -> tuple[list[str], HealthFacts]:
    """Return what looks broken, and what later nights are compared with.

    For training, the columns that were filled in later are also found, and marked in the schema.
    """
    snapshot, ending, faults = export.snapshot, export.ending, dict[str, list[str]]()
    health: HealthFacts = {"ended": ending.ended, "purged": {}, "scales": {}}
    with Bar("check", len(schema)) as bar:
        for name, own in bar.counting(schema.items(), lambda _: 1):
            rows = RowSample(snapshot, name)
            health["scales"] |= {f"{name}.{x}": y for x, y in recent_scales(rows).items()}
            if for_training and snapshot.timed:
                mark_late_cells(snapshot, schema, name, rows, export.segments[name])
                if purge := _purge(export, name, rows):
                    health["purged"][name] = purge
            faults[name] = _check_last_days(export, name, own, rows, for_training)
    if ending.busiest in ending.ended:
        faults[ending.busiest].insert(0, ending.ended[ending.busiest])
    return [x for name in schema if not _is_left_out(schema[name]) for x in faults[name]], health
