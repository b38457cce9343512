"""Parses some of a table's rows into segments in the store: records, hashes of keys, vectors and text."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain

import numpy as np
import polars as pl

from graphmill.graph.row_writer import RowWriter
from graphmill.graph.snapshot import ALWAYS, NEVER, RECORDS, RecordLayout, TableFacts
from graphmill.ingest.columns.cell_values import as_vectors, numbers_and_strays
from graphmill.ingest.database.cells import column_codes, key_codes
from graphmill.ingest.database.facts import KEYS, LINKS, RunFacts, vector_file
from graphmill.ingest.database.schema import TableSchema, unit_of
from graphmill.ingest.facts import SegmentFacts
from graphmill.ingest.text.files import TextWriter
from graphmill.ingest.times.parsing import are_steps, as_moments, read_times
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import ahead
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.store import Store
from graphmill.tables.pieces import Piece
from graphmill.tables.table_file import BATCH_BYTES, BATCH_ROWS, TableFile, listed, quoted

SEGMENT_ROWS = 1 << 22
MOST_ROWS = 2**31 - 2
FLOAT32_MOST = float(np.finfo(np.float32).max)


def facts_of(schema: TableSchema) -> TableFacts:
    def of_kind(kind: str) -> list[str]:
        return [name for name, each in schema["kinds"].items() if each == kind]

    return {
        "rows": 0,
        "timed": bool(schema["time"] or schema["through"]),
        "own_time": bool(schema["time"]),
        "links": {name: link["table"] for name, link in schema["links"].items()},
        "dates": of_kind("date"),
        "categories": of_kind("category"),
        "numbers": of_kind("number"),
        "vectors": {name: schema["widths"][name] for name in of_kind("vector")},
        "texts": {name: schema["widths"][name] for name in of_kind("text")},
    }


_Batch = tuple[int, dict[str, pl.Series], int]
"""A batch is its first row, its cells by column, and its number of rows."""


class RunReader:
    """Parses one run of a file's pieces, and counts the empty and unreadable cells that it meets."""

    def __init__(self, name: str, file: TableFile, schema: TableSchema) -> None:
        self._name, self._file, self._schema = name, file, schema
        self.table = facts_of(schema)
        self._record = RecordLayout.of(self.table)
        linked = (column for link in schema["links"].values() for column in link["columns"])
        used = [*schema["key"], *linked, *filter(None, [schema["time"]]), *schema["kinds"]]
        remedy = "The model was trained with it, so add it."
        self.columns = {name: file.require(name, remedy) for name in used}
        self.texts, self.empty, self._strays = Counter[str](), Counter[str](), Counter[str]()
        self.first_strays: dict[str, str] = {}
        self.steps = False

    def _batches(self, pieces: list[Piece], start: int) -> Iterator[_Batch]:
        width = self._record.words + sum(self.table["vectors"].values())
        rows = max(1, min(BATCH_ROWS, BATCH_BYTES // (4 * width)))
        columns = list(self.columns.values()) or self._file.columns[:1]
        for piece in pieces:
            for first, frame in self._file.piece_batches(piece, start, columns, rows):
                if first + len(frame) > MOST_ROWS:
                    raise InputError(f"{self._file.path} has over {MOST_ROWS:,} rows, the limit.")
                yield first, {name: frame[real] for name, real in self.columns.items()}, len(frame)
            start += piece.tally.rows

    def _note_strays(self, column: pl.Series, name: str, rows: Array) -> None:
        if len(rows):
            self._strays[name] += len(rows)
            self.first_strays.setdefault(name, quoted(column[int(rows[0])]))

    def records(self, first: int, cells: dict[str, pl.Series], count: int) -> Array:
        """Parse a batch into (rows, words) of int32. Row numbers and links are filled in by `linking`."""
        record, file = self._record, self._file
        words = np.zeros((count, record.words), np.int32)
        longs = words.view(np.int64)
        longs[:, 0] = ALWAYS
        if time := self._schema["time"]:
            remedy = f", or give [tables.{self._name}] another time in the schema"
            unit = unit_of(self._schema)
            times = as_moments(cells[time], file, first, remedy, unit)
            self.steps = self.steps or are_steps(times, cells[time], unit)
            longs[:, 0] = np.where(times == NEVER, ALWAYS, times)
        for name, word in record.dates.items():
            longs[:, word // 2], odd = read_times(cells[name], file, first)
            self.empty[name] += int((longs[:, word // 2] == NEVER).sum())
            self._note_strays(cells[name], name, odd)
        for name, word in record.categories.items():
            codes = column_codes(cells[name], file)[0]
            words[:, word] = codes.view(np.int32)[1::2]
            self.empty[name] += count - int(np.count_nonzero(codes))
        if names := list(record.numbers):
            values, strays = numbers_and_strays([cells[name] for name in names], file, first)
            at = record.numbers[names[0]]
            clipped = values.clip(-FLOAT32_MOST, FLOAT32_MOST)
            words.view(np.float32)[:, at : at + len(names)] = clipped
            self.empty.update(dict(zip(names, np.isnan(values).sum(axis=0).tolist(), strict=True)))
            for name in names if len(strays) else ():
                rows = strays.filter(pl.col("column") == cells[name].name)["row"].to_numpy()
                self._note_strays(cells[name], name, rows)
        return words

    def keys(self, first: int, cells: dict[str, pl.Series]) -> Array:
        codes, texts = key_codes([cells[name] for name in self._schema["key"]], self._file)
        self.texts[""] += texts
        if not codes.all():
            raise InputError(
                f"{self._file.place(first + int(codes.argmin()))}: the key of table {self._name}, "
                f"{listed(self._schema['key'])}, is empty. Fill it in, remove the row, or name "
                "another key in the schema."
            )
        return codes

    def links(self, cells: dict[str, pl.Series]) -> Array:
        columns = []
        for name, link in self._schema["links"].items():
            codes, texts = key_codes([cells[each] for each in link["columns"]], self._file)
            self.texts[name] += texts
            columns.append(codes)
        return np.column_stack(columns)

    def _write(self, draft: Draft, batches: Iterator[_Batch], bar: Bar) -> SegmentFacts:
        """Write batches until the segment is full, or there are no more."""
        rows, table, writers = 0, self.table, dict[str, RowWriter]()
        with ExitStack() as stack:
            texts = stack.enter_context(TextWriter(draft))
            for first, cells, count in batches:
                arrays = {RECORDS: self.records(first, cells, count)}
                arrays |= {KEYS: self.keys(first, cells)} if self._schema["key"] else {}
                arrays |= {LINKS: self.links(cells)} if table["links"] else {}
                for i, (name, width) in enumerate(table["vectors"].items()):
                    values = as_vectors(cells[name], width, self._file, first)
                    arrays[vector_file(i)] = values
                    self.empty[name] += int(np.isnan(values[:, 0]).sum())
                for name, array in arrays.items():
                    if name not in writers:
                        shape = array.shape[1:]
                        writer = RowWriter(draft / name, array.dtype, shape, None, 4 * MIB)
                        writers[name] = stack.enter_context(writer)
                    writers[name].append(array)
                gaps = texts.append([cells[name] for name in table["texts"]])
                self.empty.update(dict(zip(table["texts"], gaps, strict=True)))
                bar.advance(count)
                rows += count
                if rows >= SEGMENT_ROWS:
                    break
        return {"rows": rows, "pieces": texts.pieces}

    def read(self, store: Store, pieces: list[Piece], first: int, bar: Bar) -> RunFacts:
        """Read pieces, of which the first begins at the row `first`, into segments."""
        segments = list[Artifact[SegmentFacts]]()
        batches = ahead(self._batches(pieces, first))
        for batch in batches:
            with store.draft() as draft:
                facts = self._write(draft, chain([batch], batches), bar)
                segments.append(store.add("segment", draft, facts))
        return {
            "pieces": [each.facts() for each in pieces],
            "segments": [each.path.name for each in segments],
            "rows": sum(each.facts["rows"] for each in segments),
            "texts": self.texts,
            "empty": self.empty,
            "strays": self._strays,
            "first_strays": self.first_strays,
            "steps": self.steps,
        }
