"""Refuses a question that does not fit the schema or the tables' first rows, before the rest is read."""

from graphmill.ingest.database.cells import open_file
from graphmill.ingest.database.guessing.columns import TablePreview
from graphmill.ingest.database.questions.events import events_of, tables_of
from graphmill.ingest.database.questions.expression import checked
from graphmill.ingest.database.questions.sql_rows import SqlRows
from graphmill.ingest.database.schema import Schema, unit_of
from graphmill.ingest.database.source import DatabaseSource, name_among
from graphmill.ingest.nodes.column_roles import chosen_columns
from graphmill.ingest.times.cutoffs import given_starts
from graphmill.runtime.errors import InputError


def check_entity(source: DatabaseSource, schema: Schema) -> None:
    """Refuse an entity that was not read, or that has no row of its own for a flag to read."""
    options, entity = source.options, source.entity
    if entity not in schema:
        raise InputError(
            f"--entity is {entity}, which has no rows, or is skipped. Name another table."
        )
    if not schema[entity].get("ids_only"):
        return
    if options.label is not None or (options.label_column and "labels" not in source.files):
        raise InputError(
            f"--label and --label-column read the entity's own row, and {entity} is only a column of "
            "ids. Name the label's table with --entity, or ask for an --outcome."
        )
    read = checked("--where", options.where).columns.values() if options.where else ()
    for _, column in (each for each in read if not name_among(each[1], [entity])):
        raise InputError(
            f"--where reads the entity's own row, and {entity} is only a column of ids, so it has no "
            f"{column}. To count only some events, use FILTER (WHERE ...) in --outcome."
        )


def check_before_reading(source: DatabaseSource, schema: Schema) -> None:
    options, entity = source.options, source.options.entity
    has_labels = "labels" in source.files
    if not (entity and (options.outcome or options.label or options.label_column or has_labels)):
        return
    check_entity(source, schema)

    def run_on(flag: str, text: str | None, names: tuple[str, ...]) -> None:
        if text is not None:
            tables = [TablePreview(name, source.tables[name], options.spelling) for name in names]
            SqlRows(checked(flag, text, names), tables)

    run_on("--outcome", options.outcome, tables_of(events_of(options, schema)))
    if entity in source.tables:
        run_on("--label", options.label, (entity,))
        run_on("--where", options.where, (entity,))
    if not options.outcome:
        file = open_file(source.files.get("labels") or source.tables[entity], options.spelling)
        if options.label_column:
            chosen_columns(file, (options.label_column,), "--label-column")
        if options.split_column:
            file.require(options.split_column, "Mend --split-column.")
    for name in [each for each in schema if unit_of(schema[each]) == "moment"][:1]:
        file = open_file(source.tables[name], options.spelling)
        given_starts(options.valid_from, options.test_from, file, steps=False)
