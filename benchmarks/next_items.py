"""How well and how soon `train links` finds what comes next, and how fast a filtered list is live."""

import shutil
import time
from argparse import Namespace
from pathlib import Path

import numpy as np
import polars as pl
from harness import KEEP_MEMORY, PEERS, arguments, one_server, pip_python, same_threads
from links_accuracy import job
from measure import measure
from relational_accuracy import seeded_runs, summary
from report import publish

import graphmill

BEAUTY = Path("amazon-beauty", "interactions.parquet")
RULES = "popularity", "repeats", "common_neighbors", "transitions"
METRICS = "recall@10", "ndcg@10"
REQUESTS = 1000


def accuracy(args: Namespace) -> None:
    logs = {
        "Amazon Beauty": (args.data / BEAUTY, {"order_column": "position"}),
        "Ta-Feng": (args.data / "tafeng" / "lines.parquet", {"order_column": "basket"}),
        "MathOverflow": (args.data / "mathoverflow" / "interactions.csv.gz", {}),
    }
    if args.journey:
        columns = {"source_column": "household_id", "target_column": "product_id"}
        logs["Complete Journey"] = args.journey / "transactions.parquet", columns
    store, rows = args.work / "next-items-store", []
    shutil.rmtree(store, ignore_errors=True)
    with one_server(store):
        for number, (name, (file, options)) in enumerate(logs.items()):
            read = graphmill.LinkOptions(**options)
            runs = seeded_runs("links", file, read, store, f"log-{number}", args.seeds)
            for metric in METRICS:
                own = summary([run["metrics"]["test"][metric] for run in runs], 4)
                rules = (
                    np.mean([x["baselines"][rule]["test"][metric] for x in runs]) for rule in RULES
                )
                rows.append((name, metric, f"**{own}**", *(f"{each:.4f}" for each in rules)))
    shutil.rmtree(store)
    publish(
        "next-items", ("log", "metric", "the model", *(x.replace("_", " ") for x in RULES)), rows
    )


def sasrec(args: Namespace) -> None:
    file, store = args.data / BEAUTY, args.work / "next-items-store"
    _, ours = (job(file, store, "--order-column", "position") for _ in range(2))  # one compiles
    peer = pip_python(args.work, "rectools"), PEERS / "links_sasrec.py", file
    theirs = measure(peer, **same_threads(), **KEEP_MEMORY)
    sides = {
        f"RecTools' SASRec, after epoch {theirs['epoch']}": (theirs["test"], theirs["seconds"]),
        "graphmill, trained": (ours["test"], ours["trained_after"]),
        "graphmill, the whole command": (ours["test"], ours["outside"]["seconds"]),
    }
    rows = [
        (
            name,
            *(f"{scores[x]:.4f}" for x in METRICS),
            f"{own:.0f} s",
            f"**{theirs['seconds'] / own:.1f}**",
        )
        for name, (scores, own) in sides.items()
    ]
    shutil.rmtree(store)
    publish("sasrec", ("", "Recall@10", "NDCG@10", "reached after", "times sooner"), rows)


def live(args: Namespace) -> None:
    """Each of Beauty's items gets its first attribute as its group, and a made-up price."""
    items = pl.read_parquet(args.data / BEAUTY.with_name("item_attributes.parquet"))
    items, random = (
        items.unique("item", keep="first", maintain_order=True),
        np.random.default_rng(0),
    )
    store, table, rows = args.work / "next-items-store", args.work / "items.parquet", []
    items.with_columns(price=random.uniform(0, 100, len(items))).write_parquet(table)
    job(
        args.data / BEAUTY, store, "--order-column", "position", "--items", table, "--name", "model"
    )
    requests = {
        "no filter": dict,
        "one of ten filters": lambda: {"where": f"price < {10 * random.integers(1, 11)}"},
        "a new filter each time": lambda: {"where": f"price < {random.uniform(1, 100)}"},
        "a cap": lambda: {"max_per": "attribute=2"},
        "three reasons": lambda: {"reasons": 3},
    }
    with graphmill.load_model("model", store).open() as model:
        for name, asked in requests.items():
            delays = []
            for user in random.integers(1, 22_000, REQUESTS).tolist():
                start = time.perf_counter()
                model.recommend([user], **asked())
                delays.append(1000 * (time.perf_counter() - start))
            rows.append((name, *(f"{each:.1f}" for each in np.percentile(delays, (50, 99)))))
    shutil.rmtree(store)
    publish("live-filters", ("a list of ten", "median, ms", "99th percentile, ms"), rows)


def main() -> None:
    parser, parts = arguments(__doc__), (accuracy, sasrec, live)
    parser.add_argument("data", type=Path, help="holds amazon-beauty, tafeng and mathoverflow")
    parser.add_argument("--journey", type=Path, help="holds Complete Journey's Parquet files")
    parser.add_argument("--only", choices=[part.__name__ for part in parts])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    args.data = args.data.resolve()
    for part in parts:
        if args.only in (None, part.__name__):
            part(args)


if __name__ == "__main__":
    main()
