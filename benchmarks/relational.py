"""The speed of `train relational` on a generated shop: its sampler, time to a score, and scale."""

import shutil
import subprocess
import time
from datetime import datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
from harness import GRAPHMILL, KEEP_MEMORY, PEERS, Results, peer_python, pip_python, run_parts
from measure import measure
from report import gibibytes, publish

from graphmill import DatabaseOptions
from graphmill.data.make_shop import make_shop
from graphmill.engines.relational.feed import Feed
from graphmill.engines.relational.plan import FANOUTS, Memory
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.source import locate_database
from graphmill.ingest.database.stage import ingest_database
from graphmill.runtime.memory import GIB, Budget
from graphmill.sampling.temporal.paths import fit_view
from graphmill.store.store import Store

CHURN = ("--outcome", "count(*) = 0", "--events", "orders", "--horizon", "30d")
EXAMPLES = {"train": (range(3, 10), 70_000), "valid": ([10], 20_000), "test": ([11], 5_000)}
"""Each split has this many examples, spread over these months."""
EFFORTS = "--model trees", *(f"--epochs {each}" for each in (1, 2, 4, 8, 16))
STAGES = {
    "ingest": ("ingest",),
    "features": ("select-features", "features"),
    "trees": ("trees", "refit"),
    "GNN": ("try-gnn", "train", "choose", "refit-gnn"),
    "predict": ("predict",),
}


def shop(work: Path, millions: int) -> Path:
    if not ((folder := work / f"shop-{millions}") / "products.parquet").exists():  # written last
        make_shop(folder, millions * 10**6)
    return folder


def labels(folder: Path) -> Path:
    """Write the examples that every side is given: whether a customer orders nothing in 30 days."""
    customers, orders = (
        pl.read_parquet(folder / "customers.parquet"),
        pl.scan_parquet(folder / "orders"),
    )
    frames = []
    for split, (months, count) in EXAMPLES.items():
        for month in months:
            start = datetime(2024, 1, 1) + timedelta(30 * month)
            coming = orders.filter(pl.col("time").is_between(start, start + timedelta(30), "left"))
            buyers = coming.select("customer_id").collect()["customer_id"].implode()
            some = customers.sample(min(len(customers), count // len(months)), seed=month)
            stays = pl.col("customer_id").is_in(buyers)
            frames.append(some.select("customer_id", time=start, label=~stays, split=pl.lit(split)))
    pl.concat(frames).write_parquet(path := folder.with_suffix(".labels.parquet"))
    return path


def _relbench(work: Path) -> Path:
    python = peer_python(work, "pyg")
    subprocess.run(
        [python, "-m", "pip", "install", "-q", "relbench==3.0.2", "pytorch-frame", "torch==2.7.1"],
        check=True,
    )
    return python


def _sampling(folder: Path, store: Path):
    """Return a function that samples some customers at some times, and gives the seconds that it took."""
    source = locate_database(folder, DatabaseOptions(entity="customers"))
    record = ingest_database(Store(store), source, Budget(8 * GIB, 0))
    snapshot = Database.of(Store(store), source, record).snapshot
    view, _ = fit_view(snapshot, "customers", snapshot.end, (), 3, FANOUTS)
    feed = Feed(snapshot, view, Memory(8 * GIB, 2048, 0))

    def seconds(rows: np.ndarray, times: np.ndarray) -> float:
        start = time.perf_counter()
        for _ in feed.batches(rows.astype(np.int32), times, 512):
            pass
        return time.perf_counter() - start

    return seconds


def _with_large_customers(folder: Path, out: Path) -> None:
    """Give one customer a million orders, and another a thousand, over the same year."""
    shutil.copytree(folder, out)
    orders, random = pl.read_parquet(folder / "orders"), np.random.default_rng(0)
    for customer, count in ((1, 10**6), (2, 10**3)):
        own = orders[random.integers(len(orders), size=count)]
        numbers = pl.int_range(count) + customer * 10**9
        own = own.with_columns(customer_id=pl.lit(customer, pl.Int64), order_id=numbers)
        own.write_parquet(out / "orders" / f"large-{customer}.parquet")


def sampler(work: Path, store: Path, results: Results) -> None:
    folder = shop(work, 10)
    examples = pl.read_parquet(path := labels(folder)).filter(split="train")
    rows, times = (
        examples["customer_id"].to_numpy() - 1,
        examples["time"].dt.epoch("ms").to_numpy(writable=True),
    )
    seconds = _sampling(folder, store)
    ours = [seconds(rows, times) for _ in range(2)][-1]  # the first loads the kernels
    command = _relbench(work), PEERS / "relational_relbench.py", "sample", folder, path
    results["pyg"] = theirs = measure(command, **KEEP_MEMORY)
    _with_large_customers(folder, large := store.with_name("shop-large"))
    seconds, each = _sampling(large, store), {}
    # A few dozen cutoffs, so that both customers' samples come from as many different orders.
    moments = np.random.default_rng(0).integers(times.min(), times.max(), 64)
    for row, count in enumerate((10**6, 10**3)):
        asked = np.full(len(rows), row), np.resize(moments, len(rows))
        each[count] = min(seconds(*asked) for _ in range(5))
    shutil.rmtree(large)

    def shown(seconds: float) -> str:
        return f"{seconds / len(rows) * 1e6:.1f}"

    table = [
        ("graphmill", shown(ours), ""),
        (
            "PyG's `NeighborLoader`",
            shown(theirs["seconds"]),
            f"**{theirs['seconds'] / ours:.1f}** times graphmill's",
        ),
        ("graphmill, a customer with 1,000 orders", shown(each[10**3]), ""),
        (
            "graphmill, a customer with 1,000,000 orders",
            shown(each[10**6]),
            f"{each[10**6] / each[10**3]:.2f} times the above",
        ),
    ]
    publish("temporal-sampler", ("sampler", "microseconds an example", "ratio"), table)


def _train(folder: Path, store: Path, *flags: object) -> dict:
    command = *GRAPHMILL, "train", "relational", folder, "--entity", "customers", "--json"
    return measure([*command, "--store", store, *flags], cold=[folder, store])


def peers(work: Path, store: Path, results: Results) -> None:
    path = labels(folder := shop(work, 10))
    commands = {
        "RelBench's recipe": (
            _relbench(work),
            PEERS / "relational_relbench.py",
            "train",
            folder,
            path,
        ),
        "kumo-engine's first trial": (
            pip_python(work, "kumo"),
            PEERS / "relational_kumo.py",
            folder,
            path,
        ),
    }
    _train(Path(__file__).parents[1] / "data" / "shop", store, *CHURN)  # compiles the kernels
    rows, ours = [], {}

    def job(flags: str) -> tuple[float, float, int]:
        if flags not in ours:
            shutil.rmtree(store)
            done = _train(folder, store, "--labels", path, *flags.split())
            cost = done["outside"]
            ours[flags] = done["metrics"]["valid"]["roc_auc"], cost["seconds"], cost["peak_bytes"]
        return ours[flags]

    for name, command in commands.items():
        results[name] = theirs = measure(command, **KEEP_MEMORY)
        seconds, score = max(theirs["curve"], key=lambda point: point[1])
        flags = next((each for each in EFFORTS if job(each)[0] >= score), "")
        own, taken, peak = job(flags)
        rows.append((
            name, f"{score:.4f}", f"{seconds:.0f} s", gibibytes(theirs["outside"]["peak_bytes"]),
            f"{own:.4f}, with `{flags}`" if flags else f"{own:.4f}, which falls short",
            f"{taken:.0f} s", gibibytes(peak), f"**{seconds / taken:.1f}**",
        ))  # fmt: skip
    own, taken, peak = job("")
    rows.append(
        ("none", "", "", "", f"{own:.4f}, by default", f"{taken:.0f} s", gibibytes(peak), "")
    )
    header = "peer", "its best AUC", "reached after", "peak", "graphmill's AUC", "whole job", "peak"
    publish("relational-peers", (*header, "times sooner"), rows)


def scale(work: Path, store: Path, results: Results) -> None:
    rows, first = [], 0.0
    for millions in (10, 100):
        shutil.rmtree(store, ignore_errors=True)
        folder, out = shop(work, millions), work / "churn.parquet"
        out.unlink(missing_ok=True)
        done = _train(folder, store, *CHURN, "--memory", "4GiB", "--predictions", out)
        results[str(millions)] = done
        stages = [
            sum(x["seconds"] for x in done["stages"] if x["name"] in names)
            for names in STAGES.values()
        ]
        seconds, scores = done["outside"]["seconds"], done["candidates"]
        first, disk = (
            first or seconds,
            sum(x.stat().st_size for x in store.rglob("*") if x.is_file()),
        )
        rows.append((
            f"{sum(done['dataset']['tables'].values()):,}",
            *(f"{each:.0f} s" for each in stages),
            f"{seconds:.0f} s ({seconds / first:.1f} times)",
            gibibytes(done["outside"]["peak_bytes"]),
            gibibytes(disk),
            " / ".join(
                f"{scores[name]['test']['roc_auc']:.3f}" if name in scores else "not trained"
                for name in ("gnn", "trees")
            ),
        ))  # fmt: skip
    header = "rows", *STAGES, "whole job", "peak memory", "store"
    publish("relational-scale", (*header, "test AUC, GNN / trees"), rows)


if __name__ == "__main__":
    run_parts("relational", __doc__, sampler, peers, scale)
