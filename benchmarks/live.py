"""Live scoring on the generated graph of 4M nodes, in 2 GiB: delays, runs under load, and agreement.

Takes about 15 minutes on two cores, which the service shares with the program that calls it.
"""

import asyncio
import json
import re
import subprocess
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import uvloop
from harness import GRAPHMILL, KEEP_MEMORY, PEERS, Results, large_graph, peer_python, run_parts
from make_graph import make_graph
from measure import evict, measure
from report import gibibytes, publish

import graphmill
from graphmill.runtime.progress import keeping_notes

MEMORY, EDGES, SECONDS, CONNECTIONS = "2GiB", 10, 40, 64
LOADS = (200, False), (300, False), (300, False), (100, True)
"""Each run has this many requests a second, and is cold or not."""


def trained(work: Path) -> Path:
    """Return a store with two versions, of which the first is the current one."""
    if not (store := work / "live-models").joinpath("models/graph/2").exists():
        for seed in (0, 1):
            flags = "--stop-at", 0.85, "--seed", seed, "--memory", MEMORY, "--store", store
            measure([*GRAPHMILL, "train", "sage", large_graph(work), *flags, "--json"])
    promote(store, 1)
    return store


def promote(store: Path, version: int) -> None:
    command = [*GRAPHMILL, "models", "promote", f"graph@{version}", "--store", str(store)]
    subprocess.run(command, check=True, capture_output=True)


def new_nodes(data: Path, count: int, seed: int = 0) -> Iterator[dict]:
    """Each has the features of a stored node, and edges to that one's 8 targets and to 2 of the next's.

    So they lead to hubs as often as the graph's own edges do.
    """
    x, ends = (np.load(data / f"{name}.npy", mmap_mode="r") for name in ("x", "edge_index"))
    for number, first in enumerate(
        8 * np.random.default_rng(seed).integers(len(x) - 1, size=count)
    ):
        node = {"id": len(x) + number, "x": x[ends[0, first]].astype(float).round(5).tolist()}
        targets = ends[1, first : first + EDGES].tolist()
        yield {"nodes": [node], "edges": [{"source": node["id"], "target": x} for x in targets]}


def as_request(body: dict) -> bytes:
    head = "POST /models/graph/predict HTTP/1.1\r\nHost: localhost\r\nContent-Length: {}\r\n\r\n{}"
    return head.format(len(text := json.dumps(body)), text).encode()


async def call(port: int, requests: list[bytes], rate: float | None) -> pl.DataFrame:
    """Send requests one after another, or at a fixed `rate`. Then each is timed from when it was due."""
    start, numbers, rows = time.perf_counter() + 0.2, iter(range(len(requests))), []

    async def connection() -> None:
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        for number in numbers:
            due = start + number / rate if rate else time.perf_counter()
            while (wait := due - time.perf_counter()) > 0:
                await asyncio.sleep(max(wait, 0.001))
            writer.write(requests[number])
            head = await reader.readuntil(b"\r\n\r\n")
            body = await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            delay, model = 1000 * (time.perf_counter() - due), json.loads(body).get("model")
            rows.append((due - start, delay, int(head[9:12]), model))
        writer.close()

    await asyncio.gather(*(connection() for _ in range(CONNECTIONS if rate else 1)))
    return pl.DataFrame(rows, ["second", "delay", "status", "model"], orient="row")


@contextmanager
def serving(store: Path, is_cold: bool) -> Iterator[tuple[int, list[int]]]:
    """Yield the port, and a list that is given the service's memory twice a second."""
    command = [*GRAPHMILL, "api", "graph", "--port", "0", "--memory", MEMORY, "--store", str(store)]
    process, sizes, done = psutil.Popen(command, stdout=subprocess.PIPE), [], threading.Event()

    def watch() -> None:
        while not done.wait(0.5):
            sizes.append(process.memory_info().rss)
            evict([store] * is_cold)

    try:
        port = int(re.search(rb":(\d+)", process.stdout.readline())[1])
        evict([store] * is_cold)
        threading.Thread(target=watch, daemon=True).start()
        yield port, sizes
    finally:
        done.set()
        process.terminate()
        process.wait()


def _cache(store: Path) -> None:
    """Read the graph once, as the system would have it after a while if it has memory to spare."""
    graph = json.loads((store / "models/graph/1/manifest.json").read_text())["facts"]["graph"]
    for path in (each for name in graph.values() for each in store.glob(f"artifacts/{name}/*")):
        with path.open("rb") as file:
            while file.read(1 << 23):
                pass


def _delays(calls: pl.DataFrame) -> list[str]:
    return [f"{each:.1f}" for each in np.percentile(calls["delay"], [50, 99])]


def delays(work: Path, _: Path, results: Results) -> None:
    store, data, rows = trained(work), large_graph(work), []
    requests = list(map(as_request, new_nodes(data, 1000)))
    for name, is_cold in (("from a cold disk", True), ("from the page cache", False)):
        is_cold or _cache(store)
        with serving(store, is_cold) as (port, sizes):
            calls = uvloop.run(call(port, requests, None))
        assert (calls["status"] == 200).all()
        rows.append((f"graphmill over HTTP, {name}", *_delays(calls), gibibytes(max(sizes))))
    peer = measure([peer_python(work, "pyg"), PEERS / "live_pyg.py", data], **KEEP_MEMORY)
    for name, how in (("sampled", "10 neighbors a hop"), ("exact", "all neighbors")):
        peak = gibibytes(peer["outside"]["peak_bytes"])
        rows.append((f"PyG in memory, {how}", *(f"{x:.1f}" for x in peer[name]), peak))
    publish("live delays", ("", "median, ms", "99th percentile, ms", "peak memory"), rows)


def load(work: Path, _: Path, results: Results) -> None:
    """Report every run, with what it cost the service."""
    requests, rows = (
        list(map(as_request, new_nodes(large_graph(work), max(LOADS)[0] * SECONDS))),
        [],
    )
    for rate, is_cold in LOADS:
        store = trained(work)
        is_cold or _cache(store)
        with serving(store, is_cold) as (port, sizes):
            threading.Timer(SECONDS * 0.45, promote, (store, 2)).start()
            (service,) = psutil.Process().children()
            before = service.io_counters().read_bytes, sum(service.cpu_times()[:2])
            calls = uvloop.run(call(port, requests[: rate * SECONDS], rate))
            read, busy = np.subtract(
                (service.io_counters().read_bytes, sum(service.cpu_times()[:2])), before
            )
        counts = (
            f"{len(calls):,}",
            (calls["status"] != 200).sum(),
            calls["model"].drop_nulls().n_unique(),
        )
        costs = f"{1000 * busy / len(calls):.1f}", f"{read / 1e9:.1f}", f"{max(sizes) / 2**20:.0f}"
        rows.append(
            (
                f"{rate} a second, {'cold' if is_cold else 'cached'}",
                *counts,
                *_delays(calls),
                *costs,
            )
        )
    header = "run", "requests", "errors", "versions", "median, ms", "99th percentile, ms"
    publish("live load", (*header, "processor ms a request", "GB read", "most MiB"), rows)


def _agreement(name: str, model: graphmill.Model, data: Path, folder: Path) -> list[tuple]:
    """Compare with `predict` on the stored graph, for 2,000 random nodes."""
    nodes = len(np.load(data / "y.npy", mmap_mode="r"))
    ids = np.random.default_rng(0).choice(nodes, 2000, replace=False).tolist()
    resources, out = graphmill.Resources(memory=MEMORY), folder / "batch.parquet"
    model.predict(out, probabilities=True, resources=resources)
    batch, found = pl.read_parquet(out)[ids], {False: [], True: []}
    with model.open(resources) as live:
        for node, theirs in zip(ids, batch.iter_rows(), strict=True):
            with keeping_notes() as notes:
                own = live.predict([node], probabilities=True).row(0)
            gap = np.abs(np.subtract(own[3:], theirs[3:])).max()
            found[bool(notes)].append((own[1] == theirs[1], gap))
    return [
        (
            f"{name}, {'sampled' if is_sampled else 'whole'}",
            f"{len(pairs) / len(ids):.1%}",
            f"{np.mean([x for x, _ in pairs]):.1%}",
            "{:.4f} / {:.4f}".format(*np.percentile([y for _, y in pairs], [50, 100])),
        )
        for is_sampled, pairs in found.items()
        if pairs
    ]


def agreement(work: Path, store: Path, results: Results) -> None:
    make_graph(small := store / "graph", 200_000, 64, 0.05)
    flags = "--sequence-length", 20_000, "--epochs", 10, "--store", store / "store", "--json"
    cut = measure([*GRAPHMILL, "train", "transformer", small, *flags])["model_path"]
    rows = _agreement(
        "GraphSAGE", graphmill.load_model("graph", trained(work)), large_graph(work), store
    )
    rows += _agreement("a transformer", graphmill.load_model(cut), small, store)
    header = "neighborhood", "share of nodes", "same class", "gap in probability, median / most"
    publish("live agreement", header, rows)


if __name__ == "__main__":
    run_parts("live", __doc__, delays, load, agreement)
