"""All the checks of one export, with each table's rows drawn once."""

from dataclasses import dataclass

from graphmill.graph.snapshot import Snapshot
from graphmill.ingest.database.checking.ending import Ending
from graphmill.ingest.database.checking.health import (
    faults_in,
    late_values,
    purge_in,
    recent_scales,
)
from graphmill.ingest.database.checking.late_cells import mark_late_cells
from graphmill.ingest.database.checking.samples import RowSample
from graphmill.ingest.database.facts import HealthFacts
from graphmill.ingest.database.linking import Segments
from graphmill.ingest.database.schema import Schema, TableSchema, mark_overwritten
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


def check_export(
    export: Export, schema: Schema, for_training: bool
) -> tuple[list[str], HealthFacts]:
    """Return what looks broken, and what later nights are compared with.

    For training, the columns that were filled in later are also found, and marked in the schema.
    """
    snapshot, ending = export.snapshot, export.ending
    faults = {name: [text] for name, text in ending.ended.items() if name == ending.busiest}
    health: HealthFacts = {"ended": ending.ended, "purged": {}, "scales": {}}
    with Bar("check", len(schema)) as bar:
        for name, own in bar.counting(schema.items(), lambda _: 1):
            rows, timeline = RowSample(snapshot, name), export.timelines[name]
            health["scales"] |= {f"{name}.{x}": y for x, y in recent_scales(rows).items()}
            if for_training and snapshot.timed:
                mark_late_cells(snapshot, schema, name, rows, export.segments[name])
            found, slow = faults_in(name, own, rows, timeline, snapshot.end, export.steps)
            faults[name] = faults.get(name, []) + found
            for column, text in slow.items():
                if for_training:
                    mark_overwritten(own, column, "it fills in slowly as rows grow older")
                elif column not in own.get("fixed", ()):
                    faults[name].append(text)
            for column in (
                late_values(rows, timeline, snapshot.end) if for_training and not found else ()
            ):
                mark_overwritten(
                    own, column, "the newest rows lack a value that older ones always had"
                )
            for events, link in snapshot.links_into(name) if for_training else ():
                if events == ending.busiest != name:
                    start = int(export.timelines[events].firsts[0])
                    if purge := purge_in(snapshot, events, link, rows, start):
                        health["purged"][name] = purge
    return [x for name in schema if not _is_left_out(schema[name]) for x in faults[name]], health
