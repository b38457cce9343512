"""Featuretools' deep feature synthesis, at each example's cutoff. Prints one JSON object.

The folder holds events.parquet (`id`, `time` and more) and examples.parquet (`id`, `cutoff`).
It gets features.npy, in the examples' order.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import featuretools
import numpy as np
import pandas as pd

# pandas computes these for all entities at once. The others call Python for each example.
QUICK = ["count", "sum", "mean", "min", "max", "std", "num_unique"]
RHYTHM = ["time_since_last", "time_since_first", "avg_time_between"]


def entity_set(events: pd.DataFrame, categories: list[str], visits: bool) -> featuretools.EntitySet:
    kinds = dict.fromkeys(events.columns.drop(["id", "time"]), "Double")
    kinds |= dict.fromkeys(categories, "Categorical")
    tables = featuretools.EntitySet()
    tables.add_dataframe(pd.DataFrame({"id": events["id"].unique()}), "entities", index="id")
    children = {"events": (events, kinds)}
    if visits:
        days = events.groupby(["id", events["time"].dt.floor("D").rename("day")])["time"].min()
        children["visits"] = days.reset_index().drop(columns="day"), {}
    for name, (frame, types) in children.items():
        tables.add_dataframe(
            frame, name, index="row", make_index=True, time_index="time", logical_types=types
        )
        tables.add_relationship("entities", "id", name, "id")
    return tables


def synthesize(
    tables: featuretools.EntitySet, examples: pd.DataFrame, days: int | None, rhythm: bool
) -> np.ndarray:
    options = {
        "time_since_last": {"include_dataframes": ["entities", "events"]},
        ("time_since_first", "avg_time_between"): {"include_dataframes": ["entities", "visits"]},
    }
    matrix, _ = featuretools.dfs(
        entityset=tables,
        target_dataframe_name="entities",
        cutoff_time=examples.rename(columns={"cutoff": "time"}),
        include_cutoff_time=False,
        training_window=f"{days} days" if days else None,
        agg_primitives=QUICK + RHYTHM * rhythm,
        primitive_options=options if rhythm else None,
        trans_primitives=[],
    )
    return matrix.astype(float).to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--windows", type=int, nargs="+", help="in days, beside all of the past")
    parser.add_argument("--categories", nargs="*", default=[])
    parser.add_argument("--rhythm", action="store_true", help="add the days with events")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    events, examples = (
        pd.read_parquet(args.folder / f"{x}.parquet") for x in ("events", "examples")
    )
    tables = entity_set(events, args.categories, args.rhythm)
    start = time.perf_counter()
    parts = [synthesize(tables, examples, x, args.rhythm and not x) for x in (*args.windows, None)]
    seconds = time.perf_counter() - start
    np.save(args.folder / "features.npy", np.hstack(parts))
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
