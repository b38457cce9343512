"""Finds the files of a database, and holds the options that state its question. It opens no table."""

import difflib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

from graphmill.ingest.database.schema import UNITS, Schema, delay_in
from graphmill.ingest.source import (
    TABLE_SUFFIXES,
    ReadOptions,
    named_file,
    settle_names,
    settle_starts,
    shared_setting,
)
from graphmill.ingest.text_encoder import settled_name
from graphmill.ingest.triples.source import holds_triples
from graphmill.objectives.objective import TASKS
from graphmill.runtime.addresses import is_bucket
from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import Check, at_least, check_settings, flag, one_of, setting
from graphmill.store.inputs import parts_of
from graphmill.store.registry import name_for
from graphmill.store.table_formats import table_format
from graphmill.tables.fetching.catalogue import CATALOGUE, read_catalogue
from graphmill.tables.file_kinds import compression_of, is_leftover, kind_of

SCHEMA = "schema.toml"
SCHEMA_HELP = (
    "A file of keys, links and times. Default: schema.toml among the tables, if it is there."
)
_SPAN = rf"\s*([1-9]\d{{0,4}})\s*({'|'.join(UNITS)})\s*"
SPAN = Check(
    lambda text: bool(re.fullmatch(_SPAN, str(text))),
    "a whole number with s, min, h, d or w, such as 30d",
    {"pattern": f"^{_SPAN}$"},
)
_TABLE = "table/"
_README = re.compile("(?i)readme|licen[sc]e|notes")
SPELLING = "encoding", "separator", "decimal_comma", "day_first"


def milliseconds_in(span: str | None) -> int:
    return delay_in(span or "") or 0


class SpellingOptions:
    @property
    def spelling(self) -> ReadOptions:
        """Return the options that say how any table's cells are written."""
        return ReadOptions(**{name: getattr(self, name) for name in SPELLING})


@dataclass(frozen=True, kw_only=True)
class DatabaseOptions(SpellingOptions):
    """How to read a database, and what to predict from it."""

    schema: Path | None = setting(None, SCHEMA_HELP)
    entity: str | None = setting(None, "The table whose rows get a prediction.")
    label_column: str | None = setting(
        None,
        "The entity's column to predict, or several of 0 and 1 between commas. With --labels, that "
        "file's column, if it is not 'label'.",
    )
    split_column: str | None = shared_setting("split_column")
    labels: Path | None = setting(
        None, "A table of examples: the entity's key, time, label, and perhaps split."
    )
    outcome: str | None = setting(
        None, "An SQL aggregate over the entity's coming events, such as 'count(*) = 0'."
    )
    events: str | None = setting(
        None, "The table that --outcome reads; TABLE.LINK if it links to the entity twice."
    )
    horizon: str | None = setting(
        None, "How far ahead a label looks, such as 30d, 2w or 12h.", SPAN
    )
    valid_from: str | None = setting(None, "The time at which validation starts, as 2024-01-31.")
    test_from: str | None = setting(None, "The time at which the test starts.")
    max_examples: int = setting(
        600_000, "The most examples that --outcome makes. More are sampled evenly.", at_least(100)
    )
    task: Literal[*TASKS] | None = shared_setting("task")  # type: ignore[valid-type]
    no_label: tuple[str, ...] | None = shared_setting("no_label")
    positive_label: str | None = shared_setting("positive_label")
    text_encoder: str | None = shared_setting("text_encoder")
    vector_type: Literal["float16", "int8"] = setting(
        "float16",
        "How the vectors of text and of vector columns are stored. int8 takes half the room.",
        one_of("float16", "int8"),
    )
    encoding: str | None = shared_setting("encoding")
    separator: str | None = shared_setting("separator")
    decimal_comma: bool | None = shared_setting("decimal_comma")
    day_first: bool | None = shared_setting("day_first")

    def __post_init__(self) -> None:
        check_settings(self)
        settle_names(self, "no_label")
        settle_starts(self)

    @property
    def horizon_ms(self) -> int:
        return milliseconds_in(self.horizon)


@dataclass(frozen=True)
class DatabaseSource:
    """A database's files by role: each `table/NAME`, and perhaps `schema`, `labels` and `catalogue`."""

    name: str
    folder: Path
    files: dict[str, Path]
    options: DatabaseOptions
    known: Schema | None = None
    """A trained model's schema, which is used in place of inferring one."""
    notes: tuple[str, ...] = ()
    """They are about the files' surroundings, so they are in no key."""
    for_training: bool = True
    """Data that is only scored is not searched for cells that were filled in later."""

    @property
    def tables(self) -> dict[str, Path]:
        roles = (role for role in self.files if role.startswith(_TABLE))
        return {role.removeprefix(_TABLE): self.files[role] for role in roles}

    @property
    def entity(self) -> str:
        assert self.options.entity
        return self.options.entity

    def refuse_among_tables(self, predictions: Path) -> None:
        if not is_bucket(predictions) and predictions.parent.samefile(self.folder):
            raise InputError(
                f"--predictions {predictions} lies among the tables, so the next run would read it as "
                "one. Name a file in another folder."
            )


def spelling_in(read: ReadOptions, why: str) -> dict[str, Any]:
    """Return those of a graph's options that are set and suit a database. Any other is refused."""
    given = {name: each for name, each in vars(read).items() if each != getattr(ReadOptions, name)}
    for name in (each for each in given if each not in SPELLING):
        raise InputError(f"{why}, and {flag(name)} is for a graph of nodes. Leave it out.")
    return given


def role_of_table(name: str) -> str:
    return _TABLE + name


def find_name(name: str, names: Iterable[str], what: str) -> str:
    """Return the table of this name, in any letter case. `what` says who asked for it."""
    names = list(names)
    if name in names:
        return name
    if alike := [other for other in names if other.lower() == name.lower()]:
        return alike[0]
    near = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean {near[0]!r}?" if near else "Name one of them."
    raise InputError(
        f"{what} {name!r}, which is no table. The tables are {', '.join(names)}. {hint}"
    )


def events_table(options: DatabaseOptions, tables: Collection[str]) -> tuple[str, str]:
    """Return the table of `--events`, and the link that it names, or ""."""
    named = str(options.events)
    name, _, link = (named, "", "") if named in tables else named.partition(".")
    return find_name(name, tables, "--events is"), link


def _table_name(path: Path) -> str | None:
    if path.is_dir():
        return path.name.removesuffix(".parquet") if parts_of(path) else None
    plain = Path(path.stem) if compression_of(path) else path
    return plain.stem if kind_of(path) in TABLE_SUFFIXES else None


def _tables(folder: Path, others: Iterable[Path]) -> tuple[dict[str, Path], list[str]]:
    """Return a folder's tables, and the names of what else it holds."""
    tables, unread, taken = dict[str, Path](), [], {each.resolve() for each in others}
    for path in sorted(folder.iterdir()):
        if is_leftover(path) or path.name[0] == "_" or path.resolve() in taken:
            continue
        name = _table_name(path)
        if name is None or (_README.fullmatch(name) and kind_of(path) == ".txt"):
            unread += [] if path.suffix.lower() in (".toml", ".md") else [path.name]
        elif name in tables:
            raise InputError(f"{folder} holds both {tables[name].name} and {path.name}. Keep one.")
        else:
            tables[name] = path
    return tables, unread


def _tables_folder(top: Path) -> Path:
    """Return the subfolder `tables` if that, and not the folder itself, holds the tables."""
    inner = top / "tables"
    return inner if inner.is_dir() and set(_tables(top, ())[0]) <= {"tables", "labels"} else top


def holds_database(data: Path | None) -> bool:
    """Return whether a folder holds several tables, and is not named as a graph of nodes or triples is."""
    top = data.expanduser() if data else None
    if not (top and top.is_dir()) or table_format(top):
        return False
    folder = _tables_folder(top)
    if (folder / SCHEMA).exists():
        return True
    stems = {each.name.lower().partition(".")[0] for each in top.iterdir()}
    is_graph = stems & {"nodes", "edges", "x", "edge_index", "raw"} or holds_triples(top)
    return not is_graph and len(_tables(folder, ())[0]) > (0 if read_catalogue(folder) else 1)


def locate_database(data: str | Path | None, options: DatabaseOptions) -> DatabaseSource:
    """Find the tables, in the folder `data` or in its subfolder `tables`."""
    top = Path(data or "").expanduser()
    if data is None or not top.is_dir():
        problem = "is a file" if data and top.exists() else "does not exist"
        cause = "No DATABASE was given" if data is None else f"{data} {problem}"
        raise InputError(
            f"{cause}. Give a folder with a file, or a folder of parts, for each table; a SQLite file; "
            "or a postgresql:// or s3:// address."
        )
    if table_format(top):
        raise InputError(f"{top} is one table, and not a database. Name the folder that holds it.")
    folder = _tables_folder(top)
    given = {"schema": options.schema, "labels": options.labels}
    files = {role: named_file(top, role, path) for role, path in given.items() if path}
    if "schema" not in files and (folder / SCHEMA).exists():
        files["schema"] = folder / SCHEMA
    tables, unread = _tables(folder, files.values())
    if catalogue := read_catalogue(folder):
        tables = {name: folder / each["file"] for name, each in catalogue["tables"].items()}
        files["catalogue"] = folder / CATALOGUE
    if not tables:
        raise InputError(
            f"{folder} holds no tables. Save each as .csv, .tsv, .jsonl, .xlsx or .parquet."
        )
    entity = options.entity and find_name(options.entity, tables, "--entity is")
    note = f"In {folder.name}, these are no tables, and are not read: {', '.join(unread)}."
    notes = [note] if unread else []
    notes = catalogue["notes"] if catalogue else notes
    files = {role_of_table(name): path for name, path in tables.items()} | files
    encoder = settled_name(options.text_encoder)
    options = replace(options, schema=None, labels=None, entity=entity, text_encoder=encoder)
    return DatabaseSource(name_for(top), folder, files, options, notes=tuple(notes))


def check_question(source: DatabaseSource) -> None:
    """Refuse flags that do not make one question."""
    options, has_labels = source.options, "labels" in source.files
    if not options.entity:
        raise InputError(
            f"Name the table whose rows get a prediction with --entity: {', '.join(source.tables)}."
        )
    if options.outcome is None:
        if options.events:
            raise InputError("--events goes with --outcome. Give both, and --horizon.")
        if not (has_labels or options.label_column):
            raise InputError(
                "Say what to predict: --label-column COLUMN, --labels FILE, or --outcome SQL with "
                "--events TABLE and --horizon 30d."
            )
    elif has_labels or options.label_column or options.split_column:
        raise InputError(
            "--outcome makes its own labels and split. Leave out --labels, --label-column and "
            "--split-column."
        )
    elif not (options.events and options.horizon):
        raise InputError("--outcome needs --events TABLE, and --horizon, such as 30d.")
