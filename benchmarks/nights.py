"""Scheduled retraining: thirty nights in a row, and one night of each kind of data after 1% growth.

Takes about 25 minutes on two cores, and 10 GB of disk.
"""

import shutil
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import polars as pl
from harness import GRAPHMILL, Results, one_server, run_parts
from links import pairs_in
from make_graph import make_graph
from make_tables import SPLITS, set_growth, write_edges, write_nodes
from make_triples import make_triples
from measure import measure
from relational import CHURN, shop
from report import publish
from scale import stored, tables_in

import graphmill

NIGHTS, GROWTH, NODES, ENTITIES = 30, 1.01, 160_000, 3000
COMPARED = 6, 13, 20, 27, 30
"""Each but the last is the last warm start before a cold one."""
PREPARATION = "ingest", "columns", "pairs", "content", "entities", "vectors", "index", "align"
SCORES = {"relational": "roc_auc", "links": "recall@20", "kge": "mrr", "sage": "accuracy"}


def _ends(count: int) -> Iterator[tuple[int, slice]]:
    """Yield each night, from 0, with the range of `count` things that it adds."""
    ends = [0, *(round(count / GROWTH ** (NIGHTS - night)) for night in range(NIGHTS + 1))]
    return ((night, slice(*ends[night : night + 2])) for night in range(NIGHTS + 1))


def growing_graph(folder: Path) -> Iterator[int]:
    """Add nodes, each with its edges to the earlier ones. A twentieth each train, validate and test."""
    make_graph(arrays := folder.with_name("arrays"), NODES, 64)
    x, y, ends = (np.load(arrays / f"{name}.npy") for name in ("x", "y", "edge_index"))
    splits = np.random.default_rng(0).choice(len(SPLITS) + 1, NODES, p=[0.05, 0.05, 0.05, 0.85])
    for name in ("nodes", "edges"):
        (folder / f"{name}.parquet").mkdir(parents=True)
    for night, new in _ends(NODES):
        part, is_new = f"{night:02}.parquet", (new.start <= ends.max(0)) & (ends.max(0) < new.stop)
        write_nodes(folder / "nodes.parquet" / part, new.start, x[new], y[new], splits[new])
        write_edges(folder / "edges.parquet" / part, *ends[:, is_new])
        yield night


def growing_triples(folder: Path) -> Iterator[int]:
    make_triples(whole := folder.with_name("whole"), ENTITIES, 8 * ENTITIES, urls=True)
    triples = pl.read_parquet(whole / "train.parquet")
    (folder / "train.parquet").mkdir(parents=True)
    for split in SPLITS[1:]:
        shutil.copy(whole / f"{split}.parquet", folder)
    for night, new in _ends(len(triples)):
        triples[new].write_parquet(folder / "train.parquet" / f"{night:02}.parquet")
        yield night


def _thirty(flow: Callable, data: Path, days: Iterator[int], metric: str) -> list[dict]:
    nightly, apart = (graphmill.Resources(store=data.with_name(x)) for x in ("nightly", "cold"))
    retrain, gc, runs = graphmill.Retraining(warm_start=True), graphmill.CleanUp(keep=2), []
    for night in days:
        start, run = time.perf_counter(), flow(data, retrain=retrain, gc=gc, resources=nightly)
        found = {"seconds": time.perf_counter() - start, "is_warm": bool(run["parent"])}
        found |= {"store": stored(Path(nightly.store)) / stored(data)}
        found |= {"score": run["metrics"]["test"][metric]}
        if night in COMPARED:
            found["cold"] = flow(data, resources=apart)["metrics"]["test"][metric]
        runs.append(found)
    return runs


def publish_thirty(name: str, runs: list[dict]) -> None:
    weeks = [runs[night - 5 : night + 1] for night in COMPARED]
    seconds = (median(x["seconds"] for x in week if x["is_warm"]) for week in weeks)
    rows = [
        ("test, warm / cold", *("{score:.3f} / {cold:.3f}".format(**runs[x]) for x in COMPARED)),
        ("seconds of a warm night", *(f"{each:.1f}" for each in seconds)),
        ("store / input", *(f"{max(x['store'] for x in week):.1f}" for week in weeks)),
    ]
    publish(f"thirty nights of {name}", (name, *(f"night {each}" for each in COMPARED)), rows)


def sage(work: Path, store: Path, results: Results) -> None:
    with one_server(store / "server"):
        days = growing_graph(data := store / "data")
        results["runs"] = _thirty(graphmill.flows.train_sage, data, days, "accuracy")
    publish_thirty("GraphSAGE", results["runs"])


def kge(work: Path, store: Path, results: Results) -> None:
    with one_server(store / "server"):
        days = growing_triples(data := store / "data")
        results["runs"] = _thirty(graphmill.flows.train_kge, data, days, "mrr")
    publish_thirty("embeddings", results["runs"])


def _held_back(source: Path, folder: Path, tables: list[str]) -> Callable[[], None]:
    """Copy a folder without the last 1% of some tables' rows. Return what adds those as new parts."""
    shutil.copytree(source, folder)
    waiting = {}
    for parts in (sorted((folder / each).glob("*.parquet")) for each in tables):
        count = pl.scan_parquet(parts).select(pl.len()).collect().item() // 101
        last = pl.read_parquet(parts[-1])
        last[:-count].write_parquet(parts[-1])
        waiting[parts[-1].with_name("tonight.parquet")] = last[-count:]
    return lambda: [rows.write_parquet(path) for path, rows in waiting.items()] and None


def _triples(work: Path) -> Path:
    if not (folder := work / "triples-in-parts").exists():
        make_triples(made := work / "unfinished", 2_000_000, 16_000_000, urls=True)
        (parts := made / "parts").mkdir()
        (made / "train.parquet").rename(parts / "part-0.parquet")
        parts.rename(made / "train.parquet")
        made.rename(folder)
    return folder


def _grown_tables(source: Path, folder: Path) -> Callable[[], None]:
    shutil.copytree(source, folder)
    shutil.copytree(
        source.with_name(f"{source.name}-growth"), folder.with_name(f"{folder.name}-growth")
    )
    return partial(set_growth, folder, True)


def growth(work: Path, store: Path, results: Results) -> None:
    """Each job has its default settings, as a scheduled one would."""
    orders = partial(_held_back, shop(work, 10), tables=["orders"])
    jobs = {
        "a database of 11M rows": ("relational", orders, "--entity", "customers", *CHURN),
        "4M pairs": ("links", partial(_held_back, pairs_in(work, 4 * 10**6), tables=["."])),
        "16M triples": ("kge", partial(_held_back, _triples(work), tables=["train.parquet"])),
        "4M nodes": ("sage", partial(_grown_tables, tables_in(work)(1))),
    }
    rows = []
    for name, (engine, copy, *flags) in jobs.items():
        grow, runs = copy(data := store / engine), []
        flags += "--store", (own := store / f"{engine}-store"), "--warm-start"
        for night in range(2):
            night and grow()
            time.sleep(2)  # the checksum of a fresher file is not remembered
            run = measure([*GRAPHMILL, "train", engine, data, *flags, "--json"], cold=[data, own])
            prepared = sum(x["seconds"] for x in run["stages"] if x["name"] in PREPARATION)
            runs.append(
                (
                    prepared,
                    run["outside"]["seconds"],
                    stored(own) / 1e9,
                    run["metrics"]["test"][SCORES[engine]],
                )
            )
            results[f"{name}, {len(runs)}"] = run
        both = [f"{a:.3g} / {b:.3g}" for a, b in zip(*runs, strict=True)]
        shares = f"**{runs[1][1] / runs[0][1]:.0%}**", f"**{runs[1][2] / runs[0][2] - 1:.0%}**"
        rows.append((name, *both[:2], shares[0], both[2], shares[1], both[3]))
        shutil.rmtree(data), shutil.rmtree(own)
    header = (
        "preparation, s",
        "whole job, s",
        "the night's share",
        "store, GB",
        "it grows by",
        "test score",
    )
    publish("a night", ("", *header), rows)


if __name__ == "__main__":
    run_parts("nights", __doc__, sage, kge, growth)
