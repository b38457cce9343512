"""Starts, finds and stops a store's Prefect server, a child process on loopback. Its database, log, lock and
address are files in `server_home`. Starting or finding one adds loopback to this process's $no_proxy."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from http.client import HTTPException
from pathlib import Path
from urllib.parse import urlsplit

from filelock import FileLock, Timeout

from graphmill.orchestration.server_home import make_server_home, server_home
from graphmill.runtime.disk import file_size_limit, too_large
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import status
from graphmill.store.durable import read_json, write_json
from graphmill.store.store import Store

HOST = "127.0.0.1"
START_SECONDS = 300
SETTLING_SECONDS = 60
LOG = "server.log"
LEASES = "concurrency_leases"
"""The folder in which Prefect keeps each run's claim to its deployment's one slot."""


class ServerStartError(OSError):
    """Prefect's server ended, or did not answer in time, as it was starting."""


def _has_met_size_limit(home: Path) -> bool:
    """Return whether `ulimit -f` stopped the database, which SQLite calls a "disk I/O error"."""
    if (limit := file_size_limit()) is None:
        return False
    with suppress(OSError), (home / LOG).open("rb") as log:
        log.seek(max(0, log.seek(0, os.SEEK_END) - 2**16))
        sizes = (each.stat().st_size for each in home.iterdir() if each.is_file())
        return b"disk I/O error" in log.read() or max(sizes) >= limit
    return False


def describe_failure(home: Path, what: str = "stopped") -> str:
    """Say, in whole sentences, what is known of why the server in `home` failed."""
    if _has_met_size_limit(home):
        return f"Prefect's server {what}. {too_large(f'A file in {home}')}"
    return f"Prefect's server {what}. Its log is {home / LOG}."


def _answers(url: str) -> bool:
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{url}/health", timeout=2):
            return True
    except (OSError, HTTPException):
        return False


def _bypass_proxies() -> None:
    for name in ("no_proxy", "NO_PROXY"):
        hosts = os.environ.get(name, os.environ.get(name.swapcase(), ""))
        if HOST not in hosts.split(",") and hosts != "*":
            os.environ[name] = f"{hosts},{HOST}".lstrip(",")


@dataclass
class _Server:
    """A server whose process has been started. Requests wait in its socket until it is ready."""

    home: Path
    url: str
    process: "subprocess.Popen[bytes]"
    ready: bool = False

    def wait(self) -> str:
        """Return the address of its API, once that answers."""
        deadline = time.monotonic() + START_SECONDS
        while not _answers(self.url):
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise ServerStartError(describe_failure(self.home, "did not start"))
            time.sleep(0.05)
        self.ready = True
        return self.url

    def stop(self) -> None:
        if self.process.returncode is None:
            with suppress(subprocess.TimeoutExpired):
                # Closing its input tells it to stop. One that was never ready has nothing to save.
                self.process.communicate(timeout=15 if self.ready else 0)
            self.process.kill()
            self.process.wait()


@contextmanager
def _server(home: Path, port: int, models: Path | None) -> Iterator[_Server]:
    """Start a server. With the folder of a store's `models`, it has the UI and serves their pages."""
    with_ui = models is not None
    try:
        listener = socket.create_server((HOST, port))
    except OSError as error:
        raise InputError(
            f"Port {port} cannot be used ({error.strerror}). Pass another --port."
        ) from None
    url = f"http://{HOST}:{listener.getsockname()[1]}/api"
    _bypass_proxies()
    # The user's own Prefect settings could name another database.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("PREFECT_") or name == "PREFECT_SERVER_ENCRYPTION_KEY"
    }
    environment |= {
        "PREFECT_HOME": str(home),
        "PREFECT_PROFILES_PATH": str(home / "profiles.toml"),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_ENABLED": str(with_ui),
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(with_ui),
        "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",  # the process sees to that itself
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url.removesuffix("/api"),
    }
    if with_ui:  # a scheduled run is cancelled if a restart loses its lease
        storage = "prefect.server.concurrency.lease_storage.filesystem"
        environment["PREFECT_SERVER_CONCURRENCY_LEASE_STORAGE"] = storage
    module = "graphmill.orchestration.server_side.process"
    command = [sys.executable, "-m", module, str(listener.fileno())]
    with listener, (home / LOG).open("ab") as log:
        # In its own session, so that Ctrl-C reaches the job first and the server records it.
        process = subprocess.Popen(
            [*command, "--ui", str(models)] if with_ui else command,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            env=environment,
            cwd=home,
            start_new_session=True,
        )
    server = _Server(home, url, process)
    try:
        yield server
    finally:
        server.stop()


_early = ContextVar[_Server | None]("early", default=None)


@contextmanager
def early_server(store: Store) -> Iterator[None]:
    """Start the server that `embedded_server` will use inside this block, without waiting for it."""
    with _server(make_server_home(store), 0, None) as server:
        token = _early.set(server)
        try:
            yield
        finally:
            _early.reset(token)


def drop_early_server() -> None:
    """Stop the early server, if there is one, since the job has found another."""
    if server := _early.get():
        server.stop()


@contextmanager
def embedded_server(store: Store) -> Iterator[str]:
    """Run a server for one job, and yield its API's address."""
    early = _early.get()
    with nullcontext(early) if early else _server(make_server_home(store), 0, None) as server:
        yield server.wait()


class StoreServer:
    """The server behind `graphmill serve`. If it dies, it is started again at the same address."""

    def __init__(self, home: Path, port: int, models: Path, stack: ExitStack) -> None:
        self._models = models
        self._home, self._stack, self._restarted = home, stack, float("-inf")
        self._server = stack.enter_context(_server(home, port, models))
        self.url = self._server.wait()

    def has_stopped(self) -> bool:
        return self._server.process.poll() is not None

    def keep_alive(self) -> bool:
        """Return whether it runs. One that dies again soon after a restart is left stopped."""
        if self.has_stopped() and time.monotonic() - self._restarted > SETTLING_SECONDS:
            status(f"{describe_failure(self._home)} It is starting again.")
            with suppress(OSError, InputError):
                again = _server(self._home, urlsplit(self.url).port or 0, self._models)
                self._server = self._stack.enter_context(again)
                self._server.wait()
            self._restarted = time.monotonic()
        return not self.has_stopped()


def _keep_from_readers(home: Path) -> None:
    """Let only those who may write the database read it, since it can hold Secret blocks."""
    for file in home.glob("prefect.db*"):
        with suppress(OSError):  # It is another user's, who shares it.
            mode = file.stat().st_mode
            file.chmod(mode & ~0o044 | (mode & 0o022) << 1)


@contextmanager
def store_server(store: Store, port: int) -> Iterator[StoreServer]:
    """Run a server with the UI, which other jobs on this store find and use."""
    home = make_server_home(store)
    with ExitStack() as stack:
        # The store's lock keeps other machines from serving it. Jobs here look at the local one.
        for folder in dict.fromkeys((store.root / "prefect", home)):
            try:
                stack.enter_context(FileLock(folder / "serving.lock", timeout=1))
            except Timeout:
                raise InputError(f"{store.root} is being served already.") from None
        (home / "serving.json").unlink(missing_ok=True)
        # These were held by an earlier `serve`'s runs, which have ended.
        for lease in (home / LEASES).glob("*.json"):
            lease.unlink()
        server = StoreServer(home, port, store.root.resolve() / "models", stack)
        _keep_from_readers(home)
        write_json(home / "serving.json", {"url": server.url})
        try:
            yield server
        finally:
            (home / "serving.json").unlink(missing_ok=True)


def serving_url(store: Store) -> str | None:
    """Return the address of the server that is serving this store, if one is."""
    home = server_home(store)
    record = read_json(home / "serving.json")
    if not isinstance(record, dict) or "url" not in record:
        return None
    try:
        with FileLock(home / "serving.lock", timeout=0):
            return None  # left by a killed server, whose port may be someone else's by now
    except Timeout:
        _bypass_proxies()
        return record["url"] if _answers(record["url"]) else None
