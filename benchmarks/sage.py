"""GraphSAGE on the large generated graph: graphmill at 2 GiB and cold, against peers in memory.

Takes about 45 minutes on two cores, 16 GiB of memory for the peers, and 35 GB of disk.
"""

import shutil
import tempfile
from pathlib import Path
from statistics import mean

from harness import (
    GRAPHMILL,
    KEEP_MEMORY,
    PEERS,
    Results,
    arguments,
    gibibytes,
    large_graph,
    one_server,
    peer_python,
    print_table,
)
from make_graph import make_graph
from measure import measure

MODEL = ("--layers", 3, "--hidden", 256, "--fanouts", "10,10,10", "--batch-size", 1000)
EXACT = (
    "--batches",
    "random",
    "--staleness",
    0,
    "--no-reuse-neighbors",
    "--no-shared-masks",
    "--feature-type",
    "float32",
)
SWITCHES = {
    "nothing": (),
    "partition batches": ("--batches", "random"),
    "historical embeddings": ("--staleness", 0),
    "neighbor reuse": ("--no-reuse-neighbors",),
    "shared masks": ("--no-shared-masks",),
    "float16": ("--feature-type", "float32"),
    "feature cache": ("--no-feature-cache",),
    "neighbor cache": ("--no-neighbor-cache",),
    "overlap": ("--no-overlap",),
    "layout": ("--no-layout",),
    "packing": ("--no-packing",),
    "neighbor means": ("--no-neighbor-means",),
}
SLOW = ("packing", "neighbor means")


class Runner:
    def __init__(self, work: Path) -> None:
        self.work, self.graph, self.store = work, large_graph(work), work / "sage-store"

    def graphmill(self, *command: object) -> dict:
        common = ("--store", self.store, "--memory", "2GiB", "--json")
        return measure([*GRAPHMILL, *command, *common], cold=[self.graph, self.store])

    def train(self, epochs: int, *flags: object) -> dict:
        return self.graphmill(
            "train", "sage", self.graph, *MODEL, "--epochs", epochs, "--patience", 0, *flags
        )

    def peer(self, name: str, epochs: int, *flags: str, keep_memory: bool = True) -> dict:
        script = PEERS / f"sage_{name}.py"
        return measure(
            [peer_python(self.work, name), script, self.graph, "--epochs", epochs, *flags],
            DGLBACKEND="pytorch",
            **(KEEP_MEMORY if keep_memory else {}),
        )


def compile_kernels(work: Path) -> None:
    """Kernels are compiled once after installing, so that is left out of the timings."""
    with tempfile.TemporaryDirectory(dir=work) as folder:
        make_graph(Path(folder) / "small", 120_000, 16)
        store = ("--store", folder, "--json")
        for flags in (("--no-feature-cache",), EXACT):
            measure(
                [*GRAPHMILL, "train", "sage", Path(folder) / "small", "--epochs", 1, *flags, *store]
            )


def against_peers(runner: Runner, results: Results, epochs: int) -> None:
    results["graphmill"] = runner.train(epochs)
    out = runner.work / "predictions.parquet"
    results["predict"] = runner.graphmill("predict", runner.graph.name, "--out", out)
    results["DGL"] = runner.peer("dgl", epochs)
    results["graphmill, exact mode"] = runner.train(epochs, *EXACT)
    results["DGL, precomputed means"] = runner.peer("dgl", 3, "--means")
    results["PyG with pyg-lib"] = runner.peer("pyg", 1)
    results["DGL, default allocator"] = runner.peer("dgl", 1, keep_memory=False)

    ours = mean(results["graphmill"]["epoch_seconds"])
    print_table(
        ("", "epochs", "seconds an epoch", "ratio", "validation", "whole job", "peak memory"),
        (
            (
                name,
                len(run["epoch_seconds"]),
                f"{mean(run['epoch_seconds']):.1f}",
                f"{mean(run['epoch_seconds']) / ours:.2f}",
                f"{run['valid_by_epoch'][-1]:.1%}",
                f"{run['outside']['seconds']:.0f} s",
                gibibytes(run["outside"]["peak_bytes"]),
            )
            for name, run in results.items()
            if "epoch_seconds" in run
        ),
    )
    stages = [
        (each["name"], f"{each['seconds']:.1f}", "") for each in results["graphmill"]["stages"]
    ]
    outside = results["predict"]["outside"]
    stages.append(("predict", f"{outside['seconds']:.1f}", gibibytes(outside["peak_bytes"])))
    print_table(("stage", "seconds", "peak memory"), stages)


def each_mechanism(runner: Runner, results: Results, epochs: int) -> None:
    rows = []
    with one_server(runner.store):
        for name, flags in SWITCHES.items():
            results[f"without {name}"] = run = runner.train(1 if name in SLOW else epochs, *flags)
            count = len(run["epoch_seconds"])
            rows.append(
                (
                    name,
                    count,
                    f"{mean(run['epoch_seconds']):.1f}",
                    f"{run['rows_per_epoch'] / 1e6:.2f}M",
                    f"{run['bytes_read'] / count / 1e9:.1f} GB",
                    f"{run['valid_by_epoch'][-1]:.1%}",
                    gibibytes(run["outside"]["peak_bytes"]),
                )
            )
    print_table(
        ("without", "epochs", "seconds an epoch", "rows", "read", "validation", "peak memory"), rows
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--only", choices=("peers", "mechanisms"))
    args = parser.parse_args()
    runner, results = Runner(args.work), Results(args.work / f"sage-{args.only or 'all'}.json")
    shutil.rmtree(runner.store, ignore_errors=True)
    compile_kernels(args.work)
    if args.only != "mechanisms":
        against_peers(runner, results, args.epochs)
    if args.only != "peers":
        each_mechanism(runner, results, 2)


if __name__ == "__main__":
    main()
