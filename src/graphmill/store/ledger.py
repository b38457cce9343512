"""Keeps a bounded sample of the predictions that were written, until their labels can score them.

Each entry in `ledger/NAME/` is a record, KEY.json, and its arrays, KEY.npz. The arrays go once the entry
is closed. A store that shares with a mirror keeps the same files there.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, NotRequired, TypedDict

from graphmill.runtime.bucket import AccessError
from graphmill.store.artifacts import Facts
from graphmill.store.durable import read_json, replacing, write_bytes
from graphmill.store.ownership import RECORD_NAME, entries
from graphmill.store.store import Store

if TYPE_CHECKING:
    from graphmill.runtime.arrays import Array

MOST_OPEN, MOST_CLOSED = 64, 400
Figures = dict[str, float | None]


class Calibration(TypedDict):
    predicted: float
    actual: float
    bins: list[list[float]]
    """Each tenth of the predictions has its mean, and the mean of what happened."""


class Realized(TypedDict):
    examples: int
    metrics: Figures
    intervals: dict[str, list[float] | None]
    baselines: dict[str, Figures]
    calibration: Calibration
    degraded: str | None
    """This says how the predictions fell short of the promise, if they did so beyond noise."""
    alarm_after: NotRequired[int]
    """This entry began a spell of degraded ones, and was scored when this version was the newest."""


class Promise(TypedDict):
    """What the version scored on its held-out splits."""

    valid: Figures
    test: Figures
    examples: int


class Entry(TypedDict):
    key: str
    model: str
    written: str
    moment: int
    """The predictions look ahead from here, in milliseconds. Without a clock, they were written then."""
    time: str | float
    """This is `moment` as users write it."""
    question: str
    """Only data that is read for the same question can score the entry."""
    metric: str
    promised: Promise | None
    """It is None if the request makes the scores incomparable, as a filter does."""
    scoring: Facts
    """The family needs these facts to score the arrays."""
    profiles: dict[str, list[float]]
    """Each input, and the scores, has its share of empty cells and then its quantiles."""
    is_open: bool
    realized: NotRequired[Realized]


def _is_entry(record: object) -> bool:
    return isinstance(record, dict) and record.keys() >= Entry.__required_keys__


def ledger_folder(store: Store, name: str) -> Path:
    return store.root / "ledger" / name


class Ledger:
    def __init__(self, store: Store, name: str) -> None:
        self._store, self.name, self._folder = store, name, ledger_folder(store, name)
        self._bucket = mirror.bucket if store.shares and (mirror := store.mirror) else None

    def _remote(self, path: Path) -> str:
        return path.relative_to(self._store.root).as_posix()

    def _path(self, entry: Entry, suffix: str) -> Path:
        return self._folder / f"{entry['key']}{suffix}"

    def entries(self) -> list[Entry]:
        """Return the intact records, the oldest first."""
        records = ((x.stem, read_json(x)) for x in entries(self._folder, RECORD_NAME))
        found = [each | {"key": key} for key, each in records if _is_entry(each)]
        return sorted(found, key=lambda each: (each["moment"], each["written"], each["key"]))

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Hold the ledger's lock, and first take from any mirror what other workers have written."""
        with self._store.lock(f"ledger-{self.name}"):
            self._folder.mkdir(parents=True, exist_ok=True)
            if bucket := self._bucket:
                closed = {f"{each['key']}.json" for each in self.entries() if not each["is_open"]}
                names = {each.name for each in bucket.listing(self._remote(self._folder))}
                for name in filter(RECORD_NAME.fullmatch, names - closed):
                    if found := bucket.read(self._remote(self._folder / name)):
                        write_bytes(self._folder / name, found[0])
            yield

    def refresh(self) -> None:
        if self._bucket:
            with self.changing():
                pass

    def arrays(self, entry: Entry) -> "dict[str, Array] | None":
        """Return an open entry's arrays, or None if they are lost or damaged."""
        from zipfile import BadZipFile

        import numpy as np

        path, bucket = self._path(entry, ".npz"), self._bucket
        if bucket and not path.exists() and (found := bucket.read(self._remote(path))):
            write_bytes(path, found[0])
        try:
            with np.load(path) as file:
                return dict(file)
        except (OSError, ValueError, EOFError, BadZipFile):
            return None

    def _delete(self, path: Path) -> None:
        path.unlink(missing_ok=True)
        if self._bucket:
            with suppress(AccessError):  # A worker may lack the right to delete.
                self._bucket.delete([self._remote(path)])

    def save(self, entry: Entry) -> None:
        path, record = self._path(entry, ".json"), json.dumps(entry).encode()
        write_bytes(path, record)
        if self._bucket:
            self._bucket.write(self._remote(path), record)
        if not entry["is_open"]:
            self._delete(self._path(entry, ".npz"))

    def close(self, entry: Entry) -> None:
        """Stop waiting for an entry's labels. One that was never scored is forgotten."""
        if "realized" in entry:
            return self.save(entry | {"is_open": False})
        self._delete(self._path(entry, ".npz"))
        return self._delete(self._path(entry, ".json"))

    def add(self, entry: Entry, arrays: "dict[str, Array]") -> None:
        """Keep an entry, unless the same predictions are there, and keep the ledger within its bounds."""
        import numpy as np

        with self.changing():
            if self._path(entry, ".json").exists():
                return
            with (
                replacing(path := self._path(entry, ".npz")) as partial,
                partial.open("wb") as file,
            ):
                np.savez(file, allow_pickle=False, **arrays)
            if self._bucket:
                self._bucket.upload(self._remote(path), path)
            self.save(entry)
            self._trim()

    def _trim(self) -> None:
        """Thin the open entries out where they lie closest, so that a long horizon still closes some."""
        waiting = [each for each in self.entries() if each["is_open"]]
        while len(waiting) > MOST_OPEN:
            gaps = [y["moment"] - x["moment"] for x, y in zip(waiting, waiting[2:], strict=False)]
            self.close(waiting.pop(1 + gaps.index(min(gaps))))
        for each in [each for each in self.entries() if not each["is_open"]][:-MOST_CLOSED]:
            self._delete(self._path(each, ".json"))
