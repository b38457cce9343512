"""Reading the files of `query --queries` and `--candidates`, and answering each query."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from graphmill.families.kge.embeddings import NamedEmbeddings, known_splits
from graphmill.families.kge.name_lookup import NameLookup
from graphmill.ingest.ids.reading import filled_ids
from graphmill.prediction.requests import QueryRequest
from graphmill.prediction.stored_names import StoredNames
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import note, note_each
from graphmill.tables.file_kinds import require_table
from graphmill.tables.name_table import NameText, open_names, role_of
from graphmill.tables.row_counts import notes_on
from graphmill.tables.table_file import TableFile, quoted
from graphmill.tables.writing.result_file import Columns


def _open(model: NamedEmbeddings, path: Path, flag: str) -> TableFile:
    """Open a file of names. Its first line is a header if it has a usual column name and no entity's."""
    if not path.is_file():
        raise InputError(f"{flag}: there is no file {path}.")
    table = open_names(require_table(path))
    if isinstance(table, NameText) and any(map(role_of, table.first_line)):
        table.use_header(bool((model.entities.numbers(pl.Series(table.first_line)) < 0).all()))
    return table


def _by_role(table: TableFile) -> dict[str | None, str]:
    return {role_of(column): column for column in reversed(table.columns)}


def _numbers(
    model: NamedEmbeddings, table: TableFile, columns: dict[str, StoredNames], skip_unknown: bool
) -> Array:
    """Return the names' numbers as (rows, columns), without the rows that have an unknown name."""
    lookup, names = NameLookup(model, table.path, table.place, skip_unknown), list(columns)
    batches = (filled_ids(table, frame, names, first) for first, frame in table.batches(names))
    numbers = np.concatenate(list(lookup.numbers(batches, list(columns.values()))))
    note_each(table.notes + notes_on([table.row_count(lookup.used, lookup.left_out)]))
    return numbers


def _read_candidates(model: NamedEmbeddings, path: Path, heads: bool, skip_unknown: bool) -> Array:
    table = _open(model, path, "--candidates")
    roles = _by_role(table)
    own = roles.get("subject") if heads and model.kinds else None
    column = own or roles.get("entity") or roles.get("object") or table.columns[0]
    return np.unique(_numbers(model, table, {column: model.ends(heads)[1]}, skip_unknown))


def read_candidates(model: NamedEmbeddings, request: QueryRequest, heads: bool) -> Array | None:
    """Return in ascending order the entities that are in the file and of the kind, or None for all."""
    path, kind = request.candidates, request.kind
    of_kind = None if kind is None else model.of_kind(kind, heads)
    if path is None:
        return of_kind
    named = _read_candidates(model, path, heads, request.skip_unknown)
    if of_kind is None:
        return named
    if not len(both := np.intersect1d(named, of_kind)):
        raise InputError(
            f"No entity in {path} is of the kind {quoted(kind)}. Leave out --kind or --candidates."
        )
    if others := len(named) - len(both):
        note(f"Candidates that are not of the kind {quoted(kind)}: {others:,}. They are left out.")
    return both


def answer_file(model: NamedEmbeddings, path: Path, request: QueryRequest) -> Iterator[Columns]:
    """Answer a file of queries. A column of subjects asks for tails, and one of objects for heads."""
    relation, skip_unknown = request.relation, request.skip_unknown
    splits = known_splits(request.exclude_known, request.known)
    table = _open(model, path, "--queries")
    roles = _by_role(table)
    heads = "object" in roles and "subject" not in roles
    source = roles.get("object" if heads else "subject") or roles.get("entity") or table.columns[0]
    unnamed = table.columns[1] if not table.has_header and len(table.columns) > 1 else None
    relations = roles.get("relation") or unnamed
    if relations and relation is not None:
        raise InputError(f"{path} has a column of relations. Leave out --relation.")
    starts = model.ends(heads)[0]
    chosen = read_candidates(model, request, heads)
    if relations:
        numbers = _numbers(model, table, {source: starts, relations: model.relations}, skip_unknown)
    else:
        only = model.relation(relation)
        sources = _numbers(model, table, {source: starts}, skip_unknown)
        numbers = np.insert(sources, 1, only, axis=1)
    answers = model.answers(numbers[:, 0], numbers[:, 1], heads, request.top, splits, chosen)
    for rows, columns in answers:
        yield {
            "object" if heads else "subject": model.entities.take(numbers[rows, 0]),
            "relation": model.relations.take(numbers[rows, 1]),
        } | columns
