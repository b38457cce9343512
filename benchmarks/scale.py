"""Whole jobs at one size and at ten times it, cold and under 4 GiB; then again after 1% growth.

Takes about an hour on two cores, 16 GiB of memory to generate the data, and 70 GB of disk.
"""

import shutil
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from harness import GRAPHMILL, Results, one_server, run_parts
from make_tables import make_tables, set_growth
from make_triples import make_growing_triples
from measure import measure
from report import gibibytes, publish

from graphmill.store.inputs import size_of

SIZES = (1, 10)
PREPARATION = "ingest", "set-aside", "partition", "layout", "feature-layout", "neighbor-means"


def stored(store: Path) -> int:
    """Hard links count once."""
    files = (each.stat() for each in store.rglob("*") if each.is_file())
    return sum({each.st_ino: each.st_size for each in files}.values())


def _run(data: Path, store: Path, command: tuple, flags: tuple) -> dict:
    common = "--store", store, "--memory", "4GiB", "--json"
    run = measure([*GRAPHMILL, *command, data, *flags, *common], cold=[data, store])
    seconds = Counter()
    for stage in run["stages"]:
        seconds[stage["name"]] += stage["seconds"]
    whole = run["outside"]["seconds"]
    if "predict" in seconds:
        seconds["preparation"] = sum(seconds[name] for name in PREPARATION)
        seconds["without `predict`"] = whole - seconds["predict"]
    seconds["whole command"] = whole
    return run | {"seconds": seconds, "input": size_of(data), "stored": stored(store)}


def _compare(
    name: str,
    folder_for: Callable[[int], Path],
    store: Path,
    results: Results,
    command: tuple,
    *nights: tuple,
) -> None:
    """`nights` has the flags of the first job, and of the one after growth."""
    with one_server(store.with_name("scale-server")):  # compile the kernels, on a graph just large
        for night, flags in enumerate(nights):
            set_growth(data := folder_for(0), bool(night))
            _run(data, store, command, flags)
    for size in SIZES:
        shutil.rmtree(store)
        for night, flags in enumerate(nights):
            set_growth(data := folder_for(size), bool(night))
            results[f"{size}, {night}"] = _run(data, store, command, flags)
        set_growth(data, False)
    pairs = [[results[f"{size}, {night}"] for size in SIZES] for night in range(len(nights))]

    def row(title: str, figure: Callable[[dict], float], form: Callable, ratio: bool) -> list[str]:
        cells = [title]
        for small, large in (map(figure, pair) for pair in pairs):
            times = f"{large / small:.1f}" if ratio and small >= 0.1 else ""
            cells += [form(small), form(large), times] if large else [""] * 3
        return cells

    stages = [each for _, run in reversed(pairs) for each in run["seconds"].items()]
    shown = dict.fromkeys(stage for stage, seconds in stages if seconds >= 2)
    rows = [
        row(each, lambda run, s=each: run["seconds"][s], "{:.1f} s".format, True) for each in shown
    ]
    rows += [
        row("peak memory", lambda run: run["outside"]["peak_bytes"], gibibytes, False),
        row("store", lambda run: run["stored"], gibibytes, False),
        row("store / input", lambda run: run["stored"] / run["input"], "{:.2f}".format, False),
        row("quality", _quality, "{:.3f}".format, False),
    ]
    header = "", "small", "large", "times", "grown small", "grown large", "times"
    publish(name, header[: len(rows[0])], rows)


def _quality(run: dict) -> float:
    metrics = run["metrics"].get("test", run["metrics"])
    return next(metrics[name] for name in ("accuracy", "mrr", "relative_error") if name in metrics)


def _generated(work: Path, name: str, make: Callable[[Path, int], None], *counts: int) -> Callable:
    """From a size, or 0 for the least, to its folder."""

    def folder_for(size: int) -> Path:
        count = size * counts[1] or counts[0]
        folder = work / f"{name}-{count / 1e6:g}M"
        if not folder.with_name(f"{folder.name}-growth").exists():  # written last
            shutil.rmtree(folder, ignore_errors=True)
            make(folder, count)
        return folder

    return folder_for


def tables_in(work: Path) -> Callable[[int], Path]:
    return _generated(work, "tables", lambda at, n: make_tables(at, n, 64), 200_000, 4_000_000)


def sage(work: Path, store: Path, results: Results) -> None:
    flags = "--patience", 0, "--predictions", work / "predictions.parquet"
    nights = (*flags, "--epochs", 2), (*flags, "--epochs", 1, "--warm-start")
    _compare("scale of GraphSAGE", tables_in(work), store, results, ("train", "sage"), *nights)


def quantize(work: Path, store: Path, results: Results) -> None:
    _compare("scale of quantization", tables_in(work), store, results, ("quantize",), (), ())


def kge(work: Path, store: Path, results: Results) -> None:
    folders = _generated(work, "triples", make_growing_triples, 210_000, 2_000_000)
    flags = "--epochs", 1, "--eval-triples", 500
    _compare("scale of embeddings", folders, store, results, ("train", "kge"), flags)


if __name__ == "__main__":
    run_parts("scale", __doc__, sage, quantize, kge)
