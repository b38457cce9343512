"""What the GraphSAGE peers share: arguments, data, the training loop and the report.

Each peer runs in its own environment, so this file needs only torch and numpy.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional

HIDDEN, FANOUTS, BATCH_SIZE, DROPOUT = 256, [10, 10, 10], 1000, 0.5
RATE = 0.003

Maker = Callable[[], torch.nn.Module]
Batches = Callable[
    [torch.nn.Module, torch.Tensor, bool], Iterable[tuple[torch.Tensor, torch.Tensor]]
]
"""(model, seed nodes, shuffle) -> (logits, labels) of each batch."""


def arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=1000, help="the most training steps")
    parser.add_argument("--stop-at", type=float, help="a validation accuracy")
    parser.add_argument("--workers", type=int, default=0, help="sampler processes")
    return parser


def load(folder: Path, name: str) -> torch.Tensor:
    return torch.from_numpy(np.load(folder / f"{name}.npy"))


def _steps(model: torch.nn.Module, batches: Batches, nodes: torch.Tensor) -> Iterator[float]:
    """Train without end, and yield the seconds that each step took."""
    optimizer, start = torch.optim.Adam(model.parameters(), lr=RATE), time.perf_counter()
    while True:
        for logits, labels in batches(model.train(), nodes, True):
            optimizer.zero_grad()
            functional.cross_entropy(logits, labels).backward()
            optimizer.step()
            yield time.perf_counter() - start
            model.train()
            start = time.perf_counter()


@torch.no_grad()
def _accuracy(model: torch.nn.Module, batches: Batches, nodes: torch.Tensor) -> float:
    found = batches(model.eval(), nodes, False)
    return sum(int((out.argmax(1) == y).sum()) for out, y in found) / len(nodes)


def _race(make: Maker, batches: Batches, args: argparse.Namespace) -> dict:
    """Train until validation reaches the goal. Only the last validation is timed."""
    train_nodes, valid_nodes = load(args.data, "train_idx"), load(args.data, "valid_idx")
    start = time.perf_counter()
    model = make()
    steps, done, seconds = _steps(model, batches, train_nodes), 0, time.perf_counter() - start
    while done <= args.steps:
        start, accuracy = time.perf_counter(), _accuracy(model, batches, valid_nodes)
        last, gap = time.perf_counter() - start, args.stop_at - accuracy
        print(f"step {done}: {seconds:.0f} s, {accuracy:.4f}", file=sys.stderr)
        if gap <= 0:
            return {"steps": done, "seconds": seconds + last, "accuracy": accuracy}
        more = 5 if gap < 0.01 else 20 if gap < 0.2 else 40
        done, seconds = done + more, seconds + sum(islice(steps, more))
    sys.exit(f"Validation did not reach {args.stop_at} in {args.steps} steps.")


def train(make: Maker, batches: Batches, args: argparse.Namespace) -> None:
    """Print the time of `--steps` steps or, with `--stop-at`, the time until validation gets there."""
    loaded = time.time()
    if args.stop_at is None:
        model, nodes = make(), load(args.data, "train_idx")
        print(json.dumps({"seconds": sum(islice(_steps(model, batches, nodes), args.steps))}))
    else:
        print(json.dumps(_race(make, batches, args) | {"loaded": loaded}))
