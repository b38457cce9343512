"""The test scores of `train links` by default, and how soon it passes ALS and LightGCN on Gowalla."""

import json
import shutil
import sys
from pathlib import Path

import numpy as np
import polars as pl
from harness import GRAPHMILL, KEEP_MEMORY, PEERS, arguments, one_server
from measure import measure
from relational_accuracy import seeded_runs, summary
from report import publish

import graphmill

LIGHTGCN_EPOCHS, LIGHTGCN_RECALL, LIGHTGCN_NDCG = 1000, 0.182, 0.155
"""These are its authors' figures."""


IMPORTS = {
    "als": "implicit.als, polars, psutil",
    "graphmill": "graphmill.cli.main, graphmill.flows.links, graphmill.engines.links.trainer, polars",
}


def import_seconds(side: str) -> float:
    command = sys.executable, "-c", f"import {IMPORTS[side]}; print({{}})"
    return min(measure(command)["outside"]["seconds"] for _ in range(3))


def job(data: Path, store: Path, *flags: object) -> dict:
    """Run a whole command in a new store. Its model is trained when the stage `statistics` is written."""
    shutil.rmtree(store, ignore_errors=True)
    store.mkdir(parents=True)
    began = store.stat().st_mtime
    run = measure([*GRAPHMILL, "train", "links", data, "--store", store, "--json", *flags])
    (statistics,) = (
        Path(each["path"]) for each in run["stages"] if each["name"] == "item-statistics"
    )
    trained = (statistics / "manifest.json").stat().st_mtime - began
    return run | {"trained_after": trained, "test": run["metrics"]["test"]}


def gowalla(data: Path, work: Path, _: int) -> None:
    data, store = data / "gowalla", work / "links-accuracy-store"
    als, alone = (sys.executable, PEERS / "links_als.py", data), {"OPENBLAS_NUM_THREADS": "1"}
    settings = measure(als, **alone)["settings"]
    job(data, store, "--epochs", 1)  # which compiles the kernels
    named = ", ".join(f"{name} {value}" for name, value in settings.items())
    runs = {f"`implicit`'s ALS: {named}": measure([*als, json.dumps(settings)], **alone)}
    runs |= {
        f"graphmill, `--epochs {count}`": job(data, store, "--epochs", count) for count in (1, 2)
    }
    runs["graphmill, by default"] = job(data, store)
    imports, rows = {side: import_seconds(side) for side in IMPORTS}, []
    for name, run in runs.items():
        before = imports["als" if "ALS" in name else "graphmill"]
        scores = (f"{run['test'][x]:.4f}" for x in ("recall@20", "ndcg@20"))
        times = run["trained_after"] - before, run["outside"]["seconds"] - before
        rows.append((name, *scores, *(f"{each:.1f} s" for each in times)))
    for name, rule in runs["graphmill, by default"]["baselines"].items():
        scores = (f"{rule['test'][x]:.4f}" for x in ("recall@20", "ndcg@20"))
        rows += [(name.replace("_", " "), *scores, "", "")] * (name != "repeats")
    epoch = measure([sys.executable, PEERS / "links_lightgcn.py", data], **KEEP_MEMORY)[
        "epoch_seconds"
    ]
    whole = f"{LIGHTGCN_EPOCHS:,} epochs of {epoch:.0f} s"
    rows.append(
        ("PyG's `LightGCN`, with its published scores", LIGHTGCN_RECALL, LIGHTGCN_NDCG, whole, "")
    )
    shutil.rmtree(store)
    publish("gowalla", ("model", "Recall@20", "NDCG@20", "trained after", "scored after"), rows)


def split_edges(graph: Path, folder: Path, seed: int) -> Path:
    """Write 70, 10 and 20 of each hundred edges as the three splits, and the nodes without their labels."""
    folder.mkdir(parents=True, exist_ok=True)
    edges = pl.read_parquet(graph / "edges.parquet").sample(fraction=1, shuffle=True, seed=seed)
    cuts = np.rint(len(edges) * np.array([0, 0.7, 0.8, 1])).astype(int)
    for i, name in enumerate(("train", "valid", "test")):
        edges[cuts[i] : cuts[i + 1]].write_parquet(folder / f"{name}.parquet")
    pl.read_parquet(graph / "nodes.parquet", columns=["id", "features"]).write_parquet(
        folder / "nodes.parquet"
    )
    return folder


def graphs(data: Path, work: Path, seeds: int) -> None:
    store, found = work / "links-accuracy-store", {}
    shutil.rmtree(store, ignore_errors=True)
    with one_server(store):
        for name in ("cora", "citeseer"):
            folders = (
                split_edges(data / name, work / "split-edges", seed) for seed in range(seeds)
            )
            runs = [
                seeded_runs("links", x, None, store, f"{name}-{i}", 1)[0]
                for i, x in enumerate(folders)
            ]
            found[name.title(), "hits@100"] = runs
        read = graphmill.LinkOptions(holdout=0.3)
        runs = seeded_runs("links", data / "uci-messages", read, store, "uci", seeds)
        found["UCI messages", "average_precision"] = runs
    shutil.rmtree(store)
    rows = []
    for (name, metric), runs in found.items():
        for shown in (metric, "recall@20"):
            own = [run["metrics"]["test"][shown] for run in runs]
            rules = (
                summary([run["baselines"][x]["test"][shown] for run in runs])
                for x in ("popularity", "repeats", "common_neighbors")
            )
            rows.append((name, shown, f"**{summary(own)}**", *rules))
    header = "graph", "metric", "the model", "popularity", "repeats", "common neighbors"
    publish("links-accuracy", header, rows)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument(
        "data", type=Path, help="the folder that holds gowalla, cora, citeseer and uci-messages"
    )
    parser.add_argument("--only", choices=["gowalla", "graphs"])
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    for part in (gowalla, graphs):
        if args.only in (None, part.__name__):
            part(args.data.resolve(), args.work, args.seeds)


if __name__ == "__main__":
    main()
