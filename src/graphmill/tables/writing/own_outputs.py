"""Records in the store's `outputs` folder the result files that graphmill wrote, and recognizes them."""

from contextlib import suppress
from pathlib import Path

from graphmill.runtime.errors import InputError
from graphmill.store.durable import read_json, write_json
from graphmill.store.keys import key_of
from graphmill.store.marker import is_working_store
from graphmill.store.store import Store

MODEL_KEY = "graphmill.model"
"""The key in a Parquet file's metadata that names the model that wrote it."""


def _record_path(store: Store, path: Path) -> Path:
    return store.root / "outputs" / f"{key_of(str(path.resolve()))}.json"


def _stamp(path: Path) -> list[int]:
    return [path.stat().st_size, path.stat().st_mtime_ns]


def remember_output(store: Store, path: Path, made_from: list[str]) -> None:
    """Record that `path` was written just now. A store that is absent or read-only is left alone."""
    if is_working_store(store.root):
        with suppress(OSError, InputError):
            write_json(_record_path(store, path), [*made_from, _stamp(path)])


def recall_output(store: Store, path: Path) -> list[str] | None:
    """Return what the file was made from, if we wrote it and it has not changed since."""
    record = read_json(_record_path(store, path))
    unchanged = isinstance(record, list) and path.is_file() and record[-1:] == [_stamp(path)]
    return record[:-1] if unchanged else None


def _has_our_header(path: Path) -> bool:
    """Return whether we wrote a file: only we pad a `.npy` header to a page, or name a model in Parquet."""
    if path.suffix.lower() == ".npy":
        import numpy as np

        from graphmill.graph.row_writer import npy_header

        with path.open("rb") as file:
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            header = npy_header(dtype, shape).tobytes()
            file.seek(0)
            return file.read(len(header)) == header
    if path.suffix.lower() == ".parquet":
        import pyarrow.parquet

        return MODEL_KEY.encode() in (pyarrow.parquet.read_schema(path).metadata or {})
    return False


def is_own_output(store: Store, path: Path) -> bool:
    """Return whether graphmill wrote this file, by the store's record or by the file's header."""
    with suppress(OSError, ValueError):
        return path.is_file() and (recall_output(store, path) is not None or _has_our_header(path))
    return False
