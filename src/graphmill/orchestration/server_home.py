"""Finds and makes the folder of a store's Prefect server, copying the database if it must lie elsewhere."""

import os
import shutil
import tempfile
from contextlib import suppress
from pathlib import Path

from graphmill.runtime.disk import network_file_system
from graphmill.runtime.progress import note
from graphmill.runtime.user_folders import can_write, private_folder
from graphmill.store.keys import key_of
from graphmill.store.store import Store


def server_home(store: Store) -> Path:
    """Return `prefect/` in the store or, if that is on a network file system, a local folder.

    Prefect's SQLite database uses write-ahead logging, whose index is memory that all its users share.
    Two machines cannot share it, and would corrupt the database.
    """
    if not network_file_system(home := store.root / "prefect"):
        return home
    state = Path(os.path.expanduser(os.environ.get("XDG_STATE_HOME") or "~/.local/state"))
    local = state.is_absolute() and can_write(state) and not network_file_system(state)
    base = state / "graphmill" if local else private_folder()
    return base / f"prefect-{key_of(str(store.root))[:12]}"


def _copy_history(shared: Path, home: Path) -> None:
    """Start `home` from any database that is in the store. Of two jobs that do so at once, one wins."""
    home.parent.mkdir(parents=True, exist_ok=True)
    staged = Path(tempfile.mkdtemp(dir=home.parent))
    try:
        for name in ("prefect.db", "prefect.db-wal"):
            with suppress(FileNotFoundError):
                shutil.copyfile(shared / name, staged / name)
        with suppress(OSError):
            staged.rename(home)
    finally:
        shutil.rmtree(staged, ignore_errors=True)


def make_server_home(store: Store) -> Path:
    """Make the server's folder, and say where it is if that is outside the store."""
    shared, home = store.folder("prefect"), server_home(store)
    if home != shared:
        if not home.exists():
            _copy_history(shared, home)
        note(
            f"{store.root} is on a network file system ({network_file_system(shared)}), where Prefect's "
            f"database cannot work. This machine's run history is in {home}."
        )
    return home
