"""Which of the user's files hold a graph, and how to read them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import check_settings, one_of, setting
from graphmill.store.registry import name_for

TABLE_SUFFIXES = (".parquet", ".csv", ".tsv", ".csv.gz", ".tsv.gz")
ARRAY_SUFFIXES = (".npy", ".pt")
SPLITS = ("train", "valid", "test")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a graph's files."""

    nodes: Path | None = setting(None, "The node table, if it is not nodes.* in the data folder.")
    edges: Path | None = setting(None, "The edge table, if it is not edges.* in the data folder.")
    id_column: str | None = setting(None, "The node table's column of ids, if it is not 'id'.")
    label_column: str | None = setting(
        None, "The node table's column of labels, if it is not 'label'."
    )
    directed: bool = setting(False, "Let information flow only from source to target.")
    unknown_nodes: Literal["refuse", "drop"] = setting(
        "refuse", "What to do with an edge whose end is not a node.", one_of("refuse", "drop")
    )

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass(frozen=True)
class NodeSource:
    """A graph's files by role: nodes and edges, or x, edge_index, y and the *_idx arrays."""

    name: str
    files: dict[str, Path]
    options: ReadOptions
    labelled: bool = True
    """Whether to read labels and the split. Prediction needs neither."""
    feature_columns: tuple[str, ...] | None = None
    """The columns that a trained model expects, in its order."""

    @property
    def is_table(self) -> bool:
        return "nodes" in self.files


def find_file(folder: Path, stem: str, suffixes: tuple[str, ...]) -> Path | None:
    names = {stem + suffix for suffix in suffixes}
    found = sorted(each for each in folder.iterdir() if each.name.lower() in names)
    if len(found) > 1:
        listed = " and ".join(each.name for each in found)
        flag = f", or name one with --{stem}" if suffixes == TABLE_SUFFIXES else ""
        raise InputError(f"{folder} holds both {listed}. Keep one{flag}.")
    return found[0] if found else None


def _table(folder: Path | None, role: str, named: Path | None) -> Path:
    if named is None:
        if path := folder and find_file(folder, role, TABLE_SUFFIXES):
            return path
        where = (
            f"{folder} has no {role}.csv, .tsv or .parquet"
            if folder
            else "No DATA folder was given"
        )
        raise InputError(f"{where}. Name the file with --{role} FILE.")
    path = Path(named).expanduser()
    if not path.is_file() and folder and (folder / path).is_file():
        path = folder / path
    if not path.is_file():
        raise InputError(f"--{role}: there is no file {path}.")
    if not path.name.lower().endswith(TABLE_SUFFIXES):
        raise InputError(f"{path} is not a table. Its name must end in .csv, .tsv or .parquet.")
    return path


def _arrays(folder: Path, labelled: bool) -> dict[str, Path]:
    required = ["x", "edge_index"] + ["y"] * labelled
    optional = [f"{split}_idx" for split in SPLITS] * labelled
    files = {stem: find_file(folder, stem, ARRAY_SUFFIXES) for stem in required + optional}
    for stem in required:
        if files[stem] is None:
            holds = "the labels" if stem == "y" else "the edges, 2 x E"
            raise InputError(
                f"{folder} has x but no {stem}.npy or {stem}.pt. Add it, with {holds}."
            )
    return {stem: path for stem, path in files.items() if path}


def _folder(data: str | Path | None) -> Path | None:
    folder = None if data is None else Path(data).expanduser()
    if folder and not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Give the folder that holds the nodes and the edges.")
    return folder


def _matrix(folder: Path) -> Path | None:
    """x, or None where the folder has a node table instead."""
    if find_file(folder, "nodes", TABLE_SUFFIXES):
        return None
    if matrix := find_file(folder, "x", ARRAY_SUFFIXES):
        return matrix
    raise InputError(
        f"{folder} has neither a node table (nodes.csv, .tsv or .parquet) nor features "
        "(x.npy or x.pt). Name the tables with --nodes FILE --edges FILE."
    )


def _settled(options: ReadOptions) -> ReadOptions:
    """The options as they enter keys: with the columns' names, and without paths."""
    id_column, label_column = options.id_column or "id", options.label_column or "label"
    return replace(options, nodes=None, edges=None, id_column=id_column, label_column=label_column)


def locate(data: str | Path | None, options: ReadOptions, labelled: bool = True) -> NodeSource:
    """Find the files, without opening them."""
    folder = _folder(data)
    if folder and not (options.nodes or options.edges) and _matrix(folder):
        files = _arrays(folder, labelled)
    else:
        files = {role: _table(folder, role, getattr(options, role)) for role in ("nodes", "edges")}
    return NodeSource(name_for(folder or files["nodes"].parent), files, _settled(options), labelled)


def locate_features(data: str | Path | None, options: ReadOptions) -> NodeSource:
    """Find the node table or the matrix alone. `data` may be that file itself."""
    path = None if data is None else Path(data).expanduser()
    if path and path.is_file():
        is_matrix = path.suffix.lower() in ARRAY_SUFFIXES
        if not (is_matrix or path.name.lower().endswith(TABLE_SUFFIXES)):
            raise InputError(
                f"{path} is neither a matrix (.npy, .pt) nor a table (.csv, .tsv, .parquet)."
            )
        files = {"x" if is_matrix else "nodes": path}
    else:
        folder = _folder(data)
        matrix = folder and not options.nodes and _matrix(folder)
        files = {"x": matrix} if matrix else {"nodes": _table(folder, "nodes", options.nodes)}
    return NodeSource(name_for(path or files["nodes"]), files, _settled(options), labelled=False)
