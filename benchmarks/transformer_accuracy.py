"""Test scores on public graphs, with their edges and without, and for each kind of attention."""

import shutil
from dataclasses import replace
from pathlib import Path
from statistics import mean, pstdev

import polars as pl
from harness import EXAMPLES, Results, arguments, one_server, print_table

import graphmill
from graphmill.cli.job_file import read_job_file

DATASETS = ("cora", "citeseer", "pubmed", "amazon-photo", "minesweeper")
KIND_EPOCHS = 30
KINDS = {
    "sparse": {},
    "hybrid": {"attention": "hybrid"},
    "flash": {"attention": "flash"},
    "full": {"attention": "full"},
}


def train(data: Path, store: Path, **changes: object) -> dict:
    """With the example job file of the data's name, or else with default settings."""
    example = EXAMPLES / f"{data.name}.toml"
    config = (
        read_job_file(example).arguments["config"]
        if example.exists()
        else graphmill.TransformerConfig()
    )
    return graphmill.flows.train_transformer(
        data, replace(config, **changes), blend=False, resources=graphmill.Resources(store=store)
    )


def without_edges(data: Path, work: Path) -> Path:
    (folder := work / "no-edges" / data.name).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(data / "nodes.parquet", folder / "nodes.parquet")
    pl.read_parquet(data / "edges.parquet").clear().write_parquet(folder / "edges.parquet")
    return folder


def score(runs: list[dict], split: str, metric: str | None = None) -> str:
    values = [100 * run["metrics"][split][metric or run["settings"]["metric"]] for run in runs]
    return f"{mean(values):.1f}" + f" ± {pstdev(values):.1f}" * (len(values) > 1)


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="a folder that holds the public datasets' tables")
    parser.add_argument("--datasets", nargs="*", choices=DATASETS, default=DATASETS[3:])
    parser.add_argument("--models", nargs="+", default=("graphormer", "gt"))
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument(
        "--kinds", choices=DATASETS, help="also compare the kinds of attention on this one"
    )
    args = parser.parse_args()
    store = args.work / "transformer-accuracy-store"
    results = Results(args.work / "transformer-accuracy.json")
    rows = []
    with one_server(store):
        for name in args.datasets:
            for model in args.models:
                runs = [
                    train(args.data / name, store, model=model, seed=seed)
                    for seed in range(args.seeds)
                ]
                blind = [train(without_edges(args.data / name, args.work), store, model=model)]
                results[f"{name}, {model}"] = {"edges": runs, "no edges": blind}
                rows.append(
                    (name, model, score(runs, "valid"), score(runs, "test"), score(blind, "test"))
                )
        print_table(("dataset", "model", "validation", "test", "test without edges"), rows)
        rows = []
        for kind, changes in KINDS.items() if args.kinds else ():
            results[kind] = run = train(
                args.data / args.kinds, store, epochs=KIND_EPOCHS, **changes
            )
            figures = (
                f"{mean(run['epoch_seconds'][1:]):.3f}",
                run["dense_steps"],
            )
            rows.append((kind, *figures, score([run], "test")))
        print_table(("attention", "seconds a step", "dense steps", "test"), rows)


if __name__ == "__main__":
    main()
