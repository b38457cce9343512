"""Reads a user's table of entities, as batches of ids with their names and kinds."""

import re
from collections.abc import Iterator
from pathlib import Path

import polars as pl

from graphmill.ingest.ids.reading import read_ids
from graphmill.runtime.errors import InputError
from graphmill.tables.cells import as_names
from graphmill.tables.name_table import NameText, open_names, word_of
from graphmill.tables.table_file import UNNAMED, listed, plain_name

USUAL_NAMES = {
    "id": ("id", ":id", "identifier", "uri", "iri", "qid", "key", "entity", "node"),
    "name": ("name", "label", "title", "displayname", "preferredname", "preflabel"),
    "kind": ("kind", "type", ":label", "category", "class"),
}
"""Each column is known by one of these names, the first for choice. `entity` or `node` may precede it."""


def _by_role(columns: list[str]) -> dict[str, str]:
    """Return the columns of the ids, the names and the kinds, of those that there are."""
    words = {re.sub(r"^(entity|node)(?=.)", "", plain_name(x)): x for x in reversed(columns)}
    found = {
        role: words[word]
        for role, usual in USUAL_NAMES.items()
        for word in reversed(usual)
        if word in words
    }
    if "id" not in found:
        ids = [each for each in columns if re.search(r"[ _-](?i:id)$|[a-z]I[dD]$", each)]
        if len(ids) == 1:
            found["id"] = ids[0]
        elif not ids and "name" in found and "kind" in found:
            found["id"] = found.pop("name")  # the triples call the entities by their names
    return found


class EntityReader:
    """A table of entities. Opening it checks its header."""

    def __init__(self, path: Path, encoding: str | None, separator: str | None) -> None:
        self.table = table = open_names(path, encoding, spaced=True, separator=separator)
        if isinstance(table, NameText):
            table.use_header(True)
        found = _by_role(table.columns)
        if "id" not in found or len(found) < 2:
            raise InputError(
                f"{path} starts with {listed(table.columns)}. A table of entities needs a header "
                "with id, and with name, kind or both."
            )
        self.columns = {role: found[role] for role in USUAL_NAMES if role in found}
        """The table's columns are listed by role: `id`, and `name`, `kind` or both."""

    @property
    def side(self) -> str:
        """Return what the column of ids says that they stand for, as `item` for `item_id`."""
        return word_of(self.columns["id"])

    @property
    def notes(self) -> list[str]:
        table, taken = self.table, self.columns.values()
        roles = ", ".join(f"{role}s from {column!r}" for role, column in self.columns.items())
        unread = [x for x in table.columns if x not in taken and not x.startswith(UNNAMED)]
        text = f"{table.path.name} describes the entities: {roles}."
        return [*table.notes, f"{text} Not read: {listed(unread)}." if unread else text]

    def batches(self) -> Iterator[pl.DataFrame]:
        """Yield rows of text whose columns are named by role. An empty cell is null."""
        for _, frame in self.table.batches(list(self.columns.values())):
            cells = {role: as_names(frame[name], self.table) for role, name in self.columns.items()}
            ids = read_ids(frame[self.columns["id"]], self.table, null_words=False)
            yield pl.DataFrame(cells | {"id": ids})
