"""Finds a place for caches. If the usual one is read-only, it makes a private temporary folder."""

import atexit
import os
import shutil
import stat
import tempfile
from functools import cache
from pathlib import Path


def can_write(folder: str | Path) -> bool:
    """Return whether files could be made in `folder`, once it was made. This writes nothing."""
    path = os.path.expanduser(folder)
    if path.startswith("~"):  # this user has no home at all
        return False
    path = os.path.abspath(path)
    while not os.path.lexists(path):
        path = os.path.dirname(path)
    return os.path.isdir(path) and os.access(path, os.W_OK | os.X_OK)


@cache
def private_folder() -> Path:
    """Return a temporary folder that only this user can write to. It usually outlives the process.

    Caches hold code, and anyone can guess this folder's name and make it first. So it is used only
    if its owner and mode are right. Otherwise this process gets a new folder of its own.
    """
    folder = Path(tempfile.gettempdir()) / f"graphmill-{os.geteuid()}"
    try:
        folder.mkdir(0o700)
    except FileExistsError:
        status = folder.lstat()
        is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
        if not is_ours or status.st_mode & 0o77:
            folder = Path(tempfile.mkdtemp(prefix="graphmill-"))
            atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def cache_beside(module_file: str) -> Path:
    """Return a folder for what, like compiled kernels, is made once after installing."""
    beside = Path(module_file).with_name("__pycache__")
    return beside if can_write(beside) else private_folder()


def redirect_if_unwritable(variable: str, default: str) -> None:
    """If a library's folder cannot be written to, make a private one, and set `variable` to name it."""
    if not can_write(os.environ.get(variable) or default):
        folder = private_folder() / variable.lower()
        folder.mkdir(exist_ok=True)
        os.environ[variable] = str(folder)
