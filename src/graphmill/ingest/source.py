"""Declares the options for reading a graph of nodes, and finds which of the user's files hold it."""

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any, Literal

from graphmill.ingest.companions import SPLITS as SPLITS
from graphmill.ingest.companions import split_files, unread_notes
from graphmill.ingest.facts import ColumnEncoder, ExtraFacts, TimeFacts
from graphmill.ingest.text_encoder import NONE, settled_name
from graphmill.objectives.objective import TASKS
from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import ENCODING, Check, check_settings, flag, one_of, setting
from graphmill.store.registry import name_for
from graphmill.tables.file_kinds import (
    ARRAYS,
    COMPRESSIONS,
    JSON,
    MATRICES,
    TEXT,
    is_leftover,
    kind_of,
    may_be_table,
    require_table,
    stem_of,
)

TABLE_SUFFIXES = (
    ".parquet",
    ".xlsx",
    *(kind + packed for kind in (*TEXT, *JSON[:2]) for packed in ("", *COMPRESSIONS)),
)
_OGB_NAMES = {"x": "node-feat", "edge_index": "edge", "y": "node-label", "count": "num-node-list"}
NO_TIME = "none"
"""With this as `--time-column`, no column is taken for the time."""
KINDS = "number", "category", "date", "text", "vector"
_SEPARATOR = Check(
    lambda text: bool(text) and not set(text) & set('"\r\n'),
    "one or more characters other than a quote or a line break",
)


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """How to read a graph's files."""

    nodes: Path | None = setting(None, "The node table, if it is not nodes.* in the data folder.")
    edges: Path | None = setting(None, "The edge table, if it is not edges.* in the data folder.")
    features: Path | None = setting(
        None,
        "A .npy, .pt or sparse .npz matrix with a row for each of the node table's, or a .json "
        "object by id, if it is not features.* or x.*.",
    )
    id_column: str | None = setting(None, "The column of ids, if it has an unusual name.")
    label_column: str | None = setting(
        None,
        "The column of labels, if it has an unusual name; or several of 0 and 1, between commas.",
    )
    split_column: str | None = setting(
        None, "The column of train, valid and test, if it is not 'split'."
    )
    source_column: str | None = setting(
        None, "The column of the edges' sources, if it has an unusual name."
    )
    target_column: str | None = setting(
        None, "The column of the edges' targets, if it has an unusual name."
    )
    feature_columns: tuple[str, ...] | None = setting(
        None, "Use only these columns as features, as in age,score,word_*."
    )
    ignore_columns: tuple[str, ...] | None = setting(
        None, "Leave these columns out of the features."
    )
    fixed_columns: tuple[str, ...] | None = setting(
        None,
        "Trust these columns, even if they seem to be filled in later or nearly give the label.",
    )
    kinds: dict[str, str] | None = setting(
        None,
        "What some columns of the node table hold, as in zip=category,rooms=number: number, "
        "category, date, text or vector. Default: as their cells look.",
    )
    edge_columns: tuple[str, ...] | None = setting(
        None,
        "Use only these further columns of the edges, or none. Default: its numbers and categories.",
    )
    text_columns: tuple[str, ...] | None = setting(
        None, "Read these columns as free text. Default: those with several words in each cell."
    )
    text_encoder: str | None = setting(
        None,
        "How free text becomes features: ngrams, none, sentences for the recommended sentence "
        "encoder, or another's folder or name on the Hugging Face hub. Default: ngrams.",
    )
    time_column: str | None = setting(
        None,
        "Split by this column of the node table, and hide from each node what is later; or none. "
        "Default: a column that plainly holds the nodes' times.",
    )
    valid_from: str | None = setting(None, "The time at which validation starts, as 2024-01-31.")
    test_from: str | None = setting(None, "The time at which the test starts.")
    task: Literal[*TASKS] | None = setting(  # type: ignore[valid-type]
        None, "What the labels are. Default: as they look.", one_of(*TASKS)
    )
    no_label: tuple[str, ...] | None = setting(
        None, "Values that stand for no label, as in unknown,-1. An empty cell always does."
    )
    positive_label: str | None = setting(
        None,
        "The class that average precision and ROC AUC score. Default: of two classes, 1, true or "
        "yes, or else the rarer.",
    )
    scale: bool | None = setting(
        None, "Standardize numeric features. Default: unless they are on one scale already."
    )
    header: bool | None = setting(
        None,
        "Whether a text file without usual column names has a header. Without one, columns are 1, 2, 3...",
    )
    encoding: str | None = setting(
        None, "The encoding of text files, such as cp1252 or utf-16. Default: UTF-8.", ENCODING
    )
    separator: str | None = setting(
        None,
        "What stands between the cells of text files, such as ';', '::', tab or space. Default: as "
        "each file's lines show.",
        _SEPARATOR,
    )
    decimal_comma: bool | None = setting(
        None, "Whether 1,234 is a fraction. Default: as the file's other numbers show."
    )
    day_first: bool | None = setting(
        None, "Whether 01/02/2024 is in February. Default: as the file's other dates show."
    )
    directed: bool = setting(False, "Let information flow only from source to target.")
    unknown_nodes: Literal["refuse", "drop"] = setting(
        "refuse", "What to do with an edge whose end is not a node.", one_of("refuse", "drop")
    )

    def __post_init__(self) -> None:
        check_settings(self)
        uses = "feature", "ignore", "fixed", "edge", "text"
        settle_names(self, *(f"{use}_columns" for use in uses), "no_label")
        settle_starts(self)
        object.__setattr__(self, "kinds", _settled_kinds(self.kinds or {}) or None)


def _settled_kinds(given: Mapping[str, str] | Iterable[str]) -> dict[str, str]:
    """Return the kinds by sorted column. A command line gives them as `a=category,b=number`."""
    if isinstance(given, Mapping):
        pairs = [(str(name), kind) for name, kind in given.items()]
    else:
        texts = [given] if isinstance(given, str) else given
        pieces = (piece.rpartition("=") for text in texts for piece in str(text).split(","))
        pairs = [(name.strip(), kind.strip()) for name, _, kind in pieces]
    kinds = dict[str, str]()
    for name, kind in pairs:
        if not name:
            raise InputError(f"--kinds has {kind!r}. Write a column and its kind, as zip=category.")
        if kind not in KINDS:
            raise InputError(f"--kinds makes {name!r} a {kind!r}. Use one of {', '.join(KINDS)}.")
        if kinds.setdefault(name, kind) != kind:
            raise InputError(f"--kinds gives {name!r} two kinds. Keep one.")
    return dict(sorted(kinds.items()))


def shared_setting(name: str) -> Any:
    """Declare a field as `ReadOptions` declares it."""
    return copy(next(each for each in fields(ReadOptions) if each.name == name))


def settle_starts(options: Any) -> None:
    """Make `valid_from` and `test_from` text in place, since a program may give a date or a number."""
    for name in ("valid_from", "test_from"):
        if (value := getattr(options, name)) is not None:
            object.__setattr__(options, name, str(value))


def settle_names(options: Any, *lists: str) -> None:
    """Change the frozen `options` in place: the fields in `lists` to tuples of text, a label to text."""
    for name in lists:
        if (names := getattr(options, name)) is not None:
            several = isinstance(names, Iterable) and not isinstance(names, str)
            object.__setattr__(options, name, tuple(map(str, names if several else [names])))
    if getattr(options, "positive_label", None) is not None:
        object.__setattr__(options, "positive_label", str(options.positive_label))


@dataclass(frozen=True)
class NodeSource:
    """Lists a graph's files by role: nodes and edges, or x, edge_index and y; and any of the split."""

    name: str
    files: dict[str, Path]
    options: ReadOptions
    labelled: bool = True
    """Whether to read labels and the split. Prediction needs neither."""
    form: Literal["tables", "arrays", "ogb"] = "tables"
    encoders: list[ColumnEncoder] | None = None
    """These are a trained model's encoders, which are used in place of fitting new ones."""
    extras: ExtraFacts | None = None
    """The same model reads these columns of text, and these of the edges."""
    task: str | None = None
    """This is the task of the model that the encoders come from."""
    notes: tuple[str, ...] = ()
    """These tell of unread files nearby, and are in no cache key."""
    may_be_bare: bool = False
    """Whether a table that comes without edges may also lack features. They are then zeros."""
    time: TimeFacts | None = None
    """The model that the encoders come from reads the nodes' times in this way."""
    late: dict[str, str] = field(default_factory=dict)
    """These columns are known to be filled in later, each for a reason, and are left out."""

    @property
    def split_files(self) -> dict[str, Path]:
        roles = ("split", *(f"{name}_idx" for name in SPLITS)) if self.labelled else ()
        return {role: path for role, path in self.files.items() if role in roles}

    @property
    def needs_torch(self) -> bool:
        return any(kind_of(path) == ".pt" for path in self.files.values())

    @property
    def known_task(self) -> str | None:
        return self.task or self.options.task


def find_file(folder: Path, stem: str, suffixes: tuple[str, ...]) -> Path | None:
    """Find the one file with this stem. Where Parquet will do, so will a folder of its parts."""
    names = {stem + suffix for suffix in suffixes}
    folders = names | {stem} if ".parquet" in suffixes else names
    entries = sorted(folder.iterdir())
    found = [each for each in entries if each.name.lower() in (folders if each.is_dir() else names)]
    if len(found) > 1:
        listed = " and ".join(each.name for each in found)
        remedy = f", or name one with --{stem}" if suffixes == TABLE_SUFFIXES else ""
        raise InputError(f"{folder} holds both {listed}. Keep one{remedy}.")
    return found[0] if found else None


def named_file(folder: Path | None, role: str, named: Path) -> Path:
    path = Path(named).expanduser()
    if not path.exists() and folder and (folder / path).exists():
        path = folder / path
    if not path.exists():
        raise InputError(f"--{role}: there is no file {path}.")
    return path


def find_table(folder: Path, stem: str) -> Path | None:
    """Return the table of this name: under a usual suffix, or else under the only other one."""
    if usual := find_file(folder, stem, TABLE_SUFFIXES):
        return usual
    others = [
        each
        for each in folder.iterdir()
        if stem_of(each) == stem and each.is_file() and may_be_table(each) and not is_leftover(each)
    ]
    return others[0] if len(others) == 1 else None


def _table(folder: Path | None, role: str, named: Path | None) -> Path:
    if named is not None:
        return require_table(named_file(folder, role, named))
    if path := folder and find_table(folder, role):
        return path
    missing = f"{folder} has no {role}.csv, .tsv, .txt, .jsonl, .xlsx or .parquet"
    where = missing if folder else "No DATA folder was given"
    raise InputError(f"{where}. Name the file with --{role} FILE.")


def _matrix(folder: Path | None, named: Path | None, by_id: bool) -> dict[str, Path]:
    """Find the features' file. Features `by_id` need a node table, and a matrix is preferred."""
    if named:
        path = named_file(folder, "features", named)
        kinds = MATRICES + ((".json",) if by_id else ())
        if (kind_of(path) if kind_of(path) == ".json" else path.suffix.lower()) not in kinds:
            raise InputError(f"--features {path}: its name must end in one of {', '.join(kinds)}.")
        return {"x": path}
    stems = "x", "features"
    found = [each for stem in stems if folder and (each := find_file(folder, stem, MATRICES))]
    if len(found) > 1:
        raise InputError(
            f"{folder} holds both {found[0].name} and {found[1].name}. Name one with --features."
        )
    keyed = folder and by_id and not found and find_file(folder, "features", (".json", ".json.gz"))
    return {"x": keyed} if keyed else {"x": found[0]} if found else {}


def _arrays(folder: Path, matrix: dict[str, Path], labelled: bool) -> dict[str, Path]:
    required = ["edge_index", "y"] if labelled or not matrix else ["edge_index"]
    files = {stem: find_file(folder, stem, ARRAYS) for stem in required}
    if not (matrix or files["edge_index"]):
        raise InputError(
            f"{folder} has neither a node table (nodes.csv, .tsv, .xlsx or .parquet) nor arrays "
            "(x, y and edge_index). Name the tables with --nodes FILE --edges FILE."
        )
    for stem in required:
        if files[stem] is None:
            holds = "the labels" if stem == "y" else "the edges, 2 x E"
            raise InputError(f"{folder} has no {stem}.npy or {stem}.pt. Add it, with {holds}.")
    return matrix | {stem: path for stem, path in files.items() if path}


def _ogb(folder: Path, labelled: bool) -> dict[str, Path]:
    """Return the files of a folder in OGB's layout, or nothing if it has another layout."""
    raw = folder / "raw"
    if (raw / "data.npz").exists():
        files = {"x": raw / "data.npz", "edge_index": raw / "data.npz", "y": raw / "node-label.npz"}
    elif (raw / "edge.csv.gz").exists():
        files = {role: raw / f"{name}.csv.gz" for role, name in _OGB_NAMES.items()}
    else:
        return {}
    if len(splits := sorted(folder.glob("split/*/train.csv.gz"))) > 1:
        raise InputError(f"{folder / 'split'} holds several splits. Keep one.")
    if labelled and not files["y"].exists():
        raise InputError(f"{files['y']} is missing. Only OGB's node tasks can be read.")
    files |= {f"{name}_idx": each.with_name(f"{name}.csv.gz") for each in splits for name in SPLITS}
    return {
        role: path
        for role, path in files.items()
        if path.exists() and (labelled or role in ("x", "edge_index", "count"))
    }


def _folder(data: str | Path | None) -> Path | None:
    folder = None if data is None else Path(data).expanduser()
    if folder and not folder.is_dir():
        problem = "is a file" if folder.exists() else "does not exist"
        raise InputError(f"{folder} {problem}. Give the folder that holds the nodes and the edges.")
    return folder


def _has_tables(folder: Path | None, options: ReadOptions) -> bool:
    return bool(not folder or options.nodes or options.edges or find_table(folder, "nodes"))


def _without_paths(options: ReadOptions) -> ReadOptions:
    """Return the read options that affect the cache key."""
    encoder = settled_name(options.text_encoder)
    return replace(options, nodes=None, edges=None, features=None, text_encoder=encoder)


def _with_companions(source: NodeSource, folder: Path | None) -> NodeSource:
    if not (folder and source.labelled):
        return source
    files = source.files | split_files(folder, source.files.values())
    return replace(source, files=files, notes=unread_notes(folder, files.values()))


def locate(data: str | Path | None, options: ReadOptions, labelled: bool = True) -> NodeSource:
    """Find the files, without opening them."""
    folder, settled = _folder(data), _without_paths(options)
    tables = _has_tables(folder, options)
    matrix = _matrix(folder, options.features, by_id=tables)
    if not folder or tables:
        files = {role: _table(folder, role, getattr(options, role)) for role in ("nodes", "edges")}
        name = name_for(folder or files["nodes"].parent)
        return _with_companions(NodeSource(name, files | matrix, settled, labelled), folder)
    for name in ("time_column", "valid_from", "test_from", "kinds") if labelled else ():
        if getattr(options, name) not in (None, NO_TIME):
            raise InputError(f"{flag(name)} needs a node table, and {folder} holds arrays.")
    if files := _ogb(folder, labelled):
        return NodeSource(name_for(folder), files, settled, labelled, "ogb")
    files = _arrays(folder, matrix, labelled)
    source = NodeSource(name_for(folder), files, settled, labelled, "arrays")
    return _with_companions(source, folder)


def locate_features(data: str | Path | None, options: ReadOptions) -> NodeSource:
    """Locate only the node table or the matrix, which `data` may be. Its numbers stay as they are."""
    path = None if data is None else Path(data).expanduser()
    if path and path.is_file():
        files = {"x": path} if path.suffix.lower() in MATRICES else {"nodes": require_table(path)}
    else:
        folder = _folder(data)
        tables = bool(options.nodes or (folder and _has_tables(folder, options)))
        files = _matrix(folder, options.features, by_id=tables)
        if tables or not files:
            files = {"nodes": _table(folder, "nodes", options.nodes)} | files
    settled = replace(
        _without_paths(options), scale=bool(options.scale), text_encoder=NONE, time_column=NO_TIME
    )
    name = name_for(path or next(iter(files.values())))
    return NodeSource(name, files, settled, False, "tables" if "nodes" in files else "arrays")
