"""GraphSAGE on the large signed graph: graphmill at 2 GiB and cold, against DGL in memory.

Takes about 20 minutes on two cores, 22 GiB of memory for the peers, and 35 GB of disk.
"""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from statistics import mean

from harness import (
    GRAPHMILL,
    KEEP_MEMORY,
    PEERS,
    Results,
    large_graph,
    peer_python,
    run_parts,
)
from make_graph import make_graph
from measure import measure
from report import Side, publish, record

from graphmill.store.artifacts import MANIFEST

GOAL, STEPS = 0.85, 40
SHORTCUTS = ("--head-start",), ("--head-start", "--means")
"""DGL gets whichever of these brings it to the goal sooner."""
IDENTICAL = [
    "--no-neighbor-means",
    "--no-reuse-neighbors",
    "--no-shared-masks",
    "--feature-type",
    "float32",
]


class Runner:
    def __init__(self, work: Path, store: Path) -> None:
        self.work, self.graph, self.store = work, large_graph(work, signed=True), store
        compile_kernels(work)

    def graphmill(self, *command: object) -> dict:
        common = (
            "--store",
            self.store,
            "--json",
            *("--memory", "2GiB") * ("--memory" not in command),
        )
        return measure([*GRAPHMILL, *command, *common], cold=[self.graph, self.store])

    def train(self, epochs: int, *flags: object) -> dict:
        return self.graphmill(
            "train", "sage", self.graph, "--epochs", epochs, "--patience", 0, *flags
        )

    def peer(self, name: str, *flags: object, allocator: dict = KEEP_MEMORY) -> dict:
        command = [peer_python(self.work, name), PEERS / f"sage_{name}.py", self.graph, *flags]
        return measure(command, DGLBACKEND="pytorch", **allocator)

    def peak(self, name: str, *flags: object) -> int:
        """Return a peer's peak memory with its ordinary allocator, which is slower and holds less."""
        return self.peer(name, "--steps", 3, *flags, allocator={})["outside"]["peak_bytes"]


def compile_kernels(work: Path) -> None:
    """Kernels are compiled once after installing, so that is left out of the timings."""
    with tempfile.TemporaryDirectory(dir=work) as folder:
        make_graph(small := Path(folder) / "small", 300_000, 16)
        for flags in (("--no-feature-cache",), IDENTICAL):
            rest = "--epochs", 1, *flags, "--store", Path(folder) / "store", "--json"
            measure([*GRAPHMILL, "train", "sage", small, *rest])


def _epoch(run: dict) -> Side:
    quality = f"{run['valid_by_epoch'][-1]:.1%}"
    return Side(mean(run["epoch_seconds"]), run["outside"]["peak_bytes"], quality)


def _reached(run: dict) -> Side:
    """Return the time from the start of the command until the weights that reached the goal were stored."""
    last = [each for each in run["stages"] if each["name"] in ("head-start", "train")][-1]
    stored, accuracy = (Path(last["path"]) / MANIFEST).stat().st_mtime, run["valid_by_epoch"][-1]
    if accuracy < GOAL:
        raise SystemExit(f"graphmill ended at {accuracy:.1%}, short of {GOAL:.0%}.")
    return Side(stored - run["outside"]["began"], run["outside"]["peak_bytes"], f"{accuracy:.1%}")


def peers(work: Path, store: Path, results: Results) -> None:
    """Time each side from the files to the same validation accuracy."""
    runner = Runner(work, store)
    results["graphmill"] = ours = runner.graphmill("train", "sage", runner.graph, "--stop-at", GOAL)
    side, seconds = _reached(ours), {each["name"]: each["seconds"] for each in ours["stages"]}
    seconds["whole command"] = ours["outside"]["seconds"]
    results["default"] = default = runner.graphmill("train", "sage", runner.graph)
    seconds["an epoch"] = mean(default["epoch_seconds"])
    results["predict"] = runner.graphmill(
        "predict", "signed", "--out", work / "predictions.parquet"
    )
    seconds["`predict`"] = results["predict"]["outside"]["seconds"]
    shown = {name: f"{each:.1f}" for name, each in seconds.items() if each >= 0.5}
    publish("stages", ("stage", *shown), [("seconds", *shown.values())])

    shutil.rmtree(store)
    flags = "--stop-at", GOAL, "--head-start", 0
    results["no head start"] = slow = runner.train(30, *flags)
    by_epochs = _reached(slow)
    by_epochs = replace(
        by_epochs, quality=f"{by_epochs.quality}, {len(slow['valid_by_epoch'])} epochs"
    )

    def race(*flags: str) -> tuple[float, str, tuple]:
        results[" ".join(("DGL", *flags))] = run = runner.peer("dgl", "--stop-at", GOAL, *flags)
        reached = run["loaded"] - run["outside"]["began"] + run["seconds"]
        return reached, f"{run['accuracy']:.1%}, {run['steps']} steps", flags

    def side_of(reached: float, quality: str, flags: tuple) -> Side:
        return Side(reached, runner.peak("dgl", *flags), quality)

    plain, helped = side_of(*race()), side_of(*min(race(*each) for each in SHORTCUTS))
    size, title = (
        sum(x.stat().st_size for x in runner.graph.iterdir()),
        f"GraphSAGE, from the files to {GOAL:.0%}",
    )
    record(work, title, "DGL 2.3", side, plain, 8, disk=size)
    record(work, title, "DGL, given our shortcuts", side, helped, 3, disk=size)
    record(work, f"{title}, with no head start", "DGL 2.3", by_epochs, plain, 2, disk=size)


def identical(work: Path, store: Path, results: Results) -> None:
    """Time one epoch that samples three hops and computes in float32, as the peer does."""
    runner = Runner(work, store)
    results["DGL"] = peer = runner.peer("dgl", "--steps", STEPS)
    theirs = Side(peer["seconds"], runner.peak("dgl"))
    for name, memory, goal in (("in 2 GiB", "2GiB", 1.2), ("in memory", "8GiB", 1.6)):
        for made in (*store.glob("artifacts/train-*"), *store.glob("models")):
            shutil.rmtree(made)
        results[name] = run = runner.train(1, *IDENTICAL, "--memory", memory)
        side, products = replace(_epoch(run), quality=""), 2 * 512 * 256 * run["rows_per_epoch"]
        least = {"float32": products, "disk": run["bytes_read"]}
        record(
            work, f"GraphSAGE, an identical epoch {name}", "DGL 2.3", side, theirs, goal, **least
        )


if __name__ == "__main__":
    run_parts("sage", __doc__, peers, identical)
