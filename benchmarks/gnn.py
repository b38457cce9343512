"""`train gnn`: the built-in networks' accuracy, and the speed of PyG's own GraphSAGE through it.

`speed` trains one epoch on the large generated graph, in 2 GiB and cold, against PyG in memory. It
needs 16 GiB of memory for the peer, and 15 GB of disk. `accuracy` needs the public datasets' folder.
"""

import os
import shutil
import tempfile
from argparse import Namespace
from pathlib import Path
from statistics import mean, pstdev

from harness import (
    GRAPHMILL,
    KEEP_MEMORY,
    PEERS,
    Results,
    arguments,
    large_graph,
    one_server,
    peer_python,
    print_table,
)
from make_graph import make_graph
from measure import measure
from report import gibibytes, publish

import graphmill

SEEDS = 5
NETWORK = ("--network", "gnn_network:Sage", "--fanouts", "10,10,10", "--batch-size", 1000)
LEARNING = ("--learning-rate", 0.003, "--weight-decay", 0, "--epochs", 1)
SAME_BATCHES = ("--batches", "random", "--feature-type", "float32")


def accuracy(args: Namespace, store: Path, results: Results) -> None:
    resources, rows = graphmill.Resources(store=store), []
    with one_server(store):
        for network in args.networks:
            results[network] = runs = [
                graphmill.flows.train_gnn(
                    args.data / "cora",
                    graphmill.GnnConfig(network=network, seed=seed),
                    blend=False,
                    name=f"{network}-{seed}",
                    resources=resources,
                )
                for seed in range(SEEDS)
            ]
            scores = (
                [100 * run["metrics"][split]["accuracy"] for run in runs]
                for split in ("valid", "test")
            )
            rows.append((network, *(f"{mean(each):.1f} ± {pstdev(each):.1f}" for each in scores)))
    publish("accuracy of networks", ("network", "validation", "test"), rows)


def _train(graph: Path, store: Path, *flags: object) -> dict:
    path = os.pathsep.join(filter(None, [str(PEERS.resolve()), os.environ.get("PYTHONPATH")]))
    common = ("--store", store, "--memory", "2GiB", "--device", "cpu", "--json")
    command = [*GRAPHMILL, "train", "gnn", graph, *NETWORK, *LEARNING, *flags, *common]
    return measure(command, cold=[graph, store], PYTHONPATH=path)


def _compile_kernels(work: Path) -> None:
    """Kernels are compiled once after installing, so that is left out of the timings."""
    with tempfile.TemporaryDirectory(dir=work) as folder:
        make_graph(small := Path(folder) / "small", 100_000, 16)
        _train(small, Path(folder) / "store", "--no-feature-cache")


def speed(args: Namespace, store: Path, results: Results) -> None:
    graph = args.graph or large_graph(args.work)
    if not args.compiled:
        _compile_kernels(args.work)
    results["graphmill"] = _train(graph, store)
    if args.same_batches:
        results["graphmill, random batches in float32"] = _train(graph, store, *SAME_BATCHES)
    peer = [peer_python(args.work, "pyg"), PEERS / "gnn_pyg.py", graph]
    results["PyG in memory"] = pyg = measure([*peer, "--seconds", args.peer_seconds], **KEEP_MEMORY)
    rows = [
        (
            side,
            run.get("steps", "all"),
            f"{run['epoch_seconds'][0]:.1f}",
            f"{pyg['epoch_seconds'][0] / run['epoch_seconds'][0]:.1f}",
            f"{run['rows_per_epoch'] / 1e6:.1f}M",
            f"{run['valid_by_epoch'][0]:.1%}",
            gibibytes(run["outside"]["peak_bytes"]),
            f"{run['outside']['seconds']:.0f}",
        )
        for side, run in results.items()
    ]
    header = "side", "steps run", "seconds an epoch", "times as fast", "rows", "validation"
    header += "peak memory", "seconds in all"
    print_table(header, rows) if args.graph else publish("speed of networks", header, rows)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument(
        "data", type=Path, nargs="?", help="a folder that holds Cora's tables in cora/"
    )
    parser.add_argument("--only", choices=["accuracy", "speed"])
    parser.add_argument("--networks", nargs="+", default=["gcn", "gat", "gin"])
    parser.add_argument("--graph", type=Path, help="time this graph, and only print the table")
    parser.add_argument(
        "--peer-seconds", type=float, default=600, help="cut the peer's epoch short"
    )
    parser.add_argument("--same-batches", action="store_true", help="also sample as the peer does")
    parser.add_argument(
        "--compiled", action="store_true", help="skip the run that compiles kernels"
    )
    args = parser.parse_args()
    if args.only != "speed" and not args.data:
        parser.error("accuracy needs the folder of the public datasets")
    for part in (speed, accuracy):
        if args.only in (None, part.__name__):
            shutil.rmtree(store := args.work / f"gnn-{part.__name__}-store", ignore_errors=True)
            part(args, store, Results(args.work / f"gnn-{part.__name__}.json"))
            shutil.rmtree(store)


if __name__ == "__main__":
    main()
