"""Checks a disk's free space, its limit on file size and whether it is local, and explains failed writes."""

import errno
import re
import resource
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

from graphmill.runtime.errors import causes
from graphmill.runtime.memory import format_size

REMEDY = "Free some, as `graphmill store gc` does, and run the same command."

_NETWORK = re.compile(
    r"nfs4?|cifs|smb3|smbfs|afpfs|webdav|9p|afs|lustre|gpfs|beegfs|ceph|panfs|wekafs|gfs2|ocfs2"
    r"|fuse\.(sshfs|glusterfs|ceph-fuse|juicefs|gcsfuse|s3fs|rclone)"
)
_SHORT_WRITE = re.compile(r"\d+ requested and \d+ written")
"""numpy reports a failed write in these words, and without the error's number."""


class WriteError(OSError):
    """A file could not be written. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return str(self.strerror)


def require_disk(path: Path, size: int, what: str) -> None:
    """Refuse to start on `size` bytes at `path`, a folder or a file to overwrite, if they cannot fit."""
    free = shutil.disk_usage(path.parent).free + (path.stat().st_size if path.is_file() else 0)
    if free < size:
        raise WriteError(
            errno.ENOSPC,
            f"The disk is full. {what} needs about {format_size(size)}, but only {format_size(free)} "
            f"is free at {path.parent}.\n{REMEDY}",
        )


def file_size_limit() -> int | None:
    """Return the size in bytes that `ulimit -f` allows a file, or None if it sets no limit."""
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)[0]
    return None if limit == resource.RLIM_INFINITY else limit


def too_large(what: object) -> WriteError:
    """Return the error for a file that has reached the largest size allowed. `what` names it."""
    if (limit := file_size_limit()) is None:
        text = "its file system allows. Use a folder on another file system."
    else:
        text = (
            f"{format_size(limit)}, the limit that `ulimit -f` sets on a file's size. "
            "Raise the limit, as with `ulimit -f unlimited`, and run the same command."
        )
    return WriteError(errno.EFBIG, f"{what} would be larger than {text}")


def _explain(error: BaseException, what: str) -> WriteError | None:
    """Recognize a failed write, whose cause polars, numpy and worker processes pass on only as text."""
    number, text = getattr(error, "errno", None), str(error)
    short = isinstance(error, OSError) and _SHORT_WRITE.search(text)
    looks_too_large = short or "File too large" in text or "ulimit -f" in text
    if number == errno.EFBIG or (file_size_limit() is not None and looks_too_large):
        return too_large(what)
    if number in (errno.ENOSPC, errno.EDQUOT) or short or "(os error 28)" in text:
        text = f"The disk is full. {what} could not be written. {REMEDY}"
        return WriteError(number or errno.ENOSPC, text)
    return None


@contextmanager
def explaining_failed_writes(what: str) -> Iterator[None]:
    """Turn any library's error for a full disk or a file too large into one `WriteError`.

    `what` starts a sentence, and names the file or the place that is being written.
    """
    try:
        yield
    except Exception as error:
        for cause in causes(error):
            if explained := cause if isinstance(cause, WriteError) else _explain(cause, what):
                raise explained from None
        raise


def network_file_system(path: Path) -> str | None:
    """Return the type of the file system that holds `path`, such as nfs4, if it is a shared one."""
    path = path.resolve()
    mounts = [each for each in psutil.disk_partitions(True) if path.is_relative_to(each.mountpoint)]
    # The deepest mount counts and, of two at one place, the later.
    mount = max(reversed(mounts), key=lambda each: len(each.mountpoint), default=None)
    return mount.fstype if mount and _NETWORK.fullmatch(mount.fstype) else None
