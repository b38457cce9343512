"""A warm start against a cold one after a graph grows by 5%, and a cached job against an empty flow."""

import sys
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from harness import GRAPHMILL, Results, large_graph, one_server, print_table, run_parts
from make_graph import make_graph
from make_triples import make_triples
from measure import measure

import graphmill

GROWTH, NODES, ENTITIES = 1.05, 90_000, 12_000
EMPTY_FLOW = "from prefect import flow; flow(lambda: None, name='empty')(); print('{}')"


def earlier_graph(today: Path, folder: Path) -> Path:
    """Its first nodes, with the edges among them."""
    nodes, arrays = int(NODES / GROWTH), {each.stem: np.load(each) for each in today.glob("*.npy")}
    folder.mkdir()
    for name, array in arrays.items():
        is_rows = name in ("x", "y")
        np.save(
            folder / name,
            array[:nodes] if is_rows else array[..., np.atleast_2d(array).max(0) < nodes],
        )
    return folder


def earlier_triples(today: Path, folder: Path) -> Path:
    """Without some entities and all their triples, and without as many other triples again."""
    folder.mkdir()
    for file in today.glob("*.parquet"):
        rows = pl.read_parquet(file)
        subject, _, tail = (pl.col(name).hash() % 80 > 0 for name in rows.columns)
        rows.filter(subject, tail, pl.struct(pl.all()).hash() % 44 > 0).write_parquet(
            folder / file.name
        )
    return folder


def warm_start(work: Path, store: Path, results: Results) -> None:
    """Default settings. The time is all of training's, with sampling and validation."""
    make_graph(store / "graph", NODES, 64)
    for split in store.glob(
        "graph/*_idx.npy"
    ):  # for graphmill's own, with many more to validate on
        split.unlink()
    make_triples(store / "triples", ENTITIES, 8 * ENTITIES, urls=True)
    jobs = {
        "train_sage": (store / "graph", earlier_graph, "accuracy"),
        "train_kge": (store / "triples", earlier_triples, "mrr"),
    }
    rows = []
    with one_server(store := store / "store"):
        for name, (today, earlier, metric) in jobs.items():
            flow, resources = getattr(graphmill.flows, name), graphmill.Resources(store=store)
            before = flow(earlier(today, today.with_suffix(".old")), name=name, resources=resources)
            cold = flow(today, name=f"cold-{name}", resources=resources)
            warm = flow(
                today, name=name, retrain=graphmill.Retraining(warm_start=True), resources=resources
            )
            results[name] = {"before": before, "cold": cold, "warm": warm}
            for start, run in (("cold", cold), ("warm", warm)):
                seconds = sum(run["epoch_seconds"] + run["valid_seconds"])
                grown = run["dataset"]["train"] / before["dataset"]["train"] - 1
                score = run["metrics"]["valid"][metric]
                rows.append(
                    (
                        name,
                        f"{grown:.1%}",
                        start,
                        len(run["epoch_seconds"]),
                        f"{seconds:.1f}",
                        f"{score:.4f}",
                    )
                )
    print_table(("job", "growth", "start", "epochs", "seconds", "validation"), rows)


def cached(work: Path, store: Path, results: Results) -> None:
    """Whole commands, in turn, on one running server."""
    job = [
        *GRAPHMILL,
        "train",
        "sage",
        large_graph(work),
        "--store",
        store,
        "--epochs",
        1,
        "--json",
    ]
    with one_server(store):
        measure(job)
        pairs = [
            [measure(each) for each in (job, [sys.executable, "-c", EMPTY_FLOW])] for _ in range(7)
        ]
    results["pairs"] = pairs
    assert all(stage["cached"] for run, _ in pairs for stage in run["stages"])
    ours, empty = (
        median(run["outside"]["seconds"] for run in runs) for runs in zip(*pairs, strict=True)
    )
    print_table(
        ("cached job", "empty flow", "ratio"),
        [(f"{ours:.2f}", f"{empty:.2f}", f"{ours / empty:.2f}")],
    )


if __name__ == "__main__":
    run_parts("retraining", __doc__, warm_start, cached)
