"""Spilling the pairs of the user's files, or of a database."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from graphmill.graph.pair_facts import SIDES
from graphmill.graph.snapshot import NEVER, Unit
from graphmill.ingest.database.cells import open_file
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.linking import times_in
from graphmill.ingest.pairs.earlier import EarlierPairs
from graphmill.ingest.pairs.events import Events
from graphmill.ingest.pairs.facts import RoleFacts, SpillFacts
from graphmill.ingest.pairs.names import Names
from graphmill.ingest.pairs.roles import open_pairs
from graphmill.ingest.pairs.source import SIDE_OF, LinkOptions, LinkSource
from graphmill.ingest.pairs.spill import Spill
from graphmill.ingest.pairs.tables import read_pairs
from graphmill.ingest.times.cutoffs import Given, given_starts
from graphmill.store.inputs import InputFile
from graphmill.store.keys import key_of
from graphmill.tables.facts import RowCount
from graphmill.tables.file_kinds import kind_of
from graphmill.tables.table_file import TableFile


@dataclass
class SpilledPairs:
    """The pairs once they are spilled."""

    spill: Spill
    names: list[Names]
    origin: str
    title: str
    """This names the pairs in a note, as `origin` does in an error."""
    tables: dict[str, str]
    """This names the table of each side that has one."""
    rows: list[RowCount] = field(default_factory=list)
    columns: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unit: Unit | None = None
    starts: Given = (None, None)
    weight: str | None = None
    faults: list[str] | None = None
    """A database has been checked already, and has these."""
    named: list[str | None] = field(default_factory=list)
    facts: SpillFacts | None = None
    """Only pairs that came from files have these."""
    known_rows: dict[str, int] = field(default_factory=dict)

    @property
    def steps(self) -> bool:
        return self.unit == "step"


NamesOf = Callable[[bool], list[Names]]
"""Given whether the ends share their ids, it returns each side's names, starting with its table's."""


def _tables(
    source: LinkSource, roles: RoleFacts, inputs: dict[str, InputFile], before: SpillFacts | None
) -> dict[str, TableFile]:
    tables = {}
    for split, path in source.pair_files.items():
        tables[split] = open_pairs(path, source.options, roles["headers"][split])
        tables[split].continue_from(inputs[split], before and before["files"][split]["coverage"])
    return tables


def from_files(
    source: LinkSource,
    roles: RoleFacts,
    inputs: dict[str, InputFile],
    earlier: EarlierPairs | None,
    names_of: NamesOf,
    folder: Path,
) -> SpilledPairs:
    """Read the files or, if rows were only added since the `earlier` pairs, just those."""
    train, options = roles["columns"]["train"], source.options
    kinds = {split: kind_of(path) for split, path in source.pair_files.items()}
    facts: SpillFacts = {
        "reading": key_of(options, kinds, roles["columns"], roles["shared"], roles["times"]),
        "files": {},
    }
    earlier = earlier if earlier and earlier.facts["reading"] == facts["reading"] else None
    tables = _tables(source, roles, inputs, earlier.facts if earlier else None)
    if earlier and not all(each.only_added for each in tables.values()):
        earlier, tables = None, _tables(source, roles, inputs, None)
    with Spill(folder, bool(train["time"]), bool(train["weight"])) as spill:
        path, form = source.files["train"], roles["times"]
        sides = {SIDE_OF[role]: each.name for role, each in source.side_files.items()}
        read = SpilledPairs(spill, names_of(roles["shared"]), str(path), path.name, sides)
        read.unit, read.weight = form["unit"] if form else None, train["weight"]
        read.starts = given_starts(
            options.valid_from, options.test_from, tables["train"], read.steps
        )
        read.named, read.facts = [train["source"], train["target"], train["time"]], facts
        if earlier:
            earlier.add_names(read.names)
        for split, table in tables.items():
            columns, before = roles["columns"][split], None
            if earlier:
                earlier.copy(split, spill)
                before = earlier.facts["files"][split]
                read.known_rows[table.path.name] = table.known_rows
            own = facts["files"][split] = read_pairs(
                table, split, columns, read.names, spill, before, form
            )
            read.rows.append(table.row_count(own["used"], own["left_out"]))
            taken = {str(name): role for role, name in columns.items() if name}
            read.columns += table.described(dict.fromkeys(table.columns, "not read") | taken)
            read.notes += table.notes
    return read


def from_database(
    options: LinkOptions, database: Database, names_of: NamesOf, scratch: Path
) -> SpilledPairs:
    events, shared = Events.of(database.snapshot, options), options.entity == options.item
    with Spill(scratch, events.time is not None, events.weight is not None) as spill:
        tables = dict(zip(SIDES, (str(options.entity), str(options.item)), strict=True))
        read = SpilledPairs(
            spill, names_of(shared), f"the table {events.table}", events.table, tables
        )
        read.rows.append(events.read(spill))
    facts = database.record.facts
    read.unit, read.faults = "step" if facts["steps"] else None, facts.get("faults", [])
    file = open_file(database.source.tables[events.table], options.spelling)
    read.starts = given_starts(options.valid_from, options.test_from, file, read.steps)
    read.named = [events.chains[0][-1][1], events.chains[1][-1][1], None]
    for names, table in zip(read.names, (options.entity, options.item), strict=False):
        names.listed = times_in(database.snapshot.rows(str(table))).clip(max=NEVER - 1)
    return read
