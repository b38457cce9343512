"""Reads and writes files with direct I/O, which bypasses the page cache, where the file system allows it.

That costs no CPU copy, evicts nobody's pages, and takes as long on a cold machine as on a warm one.
"""

import errno
import mmap
import os
from contextlib import suppress
from pathlib import Path

import numpy as np

from graphmill.runtime.arrays import Array
from graphmill.runtime.disk import file_size_limit

PAGE = 4096


def round_up(size: int) -> int:
    return -(-size // PAGE) * PAGE


def page_buffer(size: int) -> Array:
    """Return page-aligned bytes, which take memory only once touched and give it back when freed."""
    mapped = mmap.mmap(-1, max(PAGE, round_up(size)), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    with suppress(AttributeError, OSError):  # a hint, which only Linux takes
        mapped.madvise(mmap.MADV_HUGEPAGE)
    return np.frombuffer(mapped, np.uint8)


def open_direct(path: Path | str, flags: int) -> int:
    try:
        return os.open(path, flags | getattr(os, "O_DIRECT", 0), 0o666)
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return os.open(path, flags, 0o666)  # this file system has no direct I/O


def read_at(descriptor: int, buffer: Array, offset: int, needed: int) -> None:
    """Fill at least `needed` bytes of an aligned buffer from an aligned offset."""
    done, end = 0, round_up(needed)
    while done < needed:
        count = os.preadv(descriptor, [buffer[done:end].data], offset + done)
        if count == 0 or (count % PAGE and done + count < needed):
            raise OSError(errno.EIO, "the file is shorter than its header says")
        done += count


def write_at(descriptor: int, buffer: Array, offset: int) -> None:
    # The system would cut the write short at the limit, and direct I/O calls that "Invalid argument".
    if (limit := file_size_limit()) is not None and offset + len(buffer) > limit:
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))
    done = 0
    while done < len(buffer):
        done += os.pwrite(descriptor, buffer[done:].data, offset + done)
