"""`train relational` against a script made by hand and Featuretools, scored on what came after the export."""

import json
import math
import shutil
import sys
import time
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from statistics import mean

import numpy as np
import pandas as pd
from database_tasks import SPEND, Task, real_tasks, write_exports
from harness import GRAPHMILL, PEERS, arguments, pip_python, same_threads
from make_log import END, FUTURE_DAYS, make_log
from measure import measure
from peers.relational_by_hand import Question, boosted, label_examples, read_events
from relational import CHURN
from report import gibibytes, publish
from sklearn.metrics import roc_auc_score

SIDES = "naive", "by hand", "Featuretools", "graphmill"
IMPORTS = "import torch; from prefect import flow, task; print('{}')"
FEATURETOOLS_EXAMPLES, MOST_STRIDE = 40_000, 4


def scores(task: Task, folder: Path, answers: pd.Series) -> dict[str, float]:
    truth = pd.read_parquet(folder / "truth.parquet").set_index("id")["label"]
    answers = answers.loc[truth.index].astype(float)
    if task.by_hand.objective == "binary":
        error = 1 - roc_auc_score(truth, answers)
    else:
        error = math.sqrt(np.square(answers.to_numpy() - truth.to_numpy()).mean())
    return {"error": error, "total": answers.sum() / truth.sum() - 1}


def _graphmill(folder: Path, *words: object) -> dict:
    return measure([*GRAPHMILL, *words, "--store", folder / "store", "--json"], **same_threads())


def _train(task: Task, folder: Path, *flags: object) -> dict:
    shutil.rmtree(folder / "store", ignore_errors=True)
    words = "train", "relational", folder / "export", *task.flags, "--name", "model"
    return _graphmill(folder, *words, *flags)


def _answers(task: Task, folder: Path) -> pd.Series:
    """Read graphmill's answers, and remove them with its store."""
    answers = pd.read_parquet(path := folder / "answers.parquet").set_index("id")
    path.unlink()
    shutil.rmtree(folder / "store")
    return answers["probability" if task.by_hand.objective == "binary" else "prediction"]


def _by_hand(folder: Path, *flags: object) -> tuple[dict, pd.DataFrame]:
    command = sys.executable, PEERS / "relational_by_hand.py", folder, *flags
    return measure(command, **same_threads()), pd.read_parquet(folder / "by-hand.parquet")


def _compile_kernels(work: Path) -> None:
    shop, folder = Path(__file__).parents[1] / "data" / "shop", work / "real" / "compiling"
    _graphmill(folder, "train", "relational", shop, "--entity", "customers", *CHURN)
    shutil.rmtree(folder)


def three_sides(task: Task, folder: Path) -> dict[str, dict]:
    script, answers = _by_hand(folder)
    found = {side: scores(task, folder, answers[side]) for side in answers}
    found["by hand"]["seconds"] = script["outside"]["seconds"]
    files = "--ids", folder / "ids.parquet", "--out", folder / "answers.parquet"
    commands = _train(task, folder), _graphmill(folder, "predict", "model", *files)
    seconds = sum(each["outside"]["seconds"] for each in commands)
    found["graphmill"] = scores(task, folder, _answers(task, folder)) | {"seconds": seconds}
    return found


def _affordable(examples: pd.DataFrame) -> pd.DataFrame:
    """Thin out the training cutoffs, whose windows overlap, and only then the entities."""
    now, *earlier = sorted(examples["cutoff"].unique(), reverse=True)
    present, closed = examples[examples["cutoff"] == now], examples[examples["cutoff"] < now]
    stride = min(MOST_STRIDE, math.ceil(len(closed) / FEATURETOOLS_EXAMPLES))
    closed = closed[closed["cutoff"].isin(earlier[::stride])]
    share = min(1, FEATURETOOLS_EXAMPLES / len(closed))
    ids = closed["id"].drop_duplicates().sample(frac=share, random_state=0)
    return pd.concat([closed[closed["id"].isin(ids)], present], ignore_index=True)


def synthesized(python: Path, task: Task, folder: Path) -> dict[str, dict]:
    start, question = time.perf_counter(), task.by_hand
    with read_events(folder, question) as db:
        label_examples(db, question, folder.name)
        examples = _affordable(db.sql("FROM examples ORDER BY cutoff, id").df())
        db.table("events").write_parquet(str(folder / "events.parquet"))
    examples[["id", "cutoff"]].to_parquet(folder / "examples.parquet")
    flags = (
        "--windows",
        question.horizon,
        4 * question.horizon,
        "--categories",
        *question.categories,
    )
    measure([python, PEERS / "relational_featuretools.py", folder, "--rhythm", *flags])
    columns = pd.DataFrame(np.load(folder / "features.npy")).add_prefix("feature_")
    answers = boosted(examples.join(columns), question)
    spent = {"seconds": time.perf_counter() - start, "examples": len(examples) - len(answers)}
    return {"Featuretools": scores(task, folder, answers) | spent}


def _kept(work: Path) -> dict:
    """The figures so far, by task and side, with an entry for each cutoff."""
    path = work / "real-databases.json"
    return json.loads(path.read_text()) if path.exists() else {}


def _mean(sides: dict, side: str, figure: str) -> float:
    return mean(each[figure] for each in sides[side])


def _publish(kept: dict, tasks: dict[str, Task]) -> None:
    errors, costs, ratios = [], [], []
    for name in (each for each in tasks if "graphmill" in kept.get(each, ())):
        sides, is_binary = kept[name], tasks[name].by_hand.objective == "binary"

        def cell(side: str, figure: str, form: str, sides: dict = sides) -> str:
            return format(_mean(sides, side, figure), form) if side in sides else "not measured"

        best = min(_mean(sides, side, "error") for side in ("naive", "by hand"))
        ratios.append(_mean(sides, "graphmill", "error") / best)
        errors.append((
            name, "1 - AUC" if is_binary else "RMSE",
            *(cell(side, "error", "#.4g").rstrip(".") for side in SIDES),
            f"**{ratios[-1]:.3f}**",
        ))  # fmt: skip
        costs.append((
            name,
            *(", ".join(f"{x['total']:+.0%}" for x in sides[side]) for side in ("by hand", "graphmill")),
            *(cell(x, "seconds", ".1f") for x in ("Featuretools", "by hand", "imports", "graphmill")),
        ))  # fmt: skip
    if ratios:
        header = "task", "error", "naive rule", "by hand", "Featuretools", "graphmill", "ratio"
        publish("real-errors", header, [*errors, ("mean", *[""] * 5, f"**{mean(ratios):.3f}**")])
        totals = "totals: by hand", "totals: graphmill"
        seconds = (f"seconds: {x}" for x in ("Featuretools", "by hand", "imports", "graphmill"))
        publish("real-costs", ("task", *totals, *seconds), costs)


def _on_real_tasks(args: Namespace, run: Callable[[Task, Path], dict], **common: list) -> None:
    tasks = real_tasks(args.data.resolve(), args.journey)
    for name in args.tasks:
        folders = write_exports(tasks[name], args.work / "real" / name)
        found, kept = [run(tasks[name], folder) for folder in folders], _kept(args.work)
        sides = {side: [each[side] for each in found] for side in found[0]}
        kept[name] = kept.get(name, {}) | sides | common
        (args.work / "real-databases.json").write_text(json.dumps(kept, indent=1))
        print(f"finished: {name}", file=sys.stderr, flush=True)
    _publish(_kept(args.work), tasks)


def real(args: Namespace) -> None:
    _compile_kernels(args.work)
    runs = (measure([sys.executable, "-c", IMPORTS], **same_threads()) for _ in range(2))
    seconds = min(each["outside"]["seconds"] for each in runs)
    _on_real_tasks(args, three_sides, imports=[{"seconds": seconds}])


def featuretools(args: Namespace) -> None:
    python = pip_python(args.work, "featuretools")
    _on_real_tasks(args, lambda task, folder: synthesized(python, task, folder))


def large(args: Namespace) -> None:
    make_log(log := args.work / "real" / "log.parquet", args.rows)
    events = "SELECT customer_id AS id, * EXCLUDE customer_id FROM purchases"
    task = Task(
        {"purchases": f"FROM '{log}'"},
        {"purchases": "time"},
        "customer_id",
        "purchases",
        "sum(amount)",
        Question(
            events, SPEND, "tweedie", FUTURE_DAYS, 180, ["amount"], ["product_id", "basket_id"]
        ),
        (END,),
    )
    (folder,) = write_exports(task, args.work / "real" / "log")
    _compile_kernels(args.work)
    ours = _train(task, folder, "--predictions", folder / "answers.parquet")
    theirs, answers = _by_hand(folder, "--examples", ours["refit"]["examples"])
    sides = {
        "by hand": (theirs["examples"], theirs["outside"], answers["by hand"]),
        "graphmill": (ours["refit"]["examples"], ours["outside"], _answers(task, folder)),
    }
    rows = []
    for side, (examples, cost, own) in sides.items():
        found = scores(task, folder, own)
        rows.append((
            side, f"{ours['dataset']['tables']['purchases']:,}", f"{examples:,}", f"{len(own):,}",
            f"{found['error']:.2f}", f"{found['total']:+.1%}", gibibytes(cost["peak_bytes"]),
            f"{cost['seconds']:.1f} s", f"**{theirs['outside']['seconds'] / cost['seconds']:.1f}**",
        ))  # fmt: skip
    header = "", "rows", "examples", "customers answered", "RMSE", "total", "peak memory"
    publish("large-log", (*header, "whole job", "times as fast"), rows)


def main() -> None:
    parts, names = (real, featuretools, large), list(real_tasks(Path(), None))
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path, help="holds online-retail, cdnow, stackexchange-travel")
    parser.add_argument("--journey", type=Path, help="holds Complete Journey's Parquet files")
    parser.add_argument("--only", choices=[part.__name__ for part in parts])
    parser.add_argument("--tasks", nargs="+", choices=names, default=names)
    parser.add_argument("--rows", type=int, default=10**7, help="of the generated log")
    args = parser.parse_args()
    if args.only != "large" and "journey-spend" in args.tasks and not args.journey:
        parser.error("journey-spend needs --journey")
    for part in parts:
        if args.only in (None, part.__name__):
            part(args)


if __name__ == "__main__":
    main()
