"""Filtered MRR on FB15k-237, with partitions and without, and the time to match PyKEEN."""

import sys
from itertools import count
from pathlib import Path

from harness import KEEP_MEMORY, PEERS, Results, arguments, one_server, print_table
from measure import measure

import graphmill

_LEVEL = {"shared_negatives": 500, "batch_size": 2048, "optimizer": "adam", "learning_rate": 0.007}
_LEVEL |= {"n3": 0.05, "decay": False, "epochs": 24, "patience": 0, "valid_triples": 8000}
RUNS = {"whole": ("fb15k-237", _LEVEL), "partitioned": ("fb15k-237", _LEVEL | {"partitions": 8})}


def train(data: Path, store: Path, **settings: object) -> dict:
    config, resources = graphmill.KgeConfig(**settings), graphmill.Resources(store=store)
    run = graphmill.flows.train_kge(data, config, resources=resources)
    return run | {"seconds": sum(stage["seconds"] for stage in run["stages"])}


def match_pykeen(data: Path, store: Path, results: Results) -> None:
    """Our time is that of a whole job, cut short at the first epoch that reaches PyKEEN's validation MRR."""
    index = train(data, store, epochs=1, seed=1)["stages"][0]["path"]
    command = [sys.executable, PEERS / "kge_pykeen.py", index]
    recipes = (), ("--optimizer", "Adam", "--learning-rate", 0.01)
    results["PyKEEN"] = runs = [measure([*command, *flags], **KEEP_MEMORY) for flags in recipes]
    theirs = max(runs, key=lambda run: run["valid"])
    for epochs in count(4, 2):
        ours = train(data, store, epochs=epochs, optimizer="adagrad")
        if (
            ours["metrics"]["valid"]["mrr"] >= theirs["valid"]
            or len(ours["epoch_seconds"]) < epochs
        ):
            break
    results["graphmill"] = ours
    sides = {
        "PyKEEN": (theirs["epoch"], theirs["seconds"], theirs["valid"], theirs["test"]),
        "graphmill": (
            epochs,
            ours["seconds"],
            *(ours["metrics"][split]["mrr"] for split in ("valid", "test")),
        ),
    }
    rows = [
        (name, done, f"{seconds:.1f}", *(f"{each:.3f}" for each in mrr))
        for name, (done, seconds, *mrr) in sides.items()
    ]
    print_table(("", "epochs", "seconds", "validation MRR", "test MRR"), rows)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds the public datasets")
    parser.add_argument("--runs", nargs="+", choices=[*RUNS, "pykeen"], default=[*RUNS, "pykeen"])
    args = parser.parse_args()
    store = args.work / "kge-accuracy-store"
    results = Results(args.work / "kge-accuracy.json")
    rows = []
    with one_server(store):
        for name in (each for each in args.runs if each in RUNS):
            results[name] = run = train(args.data / RUNS[name][0], store, **RUNS[name][1])
            scores = run["metrics"]["valid"]["mrr"], *run["metrics"]["test"].values()
            rows.append(
                (
                    name,
                    len(run["epoch_seconds"]),
                    f"{run['seconds']:.0f}",
                    *(f"{each:.3f}" for each in scores),
                )
            )
        print_table(
            ("", "epochs", "seconds", "validation MRR", "test MRR", "Hits@1", "Hits@3", "Hits@10"),
            rows,
        )
        if "pykeen" in args.runs:
            match_pykeen(args.data / "codex-s", store, results)


if __name__ == "__main__":
    main()
