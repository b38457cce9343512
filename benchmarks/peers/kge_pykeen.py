"""PyKEEN's ComplEx with inverse triples, softmax over all entities, and N3. Training is timed."""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from pykeen.evaluation import RankBasedEvaluator
from pykeen.models import ComplEx
from pykeen.training import LCWATrainingLoop
from pykeen.triples import CoreTriplesFactory


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("index", type=Path)
    parser.add_argument("--epochs", type=int, default=32)
    parser.add_argument("--every", type=int, default=4, help="epochs between validations")
    parser.add_argument("--width", type=int, default=256)
    parser.add_argument("--batch-size", type=int, default=512)
    parser.add_argument("--optimizer", default="Adagrad")
    parser.add_argument("--learning-rate", type=float, default=0.2)
    parser.add_argument("--n3", type=float, default=0.005)
    args = parser.parse_args()
    sizes = json.loads((args.index / "manifest.json").read_text())["facts"]["summary"]
    splits = {
        name: torch.from_numpy(np.load(args.index / f"{name}.npy")).long()
        for name in ("train", "valid", "test")
    }
    factory = CoreTriplesFactory.create(
        splits["train"], sizes["entities"], sizes["relations"], create_inverse_triples=True
    )
    model = ComplEx(
        triples_factory=factory,
        embedding_dim=args.width // 2,
        loss="crossentropy",
        random_seed=0,
        entity_initializer=lambda tensor: torch.nn.init.normal_(tensor, std=1e-3),
        relation_initializer=lambda tensor: torch.nn.init.normal_(tensor, std=1e-3),
        regularizer="powersum",
        regularizer_kwargs={"weight": args.n3, "p": 3.0, "normalize": False},
    )
    optimizer = getattr(torch.optim, args.optimizer)(model.parameters(), args.learning_rate)
    loop = LCWATrainingLoop(
        model=model,
        triples_factory=factory,
        optimizer=optimizer,
        automatic_memory_optimization=False,
    )

    def mrr(split: str) -> float:
        known = list(splits.values())
        found = RankBasedEvaluator().evaluate(
            model, splits[split], 512, use_tqdm=False, additional_filter_triples=known
        )
        return found.get_metric("both.realistic.inverse_harmonic_mean_rank")

    curve, seconds = [], 0.0
    for epoch in range(args.every, args.epochs + 1, args.every):
        start = time.perf_counter()
        loop.train(
            factory,
            epoch,
            args.batch_size,
            continue_training=bool(curve),
            use_tqdm=False,
            pin_memory=False,
        )
        seconds += time.perf_counter() - start
        curve.append(
            {"epoch": epoch, "seconds": seconds, "valid": mrr("valid"), "test": mrr("test")}
        )
    print(
        json.dumps(
            max(curve, key=lambda each: each["valid"])
            | {"valid_curve": [each["valid"] for each in curve]}
        )
    )


if __name__ == "__main__":
    main()
