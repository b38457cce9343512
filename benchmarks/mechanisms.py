"""What each of GraphSAGE's mechanisms is worth, on workloads that some were designed for.

Takes about 15 minutes on two cores, and 12 GB of disk.
"""

import os
import shutil
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from statistics import median

from harness import Results, run_parts
from make_graph import make_graph
from report import publish

from graphmill import Resources, SageConfig
from graphmill.families.nodes.training.sage import ENGINE
from graphmill.jobs.request import Arguments
from graphmill.runtime.memory import BudgetError
from graphmill.tasks.stage_task import recording

NODES, MEMORY, REPEATS, SLOW_DISK = 1_000_000, "1536MiB", 3, 500e6
WIDER = "1728MiB"
"""A run whose batches do not fit MEMORY, such as one with a third hop, gets this."""
PLAIN = {"batches": "random", "staleness": 0, "layout": False}
FOR_CLOSE_LABELS = {
    "partition batches": {"batches": "partition"},
    "historical embeddings": {"staleness": 100},
    "layout": {"layout": True},
    "feature cache": {"feature_cache": False},
}
"""Each mechanism has the settings that switch it on, or off if PLAIN has it."""
OTHERS = {
    "neighbor cache": {"neighbor_cache": False},
    "packing": {"packing": False},
    "overlap": {"overlap": False},
    "neighbor means": {"neighbor_means": False},
    "shared masks": {"shared_masks": False},
    "float16": {"feature_type": "float32"},
    "neighbor reuse": {"reuse_neighbors": False},
}
WORKLOADS = {
    "sparse labels": (0.01, 1.0, 2, False, FOR_CLOSE_LABELS | OTHERS),
    "dense labels": (0.1, 1.0, 1, False, FOR_CLOSE_LABELS),
    "a few regions": (0.04, 0.24, 1, False, FOR_CLOSE_LABELS),
    "the same, on a slow disk": (0.04, 0.24, 1, True, FOR_CLOSE_LABELS),
}
"""Each has the share of nodes that train, the share of the graph that they lie in, and its epochs."""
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
    config = SageConfig(**PLAIN | settings)
    with recording() as stages:
        for memory in (MEMORY, WIDER):
            with suppress(BudgetError):
                resources = Resources(store=store, memory=memory, device="cpu")
                request = ENGINE.request(Arguments(data=data, config=config, resources=resources))
                break
        fitted = ENGINE.fit(ENGINE.start(request), config)
    seconds = sum(each.seconds for each in stages if each.stage in TIMED)
    return {"seconds": seconds, "score": fitted.trained.facts["epochs"][-1]["valid_score"]}


def graph_of(work: Path, share: float, region: float) -> Path:
    if not ((folder := work / f"labels-{share}-{region}") / "test_idx.npy").exists():
        make_graph(folder, NODES, 256, share, region, 0.15 if region == 1 else 0.0)
    return folder


def _shown(rounds: list[dict], name: str, is_added: bool) -> str:
    """Give the time that the mechanism saves, with its range over the rounds, and the two scores."""
    on, off = (name, "plain") if is_added else ("plain", name)
    saved = [1 - each[on]["seconds"] / each[off]["seconds"] for each in rounds]
    scores = " / ".join(f"{rounds[0][x]['score']:.1%}" for x in (on, off))
    return f"**{median(saved):.0%}** ({min(saved):.0%} to {max(saved):.0%}); {scores}"


def mechanisms(work: Path, store: Path, results: Results) -> None:
    rows = {name: [name] for name in FOR_CLOSE_LABELS | OTHERS}
    plain = ["seconds of the plain run"]
    for workload, (share, region, epochs, is_slow, switches) in WORKLOADS.items():
        data, runs = graph_of(work, share, region), {"plain": {}} | switches
        with slow_disk() if is_slow else nullcontext():
            rounds = [
                {name: train(data, store, epochs=epochs, **each) for name, each in runs.items()}
                for _ in range(REPEATS + (not results))  # the very first compiles the kernels
            ][-REPEATS:]
        results[workload] = rounds
        plain.append(f"{median(each['plain']['seconds'] for each in rounds):.1f}")
        for name, row in rows.items():
            is_added = name in switches and switches[name].keys() <= PLAIN.keys()
            row.append(_shown(rounds, name, is_added) if name in switches else "")
    publish("mechanisms", ("", *WORKLOADS), [*rows.values(), plain])


if __name__ == "__main__":
    run_parts("mechanisms", __doc__, mechanisms)
