"""Quantization against Faiss on 1 GB and 4.1 GB of features, under 1.5 GiB."""

import shutil
import sys
from itertools import product
from pathlib import Path

import numpy as np
from harness import (
    GRAPHMILL,
    PEERS,
    Results,
    arguments,
    gibibytes,
    large_graph,
    one_server,
    print_table,
)
from measure import measure

ROWS = 1_000_000
WORK = {
    "Kmeans, a codebook for each chunk": (
        "--block-size",
        22,
        "--centroids",
        64,
        "--rounds",
        10,
        "--batch-size",
        1024,
    ),
    "ProductQuantizer": ("--block-size", 8, "--centroids", 256, "--rounds", 10),
}


def quantize(matrix: Path, store: Path, *flags: object) -> dict:
    """`seconds` is all the stages after ingest, with their reading from disk and their writing."""
    shutil.rmtree(store, ignore_errors=True)
    command = [
        *GRAPHMILL,
        "quantize",
        matrix,
        "--store",
        store,
        "--memory",
        "1.5GiB",
        "--json",
        *flags,
    ]
    run = measure(command, cold=[matrix.parent, store])
    return run | {"seconds": sum(stage["seconds"] for stage in run["stages"][1:])}


def main() -> None:
    work = arguments(__doc__).parse_args().work
    large = large_graph(work) / "x.npy"
    store = work / "quantize-store"
    results = Results(work / "quantize.json")
    (matrix := work / "matrix" / "x.npy").parent.mkdir(exist_ok=True)
    rows = []
    with one_server(work / "quantize-server"):
        np.save(matrix, np.load(large, mmap_mode="r")[:4096])
        quantize(matrix, store, "--codebook", "position")  # compiles the kernels
        np.save(matrix, np.load(large, mmap_mode="r")[:ROWS])
        for (size, path), (name, flags) in product(
            {"1 GB": matrix, "4.1 GB": large}.items(), WORK.items()
        ):
            ours = quantize(path, store, *flags)
            faiss = measure([sys.executable, PEERS / "quantize_faiss.py", path, *flags])
            results[f"{name}, {size}"] = {"graphmill": ours, "faiss": faiss}
            seconds = (f"{each['seconds']:.1f}" for each in (ours, faiss))
            errors = f"{ours['metrics']['relative_error']:.4f}", f"{faiss['relative_error']:.4f}"
            ratio = f"{faiss['seconds'] / ours['seconds']:.2f}"
            rows.append((name, size, *seconds, ratio, *errors, f"{ours['outside']['seconds']:.1f}"))
    print_table(
        (
            "Faiss",
            "features",
            "graphmill s",
            "Faiss s",
            "ratio",
            "graphmill error",
            "Faiss error",
            "whole command s",
        ),
        rows,
    )

    results["large"] = run = quantize(large, store)
    outside, metrics = run["outside"], run["metrics"]
    row = f"{run['seconds']:.1f}", f"{outside['seconds']:.1f}", gibibytes(outside["peak_bytes"])
    print_table(
        ("stages s", "whole command s", "peak memory", "ratio", "error"),
        [(*row, f"{metrics['compression_ratio']:.1f}", f"{metrics['relative_error']:.4f}")],
    )


if __name__ == "__main__":
    main()
