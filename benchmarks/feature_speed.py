"""How fast graphmill, getML and Featuretools compute the same windowed features of Online Retail."""

import shutil
import time
from dataclasses import replace
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from database_tasks import real_tasks
from harness import PEERS, arguments, pip_python, same_threads
from measure import measure
from peers.relational_by_hand import label_examples
from report import publish

from graphmill import DatabaseOptions
from graphmill.engines.relational.features.computing import FeatureEngine
from graphmill.engines.relational.features.facts import ALL_ROWS, Feature, History, Step, Window
from graphmill.engines.relational.plan import FANOUTS
from graphmill.graph.snapshot import DAY
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.source import locate_database
from graphmill.ingest.database.stage import ingest_database
from graphmill.runtime.memory import GIB, Budget
from graphmill.sampling.temporal.paths import fit_view
from graphmill.store.store import Store

WINDOWS, NUMBERS, CATEGORY = (30, 90), ("quantity", "price"), "product"
EVENTS = """
    SELECT dense_rank() OVER (ORDER BY CustomerID) - 1 AS id, InvoiceDate AS time,
        CAST(Quantity AS DOUBLE) AS quantity, UnitPrice AS price, StockCode AS product
    FROM invoice_lines WHERE CustomerID IS NOT NULL ORDER BY time"""
SCHEMA = """
[tables.customers]
key = "id"
[tables.events]
time = "time"
links = { id = "customers" }
kinds = { quantity = "number", price = "number", product = "category" }
"""
# getML's engine is a server. Here it has only a loopback of its own, and ends with the script.
APART = "unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child"
WITH_LOOPBACK = "sh", "-c", 'ip link set lo up && exec "$@"', "sh"


def write_inputs(data: Path, folder: Path, cutoffs: int) -> None:
    task, tables = real_tasks(data, None)["retail-churn"], folder / "tables"
    tables.mkdir(parents=True)
    with duckdb.connect() as db:
        db.execute(f"CREATE VIEW invoice_lines AS {task.tables['invoice_lines']}")
        db.execute(f"CREATE TABLE events AS {EVENTS}")
        label_examples(db, replace(task.by_hand, horizon=15), "2011-12-01", cutoffs - 1)
        for query, path in {
            "FROM events": folder / "events.parquet",
            "SELECT id, cutoff FROM examples ORDER BY cutoff, id": folder / "examples.parquet",
            "SELECT DISTINCT id FROM events ORDER BY id": tables / "customers.parquet",
        }.items():
            db.sql(query).write_parquet(str(path))
    shutil.copy(folder / "events.parquet", tables)
    (tables / "schema.toml").write_text(SCHEMA)


def _features() -> list[Feature]:
    wanted = [("count", ("value", 1)), ("distinct", ("codes", (), CATEGORY))]
    for statistic in ("sum", "mean", "least", "most", "spread"):
        wanted += [(statistic, ("number", (), name)) for name in NUMBERS]
    history = History((Step("list", "events", "id"),))
    return [
        Feature(f"{statistic} {formula} {start}", "", history, formula, statistic, Window(start))
        for start in (*(days * DAY for days in WINDOWS), ALL_ROWS)
        for statistic, formula in wanted
    ]


def ours(folder: Path) -> tuple[float, np.ndarray]:
    store = Store(folder / "store")
    source = locate_database(folder / "tables", DatabaseOptions(entity="customers"))
    snapshot = Database.of(
        store, source, ingest_database(store, source, Budget(4 * GIB, 0))
    ).snapshot
    view, _ = fit_view(snapshot, "customers", snapshot.end, (), 1, FANOUTS)
    examples, seconds = pd.read_parquet(folder / "examples.parquet"), []
    rows = examples["id"].to_numpy(np.int32)
    times = examples["cutoff"].to_numpy("datetime64[ms]").astype(np.int64)
    for _ in range(3):
        start = time.perf_counter()
        values = FeatureEngine(snapshot, view, _features(), 4 * GIB).compute(rows, times)
        seconds.append(time.perf_counter() - start)
    return min(seconds), values


def theirs(folder: Path, *command: object) -> tuple[float, np.ndarray]:
    flags = "--windows", *WINDOWS, "--categories", CATEGORY
    done = measure([*command, folder, *flags], HOME=str(folder / "home"), **same_threads())
    return done["seconds"], np.load(folder / "features.npy")


def matches(own: np.ndarray, others: np.ndarray) -> int:
    """Count graphmill's columns that are among a peer's. Each side fills empty windows in its own way."""
    others = np.nan_to_num(others)
    return sum(
        np.isclose(others, column[:, None], 1e-3, 1e-3)[~np.isnan(column)].all(axis=0).any()
        for column in own.T
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds online-retail")
    parser.add_argument("--only", choices=["getml", "featuretools"], help="the one peer to run")
    parser.add_argument("--cutoffs", type=int, default=30)
    args = parser.parse_args()
    shutil.rmtree(folder := args.work.resolve() / "feature-speed", ignore_errors=True)
    write_inputs(args.data.resolve(), folder, args.cutoffs)
    sides = {"graphmill": ours(folder)}
    peers = {
        "getml": ("getML's FastProp", *APART, *WITH_LOOPBACK),
        "featuretools": ("Featuretools",),
    }
    for name, (title, *prefix) in peers.items():
        if args.only in (None, name):
            script = PEERS / f"relational_{name}.py"
            sides[title] = theirs(folder, *prefix, pip_python(args.work, name), script)
    rates = {name: values.size / seconds for name, (seconds, values) in sides.items()}
    own, rows = sides["graphmill"][1], []
    for name, (seconds, values) in sides.items():
        beside = (
            f"**{rates['graphmill'] / rates[name]:,.1f}**",
            f"{matches(own, values)} of {own.shape[1]}",
        )
        rows.append((
            name, *(f"{x:,}" for x in values.shape), f"{seconds:.3g}", f"{rates[name] / 1e6:.3g}",
            *(("", "") if values is own else beside),
        ))  # fmt: skip
    header = "", "examples", "features", "seconds", "millions of values a second"
    publish("feature-speed", (*header, "graphmill's lead", "features that agree"), rows)


if __name__ == "__main__":
    main()
