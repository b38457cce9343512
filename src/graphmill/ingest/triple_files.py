"""One file of triples, in any format, as batches of names."""

import gzip
import io
import re
import shutil
import zlib
from collections.abc import Iterator
from itertools import count
from pathlib import Path
from typing import Any

import polars as pl
import pyarrow as pa

from graphmill.ingest.array_file import open_array
from graphmill.ingest.name_table import NameText, name_batches, open_names, role_of
from graphmill.ingest.table_file import BATCH_ROWS, TableFile, quoted
from graphmill.ingest.triple_source import TripleOptions, kind_of
from graphmill.runtime.errors import InputError

ROLES = ("subject", "relation", "object")
ONLY_RELATION = "related_to"

Batch = list[pl.Series]
"""Subjects, relations and objects."""


def _with_relation(names: list[pl.Series]) -> Batch:
    if len(names) == 3:
        return names
    return [names[0], pl.repeat(ONLY_RELATION, len(names[0]), eager=True), names[1]]


def _has_header(first_line: list[str], options: TripleOptions) -> bool:
    if options.header is not None:
        return options.header
    named = any(getattr(options, f"{role}_column") for role in ROLES)
    roles = {role_of(cell) for cell in first_line}
    letters = {cell.lower() for cell in first_line if len(cell) == 1}
    return named or (
        {"subject", "object"} <= roles
        and (not letters or letters in ({*"spo"}, {*"hrt"}, {*"sro"}))
    )


def _columns(table: TableFile, options: TripleOptions) -> list[str]:
    """Subject, perhaps relation, and object: by flag, by usual name, or else by position."""
    if isinstance(table, NameText):
        table.use_header(_has_header(table.first_line, options))
    found: dict[str, str] = {}
    for role in ROLES:
        if named := getattr(options, f"{role}_column"):
            found[role] = table.require(named, f"Mend --{role}-column.")
    for role in ROLES:
        usual = [
            each for each in table.columns if role_of(each) == role and each not in found.values()
        ]
        if role not in found and (
            column := table.find(role) or (usual[0] if len(usual) == 1 else None)
        ):
            found[role] = column
    names = [each for each in table.columns if not each.startswith(("Unnamed: ", "__index_level"))]
    if isinstance(table, NameText) and all(
        each.startswith("Unnamed: ") for each in table.first_line[3:]
    ):
        names = names if table.has_header else names[:3]  # the lines end in a delimiter
    if "subject" in found and "object" in found:
        if "relation" not in found and names == [found["subject"], *names[1:2], found["object"]]:
            return names
        return [found[role] for role in ROLES if role in found]
    by_position = dict(zip(ROLES if len(names) == 3 else ROLES[::2], names, strict=False))
    if len(names) in (2, 3) and found.items() <= by_position.items():
        return names
    shown = ", ".join(
        map(quoted, (table.first_line if isinstance(table, NameText) else table.columns)[:8])
    )
    raise InputError(
        f"{table.path} starts with {len(table.columns)} column{'s' * (len(table.columns) > 1)}: {shown}.\n"
        "Triples need three columns, or two for one relation, between tabs or commas. "
        "Name any others with --subject-column, --relation-column and --object-column."
    )


class TripleFile:
    """Opening it checks what is quick to check."""

    def __init__(self, path: Path, options: TripleOptions) -> None:
        self.path, self._options, self._kind = path, options, kind_of(path)
        self.literals, self.notes = 0, list[str]()
        self.doubtful_header = False
        """Whether its first line was taken as a triple only because it has no usual names."""
        self._needs_unpacking = self._kind in (".parquet", ".npy") and path.suffix.lower() == ".gz"
        if not self._needs_unpacking:
            self._batches = self._open(path)

    def _open(self, path: Path) -> Iterator[Batch]:
        if self._kind in (".nt", ".ttl"):
            return self._rdf()
        if self._kind == ".npy":
            array = open_array(path)
            if (
                len(array.shape) != 2
                or array.shape[1] not in (2, 3)
                or array.dtype.kind not in "iuU"
            ):
                raise InputError(
                    f"{self.path} holds {array.dtype} in the shape {array.shape}. "
                    "Triples are integers, n x 3: subject, relation and object."
                )
            chunks = (array[at : at + BATCH_ROWS] for at in range(0, array.shape[0], BATCH_ROWS))
            native = array.dtype.newbyteorder("=")
            return (
                _with_relation([pl.Series(each.astype(native)).cast(pl.String) for each in rows.T])
                for rows in chunks
            )
        table = open_names(path, self._options.encoding)
        columns = _columns(table, self._options)
        self.notes += table.notes()
        if unread := [each for each in table.columns if each not in columns]:
            self.notes.append(f"{self.path.name}: not read: {', '.join(map(quoted, unread[:8]))}.")
        self.doubtful_header = not table.has_header and self._options.header is None
        return (_with_relation(names) for _, names in name_batches(table, columns))

    def _rdf(self) -> Iterator[Batch]:
        import pyoxigraph as ox

        turtle, anonymous, numbers = self._kind == ".ttl", dict[str, str](), count(1)

        def blank_name(node: Any) -> str:
            """The parser names a Turtle [] at random, so it is numbered here instead."""
            if not (turtle and re.fullmatch("[0-9a-f]{20,32}", node.value)):
                return str(node)
            if node.value not in anonymous:
                anonymous[node.value] = f"_:{self.path.name}[{next(numbers)}]"
                if len(anonymous) > BATCH_ROWS:
                    del anonymous[next(iter(anonymous))]
            return anonymous[node.value]

        rows: list[tuple[str, str, str]] = []
        most = min(BATCH_ROWS, self._options.limit or BATCH_ROWS)
        try:
            with pa.BufferedInputStream(pa.input_stream(self.path), 1 << 20) as stream:
                text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
                for quad in ox.parse(
                    text, ox.RdfFormat.TURTLE if turtle else ox.RdfFormat.N_TRIPLES
                ):
                    head, tail = quad.subject, quad.object
                    if not isinstance(tail, ox.NamedNode | ox.BlankNode):
                        self.literals += 1
                        continue
                    rows.append(
                        (
                            head.value if isinstance(head, ox.NamedNode) else blank_name(head),
                            quad.predicate.value,
                            tail.value if isinstance(tail, ox.NamedNode) else blank_name(tail),
                        )
                    )
                    if len(rows) == most:
                        yield pl.DataFrame(rows, orient="row").get_columns()
                        rows = []
        except (SyntaxError, OSError, UnicodeError, pa.ArrowException) as error:
            cause = error.msg if isinstance(error, SyntaxError) else error
            raise InputError(
                f"{self.path} is not valid {'Turtle' if turtle else 'N-Triples'}: {cause}"
            ) from None
        if rows:
            yield pl.DataFrame(rows, orient="row").get_columns()

    def batches(self, scratch: Path) -> Iterator[Batch]:
        """Up to the limit. Parquet and arrays are read out of order, so a gzipped one is unpacked first."""
        if self._needs_unpacking:
            try:
                with gzip.open(self.path) as packed, (scratch / self.path.stem).open("wb") as plain:
                    shutil.copyfileobj(packed, plain)
            except (gzip.BadGzipFile, EOFError, zlib.error) as error:
                raise InputError(f"{self.path} cannot be read: {error}. Save it again.") from None
            self._batches = self._open(scratch / self.path.stem)
        left = self._options.limit
        for batch in self._batches:
            yield [names[:left] for names in batch]
            if left and (left := left - len(batch[0])) <= 0:
                return
