"""Runs all the checks of one export on a sample of each table, and marks late columns in the schema."""

from dataclasses import dataclass

from graphmill.graph.snapshot import Snapshot
from graphmill.ingest.database.checking.ending import Ending
from graphmill.ingest.database.checking.health import faults_in, purge_in, recent_scales
from graphmill.ingest.database.checking.late_cells import LateCellSearch
from graphmill.ingest.database.checking.samples import RecordSample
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
    export: Export, name: str, table: TableSchema, rows: RecordSample, for_training: bool
) -> list[str]:
    """Return a table's faults. In training, a column that only fills in slowly is left out instead."""
    timeline, end = export.timelines[name], export.ending.complete_until
    faults, slow = faults_in(name, table, rows, timeline, end, export.steps)
    if not for_training:
        fixed = table.get("fixed", ())
        return faults + [text for column, text in slow.items() if column not in fixed]
    for column in slow:
        mark_overwritten(table, column, "it fills in slowly as rows grow older")
    if faults:  # on a broken night, values vanish with their rows
        return faults
    for column in lacking_in_newest(timeline, end, rows.times, rows.categories(), rows.numbers()):
        reason = "the newest rows hold other values than older ones ever did"
        mark_overwritten(table, column, reason)
    return faults


def _purge(export: Export, name: str, rows: RecordSample) -> str | None:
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
    snapshot, ending = export.snapshot, export.ending
    faults: dict[str, list[str]] = {}
    health: HealthFacts = {"ended": ending.ended, "purged": {}, "scales": {}}
    with Bar("check", len(schema)) as bar:
        for name in bar.counting(schema, lambda _: 1):
            rows = RecordSample(snapshot, name)
            health["scales"] |= recent_scales(name, rows)
            if for_training and snapshot.timed:
                LateCellSearch(snapshot, schema).mark(name, rows, export.segments[name])
                if purge := _purge(export, name, rows):
                    health["purged"][name] = purge
            faults[name] = _check_last_days(export, name, schema[name], rows, for_training)
    if ending.busiest in ending.ended:
        faults[ending.busiest].insert(0, ending.ended[ending.busiest])
    used = (name for name in schema if not _is_left_out(schema[name]))
    return [fault for name in used for fault in faults[name]], health
