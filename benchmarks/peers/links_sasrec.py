"""RecTools' SASRec on a table of `user`, `item`, `position` and `split`. Prints one JSON object.

Its settings are those that learned Amazon Beauty soonest on a CPU. Validation stops it.
Its best epoch on validation is reported, with the time of reading and training until then, but no scoring.
"""

import json
import sys
import time
from typing import ClassVar

import numpy as np
import pandas as pd
import psutil
from pytorch_lightning import Callback, LightningModule, Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

SETTINGS = {
    "n_blocks": 1,
    "n_heads": 1,
    "n_factors": 64,
    "session_max_len": 10,
    "dropout_rate": 0.2,
    "loss": "softmax",
    "lr": 0.005,
    "batch_size": 128,
}
MOST_EPOCHS, PATIENCE = 200, 3


def dataset_of(rows: pd.DataFrame) -> Dataset:
    moments = pd.to_datetime(rows["position"], unit="s")
    columns = rows["user"], rows["item"], 1.0, moments
    return Dataset.construct(pd.DataFrame(dict(zip(Columns.Interactions, columns, strict=True))))


def scores(model: SASRecModel, seen: Dataset, held: pd.DataFrame) -> dict[str, float]:
    lists = model.recommend(held["user"], seen, 10, True, on_unsupported_targets="ignore")
    ranks = held.merge(lists, left_on=["user", "item"], right_on=Columns.UserItem)[Columns.Rank]
    return {
        "recall@10": len(ranks) / len(held),
        "ndcg@10": (1 / np.log2(1 + ranks)).sum() / len(held),
    }


class Run:
    """RecTools copies its trainer with the callbacks, so what they record is kept on this class."""

    rows: pd.DataFrame
    model: SASRecModel
    epochs: ClassVar[list[dict]] = []
    scoring_seconds = 0.0


def best_epoch() -> dict:
    return max(Run.epochs, key=lambda each: each["valid"]["ndcg@10"])


class Scoring(Callback):
    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        began, rows, split = time.time(), Run.rows, Run.rows["split"]
        seconds = began - psutil.Process().create_time() - Run.scoring_seconds
        Run.model.is_fitted = True
        valid = scores(Run.model, dataset_of(rows[split == "train"]), rows[split == "valid"])
        test = scores(Run.model, dataset_of(rows[split != "test"]), rows[split == "test"])
        count = len(Run.epochs) + 1
        Run.epochs.append({"epoch": count, "seconds": seconds, "valid": valid, "test": test})
        print(json.dumps(Run.epochs[-1]), file=sys.stderr, flush=True)
        trainer.should_stop = count - best_epoch()["epoch"] >= PATIENCE
        module.train()
        Run.scoring_seconds += time.time() - began


def new_trainer() -> Trainer:
    names = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"
    quiet = dict.fromkeys(names, False)
    return Trainer(max_epochs=MOST_EPOCHS, accelerator="cpu", callbacks=[Scoring()], **quiet)


def main() -> None:
    seed_everything(0, verbose=False)
    Run.rows = rows = pd.read_parquet(sys.argv[1])
    Run.model = SASRecModel(**SETTINGS, get_trainer_func=new_trainer)
    Run.model.fit(dataset_of(rows[rows["split"] == "train"]))
    print(json.dumps(best_epoch()))


if __name__ == "__main__":
    main()
