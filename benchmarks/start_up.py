"""How long a small job takes with no server up, against the time to import torch and Prefect."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from harness import GRAPHMILL, arguments
from relational import CHURN
from report import publish

SAMPLES = Path(__file__).parents[1] / "data"
IMPORTS = (
    sys.executable,
    "-c",
    "import os; os.environ['DO_NOT_TRACK'] = '1'; import torch; from prefect import flow, task",
)
JOBS = {
    "train sage": ("train", "sage", SAMPLES / "papers"),
    "train kge": ("train", "kge", SAMPLES / "facts.tsv"),
    "train transformer": ("train", "transformer", SAMPLES / "papers"),
    "train gnn": ("train", "gnn", SAMPLES / "papers"),
    "train links": ("train", "links", SAMPLES / "books"),
    "train relational": ("train", "relational", SAMPLES / "shop", "--entity", "customers", *CHURN),
    "quantize": ("quantize", SAMPLES / "papers"),
}


def seconds(*command: object) -> float:
    start = time.perf_counter()
    subprocess.run(list(map(str, command)), check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--repeats", type=int, default=1)
    args, rows = parser.parse_args(), []
    store = args.work / "start-up-store"
    for name, job in JOBS.items():
        command, rounds = (*GRAPHMILL, *job, "--store", store), []
        # Each job starts without any compiled kernel, as it does after installing.
        os.environ["NUMBA_CACHE_DIR"] = str(kernels := args.work / "start-up-kernels")
        shutil.rmtree(kernels, ignore_errors=True)
        for _ in range(args.repeats + 1):
            shutil.rmtree(store, ignore_errors=True)
            rounds.append((seconds(*IMPORTS), seconds(*command), seconds(*command)))
        imports, new, again = map(median, zip(*rounds[1:], strict=True))
        shown = (f"{each:.1f} s ({each / imports:.2f} times)" for each in (new, again))
        rows.append((f"`{name}`", f"{imports:.1f} s", *shown, f"{rounds[0][1] - new:.0f} s"))
    shutil.rmtree(store)
    header = "job", "the imports", "in a new store", "again, unchanged", "the first run adds"
    publish("start-up", header, rows)


if __name__ == "__main__":
    main()
