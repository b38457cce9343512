"""Says where a job's workers run, and records what each has done. Importing this loads no library."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from graphmill.runtime.devices import Gpu
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Store
from graphmill.store.version_facts import SpreadFacts, WorkerFacts

Call = Callable[[], Artifact[Any]]

user_code: dict[str, bytes] = {}
"""Every worker can import these source files of the user's, which are listed by their relative paths."""


@dataclass(frozen=True)
class WorkerPlacement:
    """`count` workers, on this machine or on the Ray cluster that this process has joined."""

    store: Store
    count: int = 1
    on_ray: bool = False
    gpus: Sequence[Gpu] = ()
    """There is one for each worker, or none."""
    job_bytes: int = 0
    """Of a budget's fixed part, this much is for libraries that only the job's own process loads."""
    as_tasks: Callable[[str, int, list[Call]], list[Artifact[Any]]] | None = None
    """A job makes some calls through this, so many at a time, so that each shows as a task."""
    seen: dict[int, WorkerFacts] = field(default_factory=dict, init=False)
    """Each worker that has been started is listed by its rank."""

    @property
    def is_spread(self) -> bool:
        """Return whether the work leaves this process. Off a cluster, a lone worker's does not."""
        return self.count > 1 or self.on_ray

    def gpu_of(self, rank: int) -> Gpu | None:
        return self.gpus[rank] if self.gpus else None

    def facts(self) -> SpreadFacts:
        return {"workers": [self.seen[rank] for rank in sorted(self.seen)]} if self.seen else {}
