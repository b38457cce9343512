"""Making a whole schema from what a schema file says, and from guesses for all that it leaves out."""

from graphlib import CycleError, TopologicalSorter
from typing import Any

from graphmill.ingest.columns.kinds import vector_width
from graphmill.ingest.database.guessing.columns import Table
from graphmill.ingest.database.guessing.link_guesses import (
    guess_composite_key,
    guess_key,
    guess_links,
)
from graphmill.ingest.database.names import time_rank, words_of
from graphmill.ingest.database.schema import Reasons, Schema, TableSchema, read_given, times_of
from graphmill.ingest.database.source import DatabaseSource, find_name
from graphmill.ingest.fetching.catalogue import read_catalogue
from graphmill.ingest.sources.table_file import listed, quoted
from graphmill.ingest.text.ngrams import hashed_width
from graphmill.runtime.errors import InputError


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

    def _time_candidates(self, table: Table, kind: str) -> list[tuple[bool, int, str]]:
        """List the columns of dates or of steps that could date a table's rows, the best first."""
        own, found = self.schema[table.name], []
        taken = {*own["ignore"], *own["links"], *self._given[table.name].get("kinds", {})}
        for column in (each for each in table.columns if each not in taken):
            rank = time_rank(column, table.name)
            most = 0 if kind == "step" else 3 if own["links"] else 2
            if rank is not None and rank <= most and table.times_in(column) == kind:
                sparse = not table.is_mostly_filled(column)
                found += [(sparse, rank, column)] * (rank < 2 or not sparse)
        return sorted(found, key=lambda each: each[:2])

    def _refuse_unread_times(self, table: Table) -> None:
        """A table would be seen whole by every example if its time were passed over."""
        own = self.schema[table.name]
        taken = {*own["ignore"], *own["key"], *self._given[table.name].get("kinds", {})}
        for column in (each for each in table.columns if each not in taken):
            named = {*words_of(column)[-1:]} & {"time", "timestamp", "date", "datetime", "at"}
            likely = named and time_rank(column, table.name) in (0, 1)
            if likely and table.times_in(column) != "date" and table.holds_unread_times(column):
                row = int(table.sample[column].is_not_null().arg_max() or 0)
                raise InputError(
                    f"{table.file.place(row)}: column {column!r} is {quoted(table.sample[column][row])}, "
                    "which is not a time. Write it as 2024-01-31 or 2024-01-31 09:30:00 or, if it is "
                    f"not the time of {table.name}, list it under ignore in the schema."
                )

    def _own_times(self) -> None:
        """Choose each table's own time. Counted steps are times only where no table has dates."""
        open_tables, dated = [], False
        for name, table in self._tables.items():
            if (given := self._given[name].get("time")) is None:
                open_tables.append(table)
            elif len(given) == 1 and ("." not in given[0] or table.file.find(given[0])):
                self.schema[name]["time"] = column = self._columns(table, given, "time")[0]
                dated |= table.times_in(column) == "date"
        found = {each.name: self._time_candidates(each, "date") for each in open_tables}
        if not (dated or any(found.values())):
            found = {each.name: self._time_candidates(each, "step") for each in open_tables}
        for name, candidates in found.items():
            self.schema[name]["time"] = candidates[0][2] if candidates else None
            if not candidates:
                self._refuse_unread_times(self._tables[name])
            self.reasons[name]["time"] = (
                "of its columns of times, this is named most like the time of a row"
                if candidates
                else "no column holds one, so every example sees these rows"
            )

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
