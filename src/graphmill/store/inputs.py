"""Identifies users' files by their checksums, which it remembers in the store's `inputs/`."""

import codecs
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from graphmill.runtime.errors import ChangedInputError, InputError
from graphmill.store.durable import read_json, write_json
from graphmill.store.keys import checksum, key_of
from graphmill.store.table_formats import logged_parts

SETTLED_NS = 2 * 10**9
"""A file this fresh could be edited again within one tick of a coarse file-system clock."""


def parts_of(path: Path) -> list[Path]:
    """List the file, or those of a folder's Parquet files that hold its current rows."""
    return list(logged_parts(path))


def _part_stamps(path: Path) -> dict[Path, list[int]]:
    """Return numbers that change when a part does, or what a Delta table's log says about it."""
    stamps = {}
    for part, log in logged_parts(path).items():
        if log and not part.is_file():
            raise InputError(
                f"{part} is missing, although the Delta table's log lists it. Copy the whole table again."
            )
        stamps[part] = _file_stamp(part) + ([int(log.file(part).key, 16)] if log else [])
    return stamps


def size_of(path: Path) -> int:
    return sum(each[1] for each in _part_stamps(path).values())


def _file_stamp(path: Path) -> list[int]:
    """Return the inode, size, mtime and ctime. `_part_stamps` appends the hash of any Delta log entry."""
    found = path.stat()
    return [found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns]


def _stamp(path: Path) -> tuple[int, ...]:
    """Return numbers that change when a file or its parts do. The last is the time of the latest change."""
    found = ({path: _file_stamp(path)} | _part_stamps(path)).values()
    inodes, sizes, times = (sum(each[i] for each in found) for i in range(3))
    logged = sum(sum(each[4:]) for each in found)
    return inodes + logged, sizes, times, max(each[3] for each in found)


class Part(NamedTuple):
    checksum: str
    stamp: list[int]


def _parts(path: Path, known: dict[str, Part]) -> dict[str, Part]:
    """Hash the parts, apart from those that are `known` and untouched."""

    def identified(part: Path, stamp: list[int]) -> tuple[str, Part]:
        name = str(part.relative_to(path))
        if name in known and known[name].stamp == stamp:
            return name, known[name]
        content, logged = checksum(part), stamp[4:]
        return name, Part(key_of(content, str(logged)) if logged else content, stamp)

    stamps = _part_stamps(path)
    with ThreadPoolExecutor(4) as pool:  # several reads at once keep a disk busy
        return dict(pool.map(identified, stamps, stamps.values()))


@dataclass(frozen=True)
class InputFile:
    path: Path
    parts: dict[str, Part]
    """A folder's parts are listed by their paths within it. A file is its own part, called "."."""
    stamp: tuple[int, ...]
    settled: bool

    @property
    def checksum(self) -> str:
        if "." in self.parts:
            return self.parts["."].checksum
        return key_of([(str(Path(name).parent), x.checksum) for name, x in self.parts.items()])

    @property
    def size(self) -> int:
        return sum(each.stamp[1] for each in self.parts.values())

    def adds_lines_to(self, earlier: str, size: int, encoding: str) -> bool:
        """Return whether this text begins with `size` bytes of whole lines, whose checksum is `earlier`."""
        name = codecs.lookup(encoding).name
        if not (0 < size < self.size and name.startswith(("utf-8", "ascii", "cp125", "iso8859"))):
            return False
        with self.path.open("rb") as file:
            file.seek(size - 1)
            seam = file.read(4)
        # A parser drops a byte order mark at the start of what it is given, and nowhere else.
        whole = seam[:1] == b"\n" and seam[1:] != codecs.BOM_UTF8
        return whole and checksum(self.path, size) == earlier

    def check_unchanged(self) -> None:
        if not self.path.exists() or _stamp(self.path) != self.stamp:
            raise ChangedInputError(
                f"{self.path} changed while it was being read. Run again once it is complete."
            )


@contextmanager
def unchanging(files: Iterable[InputFile]) -> Iterator[None]:
    """If reading fails because a file changed under it, report that, and not that the file is bad."""
    try:
        yield
    except Exception:
        for file in files:
            file.check_unchanged()
        raise


class InputIndex:
    """Checksums of users' files, by inode, size, mtime and ctime. Only `remember` writes its records."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def _record(self, path: Path) -> Path:
        return self._folder / f"{key_of(str(path.resolve()))}.json"

    def _read(self, path: Path) -> tuple[Any, dict[str, Part]]:
        record = read_json(self._record(path))
        try:
            return record["stamp"], {name: Part(*each) for name, each in record["parts"].items()}
        except (KeyError, TypeError, AttributeError):
            return None, {}

    def recall(self, path: Path) -> InputFile | None:
        (then, parts), stamp = self._read(path), _stamp(path)
        return InputFile(path, parts, stamp, True) if then == list(stamp) else None

    def identify(self, path: Path) -> InputFile:
        if known := self.recall(path):
            return known
        stamp = _stamp(path)
        settled = time.time_ns() - stamp[-1] > SETTLED_NS
        try:
            return InputFile(path, _parts(path, self._read(path)[1]), stamp, settled)
        except PermissionError as error:
            raise InputError(f"{path} cannot be read: {error.strerror}.") from None

    def remember(self, file: InputFile) -> None:
        if file.settled and self.recall(file.path) is None:
            write_json(self._record(file.path), {"stamp": file.stamp, "parts": file.parts})
