"""Opens a database's table files, and hashes their keys and links to 64-bit codes for matching."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow.compute as pc

from graphmill.ingest.database.names import is_named_as_id
from graphmill.ingest.ids.hash_table import HashTable
from graphmill.ingest.ids.name_index import composed, hash_names
from graphmill.ingest.ids.reading import read_ids
from graphmill.ingest.ids.spellings import Respelled, Spellings, loose_form
from graphmill.ingest.nodes.column_roles import open_table
from graphmill.ingest.source import ReadOptions
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.kernels.jit import mix, no_alloc_kernel
from graphmill.tables.table_file import TableFile

REPEATS_SAMPLE = 8192


def open_file(path: Path, spelling: ReadOptions) -> TableFile:
    return skipping_totals(open_table(path, spelling, of_edges=False))


def skipping_totals(file: TableFile) -> TableFile:
    """Have a file pass over a spreadsheet's row of totals, which has that word in place of an id."""
    if not file.typed and is_named_as_id(file.columns[0]):
        file.totals_column = file.columns[0]
    return file


@no_alloc_kernel
def _scramble(values: Array, out: Array) -> None:
    for i in range(len(values)):
        out[i] = mix(values[i])


def scrambled(values: Array) -> Array:
    """Return a hash of each 64-bit integer. Different integers have different hashes."""
    out = np.empty(len(values), np.uint64)
    _scramble(np.require(values, requirements=["C", "W"]).view(np.uint64), out)
    return out


def _as_integers(column: pl.Series) -> pl.Series:
    """Return the cells that are integers written the usual way, and null for the others."""
    integers = column.cast(pl.Int64, strict=False)
    if column.dtype.is_integer():
        return integers
    return integers.zip_with(integers.cast(pl.String) == column, pl.Series([None], dtype=pl.Int64))


def column_codes(column: pl.Series, table: TableFile, loose: bool = False) -> tuple[Array, int]:
    """Return a hash of each cell, with 0 for an empty one, and how many cells are not integers.

    The integer 7 and the text "7" have one hash, so a Parquet table can link to a CSV one. If
    `loose`, all spellings of an id have one hash.
    """
    if len(column) < REPEATS_SAMPLE or not _repeats_much(column):
        codes, is_text = _codes(column, table, loose)
        return codes, int(is_text.sum())
    coded = pc.dictionary_encode(column.rechunk().to_arrow(), null_encoding="encode")
    codes, is_text = _codes(pl.Series(column.name, coded.dictionary), table, loose)
    places = pl.Series(coded.indices).to_numpy()
    return codes[places], int(is_text[places].sum())


def _repeats_much(column: pl.Series) -> bool:
    """Return whether it pays to work on each distinct cell once. Integers cost too little for that."""
    is_costly = column.dtype in (pl.String, pl.Float64)
    return is_costly and 4 * column[:REPEATS_SAMPLE].n_unique() < 3 * REPEATS_SAMPLE


def _codes(column: pl.Series, table: TableFile, loose: bool) -> tuple[Array, Array]:
    """Return each cell's hash, and whether it is text."""
    if not (column.dtype.is_integer() or column.dtype == pl.String):
        column = read_ids(column, table)
    integers = _as_integers(column)
    codes, texts = scrambled(integers.fill_null(0).to_numpy()), np.zeros(len(column), bool)
    others = integers.is_null().arg_true().to_numpy()
    if not len(others):
        return codes, texts
    names = read_ids(column.gather(others), table)
    names = loose_form(names) if loose else names
    integers, hashes = _as_integers(names), hash_names(composed(names))
    is_text = (integers.is_null() & names.is_not_null()).to_numpy()
    other_codes = np.where(is_text, hashes, scrambled(integers.fill_null(0).to_numpy()))
    codes[others] = other_codes * names.is_not_null().to_numpy()
    texts[others] = is_text
    return codes, texts


def joined_codes(first: Array, second: Array) -> Array:
    """Return the hashes of a key of two parts, from theirs."""
    return (scrambled(first) + second) * ((first != 0) & (second != 0))  # type: ignore[no-any-return]


def key_codes(
    columns: Sequence[pl.Series], table: TableFile, loose: bool = False
) -> tuple[Array, int]:
    """Do as `column_codes` for a key of several columns, which is empty if any of them is."""
    codes, texts = column_codes(columns[0], table, loose)
    for column in columns[1:]:
        more_codes, more_texts = column_codes(column, table, loose)
        codes = joined_codes(codes, more_codes)
        texts += more_texts
    return codes, texts


def respelled_links(
    unmatched: Iterable[Sequence[pl.Series]],
    file: TableFile,
    keys: Callable[[], Iterable[Sequence[pl.Series]]],
    target: TableFile,
    link: str,
) -> Respelled:
    """Join a link's `unmatched` cells to the `keys` of its target under another spelling, or refuse them.

    Both come as batches of columns. The result leads from the cells' `key_codes` to the target's rows.
    """

    def as_ids(batches: Iterable[Sequence[pl.Series]], of: TableFile) -> Iterator[list[pl.Series]]:
        return ([read_ids(column, of) for column in batch] for batch in batches)

    spellings = Spellings(lambda: as_ids(keys(), target), target.path.name)
    where = f"{file.path.name}, column {link}"
    return spellings.join(as_ids(unmatched, file), where, lambda cells: key_codes(cells, file)[0])


class KeyIndex:
    """Finds the row of each key, in 17 bytes a row. The keys must all differ."""

    def __init__(self, rows: int) -> None:
        self._table = HashTable(2, rows * 7 // 5 + 1)

    def add(self, codes: Array) -> "KeyIndex":
        self._table.number(self._words(codes))
        return self

    def rows(self, codes: Array) -> NodeIds:
        """Return each key's row, or -1."""
        return self._table.look_up(self._words(codes))

    @staticmethod
    def _words(codes: Array) -> Array:
        return np.require(codes, requirements=["C", "W"]).view(np.uint32).reshape(-1, 2)
