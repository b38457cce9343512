"""What a data scientist would write for one question: features in DuckDB, and LightGBM.

The folder is named for its cutoff, and holds `export` and `question.json`. Prints one JSON object.
"""

import argparse
import json
import os
from dataclasses import dataclass
from pathlib import Path

import duckdb
import lightgbm
import pandas as pd

EARLIER_CUTOFFS, ALL_DAYS = 20, 99_999
WINDOWS = 7, 30, 90, 365, ALL_DAYS
SETTINGS = {
    "learning_rate": 0.04,
    "num_leaves": 15,
    "min_data_in_leaf": 50,
    "feature_fraction": 0.6,
    "bagging_fraction": 0.8,
    "bagging_freq": 1,
    "tweedie_variance_power": 1.3,
    "seed": 0,
    "verbose": -1,
}
MOST_ROUNDS, PATIENCE = 1000, 40


@dataclass(frozen=True)
class Question:
    events: str
    """A query that gives `id`, `time`, the `numbers` and the `categories`."""
    label: str
    """An aggregate over the events of the `horizon` days from a cutoff on."""
    objective: str
    horizon: int
    active: int
    """Whoever had an event in so many days before a cutoff is asked about."""
    numbers: list[str]
    categories: list[str]


def read_events(folder: Path, question: Question) -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"temp_directory": str(folder / "spilled")})
    db.execute("SET enable_progress_bar = false")
    if threads := os.environ.get("OMP_NUM_THREADS"):
        db.execute(f"SET threads = {threads}")
    for file in (folder / "export").iterdir():
        db.read_parquet(str(file)).create_view(file.stem)
    db.execute(f"CREATE TABLE events AS {question.events}")
    return db


def label_examples(
    db: duckdb.DuckDBPyConnection,
    question: Question,
    now: str,
    earlier: int = EARLIER_CUTOFFS,
    most: int | None = None,
) -> None:
    """Make the table `examples`, for now and for `earlier` cutoffs, of which `most` are sampled."""
    step = max(7, question.horizon // 4)
    ago = [0, *(question.horizon + each * step for each in range(earlier))]
    sample = f"""QUALIFY cutoff = '{now}' OR
        row_number() OVER (ORDER BY cutoff = '{now}', hash(id, cutoff)) <= {most}"""
    db.execute(f"""
        CREATE OR REPLACE TABLE examples AS
        WITH cutoffs AS (SELECT TIMESTAMP '{now}' - to_days(unnest({ago})) AS cutoff),
        active AS (
            SELECT DISTINCT id, cutoff FROM events JOIN cutoffs
            ON time >= cutoff - INTERVAL {question.active} DAY AND time < cutoff),
        chosen AS (FROM active {sample if most else ""})
        SELECT chosen.id, cutoff, CAST({question.label} AS DOUBLE) AS label
        FROM chosen LEFT JOIN events ON chosen.id = events.id
            AND time >= cutoff AND time < cutoff + INTERVAL {question.horizon} DAY
        GROUP BY chosen.id, cutoff""")


def _aggregates(question: Question, days: int) -> list[str]:
    within = f"FILTER (age <= {days})"
    found = {"events": f"count(*) {within}", "visits": f"count(DISTINCT day) {within}"}
    for name in question.numbers:
        found[f"{name}_sum"] = f"ifnull(sum({name}) {within}, 0)"
        found[f"{name}_most"] = f"max({name}) {within}"
    found |= {f"{name}_kinds": f"count(DISTINCT {name}) {within}" for name in question.categories}
    return [f"{sql} AS {name}_{days}" for name, sql in found.items()]


def with_features(db: duckdb.DuckDBPyConnection, question: Question) -> pd.DataFrame:
    windowed = ", ".join(each for days in WINDOWS for each in _aggregates(question, days))
    return db.sql(f"""
        WITH history AS (
            SELECT events.*, cutoff, CAST(time AS DATE) AS day,
                (epoch(cutoff) - epoch(time)) / 86400 AS age
            FROM examples JOIN events ON examples.id = events.id AND time < cutoff),
        sums AS (
            SELECT id, cutoff, min(age) AS recency, max(age) AS tenure, {windowed}
            FROM history GROUP BY id, cutoff),
        visits AS (SELECT DISTINCT id, cutoff, day FROM history),
        waits AS (
            SELECT *, day - lag(day) OVER (PARTITION BY id, cutoff ORDER BY day) AS wait FROM visits),
        pace AS (
            SELECT id, cutoff, avg(wait) AS usual_wait, stddev(wait) AS wait_spread,
                max(wait) AS longest_wait, arg_max(wait, day) AS last_wait
            FROM waits GROUP BY id, cutoff)
        SELECT *, recency / usual_wait AS lateness, visits_{ALL_DAYS} / (tenure + 7) AS frequency
        FROM examples JOIN sums USING (id, cutoff) JOIN pace USING (id, cutoff)
        ORDER BY cutoff, id""").df()


def _parts(rows: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Return the examples whose windows have closed, the latest of those, and the present ones."""
    is_closed = rows["cutoff"] < rows["cutoff"].max()
    closed = rows[is_closed]
    return closed, closed[closed["cutoff"] == closed["cutoff"].max()], rows[~is_closed]


def boosted(rows: pd.DataFrame, question: Question) -> pd.Series:
    """Find the number of rounds on the latest closed window, and then learn from all of them."""
    closed, latest, present = _parts(rows)
    before = closed[
        closed["cutoff"] + pd.Timedelta(days=question.horizon) <= latest["cutoff"].max()
    ]
    inputs = rows.columns.drop(["id", "cutoff", "label"])
    early, held_out, whole = (
        lightgbm.Dataset(each[inputs], each["label"]) for each in (before, latest, closed)
    )
    settings = SETTINGS | {"objective": question.objective}
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    trial = lightgbm.train(settings, early, MOST_ROUNDS, [held_out], callbacks=[stop])
    trees = lightgbm.train(settings, whole, trial.best_iteration)
    return pd.Series(trees.predict(present[inputs]), present["id"])


def naive(rows: pd.DataFrame, question: Question) -> pd.Series:
    """Rank by recency, in the direction that the latest window shows, or repeat that window's amount."""
    _, latest, present = (each.set_index("id") for each in _parts(rows))
    if question.objective != "binary":
        return latest["label"].reindex(present.index).fillna(0)
    return present["recency"] * (1 if latest["recency"].corr(latest["label"]) > 0 else -1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--examples", type=int, help="learn from a sample of this many")
    args = parser.parse_args()
    question = Question(**json.loads((args.folder / "question.json").read_text()))
    db = read_events(args.folder, question)
    label_examples(db, question, args.folder.name, most=args.examples)
    rows = with_features(db, question)
    answers = pd.DataFrame({"by hand": boosted(rows, question), "naive": naive(rows, question)})
    answers.to_parquet(args.folder / "by-hand.parquet")
    print(json.dumps({"examples": len(rows) - len(answers)}))


if __name__ == "__main__":
    main()
