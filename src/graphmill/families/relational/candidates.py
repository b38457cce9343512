"""Lists the features that a question's trees may try, from the question's own words and the user's files."""

import numpy as np

from graphmill.engines.relational.features.facts import (
    Feature,
    History,
    Step,
    sampled_features,
    with_inputs,
)
from graphmill.engines.relational.features.own_past import (
    OutcomePast,
    Roles,
    add_earlier_labels,
    add_label_file,
    recency_and_frequency,
)
from graphmill.engines.relational.features.planning import YEAR, Planner, Scale
from graphmill.engines.relational.features.series import ONE, Series, ValueNames
from graphmill.graph.snapshot import DAY, Snapshot
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import ExampleFacts
from graphmill.ingest.database.guessing.columns import TablePreview
from graphmill.ingest.database.questions.events import events_of, tables_of
from graphmill.ingest.database.questions.expression import checked
from graphmill.ingest.database.questions.formula import (
    category_codes,
    translate_label,
    translate_outcome,
)
from graphmill.ingest.database.source import milliseconds_in
from graphmill.sampling.temporal.facts import ViewFacts

MOST_FEATURES = 1500
"""Beside those of vectors and of the question's past, no more than this many are tried, nearest first."""
UNITS = 60_000, DAY // 24, DAY, 7 * DAY, 30 * DAY
"""Without a horizon, windows are scaled to the longest of these that fits UNITS_IN_HISTORY times."""
UNITS_IN_HISTORY = 24
_PERIODS = {"month": round(30.44 * DAY), "year": round(365.25 * DAY)}


def _scale(database: Database, snapshot: Snapshot, events: tuple[str, ...]) -> Scale:
    timed = events or [name for name, table in snapshot.tables.items() if table["timed"]]
    extent = max([0, *(snapshot.end - snapshot.span(name)["first"] for name in timed)])
    fitting = max(each for each in UNITS if each * UNITS_IN_HISTORY <= extent or each == UNITS[0])
    unit, resolutions = (
        database.source.options.horizon_ms or fitting,
        {*map(snapshot.resolution, timed)},
    )
    if period := max(_PERIODS.get(each, 0) for each in [*resolutions, ""]):
        return Scale(max(1, round(unit / period)) * period, extent, period // 2)
    return Scale(max(unit, DAY) if resolutions == {"day"} else unit, extent)


def _value_names(database: Database, view: ViewFacts) -> ValueNames:
    """Find the text of the categories' commonest values. A snapshot holds only their hashes."""
    names: ValueNames = {}
    for table, encoder in view["encoders"].items():
        if not encoder["categories"]:
            continue
        preview = TablePreview(table, database.path_of(table), database.source.options.spelling)
        for column, codes in encoder["categories"].items():
            wanted, found = (
                set(np.array(codes, np.uint32).view(np.int32).tolist()) - {0},
                dict[int, str](),
            )
            for _, frame in preview.file.batches([name := str(preview.file.find(column))]):
                values = frame[name].drop_nulls().unique()
                pairs = zip(category_codes(values), values, strict=True)
                found |= {code: str(value).strip()[:60] for code, value in pairs if code in wanted}
                if len(found) == len(wanted):
                    break
            names[table, column] = found
    return names


def _calendar(view: ViewFacts, scale: Scale, examples: ExampleFacts, steps: bool) -> list[str]:
    if steps or not examples["timed"]:
        return []
    parts = ["hour"] if view["calendar"] or scale.unit < DAY else []
    parts += ["weekday"] if view["calendar"] or scale.unit < 7 * DAY else []
    return parts + (["day of the year"] if scale.extent > 3 * YEAR else [])


def candidates_of(
    database: Database,
    snapshot: Snapshot,
    view: ViewFacts,
    examples: ExampleFacts,
    has_labels: bool,
) -> tuple[list[Feature], Roles]:
    """With `has_labels`, the entity's earlier labels are among the features."""
    options, facts, roles = database.source.options, database.record.facts, Roles()
    schema, entity, events = (
        facts["schema"],
        database.source.entity,
        events_of(options, facts["schema"]),
    )
    scale = _scale(database, snapshot, tables_of(events))
    planner = Planner(snapshot, view, scale, _value_names(database, view))
    planner.add_own_row(_calendar(view, scale, examples, facts["steps"]))
    planner.add_histories()
    plain = planner.catalogue.features
    histories = [x for x in planner.histories if x.route in [(Step("list", *y),) for y in events]]

    def size(history: History) -> tuple[int, int]:
        return -len(history.route), snapshot.lists(*history.route[-1][1:]).facts["entries"]

    recency_and_frequency(planner, histories or sorted(planner.histories, key=size)[-1:], roles)
    if options.outcome and histories:
        tables = {name: (schema[name], snapshot.tables[name]) for name in tables_of(events)}
        terms, outcome = translate_outcome(
            checked("--outcome", options.outcome, (*tables,)), tables
        )
        past = OutcomePast(planner, histories, terms)
        past.add(outcome, milliseconds_in(options.delay), options.periods or 1, roles)
    elif options.label:
        sql = checked("--label", options.label, (entity,))
        label = translate_label(sql, entity, schema[entity], snapshot.tables[entity])
        for history in planner.histories if label and planner.cells.readable(entity, label) else ():
            if label and history.route[-1].table == entity:
                title = f"the label of {planner.text(history)}"
                add_earlier_labels(
                    planner, history, Series(title, f"{entity}.(label)", label), roles
                )
    elif has_labels:
        add_label_file(planner, roles)
    for feature in sampled_features(view, vectors_only=True):
        planner.catalogue.add(feature)
    features = planner.catalogue.features
    names = {each.name for each in (*plain[:MOST_FEATURES], *features[len(plain) :])}
    constant = Feature("one", f"{entity}.(count)", History(), ONE)
    return with_inputs(features, names | roles.names) or [constant], roles
