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
    kind: str,
    data: Path,
    read: object,
    store: Path,
    name: str,
    seeds: int,
    first: int = 0,
    **settings: object,
) -> list[dict]:
    engine, resources = engine_named(kind), graphmill.Resources(store=store)
    return [
        job_flow(engine)(
            data,
            engine.config(seed=seed, **settings),
            name=f"{name}-{seed}",
            read=read,
            resources=resources,
        )
        for seed in range(first, seeds)
    ]


def database_jobs(data: Path, work: Path) -> dict[str, tuple[Path, dict, dict]]:
    """Each job has its data, its question and its settings."""
    make_shop(work / "small-shop", 300_000)
    (schema := work / "nci1-schema.toml").write_text('[tables.graphs]\nignore = ["test_fold"]\n')
    jobs = {
        name: (
            data / "f1",
            {"entity": "drivers", "labels": data / "f1" / "labels" / f"{name}.csv"},
            {},
        )
        for name in ("driver-dnf", "driver-top3", "driver-position")
    }
    molecules = {"entity": "graphs", "label_column": "label", "schema": schema}
    churn = {"entity": "customers", "outcome": "count(*) = 0", "events": "orders", "horizon": "30d"}
    return jobs | {
        "ACM": (data / "acm", {"entity": "papers", "label_column": "label"}, {}),
        "Bitcoin-Alpha": (data / "bitcoin-alpha" / "ratings.csv.gz", {"label": "rating < 0"}, {}),
        "NCI1": (data / "nci1", molecules, {"metric": "accuracy"}),
        "a shop of 0.3M rows": (work / "small-shop", churn, {}),
    }


def _alone(runs: list[dict], model: str, metric: str) -> str:
    found = [x["candidates"][model]["test"][metric] for x in runs if model in x["candidates"]]
    if not found:
        return "not trained"
    return summary(found) + f", in {len(found)} of {len(runs)}" * (len(found) < len(runs))


def databases(data: Path, work: Path, seeds: int) -> None:
    """The timed command is seed 0. The other seeds share this process and one server."""
    jobs, store, timed, rows = database_jobs(data, work), work / "relational-accuracy-store", {}, []
    for name, (folder, question, settings) in jobs.items():
        shutil.rmtree(store, ignore_errors=True)
        flags = [x for key, value in (question | settings).items() for x in (flag(key), value)]
        command = *GRAPHMILL, "train", "relational", folder, *flags, "--store", store, "--json"
        timed[name] = measure(command)
    with one_server(store):
        for name, (folder, question, settings) in jobs.items():
            read, job = graphmill.DatabaseOptions(**question), f"job-{len(rows)}"
            others = seeded_runs("relational", folder, read, store, job, seeds, 1, **settings)
            runs, metric = [timed[name], *others], timed[name]["settings"]["metric"]
            kept = summary([run["metrics"]["test"][metric] for run in runs])
            alone = (_alone(runs, model, metric) for model in ("gnn", "trees"))
            seconds = timed[name]["outside"]["seconds"]
            rows.append((name, metric, f"**{kept}**", *alone, f"{seconds:.0f} s"))
    shutil.rmtree(store)
    header = "task", "metric", "the model kept", "the GNN alone", "the trees alone", "a job"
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
    parser.add_argument("data", type=Path, help="holds f1, acm, bitcoin-alpha, nci1 and cora-text")
    parser.add_argument("--only", choices=["databases", "text"])
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    for part in (databases, text):
        if args.only in (None, part.__name__):
            part(args.data.resolve(), args.work, args.seeds)


if __name__ == "__main__":
    main()
