"""Checking where a result is to go, before the work that makes it."""

from collections.abc import Iterable
from pathlib import Path

from graphmill.runtime.errors import InputError

TABLES = (".parquet", ".csv")


def destination(
    named: str | Path, flag: str, suffixes: tuple[str, ...], inputs: Iterable[Path]
) -> Path:
    path = Path(named).expanduser()
    if path.suffix.lower() not in suffixes or path.is_dir():
        raise InputError(f"{flag} {path}: name a file that ends in {' or '.join(suffixes)}.")
    if path.resolve() in [file.resolve() for file in inputs]:
        raise InputError(f"{flag} {path} is one of the input files. Name another file.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{flag} {path}: its folder cannot be made ({error.strerror}).") from None
    return path
