"""Sixty nights of a generated shop: are the realized scores right, and is a change flagged, but only that?

Each night predicts who buys nothing in the next two weeks. Every twentieth night trains, and the others run
`predict --data` and `monitor --data`. In a changed shop, half of the customers trade places on one night.
"""

import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl
from harness import arguments, one_server
from make_log import END, make_log
from report import publish
from sklearn.metrics import roc_auc_score

import graphmill
from graphmill.runtime.progress import holding_notes

NIGHTS, HORIZON, RETRAIN, CHANGE, ROWS = 60, 14, 20, 25, 60_000
FIRST = datetime.fromisoformat(END) - timedelta(NIGHTS)
QUESTION = {
    "entity": "customer_id",
    "outcome": "count(*) = 0",
    "horizon": f"{HORIZON}d",
    "active": "180d",
}


def shop(file: Path, seed: int, is_changed: bool) -> pl.DataFrame:
    make_log(file, ROWS, seed)
    log = pl.read_parquet(file).drop("product_id", "basket_id")
    ids = log["customer_id"].to_numpy()
    others = np.arange(ids.max() + 1)
    others[::2] = np.random.default_rng(seed).permutation(others[::2])
    is_later = (log["time"] >= FIRST + timedelta(CHANGE)).to_numpy() & is_changed
    return log.with_columns(customer_id=np.where(is_later, others[ids], ids))


def true_score(log: pl.DataFrame, written: pl.DataFrame) -> float:
    start = written["time"][0]
    buyers = log.filter(pl.col("time").is_between(start, start + timedelta(HORIZON), "left"))
    return roc_auc_score(
        ~written["id"].is_in(buyers["customer_id"].implode()), written["probability"]
    )


def nights(folder: Path, seed: int, is_changed: bool) -> dict:
    log, written, costs = shop(file := folder / "purchases.parquet", seed, is_changed), [], []
    limits, out = graphmill.Resources(store=folder / "store"), folder / "out" / "out.parquet"
    retrain = graphmill.Retraining(predictions=out, accept_changes=is_changed)
    for night in range(NIGHTS):
        log.filter(pl.col("time") < FIRST + timedelta(night)).write_parquet(file)
        start, given = time.perf_counter(), {"accept_changes": is_changed, "resources": limits}
        with holding_notes():
            if night % RETRAIN == 0:
                read, config = (
                    graphmill.DatabaseOptions(**QUESTION),
                    graphmill.RelationalConfig(model="trees"),
                )
                more = {"retrain": retrain, "gc": graphmill.CleanUp(keep=2), "resources": limits}
                graphmill.flows.train_relational(file, config, read=read, **more)
            else:
                graphmill.load_model("purchases", limits.store).predict(out, data=file, **given)
                found = graphmill.monitor("purchases", file, **given)
        size = sum(each.stat().st_size for each in (folder / "store/ledger/purchases").iterdir())
        costs.append((time.perf_counter() - start, size)), written.append(pl.read_parquet(out))
    shutil.rmtree(folder)
    scored = list(zip(found["realized"], written, strict=False))
    return {
        "scored": len(scored),
        "error": max(abs(x["metrics"]["roc_auc"] - true_score(log, y)) for x, y in scored),
        "degraded": [night for night, (each, _) in enumerate(scored) if each["degraded"]],
        "costs": [np.median(costs[at : at + 9], axis=0) for at in (21, 51)],
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--seeds", type=int, default=20)
    args, rows = parser.parse_args(), []
    os.environ["OMP_NUM_THREADS"] = os.environ["POLARS_MAX_THREADS"] = "1"
    with (
        one_server(args.work / "realized-server"),
        ProcessPoolExecutor(None, get_context("spawn")) as pool,
    ):
        for name, count in {"steady": args.seeds, "changed": max(1, args.seeds // 5)}.items():
            folders = [args.work / f"realized-{seed}" for seed in range(count)]
            runs = list(pool.map(nights, folders, range(count), [name == "changed"] * count))
            firsts = [str(min(each["degraded"])) for each in runs if each["degraded"]]
            early, late = np.mean([each["costs"] for each in runs], axis=0)
            rows.append(
                (
                    f"{count} {name}",
                    sum(each["scored"] for each in runs),
                    f"{max(each['error'] for each in runs):.0e}",
                    f"{len(firsts)}" + f", from night {', '.join(firsts)}" * bool(firsts),
                    f"{early[0]:.2f} / {late[0]:.2f} s",
                    f"{early[1] / 2**20:.1f} / {late[1] / 2**20:.1f} MiB",
                )
            )
    header = "shops", "sets scored", "largest error of ROC AUC", "shops with an alarm"
    publish("realized", (*header, "a night, early / late", "the ledger, early / late"), rows)


if __name__ == "__main__":
    main()
