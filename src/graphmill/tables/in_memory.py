"""Writes a program's frames or graph into the store as files, so that the usual readers can read them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphmill.runtime.errors import InputError, reword
from graphmill.store.store import Store

if TYPE_CHECKING:
    import polars as pl

_NODE_DATA = {
    "x": ("x", "feat", "feats", "feature", "features", "h"),
    "y": ("y", "label", "labels"),
    "train_idx": ("train_mask", "train_idx", "train_index"),
    "valid_idx": ("val_mask", "valid_mask", "val_idx", "valid_idx", "val_index"),
    "test_idx": ("test_mask", "test_idx", "test_index"),
}
ANY_TABLES = "table"
"""With this as the name of a lone frame, the frames are a database's tables, under any names."""
PAIRS = "pairs"
"""With this, a lone frame holds pairs, and several may have any names."""
_SPOOLED = re.compile(r"/artifacts/given-[0-9a-f]{32}$")


def is_in_memory(data: object) -> bool:
    return not (data is None or isinstance(data, str | Path))


def _comes_from(data: object, *libraries: str) -> bool:
    return any(kind.__module__.partition(".")[0] in libraries for kind in type(data).__mro__)


def is_frame(data: object) -> bool:
    return _comes_from(data, "polars", "pandas") and hasattr(type(data), "columns")


def as_frame(ids: Any) -> Any:
    """Return a frame as it is, and a list, an array or a series of ids as the column `id`."""
    import polars as pl

    if is_frame(ids) or not isinstance(ids, Iterable):
        return ids
    return pl.DataFrame({"id": [str(each) for each in ids]}, {"id": pl.String})


def as_polars(frame: Any, name: str) -> "pl.DataFrame | pl.LazyFrame":
    import polars as pl
    import pyarrow as pa

    if _comes_from(frame, "pandas"):
        try:
            has_index = any(frame.index.names)
            table = pa.Table.from_pandas(frame.rename(columns=str), preserve_index=has_index)
        except (pa.ArrowException, ValueError) as error:
            cause = ". ".join(map(str, error.args))
            raise InputError(f"The frame of {name} cannot be read: {cause}") from None
        frame = pl.DataFrame(table)
    if not isinstance(frame, pl.DataFrame | pl.LazyFrame):
        raise InputError(f"The {name} are a {type(frame).__name__}. Give a polars or pandas frame.")
    return frame


def _write_frame(frame: Any, path: Path) -> None:
    as_polars(frame, path.stem).lazy().sink_parquet(path)


def _write_graph(graph: Any, folder: Path) -> None:
    import numpy as np
    import torch

    by_dgl = _comes_from(graph, "dgl")
    if not graph.is_homogeneous if by_dgl else hasattr(graph, "node_types"):
        raise InputError(
            "The graph has several types of node or edge. Convert it with to_homogeneous first."
        )
    held = dict(graph.ndata) if by_dgl else graph.to_dict()
    arrays = {"edge_index": torch.stack(graph.edges()) if by_dgl else held.get("edge_index")}
    for role, names in _NODE_DATA.items():
        found = [name for name in names if name in held]
        found = [name for name in found if name.endswith("_mask")] or found
        if len(found) > 1:
            raise InputError(f"The graph has both {found[0]!r} and {found[1]!r}. Keep one.")
        arrays[role] = held[found[0]] if found else None
    for role, tensor in arrays.items():
        if tensor is not None:
            tensor = torch.as_tensor(tensor).detach().cpu().to_dense()
            tensor = tensor.float() if tensor.dtype == torch.bfloat16 else tensor
            np.save(folder / f"{role}.npy", tensor.numpy())


def _spool(store: Store, data: Any, lone: str) -> Path:
    """Add `data` to the store as an artifact, and return its folder. A single frame is called `lone`."""
    with store.draft() as draft:
        if _comes_from(data, "torch_geometric", "dgl"):
            _write_graph(data, draft.path)
        elif isinstance(data, Mapping | tuple | list):
            if not isinstance(data, Mapping):
                data = dict(zip(("nodes", "edges"), data, strict=False))
            for name, frame in data.items():
                if lone in (ANY_TABLES, PAIRS):
                    if not re.fullmatch(r"[^\W_][\w -]*", str(name)):
                        remedy = "Name it with letters and digits."
                        raise InputError(f"A table is called {name!r}. {remedy}")
                elif name not in ("nodes", "edges", "train", "valid", "test", "entities"):
                    raise InputError(
                        f"The data has a frame called {name!r}. Give nodes and edges, or train, "
                        "valid, test and entities."
                    )
                _write_frame(frame, draft / f"{name}.parquet")
        else:
            _write_frame(data, draft / f"{lone}.parquet")
        return store.add("given", draft).path


def is_spooled(data: object) -> bool:
    """Return whether `data` is the folder that a program's frames were written to."""
    return isinstance(data, str | Path) and bool(_SPOOLED.search(str(data)))


@contextmanager
def naming_frames(data: object) -> Iterator[None]:
    """If `data` stands for frames, have errors name those, and not the files that hold them."""

    def with_frame_names(text: str) -> str:
        file = rf"(?:{re.escape(str(data))}/)?\b"
        text = re.sub(file + r"(\w+)\.parquet", r"the \1 frame", text)
        text = re.sub(file + r"(\w+)\.npy", r"the graph's \1", text).replace(str(data), "the data")
        return re.sub(r"(^|\n|\. )the ", r"\1The ", text)

    try:
        yield
    except InputError as error:
        if is_spooled(data):
            reword(error, with_frame_names)
        raise


@contextmanager
def as_files(store: Store, data: Any, lone: str = "nodes") -> Iterator[Any]:
    """Yield `data` if it is a path. Otherwise write its frames or graph to the store, and yield that."""
    if not is_in_memory(data):
        yield data
        return
    with store.running(), naming_frames(folder := _spool(store, data, lone)):
        yield folder
