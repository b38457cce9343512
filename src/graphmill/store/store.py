"""Finding and building artifacts. Any number of processes may share one store."""

import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import release_memory, watch_memory
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Artifact, Draft, open_artifact
from graphmill.store.durable import sync
from graphmill.store.inputs import InputIndex
from graphmill.store.keys import key_of


@dataclass(frozen=True)
class Stage:
    """How to make one artifact. `inputs` and `settings` hold all that changes its content.

    Raise `version` with any change to the code that changes the content.
    """

    name: str
    version: int
    inputs: Sequence[Artifact]
    settings: Any
    build: Callable[[Draft], object]

    @property
    def key(self) -> str:
        return key_of(self.name, self.version, [each.key for each in self.inputs], self.settings)

    @property
    def folder(self) -> str:
        return f"{self.name}-{self.key}"


@dataclass(frozen=True)
class Store:
    root: Path

    @property
    def inputs(self) -> InputIndex:
        return InputIndex(self.root / "inputs")

    def folder(self, name: str) -> Path:
        """A top-level folder of the store, made on first use."""
        try:
            (self.root / name).mkdir(parents=True, exist_ok=True)
        except (NotADirectoryError, FileExistsError, PermissionError) as error:
            raise InputError(
                f"{self.root} cannot hold a store ({error.strerror}). Pass another --store."
            ) from None
        return self.root / name

    def open(self, path: Path) -> Artifact | None:
        """Also marks it as used, so that clean-up spares it while this job is `running`."""
        if path.is_relative_to(self.root) and path.exists():
            with suppress(OSError, InputError), self.lock("use"):
                os.utime(path)
        return open_artifact(path)

    def find(self, name: str) -> Artifact | None:
        """The artifact whose folder is called `name`, if it and any `parts` that it names are intact."""
        artifact = self.open(self.root / "artifacts" / name)
        parts = artifact.facts.get("parts", {}).values() if artifact else ()
        return artifact if all(map(self.find, parts)) else None

    def require(self, name: str) -> Artifact:
        if artifact := self.find(name):
            return artifact
        raise InputError(
            f"{self.root / 'artifacts' / name} is missing or damaged. Run the job again."
        )

    def all_of(self, stage: str) -> Iterator[Artifact]:
        folders = (self.root / "artifacts").glob(f"{stage}-" + "?" * 32)
        return filter(None, (self.find(folder.name) for folder in folders))

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        lock = FileLock(self.folder("locks") / name)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            note(f"Waiting for another run that holds {name}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def run(self, stage: Stage) -> Artifact:
        """The stage's artifact, built unless an intact one is there."""
        start, name = time.perf_counter(), stage.folder
        if not (artifact := self.find(name)):
            with self.lock(name):
                if not (artifact := self.find(name)):
                    with watch_memory() as peak, self.draft() as draft:
                        stage.build(draft)
                        artifact = self._commit(draft, stage.name, stage.key, stage.inputs)
                    artifact.built(peak.sample())
                    shutil.rmtree(self.root / "work" / name, ignore_errors=True)
                    release_memory()
        return artifact.since(start)

    def work_area(self, stage: Stage) -> Path:
        """For a stage's `build`: a folder that outlives a crash, and goes once the stage is done."""
        path = self.folder("work") / stage.folder
        path.mkdir(exist_ok=True)
        return path

    def add(self, stage: str, draft: Draft) -> Artifact:
        """Commit a draft under the hash of its own content."""
        key = draft.content_key()
        with self.lock(f"{stage}-{key}"):
            return self.find(f"{stage}-{key}") or self._commit(draft, stage, key, ())

    def _commit(self, draft: Draft, stage: str, key: str, inputs: Sequence[Artifact]) -> Artifact:
        draft.seal(stage, key, [each.path.name for each in inputs])
        path = self.folder("artifacts") / f"{stage}-{key}"
        shutil.rmtree(path, ignore_errors=True)  # a damaged one
        draft.path.rename(path)
        sync(path.parent)
        return self.require(path.name).built()

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        with self.scratch() as folder:
            (folder / "draft").mkdir()
            yield Draft(folder / "draft")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder that goes on exit or, after a crash, when the next one is asked for."""
        path = self.folder("scratch") / uuid.uuid4().hex
        lease = FileLock(path / "lease", thread_local=False)
        with self.lock("scratch"):
            for other in path.parent.iterdir():
                with suppress(Timeout, OSError), FileLock(other / "lease", timeout=0):
                    shutil.rmtree(other)
            path.mkdir()
            (path / "began").touch()
            lease.acquire()
        try:
            yield path
        finally:
            shutil.rmtree(path, ignore_errors=True)
            lease.release()

    running = scratch
    """While this is held, clean-up removes nothing that has been opened since it began."""

    def beginnings(self) -> list[int]:
        """When each holder of scratch space began, by the file system's clock. Ask while holding some."""
        found = []
        for marker in self.root.glob("scratch/*/began"):
            with suppress(FileNotFoundError):
                found.append(marker.stat().st_mtime_ns)
        return found
