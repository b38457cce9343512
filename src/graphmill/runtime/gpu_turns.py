"""Jobs take turns at a machine's GPUs, through locks that the system frees when a process dies."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache
from urllib.parse import quote

from filelock import BaseFileLock, FileLock, Timeout

from graphmill.runtime.progress import status
from graphmill.runtime.user_folders import private_folder


@cache
def _lock(card: str) -> BaseFileLock:
    """There is one for each card, so that the thread that holds it can take it again."""
    return FileLock(private_folder() / f"gpu-{quote(card, safe='')}.lock")


def _card(number: int) -> str:
    """Return the machine's own name for a GPU, whichever ones this process is shown."""
    shown = os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")
    return "".join(shown[number : number + 1]).strip() or str(number)


@contextmanager
def turn_at(numbers: Sequence[int]) -> Iterator[None]:
    """Wait until no other job of this user has any of these GPUs, and hold them."""
    with ExitStack() as held:
        for card in sorted(map(_card, numbers)):
            try:
                held.enter_context(_lock(card).acquire(timeout=2))
            except Timeout:
                status(f"Waiting for another job that is using GPU {card}.")
                held.enter_context(_lock(card).acquire())
        yield
