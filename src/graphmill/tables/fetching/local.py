"""Turns whatever a user names as data into local files, by copying it into the store if need be."""

import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeVar

from graphmill.runtime.addresses import address_of, is_bucket, lies_in, without_password
from graphmill.runtime.errors import InputError, reword
from graphmill.store.store import Store
from graphmill.tables.fetching.catalogue import PART_ROWS, read_catalogue
from graphmill.tables.fetching.wanted import Wanted
from graphmill.tables.in_memory import as_files, as_frame, is_frame, is_in_memory

T = TypeVar("T")  # a dataclass of options


@dataclass(frozen=True)
class _Fetched:
    places: dict[str, Path] = field(default_factory=dict)
    """This maps each address, or SQLite file, to its copy in the store."""
    held: ExitStack = field(default_factory=ExitStack)

    def naming_origins(self, text: str) -> str:
        for origin, place in self.places.items():
            catalogue = read_catalogue(place)
            for name, table in catalogue["tables"].items() if catalogue else ():
                pattern = rf"(?:{re.escape(str(place))}/)?{re.escape(table['file'])}"
                pattern += r"(?:/part-(\d+)\.parquet(?:, row (\d+))?)?"

                def named(found: re.Match[str], name: str = name, origin: str = origin) -> str:
                    row = f", row {int(found[1]) * PART_ROWS + int(found[2])}" if found[2] else ""
                    return f"{origin}, table {name}{row}"

                text = re.sub(r"(?<![\w-])" + pattern, named, text)
            text = text.replace(str(place), origin.rstrip("/"))
        return text


_fetched = ContextVar[_Fetched | None]("fetched", default=None)


@contextmanager
def fetching() -> Iterator[_Fetched]:
    """Within this, each source is fetched once, its copy is kept, and errors name the source itself."""
    with ExitStack() as stack:
        if not (fetched := _fetched.get()):
            stack.callback(_fetched.reset, _fetched.set(fetched := _Fetched()))
            stack.enter_context(fetched.held)
        try:
            yield fetched
        except InputError as error:
            reword(error, fetched.naming_origins)
            raise


def fetched_addresses() -> list[str]:
    return list(fetched.places) if (fetched := _fetched.get()) else []


def is_sqlite(data: object) -> bool:
    if isinstance(data, str | Path) and (path := Path(data).expanduser()).is_file():
        with suppress(OSError), path.open("rb") as file:
            return file.read(16) == b"SQLite format 3\0"
    return False


def _fetch(store: Store, origin: str, wanted: Wanted | None) -> Path:
    if origin.startswith("postgresql://"):
        from graphmill.tables.fetching.postgres import fetch_postgres

        return fetch_postgres(store, origin, wanted)
    path = Path(origin).expanduser()
    if is_bucket(origin):
        from graphmill.tables.fetching.objects import fetch_objects

        if store.remote and lies_in(store.remote, origin):
            problem = f"--remote {store.remote} lies in the data, {origin}"
            raise InputError(f"{problem}. Name another place.")
        path = fetch_objects(store, origin)
    if is_sqlite(path):
        from graphmill.tables.fetching.sqlite import fetch_sqlite

        return fetch_sqlite(store, path, origin, wanted)
    return path


def local(store: Store, data: Any, wanted: Wanted | None = None) -> Any:
    """Copy an address or a SQLite file into the store, and return the copy. Other data is returned as is.

    Without `wanted`, all of a database's tables and views are copied.
    """
    origin = without_password(data)
    if not (address_of(origin) or is_sqlite(origin)):
        return data
    origin = str(origin)
    with fetching() as fetched:
        if origin not in fetched.places:
            fetched.held.enter_context(store.running())
            fetched.places[origin] = _fetch(store, origin, wanted)
        return fetched.places[origin]


def local_file(store: Store, given: Any, name: str) -> Path:
    """Return a file's path, or that of a copy of an address, a frame or a list. Call it in `fetching`."""
    if not is_in_memory(given):
        return Path(local(store, given)).expanduser()
    with fetching() as fetched:
        return Path(
            fetched.held.enter_context(as_files(store, as_frame(given), name)), f"{name}.parquet"
        )


def with_frames_as_files(store: Store, options: T) -> T:
    """Write to the store each frame that some options have in place of a file."""
    settings = vars(options) if options else {}
    files = {
        name: local_file(store, each, name) for name, each in settings.items() if is_frame(each)
    }
    return replace(options, **files) if files else options  # type: ignore[type-var]


def with_local_files(store: Store, options: T) -> T:
    """Fetch each file that some options name by its address, or give as a frame."""
    options = with_frames_as_files(store, options)
    settings = vars(options) if options else {}
    named = {name: value for name, value in settings.items() if is_bucket(value)}
    copies = {name: local(store, address) for name, address in named.items()}
    return replace(options, **copies) if named else options  # type: ignore[type-var]


@contextmanager
def as_local(
    store: Store, data: Any, lone: str = "nodes", tables: Collection[str] | None = None
) -> Iterator[Any]:
    """Yield a path for `data`: its own, a copy's, or that of the files that its frames were written to.

    `tables` names all that is needed of a database.
    """
    named = frozenset(map(str.lower, tables or ()))
    wanted = Wanted(named=named, only_named=True) if named else None
    with fetching(), as_files(store, local(store, data, wanted), lone) as files:
        yield files
