"""Finds the user's files of pairs, and holds the options that say how to read them. It opens no table."""

import re
from dataclasses import dataclass, fields, replace
from pathlib import Path

from graphmill.graph.pair_facts import SIDES
from graphmill.ingest.companions import split_named, unread_notes
from graphmill.ingest.database.source import (
    SCHEMA_HELP,
    SPAN,
    SPELLING,
    DatabaseOptions,
    DatabaseSource,
    SpellingOptions,
    find_name,
    holds_database,
    locate_database,
)
from graphmill.ingest.source import (
    SPLITS,
    NodeSource,
    ReadOptions,
    find_table,
    locate_features,
    named_file,
    settle_names,
    settle_starts,
    shared_setting,
)
from graphmill.ingest.text_encoder import settled_name
from graphmill.ingest.triples.source import TripleOptions, locate_triples
from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import Check, between, check_settings, flag, setting
from graphmill.store.inputs import parts_of
from graphmill.store.registry import name_for
from graphmill.store.table_formats import table_format
from graphmill.tables.file_kinds import require_table, stem_of

NONE = "none"
SIDE_OF = {"nodes": SIDES[1], "users": SIDES[0], "items": SIDES[1]}
COLUMN_CHOICES = "feature_columns", "ignore_columns", "fixed_columns", "text_columns"
NEED_TIMES = "horizon", "valid_from", "test_from"
_PAIR_TABLES = "edges", "pairs", "interactions", "ratings"
_SIDE_TABLES = {
    "nodes": ("nodes",),
    "users": ("users", "customers"),
    "items": ("items", "products", "movies", "books", "articles"),
}
_OF_FILES = (
    *("edges", "nodes", "users", "items", "features", "id_column", "split_column", "header"),
    *("feature_columns", "fixed_columns", "text_columns", "separate_ids", "order_column"),
)
_OF_DATABASES = "item", "events", "schema"


@dataclass(frozen=True, kw_only=True)
class LinkOptions(SpellingOptions):
    """How to read pairs, and which of them are held out."""

    source_column: str | None = setting(
        None, "The column of users or sources, if it has an unusual name."
    )
    target_column: str | None = setting(
        None, "The column of items or targets, if it has an unusual name."
    )
    time_column: str | None = setting(
        None,
        "The pairs' times, or none. Default: a column called time, timestamp or date, or else the one "
        "that holds dates.",
    )
    order_column: str | None = setting(
        None,
        "Each user's order of pairs, where there is no clock. Pairs with one value are a basket. Each user's "
        "last is then the test, and the one before it validation. Default: one called position or basket.",
    )
    weight_column: str | None = setting(
        None, "The pairs' weights, or none. Default: a column called weight or rating."
    )
    min_weight: float | None = setting(
        None,
        "A pair that weighs less is known, but is not learned or predicted. Default: any above 0 counts.",
        Check(lambda value: 0 < value < float("inf"), "above 0", {"exclusiveMinimum": 0}),
    )
    split_column: str | None = shared_setting("split_column")
    holdout: float = setting(
        0.1,
        "Share of the pairs held out where the data has no split, half of it for testing.",
        between(0, 0.5),
    )
    horizon: str | None = setting(
        None,
        "How far ahead to predict, such as 7d. The last two such spans are held out, in place of a share.",
        SPAN,
    )
    valid_from: str | None = shared_setting("valid_from")
    test_from: str | None = shared_setting("test_from")
    guest_ids: tuple[str, ...] | None = setting(
        None,
        "Users' ids that each stand for many people, or none. Their pairs are left out. Default: an id "
        "with a tenth of the pairs and far more than any other, or a busy one called guest or the like.",
    )
    separate_ids: bool | None = setting(
        None,
        "Whether source 7 and target 7 are two things. Default: unless the columns are called source "
        "and target or the like, or there is a node table.",
    )
    directed: bool | None = setting(
        None,
        "With shared ids, whether a pair differs from its reverse. Default: if the pairs have times.",
    )
    edges: Path | None = setting(None, "The table of pairs, if DATA does not show it.")
    nodes: Path | None = setting(None, "A table that describes the nodes of both ends.")
    users: Path | None = setting(None, "A table that describes the users, if it is not users.*.")
    items: Path | None = setting(None, "A table that describes the items, if it is not items.*.")
    features: Path | None = shared_setting("features")
    id_column: str | None = shared_setting("id_column")
    feature_columns: tuple[str, ...] | None = shared_setting("feature_columns")
    ignore_columns: tuple[str, ...] | None = shared_setting("ignore_columns")
    fixed_columns: tuple[str, ...] | None = shared_setting("fixed_columns")
    text_columns: tuple[str, ...] | None = shared_setting("text_columns")
    text_encoder: str | None = shared_setting("text_encoder")
    entity: str | None = setting(None, "In a database, the table whose rows get recommendations.")
    item: str | None = setting(None, "In a database, the table whose rows are recommended.")
    events: str | None = setting(
        None, "In a database, the table of events, which links to both --entity and --item."
    )
    schema: Path | None = setting(None, SCHEMA_HELP)
    header: bool | None = shared_setting("header")
    encoding: str | None = shared_setting("encoding")
    separator: str | None = shared_setting("separator")
    decimal_comma: bool | None = shared_setting("decimal_comma")
    day_first: bool | None = shared_setting("day_first")

    def __post_init__(self) -> None:
        check_settings(self)
        settle_names(self, *COLUMN_CHOICES, "guest_ids")
        settle_starts(self)
        if bool(self.source_column) != bool(self.target_column):
            raise InputError("--source-column and --target-column go together. Give both.")
        if self.order_column:
            why = "needs a clock that all users share, and --order-column has none. Leave one out."
            _refuse(self, (*(["time_column"] * (self.time_column != NONE)), *NEED_TIMES), why)


@dataclass(frozen=True)
class LinkSource:
    """Lists files by role: train, valid and test; and nodes and x, or users and items. Or a database's."""

    name: str
    files: dict[str, Path]
    options: LinkOptions
    database: DatabaseSource | None = None
    notes: tuple[str, ...] = ()
    """These tell of unread files nearby, and are in no cache key."""

    @property
    def pair_files(self) -> dict[str, Path]:
        return {split: self.files[split] for split in SPLITS if split in self.files}

    @property
    def side_files(self) -> dict[str, Path]:
        return {role: self.files[role] for role in _SIDE_TABLES if role in self.files}

    def side(self, role: str, read: dict[str, object]) -> NodeSource:
        """Return the table of nodes, users or items. `read` has the options that name its columns."""
        matrix = {"x": self.files["x"]} if "x" in self.files else {}
        options = replace(self.options.spelling, text_encoder=self.options.text_encoder, **read)  # type: ignore[arg-type]
        files = {"nodes": self.files[role], **matrix}
        return NodeSource(role, files, options, False, may_be_bare=True)


def _refuse(options: LinkOptions, names: tuple[str, ...], why: str) -> None:
    for name in (each for each in names if getattr(options, each) is not None):
        raise InputError(f"{flag(name)} {why}")


def _keyed(options: LinkOptions) -> LinkOptions:
    """Return the options that affect the cache key."""
    paths = dict.fromkeys(each.name for each in fields(options) if each.type == Path | None)
    return replace(options, text_encoder=settled_name(options.text_encoder), **paths)  # type: ignore[arg-type]


def _in_database(data: str | Path | None, options: LinkOptions) -> LinkSource:
    why = "is for a table of pairs, and --entity for a database. Leave one out."
    _refuse(options, _OF_FILES, why)
    kept = (*SPELLING, "schema", "entity", "text_encoder")
    shared = {name: getattr(options, name) for name in kept}
    database = locate_database(data, DatabaseOptions(**shared))
    find_name(database.entity, database.tables, "--entity is")
    if not (options.item and options.events):
        raise InputError(
            "--entity needs --item TABLE, whose rows are recommended, and --events TABLE, which "
            f"leads to both. The tables are {', '.join(database.tables)}."
        )
    item = find_name(options.item, database.tables, "--item is")
    events = find_name(options.events, database.tables, "--events is")
    options = replace(_keyed(options), entity=database.entity, item=item, events=events)
    return LinkSource(database.name, database.files, options, database, database.notes)


def _first_table(folder: Path, stems: tuple[str, ...]) -> Path | None:
    return next(filter(None, (find_table(folder, stem) for stem in stems)), None)


def _pair_files(path: Path | None, folder: Path | None, named: Path | None) -> dict[str, Path]:
    if named:
        return {"train": require_table(named_file(folder, "edges", named))}
    if path is None or not path.exists():
        cause = "No DATA was given" if path is None else f"{path} does not exist"
        raise InputError(f"{cause}. Name a table of pairs, or a folder that holds one.")
    if folder is None:
        return {"train": require_table(path)}
    table = _first_table(folder, _PAIR_TABLES)
    if not table and any(stem_of(each) == "edge_index" for each in folder.iterdir()):
        raise InputError(
            f"{folder} holds a graph as arrays, and `train links` reads tables. Give its edges as a "
            "table or a frame with the columns source and target."
        )
    if "train" in (split_named(stem_of(each)) for each in folder.iterdir()) and not table:
        splits = locate_triples(folder, TripleOptions()).files
        return {split: require_table(file) for split, file in splits.items()}
    if table:
        return {"train": table}
    remedy = "Name the table of pairs itself."
    if holds_database(folder):
        remedy = "For a database, give --entity, --item and --events."
    raise InputError(f"{folder} has no train.*, {'.*, '.join(_PAIR_TABLES)}.*. {remedy}")


def _holds_parts(folder: Path) -> bool:
    """Return whether a folder's files are the Parquet parts of one table."""
    if table_format(folder):
        return True
    names = [each.name.lower() for each in folder.iterdir() if each.name[0] not in "._"]
    named = [name for name in names if not re.match(r"part|data|chunk|\d|.*=", name)]
    # A part that was added by hand may be called anything but a table's name.
    tables = {*_PAIR_TABLES, *(stem for stems in _SIDE_TABLES.values() for stem in stems)}
    stems = [name.removesuffix(".parquet") for name in named if name.endswith(".parquet")]
    added = [each for each in stems if each not in tables and not split_named(each)]
    unnamed = len(added) == len(named) < len(names)
    return bool(parts_of(folder)) and (folder.suffix.lower() == ".parquet" or unnamed)


def locate_pairs(data: str | Path | None, options: LinkOptions) -> LinkSource:
    """Find the files, without opening them."""
    if options.entity:
        return _in_database(data, options)
    _refuse(options, _OF_DATABASES, "is for a database. Give --entity too.")
    path = None if data is None else Path(data).expanduser()
    folder = path if path and path.is_dir() and (options.edges or not _holds_parts(path)) else None
    files = _pair_files(path, folder, options.edges)
    for role, stems in _SIDE_TABLES.items():
        if named := getattr(options, role):
            files[role] = require_table(named_file(folder or files["train"].parent, role, named))
        elif found := folder and _first_table(folder, stems):
            files[role] = found
    others = files.keys() & {"users", "items"}
    if "nodes" in files and others:
        raise InputError(
            f"{files['nodes']} describes both ends of the pairs, and {files[others.pop()]} one. Keep one."
        )
    if "nodes" in files:
        wanted = ReadOptions(nodes=files["nodes"], features=options.features)
        if matrix := locate_features(folder, wanted).files.get("x"):
            files["x"] = matrix
    else:
        _refuse(options, ("features",), "needs a node table, whose rows it follows.")
    plain = files["train"].with_name(files["train"].name.partition(".")[0] or "model")
    notes = unread_notes(folder, files.values()) if folder else ()
    return LinkSource(name_for(folder or plain), files, _keyed(options), None, notes)
