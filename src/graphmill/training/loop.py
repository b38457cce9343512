"""The epoch loop: early stopping on validation, checkpoints and resuming."""

import math
import time
from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path

from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar, note
from graphmill.training.adam import Tensors
from graphmill.training.checkpoint import restore_checkpoint, save_checkpoint

CHECKPOINT_SECONDS = 2.0
"""Epochs shorter than this share a checkpoint."""


@dataclass
class Epoch:
    loss: float
    valid_score: float | None
    """Higher is better. None without validation data."""
    valid_loss: float | None
    valid_seconds: float = 0.0
    counts: dict[str, int] = field(default_factory=dict)
    seconds: float = 0.0
    """All the time since the last epoch, apart from `valid_seconds`."""


def best_epoch(epochs: list[Epoch]) -> int:
    """The best score, then the lowest validation loss; the last epoch, without validation data."""

    def merit(index: int) -> tuple[float, float, int]:
        return epochs[index].valid_score or 0, -(epochs[index].valid_loss or 0), index

    return max(range(len(epochs)), key=merit)


def fit(
    run_epochs: Callable[[int, Bar], Generator[Epoch]],
    parameters: Tensors,
    optimizer_state: Tensors,
    limit: int,
    patience: int,
    work: Path,
) -> tuple[Tensors, list[Epoch]]:
    """Train until `limit` epochs, or `patience` without a better one. Returns the best weights.

    `run_epochs(first, bar)` trains `parameters` in place and yields after each epoch from `first`.
    """
    best = {name: value.clone() for name, value in parameters.items()}
    groups = {"current": parameters, "best": best, "optimizer": optimizer_state}
    state = {
        f"{group}.{name}": value for group, each in groups.items() for name, value in each.items()
    }
    path = work / "checkpoint.safetensors"
    epochs = [Epoch(**record) for record in restore_checkpoint(path, state) or []]
    if epochs:
        note(f"Resuming after epoch {len(epochs)}.")

    def finished() -> bool:
        stalled = patience and epochs and len(epochs) - 1 - best_epoch(epochs) >= patience
        return len(epochs) >= limit or bool(stalled)

    with Bar("train", limit) as bar, closing(run_epochs(len(epochs), bar)) as running:
        bar.advance(len(epochs))
        saved = clock = time.perf_counter()
        while not finished():
            epoch = next(running)
            if not math.isfinite(epoch.loss + (epoch.valid_loss or 0)):
                raise InputError(
                    f"Training diverged in epoch {len(epochs) + 1}: the loss is not finite. "
                    "Lower --learning-rate, or scale the features down."
                )
            now = time.perf_counter()
            epoch.seconds, clock = now - clock - epoch.valid_seconds, now
            epochs.append(epoch)
            if best_epoch(epochs) == len(epochs) - 1:
                for name, value in parameters.items():
                    best[name].copy_(value)
            if clock - saved >= CHECKPOINT_SECONDS:
                save_checkpoint(path, state, [asdict(each) for each in epochs])
                saved = clock
            score = "" if epoch.valid_score is None else f", validation {epoch.valid_score:.4f}"
            bar.advance(0, f"epoch {len(epochs)}: loss {epoch.loss:.3f}{score}")
    return best, epochs
