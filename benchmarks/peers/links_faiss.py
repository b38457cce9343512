"""Faiss's top 20 for every user, from the fastest of several indexes that reaches a given recall.

The folder has items.npy, whose last column is each item's bias; users.npy; and exact.npy, the true best
items of the first users. Only the calls to `search` are timed.
"""

import json
import sys
import time
from pathlib import Path

import faiss
import numpy as np

TOP, BLOCK, TRIED = 20, 1 << 16, 1 << 16
WIDTHS = 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 96, 128, 192, 256


def padded(rows: np.ndarray, *last: float) -> np.ndarray:
    """Append columns, and then zeros up to a multiple of eight, which Faiss's kernels prefer."""
    rows = np.column_stack([rows, np.full((len(rows), len(last)), last, np.float32)])
    return np.pad(rows, ((0, 0), (0, -rows.shape[1] % 8)))


def seconds_for(index: faiss.Index, users: np.ndarray) -> float:
    total = 0.0
    for at in range(0, len(users), BLOCK):
        queries, start = padded(users[at : at + BLOCK], 1), time.perf_counter()
        index.search(queries, TOP)
        total += time.perf_counter() - start
    return total


def tuned(
    index: faiss.Index, knob: str, others: str, users: np.ndarray, exact: np.ndarray, wanted: float
) -> dict | None:
    """Return the narrowest search that reaches the wanted recall, with its time on some users."""
    for width in WIDTHS:
        faiss.ParameterSpace().set_index_parameters(index, settings := f"{others}{knob}={width}")
        found = index.search(padded(users[: len(exact)], 1), TOP)[1]
        if (recall := (found[:, :, None] == exact[:, None]).any(axis=1).mean()) >= wanted:
            each = 1e6 * seconds_for(index, users[:TRIED]) / min(TRIED, len(users))
            return {"settings": settings, "recall": recall, "microseconds": each}
    return None


def main() -> None:
    folder, wanted = Path(sys.argv[1]), float(sys.argv[2])
    items, users, exact = (np.load(folder / f"{x}.npy", "r") for x in ("items", "users", "exact"))
    items, tried, best = padded(items), [], None
    lists, codes = round(2 * len(items) ** 0.5), items.shape[1] // 2
    kinds = {
        f"IVF{lists},Flat": ("nprobe", [""]),
        f"IVF{lists},SQ8": ("nprobe", [""]),
        f"IVF{lists},PQ{codes}x4fs,RFlat": (
            "nprobe",
            [f"k_factor_rf={x}," for x in (4, 8, 16, 32)],
        ),
        f"IVF{lists},PQ{codes}x4fsr,RFlat": (
            "nprobe",
            [f"k_factor_rf={x}," for x in (2, 4, 8, 16)],
        ),
        f"IVF{2 * lists},Flat": ("nprobe", [""]),
        "HNSW16,Flat": ("efSearch", [""]),
    }
    for kind, (knob, variants) in kinds.items():
        index, start = (
            faiss.index_factory(items.shape[1], kind, faiss.METRIC_INNER_PRODUCT),
            time.perf_counter(),
        )
        index.train(items[np.random.default_rng(0).permutation(len(items))[: 96 * lists]])
        index.add(items)
        built = {"index": kind, "build_seconds": time.perf_counter() - start}
        for found in filter(None, (tuned(index, knob, x, users, exact, wanted) for x in variants)):
            tried.append(built | found)
            print(tried[-1], file=sys.stderr)
            if not best or found["microseconds"] < best[1]["microseconds"]:
                best = index, tried[-1]
    faiss.ParameterSpace().set_index_parameters(best[0], best[1]["settings"])
    print(json.dumps(best[1] | {"seconds": seconds_for(best[0], users), "tried": tried}))


if __name__ == "__main__":
    main()
