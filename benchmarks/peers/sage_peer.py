"""What the GraphSAGE peers share: arguments, data, the training loop and the report.

Each peer runs in its own environment, so this file needs only torch and numpy.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

HIDDEN, FANOUTS, BATCH_SIZE, DROPOUT = 256, [10, 10, 10], 1000, 0.5

Batches = Callable[[torch.Tensor, bool], Iterable[tuple[torch.Tensor, torch.Tensor]]]
"""(seed nodes, shuffle) -> (logits, labels) of each batch."""


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--lr", type=float, default=0.003)
    parser.add_argument("--workers", type=int, default=0, help="sampler processes")
    return parser


def load(folder: Path, name: str) -> torch.Tensor:
    return torch.from_numpy(np.load(folder / f"{name}.npy"))


def train(model: torch.nn.Module, batches: Batches, args: argparse.Namespace) -> None:
    """Train, validate after each epoch, and print the report. Validation is not in an epoch's time."""
    optimizer = torch.optim.Adam(model.parameters(), lr=args.lr)
    train_nodes, valid_nodes = load(args.data, "train_idx"), load(args.data, "valid_idx")
    seconds, accuracy = [], []
    for epoch in range(args.epochs):
        start = time.perf_counter()
        model.train()
        for logits, labels in batches(train_nodes, True):
            optimizer.zero_grad()
            functional.cross_entropy(logits, labels).backward()
            optimizer.step()
        seconds.append(time.perf_counter() - start)
        model.eval()
        with torch.no_grad():
            right = sum(int((out.argmax(1) == y).sum()) for out, y in batches(valid_nodes, False))
        accuracy.append(right / len(valid_nodes))
        print(f"epoch {epoch + 1}: {seconds[-1]:.1f} s, {accuracy[-1]:.4f}", file=sys.stderr)
    print(json.dumps({"epoch_seconds": seconds, "valid_by_epoch": accuracy}))
