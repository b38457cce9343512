"""Peak memory on large tables, at the least budget that a refusal names."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
from harness import GRAPHMILL, arguments
from measure import measure
from report import publish

NODES = 1_000_000


def make_tables(folder: Path) -> None:
    """Text ids, features as one Parquet row group, and edges as CSV. The labels are noise."""
    folder.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(0)
    ids = pl.select(pl.format("https://example.org/user/{}", pl.int_range(NODES) * 7)).to_series()
    labels = pl.Series(rng.integers(5, size=NODES)).set(pl.Series(rng.random(NODES) > 0.01), None)
    nodes = pl.DataFrame(
        {"id": ids, "label": labels, "features": rng.standard_normal((NODES, 128), np.float32)}
    )
    nodes.write_parquet(folder / "nodes.parquet", row_group_size=NODES)
    ends = {name: ids.gather(rng.integers(NODES, size=8 * NODES)) for name in ("source", "target")}
    pl.DataFrame(ends).write_csv(folder / "edges.csv")


def main() -> None:
    work = arguments(__doc__).parse_args().work
    data, store, rows = work / "tables", work / "tables-store", []
    if not (data / "edges.csv").exists():
        make_tables(data)
    shutil.rmtree(store, ignore_errors=True)
    commands = {
        "train sage": ("train", "sage", data, "--epochs", 1, "--layers", 2),
        "predict --data": ("predict", "tables", "--data", data, "--out", store / "predictions.csv"),
    }
    for name, words in commands.items():
        command = [*GRAPHMILL, *map(str, words), "--store", store, "--json", "--memory"]
        refusal = subprocess.run([*command, "1MiB"], capture_output=True, text=True).stderr
        (least,) = re.findall(r"Pass --memory (\S+)", refusal)
        peak = measure([*command, least], cold=[data, store])["outside"]["peak_bytes"]
        rows.append((f"`{name}`", least, f"{peak >> 20}MiB"))
    shutil.rmtree(store)
    publish("tables", ("command", "least budget", "peak memory"), rows)


if __name__ == "__main__":
    main()
