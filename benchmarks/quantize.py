"""Quantization against Faiss on 4.1 GB of features, under 1.5 GiB."""

import shutil
import sys
from pathlib import Path

import numpy as np
from harness import (
    GRAPHMILL,
    PEERS,
    Results,
    large_graph,
    one_server,
    run_parts,
)
from measure import measure
from report import Side, record

WORK = {
    "quantizing by chunk": ("Faiss `Kmeans`", 6, 22, 64, "--batch-size", 1024),
    "quantizing by position": ("Faiss `ProductQuantizer`", 4, 8, 256),
}
ROUNDS = 10


def quantize(matrix: Path, store: Path, *flags: object) -> dict:
    shutil.rmtree(store, ignore_errors=True)
    common = "--store", store, "--memory", "1.5GiB", "--json"
    return measure([*GRAPHMILL, "quantize", matrix, *common, *flags], cold=[matrix.parent, store])


def speed(work: Path, store: Path, results: Results) -> None:
    matrix, small = large_graph(work) / "x.npy", work / "matrix" / "x.npy"
    small.parent.mkdir(exist_ok=True)
    x = np.load(matrix, mmap_mode="r")
    np.save(small, x[:4096])
    with one_server(work / "quantize-server"):
        quantize(small, store, "--codebook", "position")  # compiles the kernels
        for name, (peer, target, size, centroids, *chunks) in WORK.items():
            flags = "--block-size", size, "--centroids", centroids, "--rounds", ROUNDS, *chunks
            results[name] = ours = quantize(matrix, store, *flags)
            results[peer] = faiss = measure(
                [sys.executable, PEERS / "quantize_faiss.py", matrix, *flags]
            )
            ours |= ours["metrics"] | {
                "seconds": sum(each["seconds"] for each in ours["stages"][1:])
            }
            sides = (
                Side(run["seconds"], run["outside"]["peak_bytes"], f"{run['relative_error']:.4f}")
                for run in (ours, faiss)
            )
            products = x.size * centroids * (1 + ROUNDS * bool(chunks))
            record(work, name, peer, *sides, target, int16=products, disk=x.nbytes)


if __name__ == "__main__":
    run_parts("quantize", __doc__, speed)
