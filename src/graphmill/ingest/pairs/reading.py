"""Reads the pairs of the user's files, or of a database, into a spill on disk, and numbers their ids."""

from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphmill.graph.pair_facts import SIDES
from graphmill.graph.snapshot import ALWAYS, NEVER, Unit
from graphmill.ingest.database.cells import open_file
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.linking import times_in
from graphmill.ingest.dataset import STREAM_BYTES
from graphmill.ingest.facts import Ids
from graphmill.ingest.ids.node_ids import all_names
from graphmill.ingest.pairs.earlier import EarlierPairs
from graphmill.ingest.pairs.events import EventTable
from graphmill.ingest.pairs.facts import RoleFacts, SpillFacts
from graphmill.ingest.pairs.names import Names
from graphmill.ingest.pairs.roles import open_pairs
from graphmill.ingest.pairs.source import SIDE_OF, LinkOptions, LinkSource
from graphmill.ingest.pairs.spill import Spill
from graphmill.ingest.pairs.tables import PairSpiller
from graphmill.ingest.times.cutoffs import Given, given_starts
from graphmill.runtime.memory import Budget
from graphmill.store.inputs import InputFile
from graphmill.store.keys import key_of
from graphmill.tables.facts import RowCount
from graphmill.tables.file_kinds import kind_of
from graphmill.tables.table_file import TableFile


@dataclass
class SpilledPairs:
    spill: Spill
    names: list[Names]
    origin: str
    title: str
    """Notes call the pairs by their `title`, and errors by their `origin`."""
    tables: dict[str, str]
    """This names the table of each side that has one."""
    rows: list[RowCount] = field(default_factory=list)
    columns: list[dict[str, str]] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    unit: Unit | None = None
    starts: Given = (None, None)
    weight: str | None = None
    faults: list[str] | None = None
    """These are the faults that a database's own checks found. It is None for files."""
    named: list[str | None] = field(default_factory=list)
    facts: SpillFacts | None = None
    """Only pairs that came from files have these."""
    known_rows: dict[str, int] = field(default_factory=dict)

    @property
    def steps(self) -> bool:
        return self.unit == "step"


@dataclass(frozen=True)
class PairInputs:
    source: LinkSource
    files: dict[str, InputFile]
    ids: dict[str, Ids]
    """A side that has a table of its own has that table's ids here."""
    earlier: EarlierPairs | None
    budget: Budget

    def names(self, shared: bool, stack: ExitStack, scratch: Path) -> list[Names]:
        """Start numbering each side's ids, with those of its table first."""
        budget = self.budget.holding(STREAM_BYTES)
        found = [Names(stack, scratch, side, budget) for side in (SIDES[1:] if shared else SIDES)]
        for names in (names for names in found if names.side in self.ids):
            for batch in all_names(self.ids[names.side].path, self.ids[names.side].facts):
                names.add(batch)
            names.listed = np.full(names.count, ALWAYS)
        return found


def spill_pairs(inputs: PairInputs, origin: RoleFacts | Database, kept: Path) -> SpilledPairs:
    """Write the spill: for files into the folder `kept`, for the next run, and otherwise into its parent."""
    options = inputs.source.options
    with ExitStack() as stack:
        if isinstance(origin, Database):
            names = inputs.names(options.entity == options.item, stack, kept.parent)
            return _from_database(options, origin, names, kept.parent)
        return _from_files(inputs, origin, inputs.names(origin["shared"], stack, kept.parent), kept)


def _open(inputs: PairInputs, roles: RoleFacts, before: SpillFacts | None) -> dict[str, TableFile]:
    tables = {}
    for split, path in inputs.source.pair_files.items():
        tables[split] = open_pairs(path, inputs.source.options, roles["headers"][split])
        coverage = before["files"][split]["coverage"] if before else None
        tables[split].continue_from(inputs.files[split], coverage)
    return tables


def _from_files(
    inputs: PairInputs, roles: RoleFacts, names: list[Names], folder: Path
) -> SpilledPairs:
    """Read the files or, if rows were only added since the earlier pairs, just those."""
    source, earlier = inputs.source, inputs.earlier
    train, options = roles["columns"]["train"], source.options
    kinds = {split: kind_of(path) for split, path in source.pair_files.items()}
    key = key_of(options, kinds, roles["columns"], roles["shared"], roles["times"])
    facts: SpillFacts = {"reading": key, "files": {}}
    earlier = earlier if earlier and earlier.facts["reading"] == key else None
    tables = _open(inputs, roles, earlier.facts if earlier else None)
    if earlier and not all(each.only_added for each in tables.values()):
        earlier, tables = None, _open(inputs, roles, None)
    with Spill(folder, bool(train["time"]), bool(train["weight"])) as spill:
        path, form = source.files["train"], roles["times"]
        sides = {SIDE_OF[role]: each.name for role, each in source.side_files.items()}
        read = SpilledPairs(spill, names, str(path), path.name, sides)
        read.unit, read.weight = form["unit"] if form else None, train["weight"]
        starts = options.valid_from, options.test_from
        read.starts = given_starts(*starts, tables["train"], read.steps)
        read.named, read.facts = [train["source"], train["target"], train["time"]], facts
        if earlier:
            earlier.add_names(read.names)
        reader = PairSpiller(names, spill, form, bool(options.order_column))
        for split, table in tables.items():
            columns, before = roles["columns"][split], None
            if earlier:
                earlier.copy(split, spill)
                before = earlier.facts["files"][split]
                read.known_rows[table.path.name] = table.known_rows
            done = facts["files"][split] = reader.read(table, split, columns, before)
            read.rows.append(table.row_count(done["used"], done["left_out"]))
            taken = {str(name): role for role, name in columns.items() if name}
            read.columns += table.described(dict.fromkeys(table.columns, "not read") | taken)
            read.notes += table.notes
    return read


def _from_database(
    options: LinkOptions, database: Database, sides: list[Names], scratch: Path
) -> SpilledPairs:
    events = EventTable.of(database.snapshot, options)
    with Spill(scratch, events.timed, events.weight is not None) as spill:
        tables = dict(zip(SIDES, (str(options.entity), str(options.item)), strict=True))
        read = SpilledPairs(spill, sides, f"the table {events.table}", events.table, tables)
        read.rows.append(events.read(spill))
    facts = database.record.facts
    read.unit, read.faults = "step" if facts["steps"] else None, facts.get("faults", [])
    file = open_file(database.source.tables[events.table], options.spelling)
    read.starts = given_starts(options.valid_from, options.test_from, file, read.steps)
    read.named = [events.chains[0][-1][1], events.chains[1][-1][1], None]
    for names, table in zip(read.names, (options.entity, options.item), strict=False):
        names.listed = times_in(database.snapshot.rows(str(table))).clip(max=NEVER - 1)
    return read
