"""The dense-Adam recipe in plain torch: ComplEx, one negative, binary cross-entropy, very large batches.

Each step updates every row. Heads, relations and both tails are gathered once each.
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
            ids = torch.cat([source, answer, torch.randint(len(entities), (len(batch),))])
            sources, answers, negatives = entities.index_select(0, ids).chunk(3)
            queries = query(sources, relations.index_select(0, kind), sign)
            loss = softplus(-(queries * answers).sum(1)) + softplus((queries * negatives).sum(1))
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
