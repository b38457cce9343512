"""The command as a real process, forked from one that has its libraries loaded. So it starts at once."""

import multiprocessing
import os
import sys
import time
from importlib import import_module
from unittest import mock

import httpx
import psutil

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(["forked_libraries"])


def _main(arguments, url, log, environment):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    os.environ.update(environment)
    import_module("graphmill.training.checkpoint").CHECKPOINT_SECONDS = 0.05
    sys.stdout, sys.stderr = (
        log.with_suffix(end).open("w", buffering=1) for end in (".out", ".err")
    )
    with temporary_settings({PREFECT_API_URL: url}):
        status = import_module("graphmill.cli.main").main(arguments)
    os._exit(status)


class Forked:
    def __init__(self, url, log, *arguments, environment=()):
        self._log = log
        self.process = _context.Process(
            target=_main, args=(list(map(str, arguments)), url, log, environment), daemon=True
        )
        with mock.patch.dict(os.environ, PYTHONPATH=os.pathsep.join(sys.path)):
            self.process.start()

    def finish(self):
        """The exit status, standard output and standard error."""
        self.process.join(300)
        return self.process.exitcode, *(
            self._log.with_suffix(end).read_text() for end in (".out", ".err")
        )


def api(url, path, **body):
    """SQLite's server answers 503 while its database is locked."""
    while (
        answer := httpx.post(f"{url}/{path}", json=body, trust_env=False, timeout=60)
    ).status_code == 503:
        time.sleep(0.2)
    return answer.raise_for_status().json()


def until(holds, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := holds()):
        assert time.monotonic() < deadline, "it did not come about in time"
        time.sleep(0.2)
    return found


def all_gone(processes):
    def alive(process):
        try:
            return process.status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return not any(map(alive, processes))
