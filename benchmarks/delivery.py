"""What reasons add to a million predictions, and how fast ten million reach PostgreSQL beside its own COPY.

The database must be one for the purpose: the tables `delivered` and `copied` in it are replaced.
"""

import shutil
import subprocess
import sys
import time
from argparse import Namespace
from pathlib import Path

import polars as pl
import pyarrow.parquet
from harness import GRAPHMILL, arguments
from make_log import ROWS_A_CUSTOMER, make_log
from measure import measure
from report import gibibytes, publish

DELIVERED = 10**7
WRITE = """
import json, pathlib, sys, pyarrow.parquet
from graphmill.store.store import Store
from graphmill.tables.writing.sql_outputs import write_table

file, address, store = map(pathlib.Path, sys.argv[1:])
batches = pyarrow.parquet.ParquetFile(file).iter_batches()
chunks = (dict(zip(each.column_names, each.columns)) for each in batches)
print(json.dumps({"rows": write_table(Store(store), address, "delivered", chunks)}))
"""


def reasons(work: Path, store: Path) -> Path:
    """Time both commands on a log with a million customers, and return the file of predictions."""
    log, out = work / "million" / "purchases.parquet", work / "million-predictions.parquet"
    if not log.exists():
        make_log(log, ROWS_A_CUSTOMER * 770_000)
        rows = pl.read_parquet(log)  # Each customer becomes two, which halves the rows to make.
        halves = 2 * pl.col("customer_id") + pl.col("basket_id") % 2
        rows.with_columns(customer_id=halves).write_parquet(log)
    asked = "--entity", "customer_id", "--outcome", "count(*) = 0", "--horizon", "30d"
    common = "--store", store, "--json"
    measure([*GRAPHMILL, "train", "relational", log, *asked, "--model", "trees", *common])

    def predicted(*flags: object) -> dict:
        runs = (
            measure([*GRAPHMILL, "predict", "purchases", "--out", out, *flags, *common])
            for _ in range(2)
        )
        return min(runs, key=lambda each: each["outside"]["seconds"])

    explained, plain = predicted("--reasons", 3), predicted()
    runs = {"`predict`": plain, "`predict --reasons 3`": explained}
    rows = [
        (
            name,
            f"{run['rows']:,}",
            f"{run['outside']['seconds']:.1f} s",
            gibibytes(run["outside"]["peak_bytes"]),
            f"**{run['outside']['seconds'] / plain['outside']['seconds']:.1f}**",
        )
        for name, run in runs.items()
    ]
    publish("reasons", ("", "rows", "time", "peak memory", "times as long"), rows)
    return out


def postgres(args: Namespace, predictions: Path, store: Path) -> None:
    def psql(*statements: str) -> float:
        start = time.perf_counter()
        subprocess.run(["psql", "-q", args.database, *(f"-c{x}" for x in statements)], check=True)
        return time.perf_counter() - start

    rows, file = pl.read_parquet(predictions), args.work / "ten-million.parquet"
    rows = pl.concat([rows] * (DELIVERED // len(rows) + 1))[:DELIVERED].with_columns(
        id=pl.int_range(DELIVERED)
    )
    pyarrow.parquet.write_table(rows.to_arrow(), file, row_group_size=1 << 17)
    runs = [
        measure([sys.executable, "-c", WRITE, file, args.database, store])["outside"]
        for _ in range(2)
    ]
    ours, times = min(runs, key=lambda each: each["seconds"]), {}
    psql("DROP TABLE IF EXISTS copied", "CREATE TABLE copied (LIKE delivered)")
    for form in ("csv", "binary"):
        psql(f"\\copy delivered TO '{(dump := args.work / 'rows.copy')}' (FORMAT {form})")
        load = "BEGIN", "TRUNCATE copied", f"\\copy copied FROM '{dump}' (FORMAT {form})", "COMMIT"
        times[f"`COPY` from a ready file, {form}"] = min(psql(*load) for _ in range(2))
    dump.unlink(), file.unlink(), psql("DROP TABLE copied, delivered")
    table = [(x, f"{y:.1f} s", "", f"**{ours['seconds'] / y:.2f}**") for x, y in times.items()]
    table.append(
        ("graphmill's writer", f"{ours['seconds']:.1f} s", gibibytes(ours["peak_bytes"]), "")
    )
    publish(
        "postgres-writes", ("10M rows", "time", "peak memory", "graphmill's time over it"), table
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("database", help="a postgresql:// address")
    args = parser.parse_args()
    shutil.rmtree(store := args.work / "delivery-store", ignore_errors=True)
    postgres(args, reasons(args.work, store), store)
    shutil.rmtree(store)


if __name__ == "__main__":
    main()
