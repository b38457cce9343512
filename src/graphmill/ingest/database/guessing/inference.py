"""Makes a whole schema from the user's schema file, and from guesses for all that it leaves out."""

from graphlib import CycleError, TopologicalSorter
from itertools import chain
from typing import Any

from graphmill.ingest.columns.kinds import vector_width
from graphmill.ingest.database.guessing.columns import TablePreview
from graphmill.ingest.database.guessing.given_late import add_given_late
from graphmill.ingest.database.guessing.id_columns import (
    columns_named,
    shared_id_columns,
    with_twins,
)
from graphmill.ingest.database.guessing.link_guesses import (
    guess_composite_key,
    guess_key,
    guess_links,
    lie_among,
)
from graphmill.ingest.database.guessing.times import (
    Candidate,
    best_time,
    candidates_in,
    follows_its_events,
    holds_periods,
    refuse_unread_times,
    time_form,
)
from graphmill.ingest.database.names import is_named_as_period, time_rank
from graphmill.ingest.database.schema import (
    Reasons,
    Schema,
    TableSchema,
    id_tables,
    links_into,
    read_given,
    times_of,
)
from graphmill.ingest.database.source import DatabaseSource, find_name
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.ingest.text.ngrams import hashed_width
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.tables.fetching.catalogue import read_catalogue
from graphmill.tables.table_file import listed


def in_time_order(schema: Schema) -> list[str]:
    """List the tables so that each follows those that it takes its time from."""
    needs = {
        name: [table["links"][link]["table"] for link in table["through"]]
        for name, table in schema.items()
    }
    return list(TopologicalSorter(needs).static_order())


def _bare_table() -> TableSchema:
    return TableSchema(key=[], links={}, time=None, through={}, kinds={}, widths={}, ignore=[])


class _SchemaBuilder:
    """Fills in `schema`: first the keys, then the links, the times and the kinds, as each needs the last."""

    def __init__(self, source: DatabaseSource, budget: Budget | None) -> None:
        self._path = path = source.files.get("schema")
        self._given: dict[str, dict[str, Any]] = {name: {} for name in source.tables}
        of_ids = []
        for name, given in (read_given(path) if path else {}).items():
            if given.pop("ids_only", False):
                if given or name in source.tables:
                    raise InputError(
                        f"{path}: [tables.{name}] has ids_only, so it can have no file and no other entry."
                    )
                of_ids.append(name)
            elif not (given.get("skip") and name not in source.tables):
                self._given[find_name(name, source.tables, f"{path} has a section for")] = given
        self._tables = {
            name: TablePreview(name, file, source.options.spelling)
            for name, file in source.tables.items()
            if not self._given[name].get("skip")
        }
        # Guessing at thousands of columns takes a while, so this check comes first.
        if budget and self._tables:
            widest = max(self._tables.values(), key=lambda each: each.file.reader_bytes())
            needed = widest.file.reader_bytes() + STREAM_BYTES + LEAST_BLOCK
            budget.require(needed, f"the {len(widest.columns):,} columns of {widest.name}")
        self.notes: list[str] = []
        catalogue = read_catalogue(source.folder)
        self._declared = catalogue["tables"] if catalogue else {}
        for table in list(self._tables.values()):
            self._skip_if_useless(table)
        if not self._tables:
            raise InputError(f"{source.folder} has no table to read. {' '.join(self.notes)}")
        self.reasons: Reasons = {name: {} for name in self._tables}
        self.schema: Schema = {name: _bare_table() for name in self._tables}
        for name in of_ids:
            self._add_id_table(name)
        for step in (self._ignore, self._key, self._composite_key, self._links):
            for table in self._tables.values():
                step(table, self.schema[table.name], self._given[table.name])
        self._id_tables(source)
        self._own_times()
        self._times_through_links()
        for table in self._tables.values():
            self._kinds(table, self.schema[table.name], self._given[table.name])
            add_given_late(table, self.schema[table.name], self._given[table.name], path)
            self.notes += table.notes

    def _skip_if_useless(self, table: TablePreview) -> None:
        """Drop a table that is empty, or that holds another question's labels, which would leak."""
        has_labels = all(map(table.file.find, ("time", "label")))
        has_labels &= len(table.columns) - bool(table.file.find("split")) == 3
        has_labels &= not (self._given[table.name] or table.file.find("id"))
        if not len(table.sample):
            self.notes.append(f"Table {table.name} has no rows, and is not read.")
        elif has_labels and len(self._tables) > 1:
            self.notes.append(
                f"{table.file.path.name} looks like a file of labels, and is not read as a table. To "
                f"have it read, name its time under [tables.{table.name}] in the schema."
            )
        else:
            return
        del self._tables[table.name]

    def _columns(self, table: TablePreview, names: list[str], entry: str) -> list[str]:
        remedy = f"Mend {entry} in [tables.{table.name}] of {self._path}."
        return [table.file.require(name.strip(), remedy) for name in names]

    def _ignore(self, table: TablePreview, schema: TableSchema, given: dict[str, Any]) -> None:
        schema["ignore"] = self._columns(table, given.get("ignore", []), "ignore")

    def _key(self, table: TablePreview, schema: TableSchema, given: dict[str, Any]) -> None:
        if "key" in given:
            schema["key"] = self._columns(table, given["key"], "key")
        elif table.name in self._declared and (key := self._declared[table.name]["key"]):
            schema["key"], self.reasons[table.name]["key"] = key, "the database's primary key"
        else:
            schema["key"], self.reasons[table.name]["key"] = guess_key(table, self._tables)

    def _composite_key(
        self, table: TablePreview, schema: TableSchema, given: dict[str, Any]
    ) -> None:
        if not (schema["key"] or "key" in given):
            keyed = [{*self.schema[name]["key"]} for name in self._tables]
            key = guess_composite_key(table, self._tables)
            if key and {*key} not in keyed:
                schema["key"] = key
                self.reasons[table.name]["key"] = "together unique, and another table has them"

    def _given_link(self, table: TablePreview, columns: list[str], named: str) -> str:
        where = f"{self._path}: in [tables.{table.name}], {','.join(columns)} links to"
        target = find_name(named, self.schema, where)
        key = self.schema[target]["key"]
        if len(key) != len(columns):
            has = f"whose key is {listed(key)}" if key else "which has no key"
            raise InputError(
                f"{where} {target}, {has}. Give [tables.{target}] a key of {len(columns)} "
                f'column{"s" if len(columns) > 1 else ""}, or write a link of several as "a,b".'
            )
        return target

    def _foreign_keys(self, table: TablePreview) -> dict[tuple[str, ...], tuple[str, str]]:
        """Return the links that the database declares, each with its table and why it is one."""
        links = {}
        for link in self._declared[table.name]["links"] if table.name in self._declared else ():
            target = link["table"]
            key = self.schema[target]["key"] if target in self.schema else None
            sources = dict(zip(map(str.lower, link["to"]), link["columns"], strict=False))
            if key and sources.keys() == set(map(str.lower, key)):
                columns = tuple(self._columns(table, [sources[to.lower()] for to in key], "links"))
                if not {*columns} & {*self.schema[table.name]["ignore"]}:
                    links[columns] = target, "a foreign key in the database"
            elif key is not None:
                self.notes.append(
                    f"The foreign key {table.name}.{','.join(link['columns'])} does not lead to the key "
                    f"of {target}, so it is not followed. To follow it, set that key in the schema."
                )
        return links

    def _links(self, table: TablePreview, schema: TableSchema, given: dict[str, Any]) -> None:
        """Set a table's links: those of the schema file, then the declared and the guessed ones."""
        why, settled = self.reasons[table.name], {*schema["ignore"]}
        settled |= {*self._columns(table, list(given.get("kinds", {})), "kinds")}
        for name, target in given.get("links", {}).items():
            names = [name] if table.file.find(name) else name.split(",")
            columns = self._columns(table, names, "links")
            link = ",".join(columns)
            settled |= {link}
            if target is False or {*columns} & {*schema["ignore"]}:
                why[f"unlinked {link}"] = ""
            else:
                target = self._given_link(table, columns, target)
                schema["links"][link] = {"columns": columns, "table": target}
        keys = {name: self.schema[name]["key"] for name in self._tables}
        declared = self._foreign_keys(table)
        free = [name for name in table.columns if name not in settled and (name,) not in declared]
        links, doubtful = guess_links(table, free, self._tables, keys)
        # Declared links take the places that guessed ones would, so that both give one model.
        for parts, (target, reason) in sorted(
            (links | declared).items(),
            key=lambda link: table.columns.index(link[0][0]) if len(link[0]) == 1 else -1,
        ):
            link = ",".join(parts)
            if link not in settled:
                schema["links"][link] = {"columns": list(parts), "table": target}
                why[f"link {link}"] = reason
        for column, targets in doubtful.items():
            self.notes.append(
                f"{table.name}.{column} could link to {' or '.join(targets)}, so it links to neither. "
                "Name its table in the schema."
            )

    def _add_id_table(self, name: str) -> None:
        self.schema[name] = _bare_table() | {"key": [name], "ids_only": True}
        self.reasons[name], self._given[name] = {}, {"time": []}

    def _link_to_ids(self, table: str, columns: list[str], target: str) -> None:
        if target not in self.schema:
            self._add_id_table(target)
        for column in columns:
            self.schema[table]["links"][column] = {"columns": [column], "table": target}
            self.reasons[table][f"link {column}"] = "ids that have no table of their own"
        if len(columns) > 1:
            self.notes.append(
                f"In {table}, {' and '.join(columns)} hold the same kind of id, which is called {target}."
            )

    def _free_columns(self, name: str) -> list[str]:
        """List the columns that have no role yet, and of which the schema file says nothing."""
        table, schema, given = self._tables[name], self.schema[name], self._given[name]
        named = [*given.get("kinds", ()), *given.get("links", ()), *given.get("time", ())]
        taken = {*schema["key"], *schema["links"], *schema["ignore"], *map(table.file.find, named)}
        return [column for column in table.columns if column not in taken]

    def _table_of_ids(self, name: str, column: str) -> str | None:
        """Return the table that a column links to, unless that has a row for only some of its ids."""
        if not (link := self.schema[name]["links"].get(column)):
            return None
        target, key = self._tables.get(link["table"]), self.schema[link["table"]]["key"]
        is_whole = not target or lie_among(self._tables[name], [column], target, key)
        return link["table"] if is_whole else None

    def _entity_of_column(self, entity: str) -> None:
        """Make a table of the ids in the columns called `entity`, unless those have a table already."""
        columns, targets = columns_named(entity, self._tables), set[str | None]()
        for name, column in columns.items():
            if self.schema[name]["key"] != [column] or column in self.schema[name]["links"]:
                targets.add(self._table_of_ids(name, column))
            elif links_into(self.schema, name) or len(columns) == 1:
                targets.add(name)
        if len(targets) == 1 and None not in targets:
            target = targets.pop()
            raise InputError(
                f"--entity is {entity!r}, whose ids are those of the table {target}. Pass --entity {target}."
            )
        for name, column in columns.items():
            twins = with_twins(self._tables[name], column, self._free_columns(name))
            self._link_to_ids(name, twins, entity)

    def _id_tables(self, source: DatabaseSource) -> None:
        """Give a table to the column that `--entity` names, and to the ids that a flat table's rows share."""
        entity = source.options.entity or next(iter(self._tables))
        wants_ids = source.wants_id_tables and (source.options.entity or len(self._tables) == 1)
        is_column = entity not in self.schema and entity not in source.tables
        if is_column or wants_ids:
            for name, table in self._tables.items():  # lines that share an order_id have no key
                key, is_given = self.schema[name]["key"], "key" in self._given[name]
                if key and not (is_given or links_into(self.schema, name) or table.is_unique(key)):
                    self.schema[name]["key"] = []
                    self.reasons[name]["key"] = f"{listed(key)} is repeated"
        if is_column:
            self._entity_of_column(entity)
        holder = next(iter(self._tables)) if is_column and len(self._tables) == 1 else entity
        if (wants_ids or holder != entity) and holder in self._tables:
            table = self._tables[holder]
            label = table.file.find(source.options.label_column or "")
            free = [column for column in self._free_columns(holder) if column != label]
            for columns in shared_id_columns(table, free):
                if columns[0] not in self.schema:
                    self._link_to_ids(holder, columns, columns[0])
        for name in (each for each in id_tables(self.schema) if not links_into(self.schema, each)):
            raise InputError(
                f"{self._path}: [tables.{name}] has ids_only, but no column links to it. Add a link."
            )

    def _time_candidates(self, table: TablePreview, steps: bool) -> list[Candidate]:
        schema, given = self.schema[table.name], self._given[table.name]
        taken = {*schema["ignore"], *schema["links"], *given.get("kinds", {})}
        late = *given.get("overwritten", ()), *given.get("known_after", ())
        taken |= set(map(table.file.find, late))
        columns = [each for each in table.columns if each not in taken]
        worst_rank = 3 if schema["links"] else 2
        return candidates_in(table, columns, 0 if steps else worst_rank, steps)

    def _dated_candidates(
        self, tables: list[TablePreview], dated: bool
    ) -> dict[str, list[Candidate]]:
        """Find the candidates among dates. Beside finer times, a film's year does not date its row."""
        found = {each.name: self._time_candidates(each, False) for each in tables}
        if dated or any(not each.is_period for each in chain(*found.values())):
            for name in found.keys() & chain(*map(self._targets, self.schema)):
                found[name] = [each for each in found[name] if not is_named_as_period(each.column)]
        return found

    def _own_times(self) -> None:
        """Choose each table's own time. Counted steps are times only where no table has dates."""
        open_tables, dated = [], False
        for name, table in self._tables.items():
            given = self._given[name].get("time")
            if given is None:
                open_tables.append(table)
            elif len(given) == 1 and ("." not in given[0] or table.file.find(given[0])):
                self.schema[name]["time"] = column = self._columns(table, given, "time")[0]
                dated |= table.times_in(column) == "date" or holds_periods(table, column)
        found = self._dated_candidates(open_tables, dated)
        if not (dated or any(found.values())):
            found = {each.name: self._time_candidates(each, True) for each in open_tables}
        for name, candidates in found.items():
            table, schema, why = self._tables[name], self.schema[name], self.reasons[name]
            if candidates:
                schema["time"], why["time"] = best_time(table, candidates)
                continue
            taken = {*schema["ignore"], *schema["key"], *self._given[name].get("kinds", {})}
            refuse_unread_times(table, [each for each in table.columns if each not in taken])
            why["time"] = "no column holds one, so every example sees these rows"
        for name in found:
            guess = self.schema[name]["time"]
            is_unnamed = guess and time_rank(guess, name) in (2, 3)
            if is_unnamed and follows_its_events(name, self._tables, self.schema):
                self.schema[name]["time"] = None
                self.reasons[name]["time"] = f"{guess} comes after the rows that link here"
        for name, schema in self.schema.items():
            if schema["time"] and (form := time_form(self._tables[name], schema["time"])):
                schema["time_form"] = form

    def _given_through(self, table: TablePreview, path: str) -> tuple[str, str]:
        links = self.schema[table.name]["links"]
        for link in links:
            if path.lower().startswith(f"{link.lower()}."):
                return link, path[len(link) + 1 :]
        raise InputError(
            f"{self._path}: in [tables.{table.name}], the time {path!r} is neither a column nor "
            f"LINK.COLUMN. Its links are {listed(list(links)) or 'none'}."
        )

    def _times_through_links(self) -> None:
        """Date each table that has no time of its own by the rows that it links to."""
        for name, table in self._tables.items():
            if not self.schema[name]["time"]:
                for path in self._given[name].get("time", []):
                    link, column = self._given_through(table, path)
                    self.schema[name]["through"][link] = column
        undecided = (name for name in self.schema if "time" not in self._given[name])
        waiting = [name for name in undecided if not self.schema[name]["time"]]
        while ready := [name for name in waiting if self._timed_links(name)]:
            # A table waits for those of its targets that may yet get a time.
            unblocked = (name for name in ready if not self._targets(name) & {*ready} - {name})
            name = next(unblocked, ready[0])
            self.schema[name]["through"] = self._timed_links(name)
            self.reasons[name]["time"] = "it has none of its own, and links to a table that has one"
            waiting.remove(name)
        try:
            in_time_order(self.schema)
        except CycleError as error:
            raise InputError(
                f"{self._path}: these tables take their times from each other: "
                f"{', '.join(error.args[1][1:])}. Give one of them a time of its own."
            ) from None
        for name, schema in self.schema.items():
            for link, column in schema["through"].items():
                self._check_reached(name, link, column)
            if schema["through"] and "time" not in self._given[name]:
                self.notes.append(
                    f"Table {name} has no time of its own, but links to one that has. Its rows are "
                    f"dated by {' and '.join(times_of(schema))}. If they came later than that, say so "
                    "with `time` in the schema."
                )

    def _targets(self, name: str) -> set[str]:
        return {link["table"] for link in self.schema[name]["links"].values()}

    def _timed_links(self, name: str) -> dict[str, str]:
        """Return each of a table's links that leads to a table with a time, and that time."""
        links = self.schema[name]["links"]
        times = {link: times_of(self.schema[links[link]["table"]]) for link in links}
        return {link: found[0] for link, found in times.items() if found}

    def _check_reached(self, name: str, link: str, column: str) -> None:
        """Check that a time taken through a link is its target's time, or make it one of its dates."""
        target = self.schema[name]["links"][link]["table"]
        schema = self.schema[target]
        if column not in times_of(schema):
            remedy = f"Mend time in [tables.{name}] of {self._path}."
            found = self._tables[target].file.require(column, remedy)
            self.schema[name]["through"][link] = found
            if found != schema["time"]:
                schema["kinds"][found] = "date"

    def _kinds(self, table: TablePreview, schema: TableSchema, given: dict[str, Any]) -> None:
        kinds = given.get("kinds", {})
        named = dict(zip(self._columns(table, list(kinds), "kinds"), kinds.values(), strict=True))
        named = {name: kind for name, kind in named.items() if name not in schema["ignore"]}
        named, schema["kinds"] = named | schema["kinds"], {}
        linked = [column for link in schema["links"].values() for column in link["columns"]]
        taken = {*schema["key"], *linked, schema["time"], *schema["ignore"]}
        for column in (each for each in table.columns if each in named or each not in taken):
            kind, why = (named[column], "") if column in named else table.kind(column)
            self.reasons[table.name][f"column {column}"] = why
            if kind is None:
                schema["ignore"].append(column)
                continue
            schema["kinds"][column] = kind
            if kind == "text":
                rows = table.file.rows_estimate()
                schema["widths"][column] = hashed_width(table.cells(column), rows)
            elif kind == "vector":
                schema["widths"][column] = max(1, vector_width(table.cells(column)))


def infer_schema(
    source: DatabaseSource, budget: Budget | None = None
) -> tuple[Schema, Reasons, list[str]]:
    """Return the schema, the reason for each guess, and notes on the guesses that could do harm."""
    builder = _SchemaBuilder(source, budget)
    return builder.schema, builder.reasons, builder.notes
