"""Pickles work for a worker, so that it runs there as it would here.

Four kinds of object mean something else on a worker, wherever they lie in the work or its closures.
A budget becomes the worker's share of its machine's. If the worker cannot see the job's store, a store
becomes its own, and an artifact or a user's matrix becomes a copy from the bucket. A plain path is
not changed, so pass the artifact and not a path within it.
"""

import io
import pickle
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from graphmill.runtime.memory import Budget
from graphmill.store.artifacts import Artifact
from graphmill.store.inputs import InputFile
from graphmill.store.store import Store
from graphmill.workers.fetching import FetchedArtifact, FileCache


def pack(work: object, is_apart: bool) -> tuple[bytes, dict[str, Path]]:
    """Return the pickle and, for a worker that `is_apart`, the files that it may ask for, by checksum."""
    import cloudpickle  # Training in one process must run where it is not installed.

    files: dict[str, Path] = {}

    class Packer(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, value: object) -> Any:
            if isinstance(value, Budget):
                return "budget", value.total, value.fixed, value.shares
            if is_apart and isinstance(value, Store):
                return "store", value.last_run
            if is_apart and isinstance(value, Artifact):
                files.update({file["xxh3"]: value / name for name, file in value.files.items()})
                return "artifact", value.files, value.stage, value.key, value.path, value.facts
            if is_apart and isinstance(value, InputFile):
                files[value.checksum] = value.path
                return "input", value.checksum, value.size, value.path.name
            return None

    Packer(packed := io.BytesIO()).dump(work)
    return packed.getvalue(), files


@dataclass(frozen=True)
class Machine:
    """How many processes share the memory of a worker's machine."""

    workers: int
    has_job: bool
    """Whether the job's own process is there too."""
    job_bytes: int

    def share_of(self, budget: Budget) -> Budget:
        """Return one worker's share. Each loads what the job's process does, apart from `job_bytes`."""
        fixed = self.workers * (budget.fixed - self.job_bytes) + budget.fixed * self.has_job
        return Budget(budget.total, fixed, budget.shares * self.workers)


@dataclass(frozen=True)
class Apart:
    """What a worker has in place of the job's store."""

    store: Store
    """It lasts only as long as the worker, and shares its artifacts through the bucket."""
    cache: FileCache
    scratch: Path


class _Unpacker(pickle.Unpickler):
    def __init__(self, packed: bytes, machine: Machine, apart: Apart | None) -> None:
        super().__init__(io.BytesIO(packed))
        self._machine, self._apart = machine, apart

    def persistent_load(self, described: Any) -> Any:
        kind, *values = described
        if kind == "budget":
            return self._machine.share_of(Budget(*values))
        apart = self._apart
        assert apart
        if kind == "store":
            return replace(apart.store, last_run=values[0])
        folder = Path(mkdtemp(dir=apart.scratch))
        if kind == "artifact":
            return FetchedArtifact(Artifact(*values[1:]), values[0], apart.cache, folder)
        digest, size, name = values
        apart.cache.link(digest, size, folder / name)
        return apart.store.inputs.identify(folder / name)


def unpack(packed: bytes, machine: Machine, apart: Apart | None) -> Any:
    return _Unpacker(packed, machine, apart).load()
