"""The inside of a worker's process, whether that is a child of the job's or an actor on Ray."""

import os
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import psutil

from graphmill.runtime.addresses import use_credentials
from graphmill.runtime.bucket import Bucket
from graphmill.runtime.devices import GpuError
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import BudgetError
from graphmill.runtime.progress import collecting_notes
from graphmill.store.store import Store
from graphmill.workers.fetching import FileCache, worker_folder
from graphmill.workers.rank import SILENCE, Advance, WorkerRank
from graphmill.workers.shipping import Apart, Machine, unpack

Meeting = Path | tuple[str, int]
"""A group's workers find each other through a file, or at the first one's address and port."""
INPUT_ERRORS = {"budget": BudgetError, "gpu": GpuError, "input": InputError}
"""The job's process raises these again, each by the name of its kind."""


@dataclass(frozen=True)
class Briefing:
    """What a new worker is told."""

    worker: WorkerRank
    """Its `scratch` lies in the job's store, so only a worker that sees the store finds that folder."""
    machine: Machine
    address: str
    """Other workers reach this one here."""
    remote: str | None
    python_path: list[str]
    user_code: dict[str, bytes]


class Reply(NamedTuple):
    kind: Literal["result", "budget", "gpu", "input", "lost", "error"]
    value: Any
    """This is the result, or else the error's text."""
    notes: list[str]
    advanced: float
    """It has made this much progress, beyond what it has reported."""
    bytes_fetched: int


def _interface_of(address: str) -> str:
    cards = psutil.net_if_addrs().items()
    return next((name for name, own in cards if address in (x.address for x in own)), "lo")


class Host:
    """Serves the job's calls, one at a time. `report` is told of progress as it is made."""

    def __init__(self, report: Advance | None = None) -> None:
        self._report, self._unreported = report, 0.0
        self._stack = ExitStack()
        self._apart: Apart | None = None
        self.replica: Any = None

    def serve(self, method: str, *args: Any) -> Reply:
        """Call one of the methods below. An error is returned, since not every one can be pickled."""
        kind: Any = "result"
        with collecting_notes() as notes:
            try:
                value = getattr(self, method)(*args)
            except InputError as error:
                kind = next(name for name, own in INPUT_ERRORS.items() if isinstance(error, own))
                value = str(error)
            except ConnectionError as error:
                kind, value = "lost", str(error)
            except OSError as error:
                kind, value = "error", str(error)
            except Exception:
                kind, value = "error", traceback.format_exc()
        advanced, self._unreported = self._unreported, 0.0
        fetched = self._apart.cache.bytes_fetched if self._apart else 0
        return Reply(kind, value, notes, advanced, fetched)

    def advance(self, amount: float) -> None:
        self._unreported += amount
        if self._report and self._unreported >= 0.01:
            self._report(self._unreported)
            self._unreported = 0.0

    def sign_in(self, variables: dict[str, str]) -> None:
        """Take the job's credentials. This machine may have its own address for the bucket's server."""
        is_named = any(name.startswith("AWS_ENDPOINT") for name in os.environ)
        use_credentials({x: y for x, y in variables.items() if not (is_named and "ENDPOINT" in x)})

    def settle(self, briefing: Briefing) -> bool:
        """Get ready for work. Return whether this worker is apart from the job's store."""
        self._briefing, scratch = briefing, briefing.worker.scratch
        assert scratch
        if not scratch.exists():
            if not briefing.remote:
                return True
            home = Store(worker_folder())
            scratch = self._stack.enter_context(home.scratch())
            store = Store(scratch / "store", remote=briefing.remote, shares=True)
            self._apart = Apart(
                store, FileCache(home.folder("files"), Bucket(briefing.remote)), scratch
            )
        self.worker = replace(briefing.worker, scratch=scratch)
        for name, source in briefing.user_code.items():
            (scratch / "code" / name).parent.mkdir(parents=True, exist_ok=True)
            (scratch / "code" / name).write_bytes(source)
        seen = [] if self._apart else briefing.python_path
        sys.path += [each for each in (*seen, str(scratch / "code")) if each not in sys.path]
        return bool(self._apart)

    def listen(self) -> Meeting:
        """Open the group's meeting place, on this worker's own address alone."""
        from torch.distributed import TCPStore  # type: ignore[attr-defined]

        listener = socket.create_server((self._briefing.address, 0))
        host, port = listener.getsockname()[:2]
        options: Any = {"wait_for_workers": False, "master_listen_fd": listener.detach()}
        self._server = TCPStore(host, port, None, True, SILENCE, use_libuv=False, **options)
        return host, port

    def join(self, meeting: Meeting) -> None:
        from torch.distributed import FileStore, TCPStore  # type: ignore[attr-defined]

        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            if isinstance(meeting, Path) or name not in os.environ:
                os.environ[name] = _interface_of(self._briefing.address)
        try:
            if isinstance(meeting, Path):
                self.worker.join(FileStore(str(meeting), self.worker.world_size))
            else:
                self.worker.join(TCPStore(*meeting, None, False, SILENCE))
        except RuntimeError as error:
            raise ConnectionError(str(error)) from None

    def run(self, packed: bytes) -> Any:
        work: Callable[[Host], Any] = unpack(packed, self._briefing.machine, self._apart)
        with self.worker.working():
            return work(self)

    def close(self) -> None:
        self._stack.close()
