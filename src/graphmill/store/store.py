"""Finds a stage's artifact, or builds and commits it. Any number of processes may share one store.

Even a look-up may write: it marks the artifact as used, and may download it from the mirror. `run` and
`grow` upload their result if `shares` is set. Taking scratch space removes that of dead processes.
"""

import errno
import os
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic

from filelock import FileLock, Timeout

from graphmill.runtime.disk import explaining_failed_writes
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import release_memory, watch_memory
from graphmill.runtime.progress import listening, note, running_stage, status
from graphmill.runtime.resources import remote_address, store_folder
from graphmill.store import marker, scratch
from graphmill.store.artifacts import MANIFEST, Artifact, Draft, F, SomeFacts, open_artifact
from graphmill.store.durable import read_json, sync, write_json
from graphmill.store.inputs import InputIndex
from graphmill.store.keys import key_of
from graphmill.store.mirror import Mirror
from graphmill.store.mirrored_work import MirroredWork
from graphmill.store.ownership import STAGE_NAME, VERSION_NUMBER, entries, holds_only, is_removable

_UNUSABLE = errno.ENOTDIR, errno.EEXIST, errno.EACCES, errno.EPERM, errno.EROFS


class NotCachedError(Exception):
    """A job that was only looking for its results would have to compute something."""


class AbandonedError(Exception):
    """A stage was given up for good, so its work area is of no more use."""


@dataclass(frozen=True)
class Stage(Generic[F]):
    """How to make one artifact. `inputs` and `settings` hold all that changes its content.

    Raise `version` with any change to the code that changes the content.
    """

    name: str
    version: int
    inputs: Sequence[Artifact]
    settings: Any
    build: Callable[[Draft], F]
    """It writes the files into the draft, and returns the facts, or None if there are none."""

    @property
    def key(self) -> str:
        return key_of(self.name, self.version, [each.key for each in self.inputs], self.settings)

    @property
    def folder(self) -> str:
        return f"{self.name}-{self.key}"


@dataclass(frozen=True)
class Store:
    """Reads, builds and commits the artifacts under `root`, and hands out locks and scratch space."""

    root: Path
    """A store, or a folder that is empty or absent. It becomes a store when first written to."""
    cached_only: bool = False
    """If this is set, any work raises `NotCachedError` before it begins."""
    last_run: tuple[str, ...] = field(default=(), compare=False, repr=False)
    """A warm start has the artifacts of its job's last run here, and its stages build on them."""
    remote: str | None = None
    """What this store lacks is looked for in the mirror at this address."""
    shares: bool = False
    """Whether the mirror is also given each stage that is run."""
    opened: list[Path] | None = field(default=None, compare=False, repr=False)
    """If this is a list, each folder that is opened is added to it."""

    @staticmethod
    def named(
        folder: str | Path | None, remote: str | None = None, shares: bool = False
    ) -> "Store":
        """Return the store that a user's flags, or else the environment, name."""
        return Store(store_folder(folder), remote=remote_address(remote), shares=shares)

    @property
    def mirror(self) -> Mirror | None:
        return Mirror(self.root, self.remote) if self.remote else None

    def __post_init__(self) -> None:
        marker.check_folder(self.root)

    @property
    def inputs(self) -> InputIndex:
        return InputIndex(self.root / "inputs")

    def begin_work(self) -> None:
        """Call this before computing anything that a cached run would not."""
        if self.cached_only:
            raise NotCachedError

    def create(self) -> None:
        """Write the marker that makes this folder a store, unless it is there."""
        with self._writing():
            marker.mark(self.root)

    def folder(self, name: str) -> Path:
        """Return a top-level folder of the store, made on first use."""
        self.create()
        with self._writing():
            (self.root / name).mkdir(exist_ok=True)
        return self.root / name

    def model_folder(self, name: str) -> Path:
        return self.root / "models" / name

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with explaining_failed_writes(f"A file in {self.root}"):
                yield
        except OSError as error:
            if error.errno in _UNUSABLE:
                raise marker.cannot_hold_a_store(self.root, error) from None
            raise

    def open(self, path: Path) -> Artifact[Any] | None:
        """Open an artifact, from any mirror if need be, and touch it so that clean-up spares it."""
        if self.opened is not None:
            self.opened.append(path)
        if path.is_relative_to(self.root) and path.exists():
            with suppress(OSError, InputError), self.lock("use"):
                os.utime(path)
        if not (mirror := self.mirror):
            return open_artifact(path)
        if artifact := open_artifact(path) or self._pull(mirror, path):
            mirror.remember(artifact)
        return artifact

    def _pull(self, mirror: Mirror, path: Path) -> Artifact[Any] | None:
        named = STAGE_NAME.fullmatch(path.name) or VERSION_NUMBER.fullmatch(path.name)
        if not (named and path.is_relative_to(self.root) and mirror.has(path)):
            return None
        with self.lock(f"pull-{key_of(str(path))}"), self.scratch() as folder:
            staging = folder / "draft"
            staging.mkdir()
            if not open_artifact(path) and mirror.pull(path, staging):
                path.parent.mkdir(parents=True, exist_ok=True)
                _clear_damaged(path, {each.name for each in staging.iterdir()})
                staging.rename(path)
        return open_artifact(path)

    def share(self, artifact: Artifact[F]) -> Artifact[F]:
        """Give the mirror an artifact, after its parts, unless it has that one."""
        if self.shares and (mirror := self.mirror) and not mirror.has(artifact.path):
            facts: Any = artifact.facts
            for name in facts.get("parts", {}).values():
                self.share(self.require(name))
            mirror.push(artifact.path, artifact.path)
        return artifact

    def find(self, name: str) -> Artifact[Any] | None:
        """Return the artifact in the folder `name`, if it and any `parts` that it names are intact."""
        artifact = self.open(self.root / "artifacts" / name)
        parts = artifact.facts.get("parts", {}).values() if artifact else ()
        return artifact if all(map(self.find, parts)) else None

    def require(self, name: str) -> Artifact[Any]:
        if artifact := self.find(name):
            return artifact
        path = self.root / "artifacts" / name
        raise InputError(f"{path} is missing or damaged. Run the job again.")

    def earlier(self, stage: str) -> list[Artifact[Any]]:
        """Return those of a stage's artifacts in `last_run` that are still intact."""
        names = (each for each in self.last_run if each.rpartition("-")[0] == stage)
        return list(filter(None, map(self.find, names)))

    def inputs_of(self, artifact: Artifact) -> list[Artifact[Any]] | None:
        """Return the artifacts that one was made from, if all are still intact."""
        names = read_json(artifact / MANIFEST)["inputs"]
        found = list(filter(None, map(self.find, names)))
        return found if len(found) == len(names) else None

    def all_of(self, stage: str) -> Iterator[Artifact[Any]]:
        folders = (self.root / "artifacts").glob(f"{stage}-" + "?" * 32)
        return filter(None, (self.find(folder.name) for folder in folders))

    @contextmanager
    def lock(self, name: str) -> Iterator[None]:
        lock = FileLock(self.folder("locks") / name)
        try:
            lock.acquire(timeout=2)
        except Timeout:
            status(f"Waiting for another run that holds {name}.")
            lock.acquire()
        try:
            yield
        finally:
            lock.release()

    def run(self, stage: Stage[F]) -> Artifact[F]:
        """Return the stage's artifact, and build it unless an intact one is there."""
        start, name = time.perf_counter(), stage.folder
        if not (artifact := self.find(name)):
            self.begin_work()
            with self.lock(name):
                if not (artifact := self.find(name)):
                    with watch_memory() as peak, self.draft() as draft:
                        facts = self._build(stage, draft)
                        artifact = self._commit(draft, stage.name, stage.key, stage.inputs, facts)
                    artifact.built(peak.sample())
                    release_memory()
        self._drop_work(name)  # Also when cached, since its builder may have been killed just here.
        return self.share(artifact).since(start)

    def _build(self, stage: Stage[F], draft: Draft) -> F:
        """Build a stage, and meanwhile keep its checkpoints in any mirror."""
        with ExitStack() as stack:
            stack.callback(running_stage.reset, running_stage.set(stage.name))
            if checkpoints := self._mirrored_work(stage):
                stack.enter_context(listening(checkpoints))
            try:
                facts = stage.build(draft)
            except AbandonedError:
                self._drop_work(stage.folder)
                raise
        if checkpoints:
            checkpoints.drop()
        return facts

    def _mirrored_work(self, stage: Stage[Any]) -> MirroredWork | None:
        mirror = self.mirror if self.shares else None
        return MirroredWork(mirror.bucket, self.root / "work" / stage.folder) if mirror else None

    def grow(
        self, stage: Stage[F], earlier: Artifact[Any] | None, build: Callable[[Draft, Any], F]
    ) -> Artifact[F]:
        """Do as `run`, but let `build` go on from an `earlier` artifact, if there is one.

        The result may number its rows otherwise than the stage would, so it has a key of its own.
        """
        if earlier and earlier.facts.get("stands_for") == stage.key:
            return self.share(earlier)
        if not earlier or self.find(stage.folder):
            return self.run(stage)

        def grown(draft: Draft) -> Any:
            facts: Any = build(draft, earlier)
            return facts | {"stands_for": stage.key}

        return self.run(replace(stage, settings=[stage.settings, earlier.key], build=grown))

    def discard(self, folder: Path) -> None:
        """Remove a folder if it is ours. It is moved first, so that a kill leaves it whole or gone."""
        with suppress(FileNotFoundError):
            if is_removable(folder) and self.is_writable:
                with self.scratch() as trash:
                    folder.rename(trash / folder.name)

    def _drop_work(self, name: str) -> None:
        self.discard(self.root / "work" / name)

    def work_area(self, stage: Stage) -> Path:
        """Return a folder for a stage's `build` that outlives a crash, and goes once the stage is done."""
        path = self.folder("work") / stage.folder
        if not any(entries(path)) and (checkpoints := self._mirrored_work(stage)):
            with self.scratch() as staging:
                if checkpoints.pull(staging / path.name):
                    (staging / path.name).rename(path)
        path.mkdir(exist_ok=True)
        return path

    def add(self, stage: str, draft: Draft, facts: SomeFacts = None) -> Artifact[Any]:
        """Commit a draft under the hash of its own content."""
        key = draft.content_key(facts)
        with self.lock(f"{stage}-{key}"):
            return self.find(f"{stage}-{key}") or self._commit(draft, stage, key, (), facts)

    def _commit(
        self, draft: Draft, stage: str, key: str, inputs: Sequence[Artifact], facts: SomeFacts
    ) -> Artifact[Any]:
        draft.seal(stage, key, [each.name for each in inputs], facts)
        path = self.folder("artifacts") / f"{stage}-{key}"
        _clear_damaged(path, {*draft.checksums, MANIFEST})
        draft.path.rename(path)
        sync(path.parent)
        return self.require(path.name).built()

    @contextmanager
    def draft(self) -> Iterator[Draft]:
        self.begin_work()
        with self.scratch() as folder:
            (folder / "draft").mkdir()
            yield Draft(folder / "draft")

    @contextmanager
    def scratch(self) -> Iterator[Path]:
        """Yield a folder that is removed on exit or, after a crash, when the next one is asked for."""
        with explaining_failed_writes(f"A file in {self.root}"):
            with self.lock("scratch"):
                home = self.folder("scratch")
                scratch.sweep(home)
                path, lease = scratch.begin(home)
            try:
                yield path
            finally:
                scratch.end(path, lease)

    running = scratch
    """While this is held, clean-up removes nothing that has been opened since it began."""

    @property
    def is_writable(self) -> bool:
        """A store that is read-only, or that is not there yet, is neither cleaned nor added to."""
        return marker.is_working_store(self.root) and os.access(self.root, os.W_OK)

    def reading(self) -> AbstractContextManager[object]:
        """Do as `running`, for work that may need no store, or only one that is read-only."""
        return self.running() if self.is_writable else nullcontext()

    @contextmanager
    def holding(self, folders: Sequence[Path]) -> Iterator[None]:
        """Keep some folders from clean-up for a long time."""
        names = [str(x.relative_to(self.root)) for x in folders if x.is_relative_to(self.root)]
        if not self.is_writable:
            yield
            return
        with self.scratch() as folder:
            for each in names:  # a clean-up that has begun already spares what is marked as used
                self.open(self.root / each)
            write_json(folder / scratch.HELD, names)
            yield

    def held(self) -> set[Path]:
        return {self.root / each for each in scratch.held(self.root / "scratch")}

    def beginnings(self) -> list[int]:
        """Return when each holder of scratch space began, by the disk's clock. Call it while holding some."""
        return scratch.beginnings(self.root / "scratch")


def _clear_damaged(path: Path, files: set[str]) -> None:
    """Make room for a rebuilt artifact. A folder that holds anything else is set aside, not removed."""
    if is_removable(path) or holds_only(path, files):
        shutil.rmtree(path)
    elif os.path.lexists(path):
        aside = path.with_name(f"{path.name}.damaged-{uuid.uuid4().hex[:8]}")
        path.rename(aside)
        note(f"A damaged artifact held files that graphmill did not make. They are now in {aside}.")
