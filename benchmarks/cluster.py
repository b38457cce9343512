"""Several workers: their speed on this machine, and their quality and bytes on hosts that share no folder.

`quality` and `traffic` need root, for network namespaces. All takes about 25 minutes, and 15 GB of disk.
"""

import json
import os
import shutil
from itertools import zip_longest
from pathlib import Path
from statistics import fmean, median, stdev

from harness import GRAPHMILL, Results, one_server, run_parts
from hosts import BUCKET, RAY, cluster_of
from links import pairs_in
from make_graph import make_graph
from measure import measure
from relational import CHURN, shop
from report import publish

DATA = Path(os.environ.get("GRAPHMILL_TEST_DATA", "data"))
SEEDS = 1, 2, 3


def _graph(work: Path) -> Path:
    if not ((folder := work / "graph-2M") / "test_idx.npy").exists():  # written last
        make_graph(folder, 2_000_000, 256, share=0.08)
    return folder


def _on_cores(workers: int, *arguments: object) -> dict:
    """Run a command with a core for each worker, which the job's own process has to share."""
    cores = ",".join(map(str, sorted(os.sched_getaffinity(0))[:workers]))
    line = "taskset", "-c", cores, *GRAPHMILL, *arguments, "--workers", workers, "--json"
    return measure(line, OMP_NUM_THREADS="1", POLARS_MAX_THREADS="1")


def _stage(run: dict, name: str) -> float:
    return next(each["seconds"] for each in run["stages"] if each["name"] == name)


def _epoch(run: dict) -> float:
    """Return a later epoch's time. One process samples ahead and counts that in, so it is taken out."""
    traces = next(Path(each["path"]) for each in run["stages"] if each["name"] == "traces")
    sampling = json.loads((traces / "manifest.json").read_text())["facts"]["epoch_seconds"]
    return median(x - y for x, y in [*zip_longest(run["epoch_seconds"], sampling, fillvalue=0)][1:])


def speed(work: Path, store: Path, results: Results) -> None:
    out, seconds = store / "out.parquet", dict[str, list[float]]()
    sage = "train", "sage", _graph(work), "--name=graph", "--epochs=3", "--no-blend"
    database = "train", "relational", shop(work, 40), "--name=shop", "--entity=customers", *CHURN
    database += "--model=trees", "--max-examples=4000000"
    links = "train", "links", pairs_in(work, 4 * 10**6), "--name=pairs", "--epochs=2"
    with one_server(store / "server"):
        common = "--store", store / "store"
        measure([*GRAPHMILL, *links, *common, "--json"])
        for workers in (1, 2):
            for folder in store.glob("store/artifacts/features-*"):
                if (folder / "numbers.npy").exists():
                    shutil.rmtree(folder)
            graph = _on_cores(workers, *sage, *common, "--seed", workers)
            tables = _on_cores(workers, *database, *common)
            found = {"GraphSAGE, an epoch": _epoch(graph)}
            found["GraphSAGE, sampling and three epochs"] = _stage(graph, "traces") + _stage(
                graph, "train"
            )
            found["A database's features"] = _stage(tables, "features")
            for title, command in {
                "`predict`, the database": ("predict", "shop"),
                "The same with `--reasons 3`": ("predict", "shop", "--reasons=3"),
                "`predict`, the graph": ("predict", "graph"),
                "`recommend`": ("recommend", "pairs"),
            }.items():
                run = _on_cores(workers, *command, "--out", out, *common)
                found[title] = run["outside"]["seconds"]
            for title, each in found.items():
                seconds.setdefault(title, []).append(each)
            results[f"{workers} workers"] = {"graph": graph, "database": tables, **found}
    rows = [(x, f"{a:.1f} s", f"{b:.1f} s", f"**{a / b:.2f}**") for x, (a, b) in seconds.items()]
    publish("workers' speed", ("", "one worker", "two workers", "times as fast"), rows)


def quality(work: Path, store: Path, results: Results) -> None:
    cdnow = "--entity=customer_id", "--outcome=count(*) > 0", "--horizon=30d", "--model=gnn"
    jobs = {
        "`sage`, Tolokers": ("roc_auc", "sage", "tolokers", "--no-blend", "--metric=roc_auc"),
        "`gnn`, Amazon Photo": (
            "accuracy",
            "gnn",
            "amazon-photo",
            "--no-blend",
            "--batch-size=512",
        ),
        "`relational`, CDNOW": ("roc_auc", "relational", "cdnow", *cdnow),
        "`links`, UCI messages": ("recall@20", "links", "uci-messages"),
    }
    rows = []
    with cluster_of(4) as hosts:
        for title, (metric, engine, name, *flags) in jobs.items():
            shutil.copytree(DATA / name, hosts.folder(0) / name)
            cells = []
            for place in (
                ("--store=alone",),
                ("--ray", RAY, "--workers=4", f"--remote={BUCKET}/all"),
            ):
                runs = (
                    hosts.run("train", engine, name, *flags, *place, "--seed", x) for x in SEEDS
                )
                scores = [each["metrics"]["test"][metric] for each in runs]
                cells.append(f"{fmean(scores):.3f} ± {stdev(scores):.3f}")
            rows.append((title, metric, *cells))
            results[title] = cells
    publish("workers' quality", ("", "test", "one process", "four hosts"), rows)


def traffic(work: Path, store: Path, results: Results) -> None:
    """Each host has 1.6 GiB, and the rows with their neighbors' means take 1.9 GiB."""
    rows = []
    with cluster_of(4) as hosts:
        shutil.copytree(_graph(work), hosts.folder(0) / "graph", copy_function=os.link)
        job = "train", "sage", "graph", "--epochs=2", "--no-blend", "--layout", "--memory=1.6GiB"
        for workers in (1, 4):
            for folder in [*hosts.root.glob("host-*/cache"), *hosts.root.glob("host-0/.graphmill")]:
                shutil.rmtree(folder)
            place = "--ray", RAY, "--workers", workers, f"--remote={BUCKET}/{workers}"
            run = hosts.run(*job, *place)
            results[f"{workers} hosts"] = run
            most = (
                max(x[kind] for x in run["workers"]) for kind in ("bytes_read", "bytes_fetched")
            )
            rows.append([workers, *most, run["metrics"]["test"]["accuracy"]])
    shown = [
        (
            count,
            f"{read / 1e9:.2f} GB",
            f"**{read / rows[0][1]:.0%}**",
            f"{fetched / 1e9:.2f} GB",
            f"{score:.3f}",
        )
        for count, read, fetched, score in rows
    ]
    header = "hosts", "read from its disk", "of one host's", "fetched from the bucket", "accuracy"
    publish("workers' bytes", header, shown)


if __name__ == "__main__":
    run_parts("cluster", __doc__, speed, quality, traffic)
