"""Giving a server its database. Migrating a new one takes seconds, so an empty one is kept to copy."""

import os
import shutil
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

import prefect
from prefect.server.database import provide_database_interface

from graphmill.runtime.user_folders import cache_beside

DATABASE = Path("prefect.db")


def _empty_database() -> Path:
    return cache_beside(__file__) / f"prefect-{prefect.__version__}.db"


def _keep_a_copy(empty: Path) -> None:
    partial = empty.with_name(f"{empty.name}.{os.getpid()}")
    try:
        with suppress(OSError, sqlite3.Error):
            empty.parent.mkdir(exist_ok=True)
            with closing(sqlite3.connect(DATABASE)) as database:
                database.execute("VACUUM INTO ?", [str(partial)])
            partial.rename(empty)
    finally:
        partial.unlink(missing_ok=True)


async def prepare_database() -> None:
    """Make the database in the current folder, or migrate the one that is there."""
    empty, is_new = _empty_database(), not DATABASE.exists()
    if is_new and empty.exists():
        partial = DATABASE.with_suffix(".partial")
        shutil.copyfile(empty, partial)
        partial.rename(DATABASE)
        return
    await provide_database_interface().create_db()
    if is_new:
        _keep_a_copy(empty)
