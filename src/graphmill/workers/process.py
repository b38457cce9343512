"""Runs a worker in a child process, which ends when the job's process does."""

import os
import socket
import subprocess
import sys
import threading
from multiprocessing.connection import Connection, Pipe
from typing import Any

from graphmill.runtime.threads import thread_count
from graphmill.workers.host import Host, Reply
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.rank import Advance, WorkerLostError
from graphmill.workers.shipping import Machine


class WorkerProcess:
    def __init__(self, place: WorkerPlacement) -> None:
        self._place, (self._connection, theirs) = place, Pipe()
        threads = str(max(1, thread_count() // place.count))
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__, str(theirs.fileno())],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=os.environ | {"OMP_NUM_THREADS": threads, "POLARS_MAX_THREADS": threads},
                start_new_session=True,  # Ctrl-C is for the job, which then stops its workers
            )

    def locate(self) -> tuple[str, str, Machine]:
        """Return the name of the worker's node, its address there, and who shares that machine."""
        return (
            socket.gethostname(),
            "127.0.0.1",
            Machine(self._place.count, True, self._place.job_bytes),
        )

    def call(self, advance: Advance, method: str, *args: Any) -> Reply:
        try:
            self._connection.send((method, args))
            while not isinstance(reply := self._connection.recv(), Reply):
                advance(reply)
        except (EOFError, OSError):
            status = self._process.wait()
            how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
            raise WorkerLostError(how) from None
        return reply

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        if self._process.stdin:
            self._process.stdin.close()


def _end_with_the_job() -> None:
    sys.stdin.buffer.read()
    os._exit(1)


def main() -> None:
    threading.Thread(target=_end_with_the_job).start()
    job = Connection(int(sys.argv[1]))
    host = Host(job.send)
    try:
        while True:
            method, args = job.recv()
            job.send(host.serve(method, *args))
    except (EOFError, ConnectionError):
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    os._exit(1)


if __name__ == "__main__":
    main()
