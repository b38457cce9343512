"""Making a whole schema from what a schema file says, and from guesses for all that it leaves out."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from graphmill.ingest.columns.kinds import vector_width
from graphmill.ingest.database.guessing.columns import Table
from graphmill.ingest.database.guessing.given_late import add_given_late
from graphmill.ingest.database.guessing.link_guesses import (
    guess_composite_key,
    guess_key,
    guess_links,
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
    read_given,
    times_of,
)
from graphmill.ingest.database.source import DatabaseSource, find_name
from graphmill.ingest.text.ngrams import hashed_width
from graphmill.runtime.errors import InputError
from graphmill.tables.fetching.catalogue import read_catalogue
from graphmill.tables.table_file import listed


def in_time_order(schema: Schema) -> list[str]:
    """List the tables so that each follows those that it takes its time from."""
    needs = {
        name: [table["links"][link]["table"] for link in table["through"]]
        for name, table in schema.items()
    }
    return list(TopologicalSorter(needs).static_order())


class _Inference:
    def __init__(self, source: DatabaseSource) -> None:
        self._path = path = source.files.get("schema")
        self._given: dict[str, dict[str, Any]] = {name: {} for name in source.tables}
        for name, given in (read_given(path) if path else {}).items():
            if not (given.get("skip") and name not in source.tables):
                self._given[find_name(name, source.tables, f"{path} has a section for")] = given
        self._tables = {
            name: Table(name, file, source.options.spelling)
            for name, file in source.tables.items()
            if not self._given[name].get("skip")
        }
        self.notes: list[str] = []
        self._declared = found["tables"] if (found := read_catalogue(source.folder)) else {}
        for table in list(self._tables.values()):
            self._skip_if_useless(table)
        if not self._tables:
            raise InputError(f"{source.folder} has no table to read. {' '.join(self.notes)}")
        self.reasons: Reasons = {name: {} for name in self._tables}
        self.schema: Schema = {
            name: TableSchema(
                key=[], links={}, time=None, through={}, kinds={}, widths={}, ignore=[]
            )
            for name in self._tables
        }
        for step in (self._ignore, self._key, self._composite_key, self._links):
            for table in self._tables.values():
                step(table, self.schema[table.name], self._given[table.name])
        self._own_times()
        self._times_through_links()
        for table in self._tables.values():
            self._kinds(table, self.schema[table.name], self._given[table.name])
            add_given_late(table, self.schema[table.name], self._given[table.name], path)
            self.notes += table.notes

    def _skip_if_useless(self, table: Table) -> None:
        """Another question's labels look ahead of their own times, so as a table they would leak."""
        has_labels = all(map(table.file.find, ("time", "label")))
        has_labels &= len(table.columns) - bool(table.file.find("split")) == 3
        if not len(table.sample):
            self.notes.append(f"Table {table.name} has no rows, and is not read.")
        elif (
            has_labels
            and not self._given[table.name]
            and len(self._tables) > 1
            and not table.file.find("id")
        ):
            self.notes.append(
                f"{table.file.path.name} looks like a file of labels, and is not read as a table. To "
                f"have it read, name its time under [tables.{table.name}] in the schema."
            )
        else:
            return
        del self._tables[table.name]

    def _columns(self, table: Table, names: list[str], entry: str) -> list[str]:
        remedy = f"Mend {entry} in [tables.{table.name}] of {self._path}."
        return [table.file.require(name.strip(), remedy) for name in names]

    def _ignore(self, table: Table, own: TableSchema, given: dict[str, Any]) -> None:
        own["ignore"] = self._columns(table, given.get("ignore", []), "ignore")

    def _key(self, table: Table, own: TableSchema, given: dict[str, Any]) -> None:
        if "key" in given:
            own["key"] = self._columns(table, given["key"], "key")
        elif table.name in self._declared and (key := self._declared[table.name]["key"]):
            own["key"], self.reasons[table.name]["key"] = key, "the database's primary key"
        else:
            own["key"], self.reasons[table.name]["key"] = guess_key(table, self._tables)

    def _composite_key(self, table: Table, own: TableSchema, given: dict[str, Any]) -> None:
        if not (own["key"] or "key" in given):
            keyed = [{*self.schema[name]["key"]} for name in self._tables]
            key = guess_composite_key(table, self._tables)
            if key and {*key} not in keyed:
                own["key"] = key
                self.reasons[table.name]["key"] = "together unique, and another table has them"

    def _given_link(self, table: Table, columns: list[str], named: str) -> str:
        where = f"{self._path}: in [tables.{table.name}], {','.join(columns)} links to"
        target = find_name(named, self._tables, where)
        if len(key := self.schema[target]["key"]) != len(columns):
            has = f"whose key is {listed(key)}" if key else "which has no key"
            raise InputError(
                f"{where} {target}, {has}. Give [tables.{target}] a key of {len(columns)} "
                f'column{"s" * (len(columns) > 1)}, or write a link of several as "a,b".'
            )
        return target

    def _foreign_keys(self, table: Table) -> dict[tuple[str, ...], tuple[str, str]]:
        """Return the links that the database declares, each with its table and why it is one."""
        links = {}
        for link in self._declared[table.name]["links"] if table.name in self._declared else ():
            key = self.schema[target]["key"] if (target := link["table"]) in self.schema else None
            sources = dict(zip(map(str.lower, link["to"]), link["columns"], strict=False))
            if key and sources.keys() == set(map(str.lower, key)):
                columns = tuple(self._columns(table, [sources[x.lower()] for x in key], "links"))
                if not {*columns} & {*self.schema[table.name]["ignore"]}:
                    links[columns] = target, "a foreign key in the database"
            elif key is not None:
                self.notes.append(
                    f"The foreign key {table.name}.{','.join(link['columns'])} does not lead to the key "
                    f"of {target}, so it is not followed. To follow it, set that key in the schema."
                )
        return links

    def _links(self, table: Table, own: TableSchema, given: dict[str, Any]) -> None:
        why, settled = self.reasons[table.name], {*own["ignore"]}
        settled |= {*self._columns(table, list(given.get("kinds", {})), "kinds")}
        for name, target in given.get("links", {}).items():
            columns = self._columns(
                table, [name] if table.file.find(name) else name.split(","), "links"
            )
            link = ",".join(columns)
            settled |= {link}
            if target is False or {*columns} & {*own["ignore"]}:
                why[f"unlinked {link}"] = ""
            else:
                own["links"][link] = {
                    "columns": columns,
                    "table": self._given_link(table, columns, target),
                }
        keys = {name: each["key"] for name, each in self.schema.items()}
        declared = self._foreign_keys(table)
        open_columns = [x for x in table.columns if x not in settled and (x,) not in declared]
        links, doubtful = guess_links(table, open_columns, self._tables, keys)
        # Declared links take the places that guessed ones would, so that both give one model.
        for names, (target, reason) in sorted(
            (links | declared).items(),
            key=lambda link: table.columns.index(link[0][0]) if len(link[0]) == 1 else -1,
        ):
            if (link := ",".join(names)) not in settled:
                own["links"][link], why[f"link {link}"] = (
                    {"columns": list(names), "table": target},
                    reason,
                )
        for column, targets in doubtful.items():
            self.notes.append(
                f"{table.name}.{column} could link to {' or '.join(targets)}, so it links to neither. "
                "Name its table in the schema."
            )

    def _time_candidates(self, table: Table, steps: bool) -> list[Candidate]:
        own, given = self.schema[table.name], self._given[table.name]
        taken = {*own["ignore"], *own["links"], *given.get("kinds", {})}
        taken |= {
            table.file.find(x)
            for x in (*given.get("overwritten", ()), *given.get("known_after", ()))
        }
        columns = [each for each in table.columns if each not in taken]
        return candidates_in(table, columns, 0 if steps else 3 if own["links"] else 2, steps)

    def _dated_candidates(self, tables: list[Table], dated: bool) -> dict[str, list[Candidate]]:
        """Find the candidates among dates. Beside finer times, a film's year does not date its row."""
        found = {each.name: self._time_candidates(each, False) for each in tables}
        if dated or any(not each.is_period for own in found.values() for each in own):
            for name in {x["table"] for own in self.schema.values() for x in own["links"].values()}:
                if name in found:
                    found[name] = [x for x in found[name] if not is_named_as_period(x.column)]
        return found

    def _own_times(self) -> None:
        """Choose each table's own time. Counted steps are times only where no table has dates."""
        open_tables, dated = [], False
        for name, table in self._tables.items():
            if (given := self._given[name].get("time")) is None:
                open_tables.append(table)
            elif len(given) == 1 and ("." not in given[0] or table.file.find(given[0])):
                self.schema[name]["time"] = column = self._columns(table, given, "time")[0]
                dated |= table.times_in(column) == "date" or holds_periods(table, column)
        found = self._dated_candidates(open_tables, dated)
        if not (dated or any(found.values())):
            found = {each.name: self._time_candidates(each, True) for each in open_tables}
        for name, candidates in found.items():
            table, own, why = self._tables[name], self.schema[name], self.reasons[name]
            if candidates:
                own["time"], why["time"] = best_time(table, candidates)
                continue
            taken = {*own["ignore"], *own["key"], *self._given[name].get("kinds", {})}
            refuse_unread_times(table, [each for each in table.columns if each not in taken])
            why["time"] = "no column holds one, so every example sees these rows"
        for name in found:
            guess = self.schema[name]["time"]
            is_unnamed = guess and time_rank(guess, name) in (2, 3)
            if is_unnamed and follows_its_events(name, self._tables, self.schema):
                self.schema[name]["time"] = None
                self.reasons[name]["time"] = f"{guess} comes after the rows that link here"
        for name, own in self.schema.items():
            if own["time"] and (form := time_form(self._tables[name], own["time"])):
                own["time_form"] = form

    def _given_through(self, table: Table, path: str) -> tuple[str, str]:
        links = self.schema[table.name]["links"]
        for link in links:
            if path.lower().startswith(f"{link.lower()}."):
                return link, path[len(link) + 1 :]
        raise InputError(
            f"{self._path}: in [tables.{table.name}], the time {path!r} is neither a column nor "
            f"LINK.COLUMN. Its links are {listed(list(links)) or 'none'}."
        )

    def _times_through_links(self) -> None:
        for name, table in self._tables.items():
            if not self.schema[name]["time"]:
                paths = self._given[name].get("time", [])
                self.schema[name]["through"] = dict(self._given_through(table, x) for x in paths)
        waiting = [
            x for x, own in self.schema.items() if not (own["time"] or "time" in self._given[x])
        ]
        while ready := [name for name in waiting if self._timed_links(name)]:
            # A table waits for those of its targets that may yet get a time.
            targets = {
                x: {each["table"] for each in self.schema[x]["links"].values()} - {x} for x in ready
            }
            name = next((x for x in ready if not targets[x] & set(ready)), ready[0])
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
        for name, own in self.schema.items():
            for link, column in own["through"].items():
                self._check_reached(name, link, column)
            if own["through"] and "time" not in self._given[name]:
                self.notes.append(
                    f"Table {name} has no time of its own, but links to one that has. Its rows are "
                    f"dated by {' and '.join(times_of(own))}. If they came later than that, say so "
                    "with `time` in the schema."
                )

    def _timed_links(self, name: str) -> dict[str, str]:
        links = self.schema[name]["links"].items()
        return {x: times[0] for x, link in links if (times := times_of(self.schema[link["table"]]))}

    def _check_reached(self, name: str, link: str, column: str) -> None:
        """A time that is reached through a link is its target's own time, or one of its dates."""
        target = self.schema[name]["links"][link]["table"]
        own = self.schema[target]
        if column not in times_of(own):
            remedy = f"Mend time in [tables.{name}] of {self._path}."
            found = self.schema[name]["through"][link] = self._tables[target].file.require(
                column, remedy
            )
            if found != own["time"]:
                own["kinds"][found] = "date"

    def _kinds(self, table: Table, own: TableSchema, given: dict[str, Any]) -> None:
        kinds = given.get("kinds", {})
        named = dict(zip(self._columns(table, list(kinds), "kinds"), kinds.values(), strict=True))
        named = {name: kind for name, kind in named.items() if name not in own["ignore"]}
        named, own["kinds"] = named | own["kinds"], {}
        linked = [column for link in own["links"].values() for column in link["columns"]]
        taken = {*own["key"], *linked, own["time"], *own["ignore"]}
        for column in (each for each in table.columns if each in named or each not in taken):
            kind, why = (named[column], "") if column in named else table.kind(column)
            self.reasons[table.name][f"column {column}"] = why
            if kind is None:
                own["ignore"].append(column)
                continue
            own["kinds"][column] = kind
            if kind == "text":
                own["widths"][column] = hashed_width(
                    table.cells(column), table.file.rows_estimate()
                )
            elif kind == "vector":
                own["widths"][column] = max(1, vector_width(table.cells(column)))


def infer_schema(source: DatabaseSource) -> tuple[Schema, Reasons, list[str]]:
    """Return the schema, the reason for each guess, and notes on the guesses that could do harm."""
    made = _Inference(source)
    return made.schema, made.reasons, made.notes
