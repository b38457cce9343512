"""Works out which files in a folder hold a table's rows. Some formats keep files that no longer do."""

import os
from collections.abc import Iterator
from pathlib import Path

from graphmill.runtime.errors import InputError
from graphmill.store.delta_log import LOG, DeltaLog, read_log

DELTA = "a Delta table"
_MARKS = {
    DELTA: LOG,  # It comes first, since a Delta table may also keep the other formats' metadata.
    "an Iceberg table": "metadata/*.metadata.json*",
    "a Hudi table": ".hoodie",
    "the output of a Spark stream": "_spark_metadata",
}


def table_format(folder: Path) -> str | None:
    """Describe the format, if the folder has a log that says which of its files count."""
    return next((name for name, mark in _MARKS.items() if any(folder.glob(mark))), None)


def _top_of(folder: Path) -> Path:
    """Return the table's own folder, given that of one of its partitions or another directly in it."""
    top = Path(os.path.abspath(folder))
    while "=" in top.name and not table_format(top):
        top = top.parent
    return top.parent if table_format(top.parent) and not table_format(top) else top


def _is_hidden(name: str) -> bool:
    """Return whether Spark and Hive pass over a file or folder of this name."""
    return name[0] in "._" and "=" not in name


def _folders(path: Path) -> Iterator[tuple[Path, list[str] | None]]:
    """Yield each folder with the names of its files, or with None if it has a format of its own."""
    if table_format(_top_of(path)) == DELTA:
        yield path, None
        return
    for folder, inner, names in os.walk(path):
        if LOG in inner:
            inner.clear()
            yield Path(folder), None
        else:
            inner[:] = [name for name in inner if not _is_hidden(name)]
            yield Path(folder), names


def logged_parts(path: Path) -> dict[Path, DeltaLog | None]:
    """List a folder's Parquet parts in order, each with the log of any Delta table that it is in."""
    if not path.is_dir():
        return {path: None}
    found = dict[Path, DeltaLog | None]()
    for folder, names in _folders(path):
        if names is None:
            log, here = read_log(_top_of(folder)), Path(os.path.abspath(folder))
            inside = (each for each in log.files if each.is_relative_to(here))
            found |= {folder / each.relative_to(here): log for each in inside}
        else:
            parts = (folder / x for x in names if x.endswith(".parquet") and not _is_hidden(x))
            found |= dict.fromkeys(filter(Path.is_file, parts))
    return dict(sorted(found.items()))


def refuse_other_formats(path: Path) -> None:
    """Refuse a folder whose log graphmill cannot read."""
    inner = [folder for folder, _ in _folders(path) if "=" not in folder.name]
    for folder in (*inner, _top_of(path)):
        if (found := table_format(folder)) not in (None, DELTA):
            raise InputError(
                f"{folder} is {found}, which graphmill cannot read: its files can hold rows that "
                "were deleted or never committed. Export its current rows as Parquet files or as "
                "a Delta table."
            )
