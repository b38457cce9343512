"""RecTools' SASRec on a table of `user`, `item`, `position` and `split`. Prints one JSON object.

It has the published settings for Amazon Beauty. Validation, or the seconds in its second argument, stop it.
Its best epoch on validation is reported, with the time of reading and training until then, but no scoring.
"""

import json
import sys
import time

import numpy as np
import pandas as pd
import psutil
from pytorch_lightning import Callback, Trainer, seed_everything
from rectools import Columns
from rectools.dataset import Dataset
from rectools.models import SASRecModel

SETTINGS = {
    "n_blocks": 1,
    "n_heads": 1,
    "n_factors": 64,
    "session_max_len": 50,
    "dropout_rate": 0.2,
    "loss": "sampled_softmax",
    "n_negatives": 256,
    "lr": 0.001,
    "batch_size": 128,
}
MOST_EPOCHS, PATIENCE = 200, 5
CALLBACKS: list[Callback] = []
"""RecTools takes a function by its name, so that function finds its callbacks here."""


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


def new_trainer() -> Trainer:
    quiet = "logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"
    return Trainer(
        max_epochs=MOST_EPOCHS,
        accelerator="cpu",
        callbacks=CALLBACKS,
        **dict.fromkeys(quiet, False),
    )


class Scoring(Callback):
    def __init__(self, rows: pd.DataFrame) -> None:
        self.rows, self.epochs, self.scoring_seconds = rows, [], 0.0
        self.model = SASRecModel(**SETTINGS, get_trainer_func=new_trainer)
        CALLBACKS.append(self)

    def on_train_epoch_end(self, trainer: Trainer, module: object) -> None:
        began, split = time.time(), self.rows["split"]
        seconds = began - psutil.Process().create_time() - self.scoring_seconds
        self.model.is_fitted = True
        valid = scores(
            self.model, dataset_of(self.rows[split == "train"]), self.rows[split == "valid"]
        )
        test = scores(
            self.model, dataset_of(self.rows[split != "test"]), self.rows[split == "test"]
        )
        self.epochs.append(
            {"epoch": len(self.epochs) + 1, "seconds": seconds, "valid": valid, "test": test}
        )
        print(json.dumps(self.epochs[-1]), file=sys.stderr, flush=True)
        self.cut_short = seconds > float(sys.argv[2])
        trainer.should_stop = self.cut_short or len(self.epochs) - self.best["epoch"] >= PATIENCE
        module.train()
        self.scoring_seconds += time.time() - began

    @property
    def best(self) -> dict:
        return max(self.epochs, key=lambda each: each["valid"]["ndcg@10"])


def main() -> None:
    seed_everything(0, verbose=False)
    scoring = Scoring(rows := pd.read_parquet(sys.argv[1]))
    scoring.model.fit(dataset_of(rows[rows["split"] == "train"]))
    print(json.dumps(scoring.best | {"cut_short": scoring.cut_short}))


if __name__ == "__main__":
    main()
