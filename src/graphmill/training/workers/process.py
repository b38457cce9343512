"""The program of a worker process: it joins the group, makes its replica, and serves calls on that."""

import os
import sys
import threading
import traceback
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from graphmill.runtime.errors import InputError
from graphmill.training.workers.rank import WorkerRank


def _end_with_the_job() -> None:
    sys.stdin.buffer.read()
    os._exit(1)


def _serve(job: Connection, worker: WorkerRank, rendezvous: Path, make: Any, args: Any) -> None:
    worker.join(rendezvous)
    replica, unsent = make(worker, *args), 0.0

    def advance(amount: float) -> None:
        nonlocal unsent
        unsent += amount if worker.rank == 0 else 0.0
        if unsent >= 0.01:
            job.send(("progress", unsent))
            unsent = 0.0

    job.send(("result", None))
    while True:
        method, args = job.recv()
        job.send(("result", getattr(replica, method)(advance, *args)))


def main() -> None:
    watcher = threading.Thread(target=_end_with_the_job)
    watcher.start()
    job = Connection(int(sys.argv[1]))
    try:
        worker, *rest = job.recv()
        with worker.working():
            _serve(job, worker, *rest)
    except (EOFError, ConnectionError):
        os._exit(1)
    except InputError as error:
        job.send(("input error", str(error)))
    except Exception:
        job.send(("error", traceback.format_exc()))
    watcher.join()  # to leave now would make the others fail too, and hide the cause


if __name__ == "__main__":
    main()
