"""Joins a Ray cluster for the length of a job, and first checks that the job can run there."""

import logging
import os
import re
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import psutil

from graphmill.runtime.addresses import require_extra
from graphmill.runtime.errors import InputError
from graphmill.store.keys import checksum, key_of
from graphmill.store.store import Store

ANSWER_SECONDS, JOIN_SECONDS, SURVEY_SECONDS = 5, 30, 60


class Node(NamedTuple):
    name: str
    address: str
    cores: int
    has_job: bool
    """Whether it is on the machine of the job's own process."""


def live_nodes() -> dict[str, Node]:
    """Return the cluster's nodes that have CPUs, by Ray's ids."""
    import ray

    here = {each.address for card in psutil.net_if_addrs().values() for each in card}
    found = {}
    for node in ray.nodes():  # type: ignore[no-untyped-call]
        number, address = node["NodeID"], node["NodeManagerAddress"]
        if node["Alive"] and (cores := int(node["Resources"].get("CPU", 0))):
            found[number] = Node(f"{address}/{number[:8]}", address, cores, address in here)
    return found


@cache
def release() -> str:
    """Name this release with a hash of its engines' source, since a checkout changes between releases."""
    engines = sorted(Path(__file__).parents[1].glob("engines/**/*.py"))
    return f"{metadata.version('graphmill')} ({key_of([*map(checksum, engines)])[:7]})"


def require_release(node: Node, theirs: str | None) -> None:
    if theirs != release():
        found = f"graphmill {theirs}" if theirs else "no graphmill, or an older one"
        raise InputError(
            f"The Ray node {node.name} has {found}, and this machine has {release()}. "
            "Install the same release on both, and start Ray there again."
        )


def unseen_store(node: str, store: Store, may_be_apart: bool = True) -> InputError:
    shared = "Put the store on a file system that all machines share"
    remedy = f"{shared}, or pass --remote s3://BUCKET/PATH." if may_be_apart else f"{shared}."
    return InputError(f"The Ray node {node} cannot see {store.root}. {remedy}")


def _require_answer(address: str) -> None:
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        socket.create_connection((parts.hostname or "", parts.port or 0), ANSWER_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(
            f"--ray {address} does not answer ({error}). Give the head's HOST:PORT."
        ) from None


def _try_joining(address: str) -> None:
    """Join from another process first. Where Ray fails, it may try for minutes, or abort the process."""
    line = [sys.executable, "-P", "-c", "import ray, sys; ray.init(sys.argv[1])", address]
    hasty = {"RAY_NUM_REDIS_GET_RETRIES": "1", "RAY_py_gcs_connect_timeout_s": "5"}
    try:
        run = subprocess.run(
            line, env=os.environ | hasty, capture_output=True, timeout=JOIN_SECONDS
        )
    except subprocess.TimeoutExpired:
        cause = f"It gave no answer in {JOIN_SECONDS} s."
    else:
        if not run.returncode:
            return
        said = re.findall(r"(?:Check failed|\w+Error): (.+)", run.stderr.decode(errors="replace"))
        cause = f"Ray says: {said[-1]}" if said else "Ray crashed."
    raise InputError(
        f"--ray {address} cannot be joined. {cause}\nGive the head's HOST:PORT, and run the job on one "
        "of the cluster's machines."
    )


def _connect(address: str) -> None:
    import ray

    if address != "auto":
        _require_answer(address)
    _try_joining(address)
    on_termination = signal.getsignal(signal.SIGTERM)
    ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
    if threading.current_thread() is threading.main_thread():  # Ray has set a handler of its own.
        signal.signal(signal.SIGTERM, on_termination)


def _survey(store: Store, may_be_apart: bool) -> None:
    """Refuse a node that has another release, or that has no way to the store."""
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    def look(folder: str) -> tuple[str | None, bool]:  # It is sent whole, so it needs no graphmill.
        from os.path import exists

        try:
            from graphmill.workers.cluster import release
        except ImportError:
            return None, False
        return release(), exists(folder)

    task: Any = ray.remote(look)
    with store.scratch() as scratch:
        calls = {}
        for number, node in live_nodes().items():
            there = NodeAffinitySchedulingStrategy(number, soft=False)
            calls[task.options(num_cpus=0, scheduling_strategy=there).remote(str(scratch))] = node
        for call in ray.wait([*calls], num_returns=len(calls), timeout=SURVEY_SECONDS)[0]:
            try:
                theirs, sees_store = ray.get(call)
            except ray.exceptions.RayError:  # That node has just been lost, and gets no work.
                continue
            require_release(calls[call], theirs)
            if not (sees_store or (may_be_apart and store.remote)):
                raise unseen_store(calls[call].name, store, may_be_apart)


@contextmanager
def joined(
    address: str | None, store: Store, workers: int, gpus: bool = False, may_be_apart: bool = True
) -> Iterator[None]:
    """Join any cluster. Unless workers `may_be_apart`, each must see the store itself."""
    if not address:
        yield
        return
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    require_extra("ray", "ray", "--ray")
    import ray

    with ExitStack() as stack:
        if not ray.is_initialized():
            stack.callback(ray.shutdown)
            _connect(address)
        for kind in ("CPU", "GPU") if gpus else ("CPU",):
            if (present := int(ray.cluster_resources().get(kind, 0))) < workers:
                raise InputError(
                    f"--workers is {workers}, but the Ray cluster has {present} {kind}s. "
                    "Add nodes to it, or ask for fewer workers."
                )
        _survey(store, may_be_apart)
        yield
