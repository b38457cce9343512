"""Faiss on a .npy matrix in memory. Loading it and measuring the error are not timed."""

import argparse
import json
import time

import faiss
import numpy as np


def chunk_kmeans(x: np.ndarray, args: argparse.Namespace) -> tuple[float, float]:
    """A codebook for each chunk, then the chunk's codes. Returns seconds and the squared error."""
    seconds = error = 0.0
    for at in range(0, len(x), args.batch_size):
        start, rows = time.perf_counter(), x[at : at + args.batch_size]
        blocks = np.pad(rows, ((0, 0), (0, -x.shape[1] % args.block_size))).reshape(
            -1, args.block_size
        )
        kmeans = faiss.Kmeans(
            args.block_size,
            args.centroids,
            niter=args.rounds,
            min_points_per_centroid=1,
            max_points_per_centroid=10**6,
        )
        kmeans.train(blocks)
        codes = kmeans.index.search(blocks, 1)[1][:, 0]
        seconds += time.perf_counter() - start
        rebuilt = kmeans.centroids[codes].reshape(len(rows), -1)[:, : x.shape[1]]
        error += float(np.square(rebuilt - rows).sum(dtype=float))
    return seconds, error


def product_quantizer(x: np.ndarray, args: argparse.Namespace) -> tuple[float, float]:
    start = time.perf_counter()
    quantizer = faiss.ProductQuantizer(
        x.shape[1], x.shape[1] // args.block_size, (args.centroids - 1).bit_length()
    )
    quantizer.cp.niter = args.rounds
    # Faiss would cut the rows down to this many itself, but once for each position.
    quantizer.train(x[np.random.default_rng(0).choice(len(x), 256 * args.centroids, replace=False)])
    codes = quantizer.compute_codes(x)
    seconds = time.perf_counter() - start
    spans = (slice(at, at + 65536) for at in range(0, len(x), 65536))
    return seconds, sum(
        float(np.square(quantizer.decode(codes[span]) - x[span]).sum(dtype=float)) for span in spans
    )


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("matrix")
    for name in ("--block-size", "--centroids", "--rounds", "--batch-size"):
        parser.add_argument(name, type=int)
    args = parser.parse_args()
    x = np.load(args.matrix)
    seconds, error = (chunk_kmeans if args.batch_size else product_quantizer)(x, args)
    norm = np.einsum("ij,ij->i", x, x).sum(dtype=float)
    print(json.dumps({"seconds": seconds, "relative_error": (error / norm) ** 0.5}))


if __name__ == "__main__":
    main()
