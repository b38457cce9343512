"""Finds the files of a database, and holds the options that state its question. It opens no table."""

import difflib
import re
from collections.abc import Iterable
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
from graphmill.runtime.errors import InputError, NoQuestionError
from graphmill.runtime.settings import (
    Check,
    at_least,
    between,
    check_settings,
    flag,
    one_of,
    setting,
)
from graphmill.store.inputs import parts_of
from graphmill.store.registry import name_for
from graphmill.store.table_formats import table_format
from graphmill.tables.fetching.catalogue import CATALOGUE, read_catalogue
from graphmill.tables.file_kinds import compression_of, is_leftover, kind_of, require_table
from graphmill.tables.in_memory import is_spooled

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
_PART = re.compile(r"(part|data|chunk)[-_.]?\d|\w+=")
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
    entity: str | None = setting(
        None,
        "What gets a prediction: the rows of a table, or the ids in a column that has no table.",
    )
    label: str | None = setting(
        None, "A label in SQL, computed from the entity's own row, such as 'rating < 0'."
    )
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
    events: str | tuple[str, ...] | None = setting(
        None,
        "The table that --outcome and --active read; TABLE.LINK if it links to the entity twice. Given "
        "again, the events are the union. Default: the only table that fits.",
    )
    horizon: str | None = setting(
        None, "How far ahead a label looks, such as 30d, 2w or 12h.", SPAN
    )
    delay: str | None = setting(
        None, "Start the outcome's window this long after the example's time, such as 7d.", SPAN
    )
    periods: int | None = setting(
        None, "Forecast the outcome for each of this many coming horizons.", between(1, 100)
    )
    active: str | None = setting(
        None, "Ask only about entities with an event in this span before, such as 180d.", SPAN
    )
    where: str | None = setting(
        None, "Ask only about entities whose own row meets this SQL condition."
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
        events = self.event_names
        object.__setattr__(self, "events", events[0] if len(events) == 1 else events or None)

    @property
    def event_names(self) -> tuple[str, ...]:
        names = [self.events] if isinstance(self.events, str) else self.events or ()
        return tuple(dict.fromkeys(names))

    @property
    def horizon_ms(self) -> int:
        return milliseconds_in(self.horizon)


@dataclass(frozen=True)
class DatabaseSource:
    """A database's files by role: each `table/NAME`, and perhaps `schema`, `labels` and `catalogue`."""

    name: str
    folder: Path
    """This holds the tables, or else it is the only table itself."""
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

    @property
    def wants_id_tables(self) -> bool:
        """Return whether rows that share an id are to see each other, although the id has no table."""
        return self.options.label is not None or self.folder in self.tables.values()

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


def name_among(name: str, names: Iterable[str]) -> str | None:
    """Return the one of `names` that is `name`, if need be in another letter case."""
    alike = [other for other in names if other.lower() == name.lower()]
    return name if name in alike else next(iter(alike), None)


def find_name(name: str, names: Iterable[str], what: str) -> str:
    """Return the table of this name, in any letter case. `what` says who asked for it."""
    names = list(names)
    if found := name_among(name, names):
        return found
    near = difflib.get_close_matches(name, names, 1)
    hint = f"Did you mean {near[0]!r}?" if near else "Name one of them."
    raise InputError(
        f"{what} {name!r}, which is no table. The tables are {', '.join(names)}. {hint}"
    )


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


def _is_one_table(top: Path) -> bool:
    """Return whether a path is a file, a Delta table, or a folder of nothing but Parquet parts."""
    if not top.is_dir() or table_format(top):
        return True
    names = [path.name for path in top.iterdir() if not (is_leftover(path) or path.name[0] == "_")]
    return all(map(_PART.match, names)) and bool(parts_of(top))


def locate_database(data: str | Path | None, options: DatabaseOptions) -> DatabaseSource:
    """Find the tables: `data` itself, or those in that folder or in its subfolder `tables`."""
    top = Path(data or "").expanduser()
    if data is None or not top.exists():
        cause = "No DATABASE was given" if data is None else f"{data} does not exist"
        raise InputError(
            f"{cause}. Give one table; a folder with a file, or a folder of parts, for each table; a "
            "SQLite file; or a postgresql:// or s3:// address."
        )
    given = {"schema": options.schema, "labels": options.labels}
    files = {role: named_file(top, role, path) for role, path in given.items() if path}
    if _is_one_table(top):
        name = _table_name(require_table(top.resolve() if top.is_dir() else top)) or top.stem
        folder, tables, unread, title = top, {name: top}, list[str](), Path(name)
    else:
        folder, title = _tables_folder(top), top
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
    entity = options.entity and (name_among(options.entity, tables) or options.entity)
    if not entity and len(tables) == 1 and (options.label or options.label_column):
        entity = next(iter(tables))
    note = f"In {folder.name}, these are no tables, and are not read: {', '.join(unread)}."
    notes = [note] if unread and not is_spooled(top) else []
    notes = catalogue["notes"] if catalogue else notes
    files = {role_of_table(name): path for name, path in tables.items()} | files
    encoder = settled_name(options.text_encoder)
    options = replace(options, schema=None, labels=None, entity=entity, text_encoder=encoder)
    return DatabaseSource(name_for(title), folder, files, options, notes=tuple(notes))


def check_question(source: DatabaseSource) -> None:
    """Refuse flags that do not make one question."""
    options, has_labels = source.options, "labels" in source.files
    if not options.entity:
        raise NoQuestionError(
            "Name the table whose rows get a prediction, or a column of ids, with --entity. The tables "
            f"are {', '.join(source.tables)}."
        )
    if options.outcome is not None:
        if has_labels or options.label_column or options.split_column or options.label is not None:
            raise InputError(
                "--outcome makes its own labels and split. Leave out --label, --labels, --label-column "
                "and --split-column."
            )
        if not options.horizon:
            raise InputError("--outcome needs --horizon, such as 30d.")
        return
    if options.events and not options.active:
        raise InputError("--events goes with --outcome or --active. Give one, or leave it out.")
    if options.delay or options.periods:
        raise InputError("--delay and --periods go with --outcome. Give it, or leave them out.")
    if options.label is None and not (has_labels or options.label_column):
        raise NoQuestionError(
            "Say what to predict: --label-column COLUMN, --label SQL, --labels FILE, or --outcome SQL "
            "with --horizon 30d."
        )
    if options.label is not None and (has_labels or options.label_column):
        raise InputError("--label makes its own labels. Leave out --labels and --label-column.")
