"""Timing and checking work on a GPU."""

import time
from collections.abc import Callable
from statistics import median

import torch


def wait() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(work: Callable[[], object], runs: int = 7) -> tuple[float, int]:
    """The median seconds, after one run to warm up, and the most memory that a run added."""
    work()
    gpu, seconds = torch.cuda.is_available(), []
    if gpu:
        torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    for _ in range(runs if gpu else 1):
        start = wait()
        work()
        seconds.append(wait() - start)
    return median(seconds), torch.cuda.max_memory_allocated() - before


def gap(found: torch.Tensor, expected: torch.Tensor, most: float, what: str) -> str:
    """The relative difference, which must be at most `most`."""
    difference = float((found.double() - expected.double()).norm() / expected.double().norm())
    if not difference <= most:
        raise SystemExit(f"{what} is {difference:.1e} from its reference, and may be {most:.0e}")
    return f"{difference:.0e}"


def beside(work: str, ours: Callable[[], object], peer: str, theirs: Callable[[], object]) -> dict:
    """Time the same work on both sides, as a row of a table."""
    own, other = timed(ours)[0], timed(theirs)[0]
    figures = {
        "graphmill, ms": f"{1000 * own:.2f}",
        "peer": peer,
        "peer, ms": f"{1000 * other:.2f}",
    }
    return {"work": work, **figures, "times as fast": f"{other / own:.1f}"}
