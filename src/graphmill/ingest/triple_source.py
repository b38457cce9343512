"""Which of the user's files hold triples, and how to read them."""

from dataclasses import dataclass
from pathlib import Path

from graphmill.ingest.source import SPLITS, find_file
from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import ENCODING, Check, at_least, check_settings, setting
from graphmill.store.registry import name_for

KINDS = (".parquet", ".tsv", ".csv", ".txt", ".xlsx", ".nt", ".ttl", ".npy")
SUFFIXES = tuple(kind + packed for kind in KINDS for packed in ("", ".gz"))


@dataclass(frozen=True, kw_only=True)
class TripleOptions:
    """How to read triples."""

    limit: int | None = setting(None, "Read only the first N triples of each file.", at_least(1))
    holdout: float = setting(
        0.1,
        "Share of the triples held out where there is no valid.* file, half of it for testing.",
        Check(lambda value: 0 <= value <= 0.5, "from 0 to 0.5"),
    )
    header: bool | None = setting(
        None, "Whether a text file's first line names the columns. Default: if it has usual names."
    )
    encoding: str | None = setting(
        None, "Of text files, such as cp1252 or utf-16. Default: UTF-8.", ENCODING
    )
    subject_column: str | None = setting(None, "The column of subjects, if it has an unusual name.")
    relation_column: str | None = setting(
        None, "The column of relations, if it has an unusual name."
    )
    object_column: str | None = setting(None, "The column of objects, if it has an unusual name.")

    def __post_init__(self) -> None:
        check_settings(self)


@dataclass(frozen=True)
class TripleSource:
    name: str
    files: dict[str, Path]
    """train, and perhaps valid and test."""
    options: TripleOptions


def kind_of(path: Path) -> str:
    """The file's suffix, under any .gz."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def holds_triples(data: Path | None) -> bool:
    """Whether DATA is triples, where it could also be a graph of nodes."""
    if data is None or not (path := data.expanduser()).is_dir():
        return data is not None and data.expanduser().is_file()
    stems = {each.name.lower().partition(".")[0] for each in path.iterdir()}
    return "train" in stems and not stems & {"nodes", "x"}


def locate_triples(data: str | Path | None, options: TripleOptions) -> TripleSource:
    """Find the files, without opening them."""
    if data is None:
        raise InputError("No DATA was given. Name a file of triples, or a folder with train.*.")
    path, listed = Path(data).expanduser(), ", ".join(KINDS)
    if path.is_file():
        if kind_of(path) not in KINDS:
            raise InputError(
                f"{path} is not a file of triples. Its name must end in one of {listed}."
            )
        return TripleSource(
            name_for(path.with_name(path.name.partition(".")[0] or "model")),
            {"train": path},
            options,
        )
    if not path.is_dir():
        raise InputError(
            f"{path} does not exist. Name a file of triples, or a folder with train.*."
        )
    if path.suffix.lower() == ".parquet":
        return TripleSource(name_for(path.with_suffix("")), {"train": path}, options)
    stems = {split: (split,) for split in SPLITS} | {"valid": ("valid", "validation", "val", "dev")}
    files = {
        split: file
        for split, names in stems.items()
        if (file := next(filter(None, (find_file(path, name, SUFFIXES) for name in names)), None))
    }
    if "train" not in files:
        raise InputError(f"{path} has no train.* ({listed}). Add it, or name one file of triples.")
    return TripleSource(name_for(path), files, options)
