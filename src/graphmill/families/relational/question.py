"""The first stages of `train relational`: they ingest and check the data, and make the examples."""

from copy import deepcopy
from functools import partial

from graphmill.engines.relational.config import RelationalConfig
from graphmill.families.relational import stages as relational
from graphmill.families.relational.facts import RelationalVersion
from graphmill.families.relational.history import LastNight
from graphmill.families.relational.scoring import as_trained
from graphmill.families.relational.stages import Checked, Question
from graphmill.ingest.database.checking.against_earlier import changes_of_scale
from graphmill.ingest.database.checking.late_filter import refuse_late_filter
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import ExampleFacts
from graphmill.ingest.database.masks import in_other_zone, masks_of
from graphmill.ingest.database.questions.events import events_of, tables_of
from graphmill.ingest.database.schema import (
    Schema,
    hide_in_own_row,
    mark_known_after,
    mark_overwritten,
    notes_on_late,
)
from graphmill.ingest.database.source import DatabaseSource
from graphmill.ingest.database.stage import (
    changed_cells_stage,
    entities_stage,
    kept_cells_stage,
    matches_stage,
)
from graphmill.ingest.database.vectors import with_vectors
from graphmill.jobs.request import Request
from graphmill.jobs.warm_starts import note_set_aside
from graphmill.objectives.facts import Labelled
from graphmill.runtime.progress import note_each
from graphmill.sampling.temporal.facts import read_too_early
from graphmill.store.registry import reference
from graphmill.tasks import release
from graphmill.tasks.named_tasks import run_stage
from graphmill.tasks.stage_task import Job
from graphmill.tasks.text import embedding

_GIVES_LABEL = "alone it nearly gives the label of its own row"


def _faults(database: Database, last: LastNight | None) -> list[str]:
    """List the database's own faults, those of the outcome's tables, and the changes since the last run."""
    facts, options = database.record.facts, database.source.options
    health, found = facts["health"], list(facts["faults"])
    if options.outcome:
        ended = map(health["ended"].get, tables_of(events_of(options, facts["schema"])))
        found += filter(None, [*ended, health["purged"].get(database.source.entity)])
    if last:
        found += changes_of_scale(last.version.facts["database"], facts, reference(last.version))
    return list(dict.fromkeys(found))


def _check(job: Job, database: Database, last: LastNight | None) -> Checked:
    """Compare the data with the last run's. A column that was once seen to be overwritten stays marked."""
    faults, cells = _faults(database, last), run_stage(job, kept_cells_stage(database), database)
    proved = deepcopy(last.version.facts["proved"]) if last else {}
    if last and last.cells and not faults and database.snapshot.timed:
        changes = run_stage(job, changed_cells_stage(database, last.cells, cells)).facts["changed"]
        for table, columns in changes.items():
            for column, count in columns.items():
                reason = f"{count:,} of its cells changed after {reference(last.version)} read them"
                proved.setdefault(table, {}).setdefault(column, reason)
    return Checked(faults, cells, proved)


def _with_findings(
    database: Database, checked: Checked, giveaways: list[str], asked: ExampleFacts
) -> Schema:
    schema = deepcopy(database.record.facts["schema"])
    for name, table in schema.items():
        for column, reason in checked.proved.get(name, {}).items():
            if column in table["kinds"] or column in table["links"]:
                mark_overwritten(table, column, reason)
    entity = schema[database.source.entity]
    for column in asked["label_inputs"]:
        hide_in_own_row(entity, column, asked["own_time"])
    for column in giveaways:
        if asked["own_time"]:
            mark_known_after(entity, column, "0s", _GIVES_LABEL)
        else:
            mark_overwritten(entity, column, _GIVES_LABEL)
    return schema


def read_question(
    request: Request[DatabaseSource, RelationalConfig], parent: RelationalVersion | None
) -> Question:
    job, source = request.job, request.source
    source = as_trained(parent, source, labelled=True) if parent else source
    record = request.ingested.get(parent.key) if parent else None
    database = Database.of(job.store, source, record or relational.ingest(job, source))
    read, ids = database.record.facts, run_stage(job, entities_stage(database), database)
    last = LastNight.of(job.store, request.name, read["files"])
    checked = _check(job, database, last)
    learned_until = last.learned_until(source.options) if last else None
    matches = run_stage(job, matches_stage(database), database) if source.options.where else None
    examples = relational.examples(job, database, ids, learned_until, matches, None)
    asked, labelled = examples.facts, Labelled({}).with_parts(job.store, examples.facts["parts"])

    giveaways = []  # an outcome comes from the events, against which every column has been tested
    if not source.options.outcome:
        giveaways = relational.giveaways(job, database, examples, labelled).facts["columns"]
    schema = _with_findings(database, checked, giveaways, asked)
    if matches:
        refuse_late_filter(database, schema[source.entity], matches.facts["columns"], asked)
    masks = masks_of(schema, asked["zoned"])
    notes = [*asked["notes"], *(x for x in notes_on_late(schema) if x not in read["notes"])]
    if not asked["timed"]:  # each example is at the time of the export, so it may see any cell
        for name, mask in masks.items():
            own = [*asked["label_inputs"], *giveaways] if name == source.entity else []
            mask["left_out"] = [each for each in mask["left_out"] if each in own]
            mask["unlisted"], mask["lag"] = [], 0
    elif lagging := in_other_zone(schema, asked["zoned"]):
        notes.append(
            f"The examples' times have {'a zone' if asked['zoned'] else 'no zone'}, unlike those of "
            f"{' and '.join(lagging)}. So those rows are seen 14 hours late, which no zone can make too "
            "early. Write all times alike to have them seen at once."
        )
    note_each(notes)

    if parent:
        aside = release.set_aside(job, labelled, parent).facts
        if aside["set_aside"]:
            labelled = labelled.with_parts(job.store, aside["parts"])
        note_set_aside(aside["set_aside"], "examples", parent)
    embed = embedding(job, request.given.workers)
    snapshot = with_vectors(job.store, database, asked["hidden"], embed, partial(run_stage, job))
    return Question(
        database, ids, matches, examples, labelled, snapshot, checked, schema, masks, notes
    )


def unfit_parent(parent: RelationalVersion, question: Question) -> str | None:
    """Say why the data, now that it is read, rules out continuing from a version."""
    if leaks := read_too_early(parent.facts["view"], question.masks):
        return f"it reads {', '.join(leaks)}, which came later than the examples"
    learned, held_out = parent.facts["learned_until"], question.examples.facts["held_out_from"]
    if learned is not None and held_out is not None and learned > held_out:
        return "it learned from windows that are now held out"
    return None
