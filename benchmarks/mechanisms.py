"""What each of GraphSAGE's mechanisms is worth, on workloads that some were designed for.

Takes about 15 minutes on two cores, and 12 GB of disk.
"""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from statistics import median

from harness import Results, run_parts
from make_graph import make_graph
from report import publish

from graphmill import Resources, SageConfig
from graphmill.flows.request import Arguments
from graphmill.flows.sage import ENGINE
from graphmill.tasks.stage_task import recording, without_prefect

NODES, MEMORY, EPOCHS, REPEATS, SLOW_DISK = 1_000_000, "1664MiB", 2, 3, 500e6
WORKLOADS = {
    "sparse labels": (0.01, 1.0, False),
    "dense labels": (0.1, 1.0, False),
    "a few regions": (0.02, 0.08, False),
    "a few regions, slow disk": (0.02, 0.08, True),
}
"""Each has the share of nodes that train, the share of the graph that they lie in, and a slow disk or not."""
EVERY = {"batches": "partition", "staleness": 20, "layout": True}
SWITCHES = {
    "partition batches": {"batches": "random"},
    "historical embeddings": {"staleness": 0},
    "layout": {"layout": False},
    "feature cache": {"feature_cache": False},
    "neighbor cache": {"neighbor_cache": False},
    "neighbor reuse": {"reuse_neighbors": False},
    "overlap": {"overlap": False},
}
TIMED = "profile", "traces", "train"


@contextmanager
def slow_disk() -> Iterator[None]:
    """Make reads wait in one queue, as for a disk of that speed. Writes stay as they are."""
    read, lock, free_at = os.preadv, threading.Lock(), [0.0]

    def slowly(descriptor: int, buffers: list, offset: int) -> int:
        with lock:
            start = max(free_at[0], time.perf_counter())
            end = free_at[0] = start + sum(map(len, buffers)) / SLOW_DISK
        count = read(descriptor, buffers, offset)
        if (left := end - time.perf_counter()) > 0.001:  # a shorter sleep would overshoot
            time.sleep(left)
        return count

    os.preadv = slowly
    try:
        yield
    finally:
        os.preadv = read


def train(data: Path, store: Path, **settings: object) -> dict:
    """Run a job up to the end of training. A switch that changes only speed is in no key, so stages go."""
    for made in (each for name in TIMED for each in store.glob(f"artifacts/{name}-*")):
        shutil.rmtree(made)
    config = SageConfig(**{"epochs": EPOCHS, "patience": 0, "head_start": 0} | settings)
    resources = Resources(store=store, memory=MEMORY, device="cpu")
    with without_prefect(), recording() as stages:
        request = ENGINE.request(Arguments(data=data, config=config, resources=resources))
        fitted = ENGINE.fit(ENGINE.start(request), config)
    seconds = sum(each.seconds for each in stages if each.stage in TIMED)
    return {"seconds": seconds, "epochs": fitted.trained.facts["epochs"], **fitted.facts}


def graph_of(work: Path, share: float, region: float) -> Path:
    if not ((folder := work / f"labels-{share}-{region}") / "test_idx.npy").exists():
        make_graph(folder, NODES, 256, share, region, 0.15 if region == 1 else 0.0)
    return folder


def mechanisms(work: Path, store: Path, results: Results) -> None:
    runs = {"all on": EVERY} | {x: EVERY | y for x, y in SWITCHES.items()} | {"the plan's": {}}
    rows = {name: [f"without {name}" if name in SWITCHES else name] for name in runs}
    for workload, (share, region, is_slow) in WORKLOADS.items():
        data = graph_of(work, share, region)
        for settings in (EVERY, EVERY | {"layout": False}, {}):  # prepares, and compiles
            train(data, store, **settings, epochs=1, batch_size=1000)
        with slow_disk() if is_slow else nullcontext():
            rounds = [{x: train(data, store, **y) for x, y in runs.items()} for _ in range(REPEATS)]
        results[workload] = rounds
        for name, row in rows.items():
            seconds = [each[name]["seconds"] for each in rounds]
            ratio = median(seconds) / median(each["all on"]["seconds"] for each in rounds)
            score = rounds[0][name]["epochs"][-1]["valid_score"]
            row.append(f"{ratio:.2f} ({min(seconds):.1f} to {max(seconds):.1f} s; {score:.0%})")
    publish("mechanisms", ("", *WORKLOADS), rows.values())


if __name__ == "__main__":
    run_parts("mechanisms", __doc__, mechanisms)
