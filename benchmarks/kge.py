"""Knowledge-graph embeddings: speed against PyTorch-BigGraph and dense Adam, and a table larger than memory.

Takes about 30 minutes on two cores, 12 GiB of memory and 35 GB of disk.
"""

import shutil
import sys
from collections.abc import Callable
from pathlib import Path
from statistics import mean

from harness import GRAPHMILL, KEEP_MEMORY, PEERS, Results, print_table, run_parts
from make_triples import ENTITY, RELATION, make_triples
from measure import measure
from report import Side, gibibytes, record

from graphmill.engines.kge.evaluation import evaluate, rank_metrics
from graphmill.engines.kge.plan import TableLayout
from graphmill.engines.kge.tables import EmbeddingTables

EPOCHS = 2
SPLITS = ("train", "valid", "test")


def triples(folder: Path, entities: int, count: int, urls: bool) -> Path:
    if not list(folder.glob("test.*")):
        make_triples(folder, entities, count, urls)
    return folder


def train(data: Path, store: Path, *flags: object) -> dict:
    return measure(
        [*GRAPHMILL, "train", "kge", data, "--store", store, "--json", "--patience", 0, *flags],
        cold=[data, store],
    )


def compile_kernels(work: Path, store: Path, *regimes: tuple) -> None:
    data = triples(work / "few-triples", 210_000, 1_200_000, False)
    for flags in regimes:
        train(data, store, "--epochs", 1, "--eval-triples", 10, *flags)


def peer(script: str, index: Path, sizes: dict, out: Path, *flags: object) -> dict:
    run = measure([sys.executable, PEERS / script, index, out, *flags], **KEEP_MEMORY)
    tables = EmbeddingTables(out, TableLayout(sizes["entities"], sizes["relations"], 0, 1, 64))
    files = [index / f"{split}.npy" for split in SPLITS]
    metrics = {"test": rank_metrics(evaluate(tables, files[2], sizes["test"], files, 1 << 30)[0])}
    shutil.rmtree(out)
    return run | {"metrics": metrics}


def _side(run: dict, epoch_of: Callable) -> Side:
    quality = f"{run['metrics']['test']['mrr']:.3f}"
    return Side(epoch_of(run["epoch_seconds"]), run["outside"]["peak_bytes"], quality)


def speed(work: Path, store: Path, results: Results) -> None:
    data, binary = triples(work / "triples", 2_000_000, 16_000_000, False), ("--negatives", 1)
    compile_kernels(work, store, (), binary)
    contests = {
        "softmax": ((), "PyTorch-BigGraph 1.0", "kge_pbg.py", 6, 2 * 3 * 100 * 64),
        "one negative": (binary, "dense Adam", "kge_dense_adam.py", 20, 2 * 3 * 64),
    }
    for loss, (flags, name, script, target, products) in contests.items():
        results[loss] = ours = train(data, store, "--epochs", EPOCHS, *flags)
        index, sizes = Path(ours["stages"][0]["path"]), ours["dataset"]
        results[name] = theirs = peer(script, index, sizes, work / "peer", "--epochs", EPOCHS)
        # The peers' first epoch warms their allocator, so they are given their faster one.
        sides = _side(ours, mean), _side(theirs, min)
        least = {"float32": products * sizes["train"], "memory": 3 * 2 * 256 * sizes["train"]}
        record(work, f"embeddings epoch, {loss}", name, *sides, target, **least)


def memory(work: Path, store: Path, results: Results) -> None:
    data, rows = triples(work / "many-triples", 20_000_000, 64_000_000, True), []
    compile_kernels(work, store, ("--partitions", 4))
    for budget in ("2GiB", "12GiB"):
        results[budget] = run = train(
            data, store, "--epochs", 1, "--memory", budget, "--name", budget
        )
        stages = ", ".join(
            f"{each['name']} {each['seconds']:.0f}"
            for each in run["stages"][:-1]
            if not each["cached"]
        )
        figures = f"{run['triples_per_second']:,.0f}", f"{run['metrics']['test']['mrr']:.3f}"
        rows.append(
            (
                budget,
                run["settings"]["partitions"],
                *figures,
                gibibytes(run["outside"]["peak_bytes"]),
                stages,
            )
        )
    print_table(
        (
            "--memory",
            "partitions",
            "triples a second",
            "test MRR",
            "peak memory",
            "seconds by stage",
        ),
        rows,
    )
    out = work / "entities.parquet"
    uses = {
        "export": ("--out", out),
        "query": (
            "--subject",
            ENTITY.format(7),
            "--relation",
            RELATION.format(1),
            "--exclude-known",
        ),
    }
    for name, flags in uses.items():
        results[name] = measure(
            [*GRAPHMILL, name, "2GiB", "--store", store, "--memory", "2GiB", "--json", *flags],
            cold=[store],
        )
    out.unlink()
    outside = {name: results[name]["outside"] for name in uses}
    print_table(
        ("", "seconds", "peak memory"),
        [
            (name, f"{each['seconds']:.0f}", gibibytes(each["peak_bytes"]))
            for name, each in outside.items()
        ],
    )


if __name__ == "__main__":
    run_parts("kge", __doc__, speed, memory)
