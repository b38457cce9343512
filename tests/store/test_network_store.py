"""What NFS refuses, imitated on a local disk."""

import errno
import fcntl
import os
import stat
from types import SimpleNamespace

import psutil
import pytest
from trees import put

from graphmill.orchestration.server_home import make_server_home, server_home
from graphmill.runtime.disk import network_file_system
from graphmill.runtime.progress import Listener, listening
from graphmill.store.durable import write_bytes
from graphmill.store.keys import key_of
from graphmill.store.store import Stage


def write_data(draft):
    (draft / "data").write_text("abc")


@pytest.fixture
def nfs_rules(monkeypatch):
    """Exclusive locks need write access, folders cannot be flushed, and open files leave a trace."""
    flock, fsync, unlink = fcntl.flock, os.fsync, os.unlink

    def strict_flock(file, operation):
        if (
            operation & fcntl.LOCK_EX
            and fcntl.fcntl(file, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY
        ):
            raise OSError(errno.EBADF, "Bad file descriptor")
        flock(file, operation)

    def strict_fsync(descriptor):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "Invalid argument")
        fsync(descriptor)

    def silly_unlink(path, *, dir_fd=None):
        inode = os.lstat(path, dir_fd=dir_fd).st_ino
        held = [os.fstat(each.fd).st_ino for each in psutil.Process().open_files()]
        if inode in held and "scratch" in os.fspath(path):
            return os.rename(path, os.path.join(os.path.dirname(path), ".nfs0001"))
        return unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(fcntl, "flock", strict_flock)
    monkeypatch.setattr(os, "fsync", strict_fsync)
    monkeypatch.setattr(os, "unlink", silly_unlink)


def test_a_store_builds_and_sweeps_under_the_rules_of_nfs(nfs_rules, store):
    put(
        store.folder("scratch"),
        {f"{'a' * 32}/{name}": "" for name in ("began", "lease", "draft/x")},
    )
    stage = Stage("example", 1, (), None, write_data)
    assert (store.run(stage) / "data").read_text() == "abc"
    assert not list(store.root.glob("scratch/*"))


def test_a_killed_writers_file_is_removed_under_the_rules_of_nfs(nfs_rules, tmp_path):
    stem = f".{key_of('out.csv')[:8]}"
    put(tmp_path, {f"{stem}-{'a' * 32}.partial": "half", f"{stem}-mine.partial": "mine"})
    write_bytes(tmp_path / "out.csv", b"whole")
    assert sorted(each.read_text() for each in tmp_path.iterdir()) == ["mine", "whole"]


def test_prefects_database_moves_to_a_local_disk_with_its_history(store, tmp_path, monkeypatch):
    assert make_server_home(store) == store.root / "prefect"
    put(store.root, {"prefect/prefect.db": "history"})
    mounts = {"/": "ext4", str(store.root): "nfs4", str(store.root / "scratch"): "xfs"}
    listed = [SimpleNamespace(mountpoint=place, fstype=kind) for place, kind in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda _: listed)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    assert network_file_system(store.root / "scratch" / "x") is None

    listener, notes = Listener(), []
    listener.note = notes.append
    with listening(listener):
        home = make_server_home(store)
    assert (
        home.is_relative_to(tmp_path / "state") and (home / "prefect.db").read_text() == "history"
    )
    assert "(nfs4)" in notes[0] and str(home) in notes[0]
    monkeypatch.setenv("XDG_STATE_HOME", str(store.root / "shared-home"))
    assert network_file_system(server_home(store)) is None
