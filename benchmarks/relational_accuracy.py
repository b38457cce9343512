"""The test scores of `train relational` with default settings, and what text adds on `cora-text`."""

import shutil
from pathlib import Path
from statistics import mean, pstdev

import numpy as np
import polars as pl
from harness import GRAPHMILL, arguments, one_server
from measure import measure
from report import publish
from sklearn.feature_extraction.text import TfidfVectorizer

import graphmill
from graphmill.data.make_shop import make_shop
from graphmill.orchestration.job_flow import job_flow
from graphmill.runtime.engines import engine_named
from graphmill.runtime.settings import flag

ENCODERS = (
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-MiniLM-L12-v2",
    "intfloat/e5-small-v2",
)


def summary(values: list[float], digits: int = 3) -> str:
    return f"{mean(values):.{digits}f} ± {pstdev(values):.{digits}f}"


def seeded_runs(
    kind: str, data: Path, read: object, store: Path, name: str, seeds: int
) -> list[dict]:
    engine, resources = engine_named(kind), graphmill.Resources(store=store)
    return [
        job_flow(engine)(
            data, engine.config(seed=seed), name=f"{name}-{seed}", read=read, resources=resources
        )
        for seed in range(seeds)
    ]


def databases(data: Path, work: Path, seeds: int) -> None:
    make_shop(work / "small-shop", 300_000)
    jobs = {
        name: (
            data / "f1",
            {"entity": "drivers", "labels": data / "f1" / "labels" / f"{name}.csv"},
        )
        for name in ("driver-dnf", "driver-top3", "driver-position")
    }
    jobs["ACM"] = data / "acm", {"entity": "papers", "label_column": "label"}
    churn = {"entity": "customers", "outcome": "count(*) = 0", "events": "orders", "horizon": "30d"}
    jobs["a shop of 0.3M rows"] = work / "small-shop", churn
    store, seconds, rows = work / "relational-accuracy-store", {}, []
    for name, (folder, question) in jobs.items():
        shutil.rmtree(store, ignore_errors=True)
        flags = [x for key, value in question.items() for x in (flag(key), value)]
        command = *GRAPHMILL, "train", "relational", folder, *flags, "--store", store, "--json"
        seconds[name] = measure(command)["outside"]["seconds"]
    with one_server(store):
        for name, (folder, question) in jobs.items():
            read = graphmill.DatabaseOptions(**question)
            runs = seeded_runs("relational", folder, read, store, f"job-{len(rows)}", seeds)
            metric = runs[0]["settings"]["metric"]
            kept = [run["metrics"]["test"][metric] for run in runs]
            alone = (
                [run["candidates"][model]["test"][metric] for run in runs]
                for model in ("gnn", "trees")
            )
            rows.append(
                (
                    name,
                    metric,
                    f"**{summary(kept)}**",
                    *map(summary, alone),
                    f"{seconds[name]:.0f} s",
                )
            )
    shutil.rmtree(store)
    header = (
        "task",
        "metric",
        "the model kept",
        "the GNN alone",
        "the trees alone",
        "a job",
    )
    publish("relational-accuracy", header, rows)


def text(data: Path, work: Path, seeds: int) -> None:
    folder, weighted, store = data / "cora-text", work / "cora-tfidf", work / "text-store"
    weighted.mkdir(parents=True, exist_ok=True)
    nodes = pl.read_parquet(folder / "nodes.parquet")
    nodes.drop("abstract").write_parquet(weighted / "nodes.parquet")
    shutil.copyfile(folder / "edges.parquet", weighted / "edges.parquet")
    words = TfidfVectorizer(min_df=5, sublinear_tf=True, stop_words="english", dtype=np.float32)
    np.save(weighted / "x.npy", words.fit_transform(nodes["abstract"]).toarray())
    ways = {
        "no text": (folder, "none"),
        "TF-IDF, by scikit-learn": (weighted, None),
        "hashed n-grams": (folder, None),
    }
    ways |= {f"`{name}`": (folder, name) for name in ENCODERS}
    rows = []
    shutil.rmtree(store, ignore_errors=True)
    with one_server(store):
        for name, (files, encoder) in ways.items():
            read = graphmill.ReadOptions(text_encoder=encoder)
            runs = seeded_runs("sage", files, read, store, f"job-{len(rows)}", seeds)
            scores = (
                [100 * run["metrics"][x]["accuracy"] for run in runs] for x in ("valid", "test")
            )
            encoding = sum(
                x["seconds"] for x in runs[0]["stages"] if x["name"] in ("embed", "extras")
            )
            rows.append(
                (name, *(summary(each, 1) for each in scores), f"{encoding:.1f} s" * bool(encoding))
            )
    shutil.rmtree(store)
    publish("text", ("features", "validation accuracy", "test accuracy", "encoding"), rows)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds f1, acm and cora-text")
    parser.add_argument("--only", choices=["databases", "text"])
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    for part in (databases, text):
        if args.only in (None, part.__name__):
            part(args.data.resolve(), args.work, args.seeds)


if __name__ == "__main__":
    main()
