"""Reads one file of triples, in any format, as batches of names. It may first unpack it to scratch."""

import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import polars as pl

from graphmill.ingest.facts import FileReading
from graphmill.ingest.ids.reading import filled_ids
from graphmill.ingest.source import NO_TIME
from graphmill.ingest.splits.columns import as_splits
from graphmill.ingest.splits.splitter import TRAIN, UNUSED
from graphmill.ingest.splits.time_column import TimeColumn
from graphmill.ingest.times.cutoffs import Given, given_starts
from graphmill.ingest.triples.columns import check_order, kinds_of, triple_columns
from graphmill.ingest.triples.source import TripleOptions
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.store.inputs import InputFile
from graphmill.tables.array_file import open_array
from graphmill.tables.facts import RowCount
from graphmill.tables.file_kinds import RDF, compression_of, kind_of
from graphmill.tables.name_table import open_names, word_of
from graphmill.tables.pieces import RowTally
from graphmill.tables.rdf_file import RdfFile
from graphmill.tables.row_counts import LIMIT, LITERALS, row_count
from graphmill.tables.table_file import BATCH_ROWS, TableFile, listed, open_bytes

ONLY_RELATION = "related_to"


class TripleBatch(NamedTuple):
    names: list[pl.Series]
    """These are the subjects, the relations and the objects."""
    splits: Array | None = None
    """Each triple has a split if the file has a column of them."""
    times: Array | None = None

    def head(self, count: int | None) -> "TripleBatch":
        others = (None if each is None else each[:count] for each in (self.splits, self.times))
        return TripleBatch([each[:count] for each in self.names], *others)


class _ArrayTable(TableFile):
    """An array of triples, whose columns are called 1, 2 and 3. One that is `timed` may have a fourth."""

    typed, has_header = True, False

    def __init__(self, path: Path, shown: Path, timed: bool) -> None:
        super().__init__(shown, twins=False)
        self._array = array = open_array(path)
        widths = range(2, 4 + timed)
        if len(array.shape) != 2 or array.shape[1] not in widths or array.dtype.kind not in "iuU":
            raise InputError(
                f"{shown} holds {array.dtype} in the shape {array.shape}. "
                "Triples are integers, n x 3: subject, relation and object."
            )
        self._name_columns(["1", "2", "3", "4"][: array.shape[1]], text_only=False)

    def rows_estimate(self) -> int:
        return self._array.shape[0]

    def _place(self, parsed: int) -> str:
        return f"{self.path}, row {parsed}"

    def _batches(self, columns: list[str], rows: int, tally: RowTally) -> Iterator[pl.DataFrame]:
        native = self._array.dtype.newbyteorder("=")
        for at in range(0, self._array.shape[0], rows):
            chunk = self._array[at : at + rows].astype(native)
            yield pl.DataFrame(dict(zip(self.columns, chunk.T, strict=True)))


class TripleFile:
    """A file of triples. Opening it checks what is quick to check."""

    def __init__(
        self, path: Path, options: TripleOptions, alone: bool = True, timed: bool = False
    ) -> None:
        """Only a file that is `alone` may give the split in a column. Only a `timed` one's times are read."""
        self.path, self._options, self._alone, self._beyond_limit = path, options, alone, 0
        self.kinds: tuple[str, str] | None = None
        """What the subjects and the objects are, if the header says that they differ."""
        self.doubtful_header = False
        """Whether its first line was taken as a triple only because it has no usual names."""
        self.checks_order = True
        self.has_relations = True
        """Whether it has a column of relations. Otherwise each triple has `ONLY_RELATION`."""
        self.times: TimeColumn | None = None
        self._timed, self._names_time = timed, options.time_column not in (None, NO_TIME)
        self._notes: list[str] = []
        self._file: TableFile | RdfFile
        needs_seeking = kind_of(path) in (".parquet", ".npy", ".xlsx")
        self._needs_unpacking = needs_seeking and compression_of(path)
        if not self._needs_unpacking:
            self._open(path)

    def _open(self, path: Path) -> None:
        if kind_of(path) in RDF:
            if self._timed and self._names_time:
                raise InputError(
                    f"{path} is RDF, which has no column of times. Leave out --time-column, or save "
                    "the triples and their times as a table."
                )
            self._file = RdfFile(path)
            return
        options = self._options
        self._file = table = (
            _ArrayTable(path, self.path, self._names_time)
            if kind_of(path) == ".npy"
            else open_names(path, options.encoding, spaced=True, separator=options.separator)
        )
        table.use_formats(options.decimal_comma, options.day_first)
        self._columns, time, self._by_position = triple_columns(table, options, self._timed)
        self.has_relations = len(self._columns) == 3
        if time and self._timed:
            self.times = TimeColumn(table, time)
        others = [each for each in table.columns if each not in (*self._columns, time)]
        self._split = [each for each in others if word_of(each) == "split" and self._alone][:1]
        if unread := [each for each in others if each not in self._split]:
            self._notes.append(f"{self.path.name}: not read: {listed(unread)}.")
        self.kinds = kinds_of(self._columns)
        self.doubtful_header = not (table.has_header or table.typed) and options.header is None

    @property
    def can_grow(self) -> bool:
        return not (self._needs_unpacking or self._options.limit)

    def continue_from(self, file: InputFile, earlier: FileReading | None) -> bool:
        """Pass over what an earlier reading covered. If this returns False, the file has not only grown."""
        self._file.continue_from(file, earlier and earlier["coverage"])
        if self.times and earlier:
            self.times.clock = earlier["clock"]
        return self._file.only_added

    def facts(self) -> FileReading:
        clock = self.times.clock if self.times else None
        return {"coverage": self._file.coverage(), "clock": clock}

    def given_starts(self) -> Given:
        """Return the times of `--valid-from` and `--test-from`, once the file's own are read."""
        starts = self._options.valid_from, self._options.test_from
        if self.times and isinstance(self._file, TableFile):
            return given_starts(*starts, self._file, self.times.steps)
        if any(starts):
            raise InputError(
                f"--valid-from and --test-from need times, and none were found in {self.path}. "
                "Name their column with --time-column."
            )
        return None, None

    @property
    def known_rows(self) -> int:
        return self._file.known_rows

    @property
    def literals(self) -> int:
        return self._file.literals if isinstance(self._file, RdfFile) else 0

    @property
    def notes(self) -> list[str]:
        return self._notes if isinstance(self._file, RdfFile) else self._file.notes + self._notes

    def place(self, row: int) -> str:
        """Say where a user finds the triple with this index."""
        if isinstance(self._file, RdfFile):
            return f"{self.path}, triple {row + 1:,}"
        return self._file.place(row)

    def row_count(self, used: int, reasons: Mapping[str, int]) -> RowCount:
        """Account for every row, given how many the caller used, and why it left the others out."""
        file, left_out = self._file, {LIMIT: self._beyond_limit, **reasons}
        if isinstance(file, RdfFile):
            return row_count(self.path, file.read, used, left_out | {LITERALS: file.literals})
        return file.row_count(used, left_out) | {"file": self.path.name}

    def _table_batches(self, table: TableFile) -> Iterator[TripleBatch]:
        time = [self.times.name] if self.times else []
        for first, frame in table.batches([*self._columns, *self._split, *time], skip_known=True):
            names = filled_ids(table, frame, self._columns, first)
            if not first and self._by_position and self.checks_order:
                check_order(self.path, self._columns, names)
            if len(names) == 2:
                names.insert(1, pl.repeat(ONLY_RELATION, len(frame), eager=True))
            splits = as_splits(frame[self._split[0]], table, first).copy() if self._split else None
            if splits is not None:
                splits[splits == UNUSED] = TRAIN
            times = self.times.read(frame[self.times.name], first) if self.times else None
            yield TripleBatch(names, splits, times)

    def _unpack(self, scratch: Path) -> None:
        """Decompress the file, since Parquet, spreadsheets and arrays are read out of order."""
        with (scratch / self.path.stem).open("wb") as plain, open_bytes(self.path) as packed:
            try:
                shutil.copyfileobj(packed, plain)
            except OSError as error:
                if error.errno:  # the disk's fault, and not the file's
                    raise
                raise InputError(f"{self.path} cannot be read: {error}. Save it again.") from None
        self._open(scratch / self.path.stem)

    def batches(self, scratch: Path) -> Iterator[TripleBatch]:
        """Return the triples up to the limit. Once this returns, a compressed file is open too."""
        if self._needs_unpacking:
            self._unpack(scratch)
        return self._batches()

    def _batches(self) -> Iterator[TripleBatch]:
        file, left = self._file, self._options.limit
        most = min(BATCH_ROWS, left or BATCH_ROWS)
        if isinstance(file, RdfFile):
            found: Iterator[TripleBatch] = map(TripleBatch, file.batches(most))
        else:
            found = self._table_batches(file)
        for batch in found:
            yield batch.head(left)
            if left and (left := left - len(batch.names[0])) <= 0:
                self._beyond_limit = -left
                self._notes.append(f"--limit ends the reading of {self.path.name}.")
                return
