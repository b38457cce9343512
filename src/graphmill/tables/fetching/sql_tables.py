"""Writes a SQL database's tables as Parquet parts, with a catalogue. It may skip a view that fails."""

import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet

from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar
from graphmill.store.copies import Copy
from graphmill.store.durable import link_or_copy, write_json
from graphmill.store.keys import checksum, key_of
from graphmill.tables.fetching.catalogue import CATALOGUE, PART_ROWS, Catalogue, ForeignKey

MARK = "Results that graphmill writes, and will replace."
"""A table of results has this comment. It is never read as data, which would feed a model its own answers."""


class ViewError(Exception):
    """A view's query failed, although the database itself can be read."""


@dataclass(frozen=True)
class View:
    reads: frozenset[tuple[str, str]]
    """Each table or view that it reads, directly or not, with a column's name or with ""."""
    bases: frozenset[str]
    """Those of them that hold rows of their own."""
    summarizes: bool
    """Whether it groups rows."""
    filters: bool
    """Whether it may leave rows out."""

    @property
    def sources(self) -> set[str]:
        return {name for name, _ in self.reads}


@dataclass(frozen=True)
class SqlTable:
    name: str
    columns: list[str]
    key: list[str]
    links: list[ForeignKey]
    batches: Callable[[], Iterator[pa.RecordBatch | Path]]
    """This yields at least one batch, which may be empty. Parts of an earlier copy may come first."""
    view: View | None = None
    is_named: bool = False
    """Whether the job needs it. Any other view that fails is left out."""


def identifier(name: str) -> str:
    """Quote a name, so that SQL takes it as a name whatever it holds."""
    return '"' + name.replace('"', '""') + '"'


def without_results(tables: list[SqlTable], results: set[str]) -> list[SqlTable]:
    """Leave out the tables of results, and the views that read one."""
    return [x for x in tables if not results & {x.name, *(x.view.sources if x.view else ())}]


def file_name(table: str) -> str:
    is_plain = re.fullmatch(r"[a-z0-9][a-z0-9_ -]{0,99}", table)
    safe = re.sub(r"[^a-z0-9]+", "-", table.lower()).strip("-")[:40]
    return f"{table}.parquet" if is_plain else f"{safe or 'table'}+{key_of(table)[:8]}.parquet"


def _write_parts(found: Iterator[pa.RecordBatch | Path], folder: Path) -> None:
    """Write whole parts. An earlier part is linked, unless it has room and new rows follow."""
    folder.mkdir(parents=True)
    earlier = list[Path]()
    while isinstance(batch := next(found), Path):
        earlier.append(batch)
    batches: Iterator[pa.RecordBatch] = chain([batch], found)
    if earlier and (new := next(filter(len, batches), None)) is not None:
        last, batches = pa.parquet.ParquetFile(earlier[-1]), chain([new], batches)
        if last.metadata.num_rows < PART_ROWS:
            batches = chain((each.cast(new.schema) for each in last.iter_batches()), batches)
            earlier.pop()
    for part in earlier:
        link_or_copy(part, folder / part.name)
    batch, number = next(batches, None), len(earlier)
    while batch is not None:
        path, room = folder / f"part-{number:05}.parquet", PART_ROWS
        with pa.parquet.ParquetWriter(path, batch.schema, write_statistics=False) as writer:
            while batch is not None and room:
                taken = batch[:room]
                writer.write_batch(taken)
                batch = batch[room:] if len(batch) > room else next(batches, None)
                room -= len(taken)
        number += 1


def write_tables(origin: str, tables: list[SqlTable], notes: list[str], folder: Path) -> Copy:
    """Write the tables and their catalogue into `folder`, and describe its parent as a `Copy`."""
    catalogue: Catalogue = {"tables": {}, "notes": [*notes]}
    with Bar("fetch", max(1, len(tables))) as bar:
        for table in sorted(tables, key=lambda each: each.name + "."):
            file = file_name(table.name)
            try:
                _write_parts(table.batches(), folder / file)
                catalogue["tables"][table.name] = {
                    "file": file,
                    "key": table.key,
                    "links": table.links,
                }
            except ViewError as error:
                problem = f"The view {table.name} cannot be read: {error}."
                if table.is_named:
                    raise InputError(f"{origin}: {problem} Mend the view.") from None
                shutil.rmtree(folder / file)
                catalogue["notes"].append(f"{problem} It is left out.")
            bar.advance(1, table.name)
    if not catalogue["tables"]:
        raise InputError(" ".join([f"{origin} has no table to read.", *catalogue["notes"]]))
    write_json(folder / CATALOGUE, catalogue)
    files = (each for each in sorted(folder.rglob("*")) if each.is_file())
    found = {str(x.relative_to(folder.parent)): (x.stat().st_size, checksum(x)) for x in files}
    return Copy(folder.parent, found)
