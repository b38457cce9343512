"""Reads N-Triples and Turtle as batches of names. A triple whose object is a literal is only counted."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from graphmill.runtime.errors import InputError
from graphmill.store.inputs import InputFile
from graphmill.tables.facts import Coverage
from graphmill.tables.file_kinds import compression_of, kind_of
from graphmill.tables.pieces import Piece, RowTally, pieces_of
from graphmill.tables.row_counts import LITERALS
from graphmill.tables.table_file import BATCH_BYTES, BATCH_ROWS, open_bytes

_BASE = "x-relative:///"
"""Stands in for the base of relative IRIs and is then cut off, so names do not depend on a path."""


class RdfFile:
    def __init__(self, path: Path) -> None:
        self.path, self._turtle = path, kind_of(path) == ".ttl"
        self.read = self.literals = 0
        self._anonymous, self._numbers = dict[str, str](), count(1)
        self.only_added, self.known_rows, self._start = False, 0, 0

    def continue_from(self, file: InputFile, earlier: Coverage | None) -> None:
        """Pass over what an earlier reading covered, if the file is the same, or N-Triples were added."""
        self._file = file
        for old in pieces_of(earlier) if earlier else ():
            assert earlier
            has_lines = not (self._turtle or compression_of(self.path))
            if old.checksum == file.checksum or (
                has_lines and file.adds_lines_to(old.checksum, earlier["bytes"], "utf-8")
            ):
                self.only_added = True
                self.known_rows = old.tally.rows
                self._start = earlier["bytes"]
                self.read, self.literals = old.tally.parsed, old.tally.dropped[LITERALS]

    def coverage(self) -> Coverage:
        tally = RowTally(self.read, dropped=Counter({LITERALS: self.literals}))
        pieces = [Piece(checksum=self._file.checksum, tally=tally).facts()]
        size = self._file.size
        return {"form": "", "bytes": size, "pieces": pieces, "day_first": None, "remarks": {}}

    def _blank_name(self, node: Any) -> str:
        """Name a blank node. The parser names a Turtle [] at random, so it is numbered here instead."""
        if not (self._turtle and re.fullmatch("[0-9a-f]{20,32}", node.value)):
            return str(node)
        if node.value not in self._anonymous:
            self._anonymous[node.value] = f"_:{self.path.name}[{next(self._numbers)}]"
            if len(self._anonymous) > BATCH_ROWS:
                del self._anonymous[next(iter(self._anonymous))]
        return self._anonymous[node.value]

    def _columns(self, rows: list[tuple[str, str, str]]) -> list[pl.Series]:
        frame = pl.DataFrame(rows, orient="row")
        if self._turtle:
            frame = frame.select(pl.all().str.strip_prefix(_BASE).replace("", "<>"))
        return frame.get_columns()

    def _bytes(self) -> pa.NativeFile:
        if not self._start:
            return open_bytes(self.path)
        return pa.OSFile(str(self.path)).get_stream(self._start, self._file.size - self._start)

    def batches(self, most: int) -> Iterator[list[pl.Series]]:
        """Yield subjects, relations and objects, at most `most` at a time."""
        import pyoxigraph as ox

        if self._start and self._start == self._file.size:
            return
        rows, size = list[tuple[str, str, str]](), 0
        form = (ox.RdfFormat.TURTLE, _BASE) if self._turtle else (ox.RdfFormat.N_TRIPLES, None)
        try:
            with pa.BufferedInputStream(self._bytes(), 1 << 20) as stream:
                text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
                for quad in ox.parse(text, form[0], base_iri=form[1]):
                    head, tail = quad.subject, quad.object
                    self.read += 1
                    if not isinstance(tail, ox.NamedNode | ox.BlankNode):
                        self.literals += 1
                        continue
                    subject = (
                        head.value if isinstance(head, ox.NamedNode) else self._blank_name(head)
                    )
                    other = tail.value if isinstance(tail, ox.NamedNode) else self._blank_name(tail)
                    rows.append((subject, quad.predicate.value, other))
                    size += len(subject) + len(other)
                    if len(rows) == most or size > 2 * BATCH_BYTES:
                        yield self._columns(rows)
                        rows, size = [], 0
        except (SyntaxError, OSError, UnicodeError, pa.ArrowException) as error:
            for _ in RdfFile(self.path).batches(most) if self._start else ():
                pass  # reading from the start fails too, and with the line's true number
            cause = error.msg if isinstance(error, SyntaxError) else error
            raise InputError(
                f"{self.path} is not valid {'Turtle' if self._turtle else 'N-Triples'}: {cause}"
            ) from None
        if rows:
            yield self._columns(rows)
