"""The dense-Adam recipe in plain torch: ComplEx, one negative, binary cross-entropy, very large batches.

Each step updates every row. The recipe scores a negative as a triple of its own; --share-queries goes
beyond it, and reuses the positive's head and relation.
"""

import argparse
import json
import time
from pathlib import Path

import numpy as np
import torch
from torch.nn.functional import softplus


def query(source: torch.Tensor, relation: torch.Tensor, sign: int) -> torch.Tensor:
    (a, b), (c, d) = source.chunk(2, 1), relation.chunk(2, 1)
    d = d if sign > 0 else -d
    return torch.cat([a * c - b * d, a * d + b * c], 1)


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("index", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=1_000_000)
    parser.add_argument("--share-queries", action="store_true")
    args = parser.parse_args()
    sizes = json.loads((args.index / "manifest.json").read_text())["facts"]["summary"]
    triples = torch.from_numpy(np.load(args.index / "train.npy")).long()
    torch.manual_seed(0)
    entities, relations = (
        (0.1 * torch.randn(sizes[name], 64)).requires_grad_() for name in ("entities", "relations")
    )
    optimizer, seconds = torch.optim.Adam([entities, relations], 0.1, fused=True), []
    for _ in range(args.epochs):
        start = time.perf_counter()
        for step, batch in enumerate(triples[torch.randperm(len(triples))].split(args.batch_size)):
            sign = 1 - 2 * (step % 2)  # tails are corrupted in one batch, and heads in the next
            source, kind, answer = batch.T if sign > 0 else batch.flip(1).T
            drawn = torch.randint(len(entities), (len(batch),))
            if args.share_queries:
                sources, targets = entities.index_select(
                    0, torch.cat([source, answer, drawn])
                ).split([len(batch), 2 * len(batch)])
                queries = query(sources, relations.index_select(0, kind), sign)
            else:
                sources, targets = entities.index_select(
                    0, torch.cat([source, source, answer, drawn])
                ).chunk(2)
                queries = query(sources, relations.index_select(0, kind.repeat(2)), sign).view(
                    2, -1, 64
                )
            right, wrong = (queries * targets.view(2, -1, 64)).sum(2)
            loss = softplus(-right) + softplus(wrong)
            optimizer.zero_grad()
            loss.mean().backward()
            optimizer.step()
        seconds.append(time.perf_counter() - start)
    args.out.mkdir(exist_ok=True)
    rows = relations.detach().numpy()
    np.save(args.out / "entities.npy", entities.detach().numpy())
    np.save(
        args.out / "relations.npy", np.hstack([rows, rows[:, :32], -rows[:, 32:]]).reshape(-1, 64)
    )
    np.save(args.out / "gates.npy", np.ones((1, 1), np.float32))
    print(json.dumps({"epoch_seconds": seconds}))


if __name__ == "__main__":
    main()
