"""Test scores on public data: with default settings and with `--tune 30`, against baselines.

Each row's figures are kept in quality.json, so rows can be measured apart, and by several processes.
"""

import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean, pstdev

import numpy as np
import polars as pl
from filelock import FileLock
from harness import EXAMPLES, arguments, one_server
from report import as_table, write_table

import graphmill
from graphmill.assessment.facts import ERRORS, title_of
from graphmill.cli.job_file import read_job_file
from graphmill.orchestration.job_flow import job_flow
from graphmill.runtime.engines import engine_named

FIGURES = Path(__file__).with_name("quality.json")
TRIALS, THINNED_RATE = 30, 0.05
_AUC = {"metric": "roc_auc"}


@dataclass(frozen=True)
class Row:
    engine: str
    data: str
    tuned: bool = False
    """Whether it is also run with tuning, or with the job file of the data's name."""
    settings: dict = field(default_factory=dict)
    question: dict = field(default_factory=dict)
    seeds: int = 5


ROWS = {
    "sage-cora": Row("sage", "cora", True),
    "sage-citeseer": Row("sage", "citeseer", True),
    "sage-pubmed": Row("sage", "pubmed", True),
    "sage-tolokers": Row("sage", "tolokers", True, _AUC),
    "sage-amazon-photo": Row("sage", "amazon-photo"),
    "sage-minesweeper": Row("sage", "minesweeper", False, _AUC),
    "sage-cora-text": Row("sage", "cora-text"),
    "transformer-cora": Row("transformer", "cora", True),
    "transformer-citeseer": Row("transformer", "citeseer", True),
    "transformer-pubmed": Row("transformer", "pubmed", True),
    "flash-cora": Row("transformer", "cora", False, {"attention": "flash"}),
    "kge-umls": Row("kge", "umls", seeds=1),
    "kge-kinship": Row("kge", "kinship", seeds=1),
    "kge-codex-s": Row("kge", "codex-s", True, seeds=1),
    "kge-wn18rr": Row("kge", "wn18rr", True, seeds=1),
    "kge-fb15k-237": Row("kge", "fb15k-237", True, seeds=1),
    "relational-acm": Row(
        "relational", "acm", question={"entity": "papers", "label_column": "label"}, seeds=1
    ),
    **{
        f"relational-{task}": Row(
            "relational", "f1", question={"entity": "drivers", "labels": task}, seeds=1
        )
        for task in ("driver-dnf", "driver-top3", "driver-position")
    },
    "links-gowalla": Row("links", "gowalla", seeds=1),
    "links-uci-messages": Row("links", "uci-messages", seeds=1),
}


def _job_file(row: Row) -> Path:
    return EXAMPLES / f"{row.data}.toml"


def runs_of(name: str, data: Path, store: Path, tuned: bool) -> list[dict]:
    row, resources = ROWS[name], graphmill.Resources(store=store)
    engine, question = engine_named(row.engine), dict(row.question)
    config, trials = engine.config(**row.settings), TRIALS if tuned else None
    if tuned and row.engine == "kge":
        config, trials = read_job_file(_job_file(row)).arguments["config"], None
    if "labels" in question:
        question["labels"] = data / row.data / "labels" / f"{question['labels']}.csv"
    given = {"tune": trials, "read": engine.read(**question), "resources": resources}
    return [
        job_flow(engine)(
            data / row.data, replace(config, seed=seed), name=f"{name}-{seed}", **given
        )
        for seed in range(row.seeds)
    ]


def _is_tuned(row: Row) -> bool:
    return row.tuned and (row.engine != "kge" or _job_file(row).exists())


def figures_of(runs: list[dict]) -> dict:
    metric = runs[0]["settings"]["metric"]
    return {
        "metric": metric,
        **{split: [run["metrics"][split][metric] for run in runs] for split in ("valid", "test")},
        "baselines": {
            name: mean(run["baselines"][name]["test"][metric] for run in runs)
            for name in runs[0]["baselines"]
        },
        "verdicts": [run["against_baselines"]["verdict"] for run in runs],
    }


def _score(values: list[float]) -> str:
    return f"{mean(values):.3f}" + f" ± {pstdev(values):.3f}" * (len(values) > 1)


def table_of(figures: dict) -> str:
    rows = []
    for name, row in (each for each in ROWS.items() if each[0] in figures):
        found, tuned = figures[name], figures.get(f"{name}, tuned")
        best = (min if found["metric"] in ERRORS else max)(
            found["baselines"], key=found["baselines"].get
        )
        if row.tuned and not _is_tuned(row):
            tuned = found  # no other settings did better on validation
        verdicts = ", ".join(
            f"{found['verdicts'].count(x)} {x}" for x in dict.fromkeys(found["verdicts"])
        )
        later = "not measured" * row.tuned
        rows.append(
            (
                name,
                found["metric"],
                _score(found["valid"]),
                _score(found["test"]),
                _score(tuned["test"]) if tuned else later,
                f"{title_of(best)}, {found['baselines'][best]:.3f}",
                verdicts,
            )
        )
    header = (
        "job",
        "metric",
        "validation",
        "test",
        "tuned",
        "the best baseline",
        "verdicts",
    )
    return as_table(header, rows)


def record(key: str, found: dict, work: Path) -> None:
    with FileLock(work / "quality.lock"):
        figures = (json.loads(FIGURES.read_text()) if FIGURES.exists() else {}) | {key: found}
        lines = (
            f"{json.dumps(name)}: {json.dumps(each)}" for name, each in sorted(figures.items())
        )
        FIGURES.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        write_table("quality", table_of(figures))


def thinned(data: Path, work: Path, seed: int) -> tuple[Path, pl.DataFrame]:
    """Take the labels off positive nodes of Tolokers at random, until 5% of all labels are positive."""
    nodes = pl.read_parquet(data / "tolokers" / "nodes.parquet")
    share = nodes["label"].mean()
    kept = (
        np.random.default_rng(seed).random(len(nodes))
        < THINNED_RATE / (1 - THINNED_RATE) * (1 - share) / share
    )
    nodes = nodes.with_columns(
        pl.when((nodes["label"] == 0) | pl.Series(kept)).then(pl.col("label", "split")).name.keep()
    )
    (folder := work / "thinned").mkdir(exist_ok=True)
    nodes.write_parquet(folder / "nodes.parquet")
    shutil.copyfile(data / "tolokers" / "edges.parquet", folder / "edges.parquet")
    return folder, nodes


def calibrated_trees(nodes: pl.DataFrame) -> np.ndarray:
    """Return LightGBM's test probabilities. Validation chooses its size, rounds and calibration."""
    import lightgbm
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.frozen import FrozenEstimator

    train, valid, test = (
        (own["features"].to_numpy(), own["label"].to_numpy())
        for own in (nodes.filter(split=x) for x in ("train", "valid", "test"))
    )
    stop = [lightgbm.early_stopping(50, verbose=False)]
    models = [
        lightgbm.LGBMClassifier(
            n_estimators=1000, learning_rate=0.03, num_leaves=leaves, verbosity=-1
        ).fit(*train, eval_set=[valid], callbacks=stop)
        for leaves in (4, 8, 16, 31)
    ]
    best = min(models, key=lambda each: each.best_score_["valid_0"]["binary_logloss"])
    return CalibratedClassifierCV(FrozenEstimator(best)).fit(*valid).predict_proba(test[0])[:, 1]


def probabilities(data: Path, work: Path, store: Path) -> None:
    found = {"graphmill": [], "LightGBM, calibrated": []}
    for seed in range(5):
        folder, nodes = thinned(data, work, seed)
        resources, out = graphmill.Resources(store=store), work / "thinned.parquet"
        config = graphmill.SageConfig(seed=seed)
        run = graphmill.flows.train_sage(
            folder, config, name=f"thinned-{seed}", resources=resources
        )
        graphmill.load_model(run["model"], store).predict(out, probabilities=True)
        test = nodes["split"].eq_missing("test")
        ours, labels = pl.read_parquet(out).filter(test), nodes["label"].filter(test).to_numpy()
        sides = ours["probability_1"].to_numpy().astype(float), calibrated_trees(nodes)
        for own, chances in zip(found.values(), sides, strict=True):
            own.append(
                [
                    np.square(chances - labels).mean(),
                    chances.mean(),
                    labels.mean(),
                    chances.mean() / labels.mean(),
                ]
            )
    rows = [
        (
            name,
            *(f"{x:.4f}" for x in np.mean(own, axis=0)[:3]),
            "{:.2f} to {:.2f}".format(*np.sort(own, 0)[[0, -1], 3]),
        )
        for name, own in found.items()
    ]
    header = "", "Brier score", "mean probability", "true rate", "their ratio, over the seeds"
    with FileLock(work / "quality.lock"):
        write_table("probabilities", as_table(header, rows))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds the public datasets")
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, "thinned"], default=[*ROWS, "thinned"])
    parser.add_argument(
        "--tuned", action="store_true", help="tune, or for triples use the job files"
    )
    args = parser.parse_args()
    args.work.mkdir(exist_ok=True, parents=True)
    with one_server(store := args.work / f"quality-{args.rows[0]}"):
        for name in args.rows:
            if name == "thinned" and not args.tuned:
                probabilities(args.data, args.work, store)
            elif name in ROWS and (not args.tuned or _is_tuned(ROWS[name])):
                found = figures_of(runs_of(name, args.data, store, args.tuned))
                record(name + ", tuned" * args.tuned, found, args.work)
    shutil.rmtree(store)


if __name__ == "__main__":
    main()
