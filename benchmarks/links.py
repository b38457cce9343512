"""`train links` and `recommend` at scale: 100M pairs in 4 GiB, and every user's top 20 beside Faiss's.

It also measures from how many items an index pays. It takes about 25 minutes on two cores, and 12 GB of disk.
"""

import shutil
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import GRAPHMILL, PEERS, Results, run_parts
from make_pairs import make_pairs
from measure import measure
from report import gibibytes, publish

from graphmill.engines.links.pair_features import PairFeatures
from graphmill.families.links.scoring import PairScoring
from graphmill.graph.row_writer import RowWriter
from graphmill.runtime.memory import GIB, Budget
from graphmill.search.building import exact_best, write_index
from graphmill.search.index import Index
from graphmill.store.registry import find_version
from graphmill.store.store import Stage, Store

PAIRS, TOP, BLOCK, CHECKED = 10**8, 20, 1 << 16, 4000
SIZES = 5000, 10_000, 20_000, 50_000, 100_000


def pairs_in(work: Path, count: int) -> Path:
    folder = work / f"pairs-{count / 1e6:g}M"
    if not folder.exists():
        make_pairs(unfinished := folder.with_name("unfinished"), count, count // 10, count // 100)
        unfinished.rename(folder)
    return folder


def job(data: Path, store: Path, out: Path) -> tuple[dict, dict]:
    common = "--store", store, "--memory", "4GiB", "--json"
    trained = measure([*GRAPHMILL, "train", "links", data, *common], cold=[data])
    served = measure(
        [*GRAPHMILL, "recommend", trained["model"], "--top", TOP, "--out", out, *common]
    )
    out.unlink()
    return trained, served


def features_of(store: Path, model: str) -> PairFeatures:
    version = find_version(Store(store), model)
    return PairScoring.of(version, Budget(16 * GIB, 0)).recommender().pair_features


def seconds_of(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def search_alone(pair_features: PairFeatures, folder: Path) -> dict:
    """Write the vectors for the peer, and search among them without the ranker."""
    folder.mkdir(exist_ok=True)
    items, count = (
        np.flatnonzero(pair_features.statistics.eligible).astype(np.int32),
        pair_features.shape["sources"],
    )
    np.save(
        folder / "items.npy",
        np.column_stack([pair_features.statistics.vectors[items], pair_features.biases[items]]),
    )
    seconds, index = 0.0, pair_features.indexes[0]
    with RowWriter(
        folder / "users.npy", np.float32, pair_features.statistics.vectors.shape[1:]
    ) as writer:
        # The first users chose the index's probes, so the order is reversed.
        for numbers in np.array_split(np.arange(count, dtype=np.int32), count // BLOCK + 1)[::-1]:
            writer.append(queries := pair_features.users(numbers).queries[0])
            seconds += seconds_of(lambda: index.search(queries, TOP))
    first = np.load(folder / "users.npy", "r")[:CHECKED].copy()
    exact = exact_best(
        lambda: pair_features.blocks_of(pair_features.statistics.vectors, items),
        pair_features.biases[items],
        first,
        TOP,
        None,
        items,
    )
    np.save(folder / "exact.npy", np.searchsorted(items, exact))
    recall = (index.search(first, TOP)[0][:, :, None] == exact[:, None]).any(axis=1).mean()
    return {"seconds": seconds, "recall": recall}


def scale(work: Path, store: Path, results: Results) -> None:
    out, vectors = work / "lists.parquet", work / "vectors"
    job(pairs_in(work, 10**5), store, out)  # which compiles the kernels
    results["job"] = trained, served = job(pairs_in(work, PAIRS), store, out)
    stages = {each["name"]: each["seconds"] for each in trained["stages"]}
    scored = {"the model": trained["metrics"]} | trained["baselines"]
    publish(
        "links-scale",
        ("", "seconds", "peak memory", "seconds by stage", "test Recall@20"),
        [
            (
                "`train links`",
                f"{trained['outside']['seconds']:.0f}",
                gibibytes(trained["outside"]["peak_bytes"]),
                ", ".join(f"{name} {x:.0f}" for name, x in stages.items() if x >= 2),
                ", ".join(
                    f"{x.replace('_', ' ')} {y['test']['recall@20']:.3f}" for x, y in scored.items()
                ),
            ),
            (
                "`recommend`",
                f"{served['outside']['seconds']:.0f}",
                gibibytes(served["outside"]["peak_bytes"]),
                "",
                "",
            ),
        ],
    )
    threshold(pair_features := features_of(store, trained["model"]), store)
    results["search"] = ours = search_alone(pair_features, vectors)
    results["faiss"] = theirs = measure(
        [sys.executable, PEERS / "links_faiss.py", vectors, ours["recall"]]
    )
    shutil.rmtree(vectors)
    rows = [
        (
            f"Faiss's search, `{theirs['index']}` with `{theirs['settings']}`",
            theirs["recall"],
            theirs["build_seconds"],
            theirs["seconds"],
        ),
        ("graphmill's search", ours["recall"], stages["search-index"], ours["seconds"]),
        (
            "all of `recommend`",
            ours["recall"],
            stages["search-index"],
            served["outside"]["seconds"],
        ),
    ]
    publish(
        "links-search",
        ("work", "recall", "building the index", "every user's top 20", "times as fast as Faiss"),
        [
            (a, f"{b:.3f}", f"{c:.0f} s", f"{d:.0f} s", f"**{theirs['seconds'] / d:.2f}**")
            for a, b, c, d in rows
        ],
    )


def threshold(pair_features: PairFeatures, store: Path) -> None:
    """Time a shortlist for as many users as there are items, among more and more of a model's items."""
    rows = []
    for count in (x for x in SIZES if x <= len(pair_features.biases)):
        queries = pair_features.users(np.arange(count, dtype=np.int32)).queries[0]
        vectors, biases = (
            np.array(pair_features.statistics.vectors[:count]),
            pair_features.biases[:count],
        )
        given = (
            lambda own=vectors: [own],
            np.arange(count, dtype=np.int32),
            biases,
            (queries[:2000], None),
        )
        stage = Stage(
            "search-index", 1, (), count, lambda x, own=given: write_index(x, *own, 0.95, GIB)
        )
        built = Store(store).run(stage)
        indexes = Index.of_rows(vectors, biases), Index.open(built.path, built.facts["probes"])
        exact, probing = (
            min(seconds_of(lambda: each.search(queries, 100, None, False)) for _ in range(2))  # noqa: B023
            for each in indexes
        )
        times = (f"{each:.2f} s" for each in (exact, built.seconds, probing))
        rows.append(
            (
                f"{count:,}",
                *times,
                f"{built.facts['recall']:.3f}",
                f"{exact / (built.seconds + probing):.1f}",
            )
        )
    header = (
        "items, and users",
        "exact search",
        "building an index",
        "searching it",
        "recall",
        "times as fast",
    )
    publish("links-threshold", header, rows)


if __name__ == "__main__":
    run_parts("links", __doc__, scale)
