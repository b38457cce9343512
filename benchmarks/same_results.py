"""Run every sample job at two commits, and compare their weights, metrics, outputs and times.

    python benchmarks/same_results.py main          # against the files as they are now
    python benchmarks/same_results.py main HEAD

It is the safety net for a change that should alter no result, and exits with 1 if one differs. Both
sides run through the command, on this checkout's samples and with the libraries installed here.
"""

import argparse
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

CHECKOUT = Path(__file__).parents[1]
DATA = CHECKOUT / "data"
CHURN = "--entity", "customers", "--outcome", "count(*) = 0", "--events", "orders"
JOBS = {
    "sage": ("train", "sage", DATA / "papers"),
    "codes": ("train", "sage", DATA / "papers", "--quantize"),
    "gnn": ("train", "gnn", DATA / "papers"),
    "transformer": ("train", "transformer", DATA / "papers"),
    "relational": ("train", "relational", DATA / "shop", *CHURN, "--horizon", "30d"),
    "links": ("train", "links", DATA / "books"),
    "kge": ("train", "kge", DATA / "facts.tsv"),
    "quantize": ("quantize", DATA / "papers"),
}
WRITING = [
    *(("predict", name, "--probabilities") for name in ("sage", "codes", "gnn", "transformer")),
    ("predict", "sage", "--data", DATA / "papers"),
    ("predict", "relational"),
    ("predict", "relational", "--data", DATA / "shop"),
    ("recommend", "links"),
    ("predict", "links", "--pairs", DATA / "books" / "ratings.csv"),
    ("predict", "kge", "--pairs", DATA / "facts.tsv"),
    *(("export", name) for name in ("sage", "relational", "links", "kge")),
]
PRINTING = [
    ("explain", "sage", "--id", "paper-52037"),
    ("explain", "relational", "--id", "1"),
    ("query", "kge", "--relation", "about", "--object", "biology"),
    ("similar", "sage", "--id", "paper-52037"),
    ("similar", "links", "--id", "b192"),
    ("similar", "kge", "--id", "lab-0"),
]
TIMED = {
    "--help": ("--help",),
    "predict": ("predict", "sage", "--out", "timed.csv"),
    "recommend": ("recommend", "links", "--out", "timed.csv"),
}
VARYING = "seconds", "per_second", "peak_memory_bytes", "created", "path", "stages", "bytes_read"
"""A key that ends in one of these holds a time, a place, or how the work was divided."""


class Side:
    """One commit's code, with a folder of its own to run in."""

    def __init__(self, commit: str | None, work: Path, folder: Path) -> None:
        self.folder, self.code = folder, CHECKOUT
        folder.mkdir()
        if commit:  # its code stays in `work`, so that its kernels are compiled only once
            git = "git", "-C", CHECKOUT
            self.code = work / subprocess.check_output([*git, "rev-parse", commit]).decode().strip()
            if not self.code.exists():
                self.code.mkdir(parents=True)
                archive = subprocess.check_output([*git, "archive", commit])
                subprocess.run(["tar", "-xC", self.code], input=archive, check=True)

    def run(self, *arguments: object) -> str:
        line = [sys.executable, "-m", "graphmill", *map(str, arguments)]
        own = {"PYTHONPATH": str(self.code / "src"), "GRAPHMILL_STORE": str(self.folder / "store")}
        done = subprocess.run(
            line, cwd=self.folder, env=os.environ | own, capture_output=True, text=True
        )
        if done.returncode:
            sys.exit(f"In {self.code}, {' '.join(line[2:])} failed:\n{done.stderr}")
        return done.stdout

    def seconds(self, *arguments: object) -> float:
        start = time.perf_counter()
        self.run(*arguments)
        return time.perf_counter() - start

    def job(self, name: str, *more: object) -> dict:
        """Return a job's summary, with the checksum of each file in its model or its codes."""
        summary = json.loads(self.run(*JOBS[name], "--name", name, *more, "--json"))
        folder = Path(summary.get("model_path") or summary["codes_path"])
        files = json.loads((folder / "manifest.json").read_text())["files"]
        return summary | {"files": {file: each["xxh3"] for file, each in files.items()}}

    def results(self) -> dict:
        found = {name: self.job(name) for name in JOBS}
        for command in WRITING:
            self.run(*command, "--out", "out.csv")
            found[" ".join(map(str, command))] = (self.folder / "out.csv").read_text()
        for command in PRINTING:
            found[" ".join(command)] = json.loads(self.run(*command, "--json"))
        for name in (each for each in JOBS if JOBS[each][0] == "train"):
            warm = "--warm-start", "--seed", 1, "--predictions", "out.csv"
            found[f"{name}, started warm"] = self.job(name, *warm)
            found[f"{name}, its --predictions"] = (self.folder / "out.csv").read_text()
        return found


def is_same(before: object, after: object) -> bool:
    """Files must match to the bit. A number in JSON may differ by the rounding of float32."""
    if isinstance(before, float) and isinstance(after, float):
        return math.isclose(before, after, rel_tol=1e-6)
    return before == after


def differences(before: object, after: object, place: str = "") -> Iterator[str]:
    """Name each place in which two results differ. A key that is absent counts as None."""
    if isinstance(before, dict) and isinstance(after, dict):
        for key in sorted(before | after):
            if not key.endswith(VARYING):
                yield from differences(before.get(key), after.get(key), f"{place} / {key}")
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        for at, pair in enumerate(zip(before, after, strict=True)):
            yield from differences(*pair, f"{place} / {at}")
    elif not is_same(before, after):
        yield f"{place.removeprefix(' / ')}: {before!r:.200} became {after!r:.200}"


def print_times(sides: list[Side], repeats: int) -> None:
    """Print median times. The sides take turns, so that a busy machine slows both alike."""

    def in_a_new_store(side: Side, job: tuple) -> float:
        shutil.rmtree(side.folder / "new", ignore_errors=True)
        return side.seconds(*job, "--store", "new")

    print(f"{'':12} {'before':>8} {'after':>8}")
    for name, command in (TIMED | JOBS).items():
        rounds = [
            [in_a_new_store(x, command) if name in JOBS else x.seconds(*command) for x in sides]
            for _ in range(repeats)
        ]
        before, after = map(median, zip(*rounds, strict=True))
        print(f"{name:12} {before:7.2f}s {after:7.2f}s  {after / before:.2f} times", flush=True)


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("before", help="a commit")
    parser.add_argument("after", nargs="?", help="a commit; default: the files as they are")
    parser.add_argument("--repeats", type=int, default=0, help="also time each job this often")
    parser.add_argument("--work", type=Path, default=CHECKOUT / "build" / "commits")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        commits = {"before": args.before, "after": args.after}
        sides = [Side(commit, args.work, Path(folder, name)) for name, commit in commits.items()]
        before, after = (side.results() for side in sides)
        found = list(differences(before, after))
        print("\n".join(found) or f"All {len(before)} results are the same.", flush=True)
        if args.repeats:
            print_times(sides, args.repeats)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
