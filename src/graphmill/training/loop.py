"""The epoch loop that every engine runs, with early stopping on validation, checkpoints and resuming."""

import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import asdict, dataclass, field
from itertools import accumulate
from typing import Protocol

from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar, learned, status
from graphmill.store.store import AbandonedError
from graphmill.store.version_facts import EpochFacts, TrainingFacts
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.rank import TRIES, WorkerError, WorkerLostError

WEIGHTS = "weights.safetensors"
"""A node model's best weights go in this file."""
REPLAYED_FROM, REPLAYED_SHARE = 1_000_000, 1 / 8
"""With this many pairs or triples, a warm epoch takes what is new, and this share of the rest."""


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
    resumed: bool = False
    """Training was stopped after this epoch, and a later run went on from it."""


def best_epoch(epochs: list[Epoch]) -> int:
    """Return the epoch with the best score, then the lowest validation loss, and then the latest."""

    def merit(index: int) -> tuple[float, float, int]:
        return epochs[index].valid_score or 0, -(epochs[index].valid_loss or 0), index

    return max(range(len(epochs)), key=merit)


def history(epochs: list[Epoch], place: WorkerPlacement | None = None) -> TrainingFacts:
    """Return the facts of a training stage, with those of any workers that took part."""
    records = [asdict(each) for each in epochs]
    spread = place.facts() if place else {}
    return {"epochs": records, "best_epoch": best_epoch(epochs) + 1, **spread}


def add_sampling_time(epochs: list[Epoch], seconds: list[float]) -> None:
    """Charge each epoch the time that an earlier stage took to sample its batches."""
    for epoch, sampling in zip(epochs, seconds, strict=False):
        epoch.seconds += sampling


def epochs_of(facts: EpochFacts) -> list[Epoch]:
    return [Epoch(**record) for record in facts["epochs"]]


class Checkpoints(Protocol):
    """Keeps the state to resume from, and the best epoch's weights."""

    def restore(self) -> list[Epoch]:
        """Go back to the last sound checkpoint, and return its epochs."""

    def save(self, epochs: list[Epoch]) -> None:
        """Save the state. It is called after each epoch."""


class StoppedEarlyError(AbandonedError):
    """A trial of `--tune` fell behind the others."""

    def __init__(self, scores: list[float]) -> None:
        self.scores = scores


_thresholds = ContextVar[Sequence[float | None]]("thresholds", default=())


@contextmanager
def stopping_below(thresholds: Sequence[float | None]) -> Iterator[None]:
    """Give up any training whose best score after some epoch is below that epoch's threshold."""
    token = _thresholds.set(thresholds)
    try:
        yield
    finally:
        _thresholds.reset(token)


def stops_after(scores: list[float], thresholds: Sequence[float | None]) -> int | None:
    """Return the number of the first epoch whose best score so far is below its threshold."""
    bests = accumulate(scores, max)
    for epoch, (best, least) in enumerate(zip(bests, thresholds, strict=False), 1):
        if least is not None and best < least:
            return epoch
    return None


def check_finite(epoch: Epoch, name: str) -> None:
    if not math.isfinite(epoch.loss + (epoch.valid_loss or 0)):
        raise InputError(
            f"Training diverged in {name}: the loss is not finite. "
            "Lower --learning-rate, or scale any features down."
        )


def reaches(epochs: list[Epoch], score: float | None) -> bool:
    latest = epochs[-1].valid_score if epochs else None
    return score is not None and latest is not None and latest >= score


RunEpochs = Callable[[list[Epoch], Bar], Generator[Epoch]]


def _despite_losses(run_epochs: RunEpochs, done: list[Epoch], bar: Bar) -> Generator[Epoch]:
    """Yield the epochs. When a worker is lost, start all of them again from the last epoch that ended."""
    losses = 0
    while True:
        try:
            with closing(run_epochs(done, bar)) as running:
                for epoch in running:
                    losses = 0
                    yield epoch
            return
        except WorkerLostError as error:
            if (losses := losses + 1) == TRIES:
                raise WorkerError(f"{error} Run the same command to resume.") from None
            status(f"{error} New workers go on from the start of epoch {len(done) + 1}.")
            bar.advance(len(done) - bar.done)


def fit(
    run_epochs: RunEpochs,
    checkpoints: Checkpoints,
    limit: int,
    patience: int,
    stop_at: float | None = None,
    gives_up: Callable[[list[Epoch]], bool] = lambda _: False,
) -> list[Epoch]:
    """Train until `limit` epochs, `patience` without a better one, a score of `stop_at`, or `gives_up`.

    `run_epochs(done, bar)` yields after each further epoch, which is then appended to `done`.
    It resumes from `checkpoints`, and saves to them after each epoch. It raises if the loss is not finite,
    or if the scores fall below the thresholds of `stopping_below`.
    """
    epochs = checkpoints.restore()
    if epochs:
        epochs[-1].resumed = True
        status(f"Resuming after epoch {len(epochs)}.")

    def finished() -> bool:
        stalled = patience and epochs and len(epochs) - 1 - best_epoch(epochs) >= patience
        return len(epochs) >= limit or bool(stalled) or reaches(epochs, stop_at) or gives_up(epochs)

    with Bar("train", limit) as bar, closing(_despite_losses(run_epochs, epochs, bar)) as running:
        bar.advance(len(epochs))
        clock = time.perf_counter()
        while not finished():
            epoch = next(running)
            check_finite(epoch, f"epoch {len(epochs) + 1}")
            now = time.perf_counter()
            epoch.seconds, clock = now - clock - epoch.valid_seconds, now
            epochs.append(epoch)
            scores = [each.valid_score or 0 for each in epochs]
            if stops_after(scores, _thresholds.get()):
                raise StoppedEarlyError(scores)
            checkpoints.save(epochs)
            learned([each.loss for each in epochs], [each.valid_score for each in epochs])
            score = "" if epoch.valid_score is None else f", validation {epoch.valid_score:.4f}"
            bar.advance(0, f"epoch {len(epochs)}: loss {epoch.loss:.3f}{score}")
    return epochs
