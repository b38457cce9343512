"""Reads one of a database's tables into segments, and reuses those that the job's last run read.

The rows stay in the file's order, so they are the same as those of a reading from the start.
"""

from collections import ChainMap, Counter
from collections.abc import Iterator
from pathlib import PurePath
from typing import Literal

import numpy as np

from graphmill.ingest.database.facts import ReadTableFacts, RunFacts, TableReading
from graphmill.ingest.database.linking import keys_in
from graphmill.ingest.database.schema import TableSchema
from graphmill.ingest.database.segments import RunReader, facts_of
from graphmill.ingest.facts import SegmentFacts
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact
from graphmill.store.inputs import InputFile
from graphmill.store.store import Store
from graphmill.tables.pieces import Piece, tally_of
from graphmill.tables.table_file import TableFile, listed

RUN_ROWS = 1 << 19
"""Small Parquet parts share a run until it has this many rows."""
MOST_SMALL_RUNS = 64
"""Each night can add a small run. A table that has more than this is read from the start."""


def cells_at(file: TableFile, columns: list[str], row: int) -> str:
    """Return some cells of one row, for a message."""
    first, frame = next((at, frame) for at, frame in file.batches(columns) if row < at + len(frame))
    return listed([frame[name][row - first] for name in columns])


def _refuse_repeats(
    name: str, file: TableFile, key: list[str], segments: list[Artifact[SegmentFacts]]
) -> None:
    codes, at = np.empty(sum(each.facts["rows"] for each in segments), np.uint64), 0
    for piece in keys_in(segments):
        codes[at : at + len(piece)] = piece
        at += len(piece)
    codes.sort()
    repeated = codes[1:][codes[1:] == codes[:-1]]
    if not len(repeated):
        return
    seen, at = dict[int, int](), 0
    for piece in keys_in(segments):
        for row in np.flatnonzero(np.isin(piece, repeated)).tolist():
            earlier = seen.setdefault(int(piece[row]), at + row)
            if earlier != at + row:
                raise InputError(
                    f"{file.place(at + row)}: in table {name}, the key {listed(key)} is "
                    f"{cells_at(file, key, at + row)}, which is repeated; it is also on "
                    f"{file.place(earlier).rpartition(', ')[2]}.\nKeep one row for each key or, in "
                    f"the schema, give [tables.{name}] another key, or key = false."
                )
        at += len(piece)


def _mark(name: str, checksum: str) -> tuple[PurePath, str]:
    """Identify a part by its folder and its content, since its rows do not depend on its name."""
    return PurePath(name).parent, checksum


def _runs_of_parts(file: TableFile, earlier: list[RunFacts]) -> Iterator[RunFacts | list[Piece]]:
    """Yield, in the file's order, the earlier runs that are still there, and new ones as their pieces."""
    starting = {}  # each earlier run, by its first part
    for old in earlier:
        old_marks = [_mark(part["name"], part["checksum"]) for part in old["pieces"]]
        starting[old_marks[0]] = old_marks, old
    marks = [_mark(each.name, each.checksum) for each in file.pieces]
    at, new, sizes = 0, list[Piece](), file.piece_sizes()
    while at < len(marks):
        run_marks, run = starting.get(marks[at], ([], None))
        if run and marks[at : at + len(run_marks)] == run_marks:
            yield from filter(None, [new, run])
            for piece, facts in zip(file.pieces[at:], run["pieces"], strict=False):
                piece.known, piece.tally = True, tally_of(facts)
            at, new = at + len(run_marks), []
            continue
        at, new = at + 1, [*new, file.pieces[at]]
        if sum(sizes[at - len(new) : at]) >= RUN_ROWS:
            yield new
            new = []
    yield from filter(None, [new])


def _runs(
    file: TableFile, source: InputFile, earlier: TableReading | None
) -> list[RunFacts | list[Piece]]:
    """List a file's runs in order: an earlier one by its facts, and a new one as its pieces."""
    if earlier and sum(each["rows"] < RUN_ROWS for each in earlier["runs"]) > MOST_SMALL_RUNS:
        earlier = None
    if not source.path.is_dir():
        file.continue_from(source, earlier and earlier["coverage"])
        kept = earlier["runs"] if earlier and file.only_added else []
        return [*kept, *([each] for each in file.pieces if not each.known)]
    file.continue_from(source, None)
    if not earlier or earlier["coverage"]["form"] != file.coverage()["form"]:
        return list(_runs_of_parts(file, []))
    runs = list(_runs_of_parts(file, earlier["runs"]))
    if file.known_rows and file.day_first is None:
        file.day_first = earlier["coverage"]["day_first"]
    return runs


def _notes(name: str, schema: TableSchema, runs: list[RunFacts], rows: int) -> list[str]:
    firsts = ChainMap(*(run["first_strays"] for run in runs))
    return [
        f"In {name}.{column}, {count:,} of {rows:,} cells are no {schema['kinds'][column]}, such as "
        f"{firsts[column]}, and are read as empty."
        for column, count in sorted(_summed(runs, "strays").items())
    ]


def _summed(runs: list[RunFacts], fact: Literal["texts", "empty", "strays"]) -> Counter[str]:
    total = Counter[str]()
    for run in runs:
        total.update(run[fact])
    return total


def read_table(
    store: Store, name: str, file: TableFile, source: InputFile, schema: TableSchema, key: str
) -> ReadTableFacts:
    """Read a table. `key` is a hash of all that decides how it is read, apart from its content."""
    readings = (each.facts.get("reading") for each in store.earlier("table"))
    earlier = next((reading for reading in readings if reading and reading["key"] == key), None)
    runs: list[RunFacts] = []
    with Bar(f"read {name}", file.rows_estimate()) as bar:
        for run in _runs(file, source, earlier):
            if isinstance(run, list):
                first = sum(each["rows"] for each in runs)
                run = RunReader(name, file, schema).read(store, run, first, bar)
            else:
                bar.advance(run["rows"])
            runs.append(run)
    rows = sum(run["rows"] for run in runs)
    if not rows:
        raise InputError(
            f"{file.path} has no rows. Remove it, or give it skip = true in the schema."
        )
    segments = [store.require(each) for run in runs for each in run["segments"]]
    count, empty = file.row_count(rows, {}), _summed(runs, "empty")
    if schema["key"]:
        _refuse_repeats(name, file, [str(file.find(each)) for each in schema["key"]], segments)
    return {
        "parts": {str(i): each.path.name for i, each in enumerate(segments)},
        "table": {**facts_of(schema), "rows": rows},
        "count": count,
        "notes": file.notes + _notes(name, schema, runs, rows),
        "empty": {f"{name}.{column}": empty[column] / rows for column in schema["kinds"]},
        "texts": _summed(runs, "texts"),
        "steps": any(each["steps"] for each in runs),
        "reading": {"key": key, "coverage": file.coverage(), "runs": runs},
        "kept": file.known_rows,
    }
