"""How a recommender that continues each night compares with one that starts cold on the same data.

Each night's lists are scored on pairs that come after all of that night's data, so no split has a say.
DATA is the folder of public data.
"""

import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
from harness import arguments, one_server
from report import publish

import graphmill

NIGHTS = 6
"""This many nights with `--warm-start` follow the first, as many as do by default between cold ones."""
READING = "columns", "pairs", "ingest", "content"
AFTER_TRAINING = "evaluate", "plots", "register", "promote", "predict", "report"


@dataclass(frozen=True)
class Night:
    pairs: pl.DataFrame
    """Its first two columns are the ends."""
    future: pl.DataFrame
    """These pairs, as `id` and `item`, come next. Each has a `weight`."""


def launches(
    seed: int, first: int = 110, users: int = 900, items: int = 600, daily: int = 130
) -> Iterator[Night]:
    """Yield a shop every third day from the `first`. Its products are launched, and lose their appeal.

    The future is every pair, weighted by its true chance in the next week, so it adds no noise.
    """
    random = np.random.default_rng(seed)
    aisles = random.integers(10, size=items)
    likes = random.dirichlet(np.full(10, 0.08), users)[:, aisles] + 0.02
    launched, quality = random.uniform(-60, 150, items), random.gamma(2, size=items)
    bought, rows = np.zeros((users, items), bool), []

    def chances(day: float) -> np.ndarray:
        age = day - launched
        odds = likes * quality * np.where(age < 0, 0, 0.08 + 0.5 ** (age.clip(0) / 15))
        return odds / odds.sum(axis=1, keepdims=True) * ~bought

    for day in range(first + 3 * NIGHTS + 1):
        if day >= first and (day - first) % 3 == 0:
            pairs = pl.DataFrame(rows, ["user", "item", "time"], orient="row")
            who, what = np.indices(bought.shape).reshape(2, -1)
            weights = sum(chances(day + x) for x in range(7)).ravel()
            yield Night(pairs, pl.DataFrame({"id": who, "item": what, "weight": weights}))
        odds = chances(day).ravel()
        for place in np.unique(random.choice(len(odds), daily, p=odds / odds.sum())):
            bought.flat[place] = True
            rows.append((*divmod(int(place), items), int(1.7e9 + 86400 * (day + random.random()))))


def replayed(log: pl.DataFrame, first: float) -> Iterator[Night]:
    """Yield the `first` share of a real log, and 2% more each night. The next 5% are the future."""
    log = log.sort("time")
    for night in range(NIGHTS + 1):
        end = round(len(log) * (first + 0.02 * night))
        following = log[end : end + len(log) // 20].select(id=pl.nth(0), item=pl.nth(1))
        yield Night(log[:end], following.unique().with_columns(weight=1.0))


def run_night(night: Night, folder: Path, seed: int, warm: bool) -> dict[str, float]:
    """Return the share of the future that the written lists hold, and what training took."""
    folder.mkdir(parents=True, exist_ok=True)
    night.pairs.write_parquet(data := folder / "log.parquet")
    lists = folder.with_suffix(".parquet")
    result = graphmill.flows.train_links(
        data,
        graphmill.LinkConfig(seed=seed),
        resources=graphmill.Resources(store=folder / "store"),
        retrain=graphmill.Retraining(warm_start=warm, predictions=lists, accept_changes=True),
    )
    found = night.future.join(pl.read_parquet(lists), on=["id", "item"])
    trained = [x for x in result["stages"] if x["name"] not in (*READING, *AFTER_TRAINING)]
    return {
        "recall": found["weight"].sum() / night.future["weight"].sum(),
        "seconds": sum(each["seconds"] for each in trained),
    }


def chain(nights: list[Night], work: Path, seed: int, warm: bool) -> list[dict[str, float]]:
    """Return the figures of each night but the first, which is cold in any case."""
    shutil.rmtree(work, ignore_errors=True)
    if warm:
        run_night(nights[0], work / "warm", seed, False)
    found = [
        run_night(night, work / ("warm" if warm else f"cold-{number}"), seed, warm)
        for number, night in enumerate(nights[1:])
    ]
    shutil.rmtree(work)
    return found


def row(name: str, warm: list[list[dict]], cold: list[list[dict]]) -> tuple[str, ...]:
    """Both lists are by seed, and then by night. The gap's error is the standard error over the seeds."""
    recall, seconds = (
        np.array([[[night[key] for night in each] for each in side] for side in (warm, cold)])
        for key in ("recall", "seconds")
    )
    gaps = recall[0].mean(axis=1) / recall[1].mean(axis=1) - 1
    return (
        name,
        f"{recall[0].mean():.4f} / {recall[1].mean():.4f}",
        f"{gaps.mean():+.1%} ± {gaps.std(ddof=1) / len(gaps) ** 0.5:.1%}",
        f"{recall[0, :, -1].mean() / recall[1, :, -1].mean() - 1:+.1%}",
        f"{seconds[0].sum() / seconds[1].sum():.2f}",
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("data", type=Path)
    args = parser.parse_args()
    messages = pl.read_parquet(args.data / "uci-messages" / "edges.parquet")
    logs = {
        "generated launches": (launches, 5),
        "the same shop while young": (partial(launches, first=40), 3),
        "UCI messages": (lambda _: replayed(messages, 0.7), 3),
    }
    work, rows = args.work / "warm-links", []
    with one_server(args.work / "warm-links-server"):
        for name, (nights_of, seeds) in logs.items():
            warm, cold = (
                [chain(list(nights_of(seed)), work, seed, x) for seed in range(seeds)]
                for x in (True, False)
            )
            rows.append(row(name, warm, cold))
    header = (
        "log",
        "Recall@20, warm / cold",
        "gap",
        "on the last night",
        "training time, warm / cold",
    )
    publish("warm-links", header, rows)


if __name__ == "__main__":
    main()
