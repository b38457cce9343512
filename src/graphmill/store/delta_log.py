"""Reads a Delta table's log, to find the files and rows of its current version."""

import json
import os
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from graphmill.runtime.addresses import require_extra
from graphmill.runtime.errors import InputError
from graphmill.store.keys import key_of

LOG = "_delta_log"
_PHYSICAL_NAME = "delta.columnMapping.physicalName"


class DeltaFile(NamedTuple):
    partition: dict[str, Any]
    deleted: int
    """The number of its rows that a deletion vector removes."""
    key: str
    """A hash of all that the log says about its rows."""


@dataclass
class DeltaLog:
    table: Any
    schema: Any
    """The table's columns, as an Arrow schema. An older file lacks those that were added later."""
    stored_as: dict[str, str]
    """The name that each column has within the files."""
    files: dict[Path, DeltaFile]

    def file(self, part: Path) -> DeltaFile:
        return self.files[Path(os.path.abspath(part))]

    @cached_property
    def _masks(self) -> dict[Path, Any]:
        import pyarrow as pa

        found = pa.table(self.table.deletion_vectors())
        places = (Path(unquote(urlsplit(x).path)).resolve() for x in found["filepath"].to_pylist())
        return dict(zip(places, found["selection_vector"], strict=True))

    def kept(self, part: Path, rows: int) -> Any:
        """Return whether each of a file's rows is still in the table, or None if all of them are."""
        import pyarrow as pa

        if not self.file(part).deleted:
            return None
        mask = self._masks[part.resolve()].values  # It may end at the last deleted row.
        return pa.concat_arrays([mask, pa.repeat(True, rows - len(mask))])


def _place(folder: Path, uri: str) -> Path:
    path = Path(os.path.normpath(folder / unquote(uri.removeprefix("file:"))))
    if ":/" in uri.removeprefix("file:") or not path.is_relative_to(folder):
        raise InputError(
            f"{folder} is a Delta table whose files lie elsewhere, as a shallow clone's do. Name "
            "the table that holds them, or make a deep clone."
        )
    return path


@lru_cache(64)
def _read(folder: Path, stamp: object) -> DeltaLog:
    import pyarrow as pa
    from deltalake import DeltaTable

    table = DeltaTable(folder)
    mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
    if mapping == "id":
        raise InputError(
            f"{folder} is a Delta table with column mapping by id, which graphmill cannot read. "
            "Export its current rows as Parquet files."
        )
    fields = json.loads(table.schema().to_json())["fields"]
    stored_as = {
        field["name"]: field["metadata"][_PHYSICAL_NAME] if mapping == "name" else field["name"]
        for field in fields
    }
    actions, files = pa.table(table.get_add_actions()), dict[Path, DeltaFile]()
    used = {"path", "partition", "deletion_vector"} & {*actions.column_names}
    columns = key_of(stored_as)
    for each in actions.select(list(used)).to_pylist():
        partition, vector = each.get("partition") or {}, each.get("deletion_vector")
        key = key_of(columns, repr([partition, vector]))
        deleted = vector["cardinality"] if vector else 0
        files[_place(folder, each["path"])] = DeltaFile(partition, deleted, key)
    return DeltaLog(table, pa.schema(table.schema().to_arrow()), stored_as, files)


def read_log(folder: Path) -> DeltaLog:
    """Read the log of the table in `folder`, which is an absolute path, unless it is as last read."""
    require_extra("deltalake", "delta", f"{folder} is a Delta table, and")
    from deltalake.exceptions import DeltaError

    try:
        entries = {x.name: x.stat().st_ctime_ns for x in os.scandir(folder / LOG)}
        return _read(folder, key_of(entries))
    except (DeltaError, OSError) as error:
        cause = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise InputError(
            f"{folder} is a Delta table whose log cannot be read: {cause}. Copy the whole table "
            "again, or export its current rows as Parquet files."
        ) from None
