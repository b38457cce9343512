"""Chooses which of a SQL database's tables and views are copied.

A view that only filters, joins or renames other tables has no rows of its own. Read beside them, it
would count their events twice and give their links two targets. So it is read only if it is named.
A view that reads the label is left out unless it is the entity, and a named view may replace its table.
"""

from dataclasses import replace

from graphmill.tables.fetching.sql_tables import SqlTable, View
from graphmill.tables.fetching.wanted import Wanted
from graphmill.tables.table_file import listed


def _label_cells(tables: list[SqlTable], wanted: Wanted) -> set[tuple[str, str]]:
    """Return the entity's label columns with their tables, which for a view are those behind it too."""
    entities = [each for each in tables if each.name.lower() == wanted.entity]
    cells = {(each.name, column) for each in entities for column in each.columns}
    cells |= {cell for each in entities if each.view for cell in each.view.reads}
    return {cell for cell in cells if cell[1].lower() in wanted.label_columns}


def _repeats(view: View, read: dict[str, SqlTable]) -> bool:
    """Return whether all of a view's rows come from tables and views that are read."""
    behind = (read[name] for name in view.sources & read.keys())
    covered = {base for x in behind for base in (x.view.bases if x.view else [x.name])}
    return not view.summarizes and bool(view.bases) and view.bases <= covered


def _in_place_of(view: SqlTable, table: SqlTable, read: dict[str, SqlTable]) -> None:
    """Replace `table` by `view` in `read`. The view takes over the key and links whose columns it has."""
    columns = set(view.columns)
    links = [each for each in table.links if columns >= set(each["columns"])]
    keeps_rows = view.view and len(view.view.bases) == 1 and not view.view.summarizes
    key = table.key if keeps_rows and columns >= set(table.key) else []
    read[view.name] = replace(view, key=view.key or key, links=view.links + links)
    del read[table.name]
    for name, each in read.items():
        links = [
            {**x, "table": view.name} if x["table"] == table.name and columns >= set(x["to"]) else x
            for x in each.links
        ]
        read[name] = replace(each, links=links)


def choose_tables(
    tables: list[SqlTable], wanted: Wanted | None
) -> tuple[list[SqlTable], list[str]]:
    """Return the tables and views to copy, and notes on the others. With no `wanted`, all are copied."""
    if wanted is None:
        return tables, []
    named = {each.name for each in tables if each.name.lower() in wanted.named}
    tables = [replace(each, is_named=each.name in named) for each in tables]
    if wanted.only_named:
        return [each for each in tables if each.is_named], []
    skipped = {each.name for each in tables if each.name.lower() in wanted.skipped}
    labels, read = _label_cells(tables, wanted), dict[str, SqlTable]()
    leaking, repeating, of_skipped = list[str](), list[str](), list[str]()
    # A view has more sources than any view behind it, so those are settled first.
    for table in sorted(tables, key=lambda x: (len(x.view.sources) if x.view else -1, x.name)):
        view = table.view
        if table.name in skipped:
            continue
        if view and view.reads & labels and table.name.lower() != wanted.entity:
            leaking.append(table.name)
        elif view and not table.is_named and view.sources & skipped:
            of_skipped.append(table.name)
        elif view and not table.is_named and _repeats(view, read):
            repeating.append(table.name)
        else:
            read[table.name] = table
    how = "To have one read, give it a section in the schema, or name it with --entity or --events."
    reasons = {
        "These views read the label, and so are not read: {}.": leaking,
        "These draw on a skipped table, and so are not read: {}. " + how: of_skipped,
        "These only repeat rows of tables that are read, and so are not read: {}. "
        + how: repeating,
    }
    notes = [text.format(listed(sorted(names))) for text, names in reasons.items() if names]
    for name in sorted(named):
        if not (name in read and (view := read[name].view)):
            continue
        is_entity = name.lower() == wanted.entity
        stands_in = len(view.bases) == 1 and not view.summarizes and (is_entity or not view.filters)
        for source in sorted(view.sources & read.keys()):
            has_label = is_entity and source in {table for table, _ in labels}
            if has_label or (stands_in and source not in named):
                _in_place_of(read[name], read[source], read)
                notes.append(f"{name} is read in place of {source}, which it draws on.")
    return list(read.values()), notes
