"""Checks whether an engine works on a GPU, by a rehearsal in a new process, and saves each pass as a file."""

import hashlib
import subprocess
import sys
from functools import cache
from importlib import metadata

from graphmill.runtime.progress import status
from graphmill.runtime.user_folders import cache_beside

CHECKER = "graphmill.rehearsal.check"
PACKAGES = "graphmill", "torch", "triton"
LONGEST_SECONDS = 900


@cache
def card_of(number: int) -> str:
    """Return a GPU's model and its driver's version."""
    import torch

    query = ["nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader"]
    driver = subprocess.run(query, capture_output=True, text=True).stdout.partition("\n")[0]
    return f"{torch.cuda.get_device_name(number)} with driver {driver}"


@cache
def _versions() -> list[str]:
    found = (each for name in PACKAGES for each in metadata.distributions(name=name))
    return [each.version for each in found]


def run_check(engine: str, number: int) -> str | None:
    """Rehearse an engine on a GPU and on the CPU. Return what went wrong, if anything did."""
    command = [sys.executable, "-P", "-m", CHECKER, engine, str(number)]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=LONGEST_SECONDS)
    except subprocess.TimeoutExpired:
        return f"It did not end within {LONGEST_SECONDS} seconds."
    if done.returncode < 0:
        return f"It was killed by signal {-done.returncode}."
    return (done.stdout.strip() or "It failed.").splitlines()[-1] if done.returncode else None


def fault_of(engine: str, number: int, again: bool = False) -> str | None:
    """Return why an engine does not work on a GPU, or None if it does.

    A pass is saved as a file in the cache folder, for the card, its driver and the packages' versions.
    A failure is not saved, since the user may mend its cause.
    """
    name = hashlib.sha256(
        repr((CHECKER, engine, card_of(number), _versions())).encode()
    ).hexdigest()
    passed = cache_beside(__file__) / f"gpu-check-{name[:32]}"
    if passed.exists() and not again:
        return None
    status(f"Checking {engine} on GPU {number} against the CPU. A pass is remembered.")
    if cause := run_check(engine, number):
        passed.unlink(missing_ok=True)
        return f"{engine} failed its check on GPU {number}. {cause}"
    passed.parent.mkdir(exist_ok=True)
    passed.touch()
    return None
