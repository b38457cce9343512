"""getML's FastProp, on the files that relational_featuretools.py reads. Prints one JSON object.

feature_speed.py runs this with a network and a home folder of its own.
"""

import argparse
import json
import os
import time
from pathlib import Path

import getml
import numpy as np
import pandas as pd

AGGREGATIONS = ["COUNT", "SUM", "AVG", "MIN", "MAX", "STDDEV", "COUNT DISTINCT"]


def features(folder: Path, windows: list[int], categories: list[str]) -> float:
    events, examples = (pd.read_parquet(folder / f"{x}.parquet") for x in ("events", "examples"))
    examples["target"] = np.random.default_rng(0).random(len(examples))  # every feature is kept
    numbers = list(events.columns.drop(["id", "time", *categories]))
    roles = {"join_key": ["id"], "time_stamp": ["cutoff"], "target": ["target"]}
    population = getml.DataFrame.from_pandas(examples, "examples", roles)
    roles = {"join_key": ["id"], "time_stamp": ["time"]}
    roles |= {"numerical": numbers, "categorical": categories}
    peripheral = {"events": getml.DataFrame.from_pandas(events, "events", roles)}
    model = getml.data.DataModel(population.to_placeholder())
    for days in (*windows, None):
        model.add(rows := peripheral["events"].to_placeholder())
        memory = days and getml.data.time.days(days)
        model.population.join(rows, on="id", time_stamps=("cutoff", "time"), memory=memory)
    learner = getml.feature_learning.FastProp(
        aggregation=AGGREGATIONS,
        loss_function="SquareLoss",
        num_features=1000,
        num_threads=int(os.environ["OMP_NUM_THREADS"]),
    )
    pipeline = getml.Pipeline(data_model=model, feature_learners=[learner])
    pipeline.fit(population[:500], peripheral, check=False)
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        values = pipeline.transform(population, peripheral)
        seconds.append(time.perf_counter() - start)
    np.save(folder / "features.npy", values)
    return min(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--windows", type=int, nargs="+", help="in days, beside all of the past")
    parser.add_argument("--categories", nargs="*", default=[])
    args = parser.parse_args()
    getml.engine.launch(
        allow_push_notifications=False,
        allow_remote_ips=False,
        launch_browser=False,
        home_directory=str(args.folder / "home"),
        quiet=True,
    )
    try:
        getml.set_project("features")
        seconds = features(args.folder, args.windows, args.categories)
    finally:
        getml.engine.shutdown()
    print("\n" + json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main()
