"""PyTorch-BigGraph's ComplEx on indexed triples. Only its training passes are timed, by its own log.

It leaves its tables in graphmill's layout, so that one evaluator scores both.
"""

import argparse
import json
import logging
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
from torchbiggraph.config import parse_config
from torchbiggraph.train import train


class Passes(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.seconds: list[float] = []

    def emit(self, record: logging.LogRecord) -> None:
        if found := re.search(r"Processed \d+ edges in ([\d.]+) s", record.getMessage()):
            self.seconds.append(float(found[1]))


def write_input(triples: np.ndarray, sizes: dict, out: Path) -> None:
    (out / "entity_count_all_0.txt").write_text(str(sizes["entities"]))
    (out / "dynamic_rel_count.txt").write_text(str(sizes["relations"]))
    with h5py.File(out / "edges_0_0.h5", "w") as file:
        file.attrs["format_version"] = 1
        for name, column in zip(("lhs", "rel", "rhs"), triples.T, strict=True):
            file[name] = column.astype(np.int64)


def write_tables(model: Path, epochs: int, out: Path) -> None:
    with h5py.File(model / f"embeddings_all_0.v{epochs}.h5") as file:
        np.save(out / "entities.npy", file["embeddings"][:])
    with h5py.File(model / f"model.v{epochs}.h5") as file:
        sides = (file[f"model/relations/0/operator/{side}"] for side in ("lhs", "rhs"))
        rows = np.stack([np.hstack([each["real"][:], each["imag"][:]]) for each in sides], axis=1)
    np.save(out / "relations.npy", rows.reshape(-1, rows.shape[2]))
    np.save(out / "gates.npy", np.ones((1, 1), np.float32))


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("index", type=Path)
    parser.add_argument("out", type=Path)
    for name, default in {
        "epochs": 3,
        "workers": 2,
        "batch-size": 5000,
        "batch-negatives": 0,
        "learning-rate": 0.1,
    }.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    args = parser.parse_args()
    shutil.rmtree(args.out, ignore_errors=True)
    args.out.mkdir()
    sizes = json.loads((args.index / "manifest.json").read_text())["facts"]["summary"]
    write_input(np.load(args.index / "train.npy"), sizes, args.out)
    config = {
        "entity_path": str(args.out),
        "edge_paths": [str(args.out)],
        "checkpoint_path": str(args.out / "model"),
        "entities": {"all": {"num_partitions": 1}},
        "relations": [{"name": "all", "lhs": "all", "rhs": "all", "operator": "complex_diagonal"}],
        "dynamic_relations": True,
        "dimension": 64,
        "global_emb": False,
        "comparator": "dot",
        "loss_fn": "softmax",
        "num_batch_negs": args.batch_negatives,
        "num_uniform_negs": 100 - args.batch_negatives,
        "batch_size": args.batch_size,
        "lr": args.learning_rate,
        "num_epochs": args.epochs,
        "workers": args.workers,
        "eval_fraction": 0,
        "hogwild_delay": 0,
    }
    logger, passes = logging.getLogger("torchbiggraph"), Passes()
    logger.setLevel(logging.INFO)
    logger.addHandler(passes)
    train(parse_config(config))
    write_tables(args.out / "model", args.epochs, args.out)
    print(json.dumps({"epoch_seconds": passes.seconds}))


if __name__ == "__main__":
    main()
