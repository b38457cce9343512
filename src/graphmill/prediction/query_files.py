"""Many queries from a file, answered into another."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.ingest.ids.reading import filled_ids
from graphmill.ingest.sources.file_kinds import require_table
from graphmill.ingest.sources.name_table import NameText, open_names, role_of
from graphmill.ingest.sources.row_counts import notes_on
from graphmill.ingest.sources.table_file import TableFile, quoted
from graphmill.prediction.links import Links
from graphmill.prediction.name_lookup import NameLookup
from graphmill.prediction.result_file import Columns
from graphmill.prediction.stored_names import StoredNames
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note


def _open(links: Links, path: Path, flag: str) -> TableFile:
    """Open a file of names. Its first line is a header if it has a usual column name and no entity's."""
    if not path.is_file():
        raise InputError(f"{flag}: there is no file {path}.")
    table = open_names(require_table(path))
    if isinstance(table, NameText) and any(map(role_of, table.first_line)):
        table.use_header(bool((links.entities.numbers(pl.Series(table.first_line)) < 0).all()))
    return table


def _by_role(table: TableFile) -> dict[str | None, str]:
    return {role_of(column): column for column in reversed(table.columns)}


def _numbers(
    links: Links, table: TableFile, columns: dict[str, StoredNames], skip_unknown: bool
) -> Array:
    """Return the names' numbers as (rows, columns), without the rows that have an unknown name."""
    lookup, names = NameLookup(links, table.path, table.place, skip_unknown), list(columns)
    batches = (filled_ids(table, frame, names, first) for first, frame in table.batches(names))
    numbers = np.concatenate(list(lookup.numbers(batches, list(columns.values()))))
    for text in table.notes + notes_on([table.row_count(lookup.used, lookup.left_out)]):
        note(text)
    return numbers


def _read_candidates(links: Links, path: Path, heads: bool, skip_unknown: bool) -> Array:
    table = _open(links, path, "--candidates")
    roles = _by_role(table)
    own = roles.get("subject") if heads and links.kinds else None
    column = own or roles.get("entity") or roles.get("object") or table.columns[0]
    return np.unique(_numbers(links, table, {column: links.ends(heads)[1]}, skip_unknown))


def read_candidates(
    links: Links, path: Path | None, heads: bool, skip_unknown: bool, kind: str | None = None
) -> Array | None:
    """Return in ascending order the entities that are in the file and of the kind, or None for all."""
    of_kind = None if kind is None else links.of_kind(kind, heads)
    if path is None:
        return of_kind
    named = _read_candidates(links, path, heads, skip_unknown)
    if of_kind is None:
        return named
    if not len(both := np.intersect1d(named, of_kind)):
        raise InputError(
            f"No entity in {path} is of the kind {quoted(kind)}. Leave out --kind or --candidates."
        )
    if others := len(named) - len(both):
        note(f"Candidates that are not of the kind {quoted(kind)}: {others:,}. They are left out.")
    return both


def answer_file(
    links: Links,
    path: Path,
    relation: object | None,
    top: int,
    known_splits: Sequence[str],
    candidates: Path | None,
    skip_unknown: bool,
    kind: str | None = None,
) -> Iterator[Columns]:
    """Answer a file of queries. A column of subjects asks for tails, and one of objects for heads."""
    table = _open(links, path, "--queries")
    roles = _by_role(table)
    heads = "object" in roles and "subject" not in roles
    source = roles.get("object" if heads else "subject") or roles.get("entity") or table.columns[0]
    unnamed = table.columns[1] if not table.has_header and len(table.columns) > 1 else None
    relations = roles.get("relation") or unnamed
    if relations and relation is not None:
        raise InputError(f"{path} has a column of relations. Leave out --relation.")
    starts = links.ends(heads)[0]
    chosen = read_candidates(links, candidates, heads, skip_unknown, kind)
    if relations:
        numbers = _numbers(links, table, {source: starts, relations: links.relations}, skip_unknown)
    else:
        only = links.relation(relation)
        numbers = np.pad(
            _numbers(links, table, {source: starts}, skip_unknown),
            ((0, 0), (0, 1)),
            constant_values=only,
        )
    for rows, columns in links.answers(
        numbers[:, 0], numbers[:, 1], heads, top, known_splits, chosen
    ):
        yield {
            "object" if heads else "subject": links.entities.take(numbers[rows, 0]),
            "relation": links.relations.take(numbers[rows, 1]),
        } | columns
