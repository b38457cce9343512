"""Generate a year of users' choices among items, in time order, as Parquet parts.

Items lie on a ring of topics, and their appeal has a long tail. Each user has two favorite places on the
ring, and chooses near them, apart from one choice in ten that goes by appeal alone.
"""

import argparse
from pathlib import Path

import numpy as np
import polars as pl

PART_ROWS, TOPIC_ITEMS, YEAR = 5_000_000, 500, 365 * 86_400


def make_pairs(folder: Path, pairs: int, users: int, items: int, seed: int = 0) -> None:
    random = np.random.default_rng(seed)
    folder.mkdir(parents=True, exist_ok=True)
    appeal = np.cumsum(0.15 + random.pareto(1.5, items))
    appeal /= appeal[-1]
    activity = np.cumsum(random.lognormal(0, 0.8, users))
    places, names = random.random((users, 2)), random.permutation(items).astype(np.int32)
    everyone = random.permutation(users)
    for part, first in enumerate(range(0, pairs, PART_ROWS)):
        count = min(PART_ROWS, pairs - first)
        who = np.searchsorted(activity, np.sort(random.random(count)) * activity[-1])
        sure = everyone[first * users // pairs : (first + count) * users // pairs]
        who = random.permutation(who)
        who[: len(sure)] = sure  # so that every user has a pair
        who = random.permutation(who)
        near = places[who, random.integers(2, size=count)] + random.laplace(
            0, TOPIC_ITEMS / items / 2, count
        )
        what = np.searchsorted(
            appeal, np.where(random.random(count) < 0.1, random.random(count), near % 1)
        )
        seconds = 1_704_067_200 + (first + np.arange(count)) * YEAR // pairs
        frame = pl.DataFrame({"user": who.astype(np.int32), "item": names[what], "time": seconds})
        frame.with_columns(pl.from_epoch("time")).write_parquet(folder / f"part-{part:03}.parquet")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, default in (("pairs", 10**8), ("users", 10**7), ("items", 10**6)):
        parser.add_argument(f"--{name}", type=int, default=default)
    make_pairs(**vars(parser.parse_args()))
