"""A Prefect server on loopback whose database lies in the store."""

import os
import socket
import subprocess
import sys
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from graphmill.runtime.errors import InputError
from graphmill.store.durable import read_json, write_json
from graphmill.store.store import Store

HOST = "127.0.0.1"
START_SECONDS = 300


def _answers(url: str) -> bool:
    try:
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"{url}/health", timeout=2):
            return True
    except OSError:
        return False


def _bypass_proxies() -> None:
    for name in ("no_proxy", "NO_PROXY"):
        hosts = os.environ.get(name, os.environ.get(name.swapcase(), ""))
        if HOST not in hosts.split(",") and hosts != "*":
            os.environ[name] = f"{hosts},{HOST}".lstrip(",")


@contextmanager
def _server(
    store: Store, port: int, with_ui: bool
) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    home = store.folder("prefect")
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
        name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")
    }
    environment |= {
        "PREFECT_HOME": str(home),
        "PREFECT_PROFILES_PATH": str(home / "profiles.toml"),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
        "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
        "PREFECT_SERVER_UI_API_URL": "/api",
        "PREFECT_SERVER_UI_STATIC_DIRECTORY": str(home / "ui"),
        "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": str(with_ui),
        "PREFECT_SERVER_CORS_ALLOWED_ORIGINS": url.removesuffix("/api"),
    }
    command = [sys.executable, "-m", "graphmill.flows.server_process", str(listener.fileno())]
    with listener, (home / "server.log").open("ab") as log:
        # In its own session, so that Ctrl-C reaches the job first and the server records it.
        process = subprocess.Popen(
            command + ["--ui"] * with_ui,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            env=environment,
            cwd=home,
            start_new_session=True,
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not _answers(url):
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Prefect's server did not start. See {home / 'server.log'}.")
            time.sleep(0.05)
        yield url, process
    finally:
        try:
            process.communicate(timeout=15)  # closes its input, which tells it to stop
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()


@contextmanager
def embedded_server(store: Store) -> Iterator[str]:
    """A server for one job. Yields its API's address."""
    with _server(store, 0, with_ui=False) as (url, _):
        yield url


@contextmanager
def store_server(store: Store, port: int) -> Iterator[tuple[str, subprocess.Popen[bytes]]]:
    """A server with the UI, which other jobs on this store find and use."""
    home = store.folder("prefect")
    try:
        lease = FileLock(home / "serving.lock").acquire(timeout=1)
    except Timeout:
        raise InputError(f"{store.root} is being served already.") from None
    with lease:
        (home / "serving.json").unlink(missing_ok=True)
        with _server(store, port, with_ui=True) as (url, process):
            write_json(home / "serving.json", {"url": url})
            try:
                yield url, process
            finally:
                (home / "serving.json").unlink(missing_ok=True)


def serving_url(store: Store) -> str | None:
    """The address of the server that is serving this store, if one is."""
    home = store.root / "prefect"
    if not (record := read_json(home / "serving.json")):
        return None
    try:
        with FileLock(home / "serving.lock", timeout=0):
            return None  # left by a killed server, whose port may be someone else's by now
    except Timeout:
        _bypass_proxies()
        return record["url"] if _answers(record["url"]) else None
