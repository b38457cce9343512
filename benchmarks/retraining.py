"""A job whose every stage is cached, against an empty flow."""

import sys
from pathlib import Path
from statistics import median

from harness import GRAPHMILL, Results, large_graph, one_server, print_table, run_parts
from measure import measure

EMPTY_FLOW = "from prefect import flow; flow(lambda: None, name='empty')(); print('{}')"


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
    run_parts("retraining", __doc__, cached)
