"""Declares the options for reading triples, and finds which of the user's files hold them."""

from dataclasses import dataclass, replace
from pathlib import Path

from graphmill.ingest.companions import SPLITS, split_named, unread_notes
from graphmill.ingest.source import settle_starts, shared_setting
from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import at_least, between, check_settings, setting
from graphmill.store.inputs import parts_of
from graphmill.store.registry import name_for
from graphmill.tables.file_kinds import (
    JSON,
    RDF,
    TEXT,
    is_leftover,
    kind_of,
    may_be_table,
    require_table,
    stem_of,
)

_USUAL = (".parquet", ".tsv", ".csv", ".txt", ".xlsx", ".nt", ".ttl", ".npy")
_LISTED = ", ".join((*_USUAL, ".jsonl"))


@dataclass(frozen=True, kw_only=True)
class TripleOptions:
    """How to read triples."""

    limit: int | None = setting(None, "Read only the first N triples of each file.", at_least(1))
    holdout: float = setting(
        0.1,
        "Share of the triples held out where there is no valid.* file, half of it for testing.",
        between(0, 0.5),
    )
    header: bool | None = setting(
        None, "Whether a text file's first line names the columns. Default: if it has usual names."
    )
    encoding: str | None = shared_setting("encoding")
    subject_column: str | None = setting(None, "The column of subjects, if it has an unusual name.")
    relation_column: str | None = setting(
        None, "The column of relations, if it has an unusual name."
    )
    object_column: str | None = setting(None, "The column of objects, if it has an unusual name.")
    separate_ids: bool | None = setting(
        None,
        "Whether subject 7 and object 7 are two entities. Default: if the columns are called user "
        "and item, or the like.",
    )
    entities: Path | None = setting(
        None,
        "A table of the entities' ids with their names, their kinds or both. Default: entities.* in "
        "the data's folder.",
    )
    separator: str | None = shared_setting("separator")
    time_column: str | None = setting(
        None,
        "The column of dates or numbers by which the latest triples are held out, or none for random "
        "ones. Default: a further column that plainly holds times.",
    )
    valid_from: str | None = shared_setting("valid_from")
    test_from: str | None = shared_setting("test_from")
    day_first: bool | None = shared_setting("day_first")
    decimal_comma: bool | None = setting(
        None, "Whether the time 1,234 is a fraction. Default: as the file's other numbers show."
    )

    def __post_init__(self) -> None:
        check_settings(self)
        settle_starts(self)


@dataclass(frozen=True)
class EntitySource:
    path: Path
    required: bool
    """A table that was found, and not named by the user, is passed over if it is of no use."""
    separator: str | None = None


@dataclass(frozen=True)
class TripleSource:
    name: str
    files: dict[str, Path]
    """This has the file of `train`, and perhaps those of `valid` and `test`."""
    options: TripleOptions
    notes: tuple[str, ...] = ()
    """These tell of unread files nearby, and are in no cache key."""
    entities: EntitySource | None = None
    """It is in neither `files` nor `options`, since it has no say in training."""


def _may_hold_triples(path: Path) -> bool:
    return kind_of(path) in (*RDF, ".npy") or may_be_table(path)


def require_triples(path: Path) -> Path:
    """Refuse a file whose name shows that it has a format in which triples are not read."""
    if not _may_hold_triples(path):
        raise InputError(
            f"{path} is a {kind_of(path)} file, which cannot be read as triples. Save them as "
            f"one of {_LISTED}."
        )
    return path


def _file_of(folder: Path, split: str) -> Path | None:
    """Return the split's file. A plain name comes before one such as `val` or `train_triples`."""
    found = [
        each
        for each in sorted(folder.iterdir())
        if split_named(stem_of(each)) == split and not is_leftover(each)
        if (kind_of(each) in ("", ".parquet") if each.is_dir() else _may_hold_triples(each))
    ]
    order = [split, "validation", "val", "dev"]

    def rank(path: Path) -> tuple[bool, int]:
        unusual = kind_of(path) not in _USUAL and not path.is_dir()
        return unusual, (*order, stem_of(path)).index(stem_of(path))

    if len(best := [each for each in found if rank(each) == min(map(rank, found))]) > 1:
        names = " and ".join(each.name for each in best)
        raise InputError(f"{folder} holds both {names}. Keep one.")
    return best[0] if best else None


def holds_triples(data: Path | None) -> bool:
    """Return whether DATA is triples, where it could also be a graph of nodes."""
    if data is None or not (path := data.expanduser()).is_dir():
        return data is not None and data.expanduser().is_file()
    stems = {each.name.lower().partition(".")[0] for each in path.iterdir()}
    return "train" in map(split_named, stems) and not stems & {"nodes", "x", "edge_index"}


def _locate_splits(path: Path, options: TripleOptions, others: list[Path]) -> TripleSource:
    """Find the files of triples. The job also reads the files in `others`."""
    if path.is_file():
        require_triples(path)
        name = name_for(path.with_name(path.name.partition(".")[0] or "model"))
        nearby = path.parent.iterdir()
        beside = [each.name for each in nearby if split_named(stem_of(each)) in SPLITS[1:]]
        note = f"{' and '.join(sorted(beside))} beside {path.name}: not read. To use them, name their folder."
        noted = split_named(stem_of(path)) == "train" and bool(beside)
        return TripleSource(name, {"train": path}, options, (note,) if noted else ())
    if not path.is_dir():
        remedy = "Name a file of triples, or a folder with train.*."
        raise InputError(f"{path} does not exist. {remedy}")
    if path.suffix.lower() == ".parquet":
        return TripleSource(name_for(path.with_suffix("")), {"train": path}, options)
    files = {split: file for split in SPLITS if (file := _file_of(path, split))}
    if "train" not in files:
        raise InputError(f"{path} has no train.* ({_LISTED}). Add it, or name one file of triples.")
    notes = unread_notes(path, [*files.values(), *others])
    return TripleSource(name_for(path), files, options, notes)


def locate_triples(data: str | Path | None, options: TripleOptions) -> TripleSource:
    """Find the files, without opening them."""
    if data is None:
        raise InputError("No DATA was given. Name a file of triples, or a folder with train.*.")
    named = [Path(options.entities).expanduser()] if options.entities else []
    source = _locate_splits(Path(data).expanduser(), replace(options, entities=None), named)
    for path in named:
        if not (path.is_file() or (path.is_dir() and parts_of(path))):
            raise InputError(f"--entities: there is no file {path}.")
        return replace(source, entities=EntitySource(require_table(path), True, options.separator))
    train = source.files["train"]
    found = [
        each
        for each in sorted(train.parent.iterdir())
        if stem_of(each) == "entities" and kind_of(each) in (*TEXT, *JSON, ".parquet", ".xlsx")
        if each != train and each.exists()
    ]
    if len(found) > 1:
        names = " and ".join(each.name for each in found)
        note = f"{names} beside {train.name}: not read. To use one, name it with --entities."
        return replace(source, notes=(*source.notes, note))
    table = EntitySource(found[0], False, options.separator) if found else None
    return replace(source, entities=table)
