"""GraphSAGE on small public graphs: the time to within a point of the best score, against PyG and DGL."""

import shutil
import time
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from harness import KEEP_MEMORY, PEERS, arguments, one_server, peer_python
from measure import measure
from report import publish

import graphmill
from graphmill.store.artifacts import MANIFEST

METRICS = {"tolokers": "roc_auc", "amazon-photo": "accuracy", "pubmed": "accuracy"}
LIBRARIES = {"pyg": "PyG", "dgl": "DGL"}
POINT, REPEATS = 0.01, 3


def write_arrays(tables: Path, folder: Path) -> Path:
    """Save a graph as arrays, which every side can read. Without a split, it gets one of 60/20/20."""
    folder.mkdir(parents=True, exist_ok=True)
    nodes = pl.read_parquet(tables / "nodes.parquet").with_row_index("row")
    edges = pl.read_parquet(tables / "edges.parquet").select(
        pl.col("source", "target").replace_strict(nodes["id"], nodes["row"].cast(pl.Int64))
    )
    np.save(folder / "x.npy", nodes["features"].to_numpy())
    np.save(folder / "y.npy", nodes["label"].to_numpy())
    np.save(folder / "edge_index.npy", edges.to_numpy().T.copy())
    drawn = np.random.default_rng(0).choice(["train"] * 3 + ["valid", "test"], len(nodes))
    split = nodes["split"].to_numpy() if "split" in nodes else drawn
    for name in ("train", "valid", "test"):
        np.save(folder / f"{name}_idx.npy", np.flatnonzero(split == name))
    return folder


def train(data: Path, store: Path, **settings: object) -> tuple[dict, float]:
    """Run the flow in a new store, and return its summary and the seconds until it had stored the weights."""
    shutil.rmtree(store, ignore_errors=True)
    config, resources = graphmill.SageConfig(**settings), graphmill.Resources(store=store)
    start, summary = time.time(), graphmill.flows.train_sage(data, config, resources=resources)
    last = [each for each in summary["stages"] if each["name"] in ("head-start", "train")][-1]
    return summary, (Path(last["path"]) / MANIFEST).stat().st_mtime - start


def race(work: Path, data: Path, metric: str) -> list[str]:
    store = work / "small-graphs-store"
    summary, _ = train(data, store, metric=metric)
    (valid,) = store.glob("artifacts/split-*/valid_nodes.npy")
    bests, curves = {"ours": max(summary["valid_by_epoch"])}, {}
    for name in LIBRARIES:
        command = peer_python(work, name), PEERS / "sage_small.py", name, data, valid, metric
        curves[name] = measure(command, DGLBACKEND="pytorch", **KEEP_MEMORY)["curves"]
    bests["theirs"] = max(score for each in curves.values() for c in each for _, score in c)
    goal = min(bests.values()) - POINT
    theirs = [
        min((at for curve in each for at, score in curve if score >= goal), default=np.inf)
        for each in curves.values()
    ]
    ours = median(train(data, store, metric=metric, stop_at=goal)[1] for _ in range(REPEATS))
    return [
        " / ".join(f"{each:.3f}" for each in bests.values()),
        *(f"{each:.2f} s" if each < np.inf else "not reached" for each in (*theirs, ours)),
        f"**{min(theirs) / ours:.1f}**",
    ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="has a folder of tables for each graph")
    args = parser.parse_args()
    with one_server(args.work / "small-graphs-server"):
        rows = [
            [name, *race(args.work, write_arrays(args.data / name, args.work / name), metric)]
            for name, metric in METRICS.items()
        ]
    scores = "best score, graphmill / peers"
    publish("small-graphs", ("graph", scores, *LIBRARIES.values(), "graphmill", "ratio"), rows)


if __name__ == "__main__":
    main()
