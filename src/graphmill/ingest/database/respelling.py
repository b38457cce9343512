"""Matches the cells of a link to keys that are only spelled otherwise, and stores those matches."""

from collections.abc import Iterator
from typing import TypedDict

import numpy as np
import polars as pl

from graphmill.graph.row_file import RowFile
from graphmill.graph.snapshot import RECORDS
from graphmill.ingest.database.cells import respelled_links
from graphmill.ingest.ids.spellings import Respelled
from graphmill.store.artifacts import Artifact, Draft
from graphmill.tables.table_file import TableFile

_HASHES, _ROWS = "hashes.npy", "rows.npy"


class SpellingFacts(TypedDict):
    cells: int
    note: str


def _column_batches(file: TableFile, columns: list[str]) -> Iterator[list[pl.Series]]:
    found = [str(file.find(each)) for each in columns]
    return ([frame[name] for name in found] for _, frame in file.batches(found))


def write_spellings(
    link: tuple[TableFile, list[str]],
    key: tuple[TableFile, list[str]],
    rows: Artifact,
    word: int,
    draft: Draft,
) -> SpellingFacts:
    """`link` and `key` are each a file with some columns. `rows` has the exact matches at `word`."""

    def unmatched() -> Iterator[list[pl.Series]]:
        records, done = RowFile(rows / RECORDS), 0
        for columns in _column_batches(*link):
            is_unmatched = records.read(done, done + len(columns[0]))[:, word] < 0
            done += len(is_unmatched)
            yield [column.filter(is_unmatched) for column in columns]

    name = ",".join(link[1])
    found = respelled_links(unmatched(), link[0], lambda: _column_batches(*key), key[0], name)
    np.save(draft / _HASHES, found.hashes)
    np.save(draft / _ROWS, found.rows)
    return {"cells": found.cells, "note": found.note}


def read_spellings(found: Artifact[SpellingFacts]) -> Respelled:
    return Respelled(np.load(found / _HASHES), np.load(found / _ROWS), found.facts["cells"])
