"""Under `ulimit -f`, every writer ends with the same message."""

import errno
import resource
import sys
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest

from graphmill.graph.row_writer import write_rows
from graphmill.orchestration.server import ServerStartError, embedded_server
from graphmill.runtime.kernels.jit import kernel
from graphmill.tables.writing.result_file import write_results
from graphmill.workers.rank import WorkerError

ROWS = np.random.default_rng(0).random(2**19)
LIMIT = 2**20 + 1024
"""It is no whole number of pages, which is what direct I/O takes badly."""
MESSAGE = (
    r"would be larger than 1\.001MiB, the limit that `ulimit -f` sets .* `ulimit -f unlimited`"
)


@contextmanager
def limited(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture(autouse=True)
def no_bytecode(monkeypatch):
    """Python would save a module's bytecode cut short at the limit."""
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")


def as_a_worker(draft):
    try:
        np.save(draft / "x.npy", ROWS)
    except OSError as error:
        text = f"Worker 1 of 2 failed:\nOSError: {error}"
    raise WorkerError(text)


WRITERS = {
    "direct I/O": lambda draft: write_rows(draft, "x.npy", ROWS.dtype, ROWS.shape, [ROWS]),
    "numpy": lambda draft: np.save(draft / "x.npy", ROWS),
    "polars": lambda draft: pl.LazyFrame({"x": ROWS}).sink_parquet(draft / "x.parquet"),
    "Python": lambda draft: (draft / "x").write_bytes(ROWS.tobytes()),
    "a worker": as_a_worker,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_a_stage_names_the_limit_and_leaves_nothing(writer, store):
    with pytest.raises(OSError, match=MESSAGE) as raised, limited(LIMIT), store.draft() as draft:
        WRITERS[writer](draft)
    assert raised.value.errno == errno.EFBIG and str(raised.value).startswith(
        f"A file in {store.root}"
    )
    assert not list(store.root.glob("scratch/*"))


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_result_names_the_limit_and_keeps_the_last_one(name, tmp_path):
    (path := tmp_path / name).write_text("yesterday's")
    with pytest.raises(OSError, match=f"{name} {MESSAGE}"), limited(LIMIT):
        write_results(path, [{"id": pl.Series(ROWS).to_arrow()}], "m@1")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["yesterday's"]


def test_a_kernel_that_cannot_be_cached_still_runs(tmp_path, monkeypatch):
    monkeypatch.setattr("numba.config.CACHE_DIR", str(tmp_path))
    double = kernel(lambda value: 2 * value)
    with limited(2048):
        result = double(21)
    assert result == 42 and not list(tmp_path.rglob("*.nbc"))


@pytest.mark.server
def test_prefects_server_names_the_limit(store):
    message = "did not start.*100KiB, the limit that `ulimit -f` sets"
    with (
        pytest.raises(ServerStartError, match=message),
        limited(100 * 1024),
        embedded_server(store),
    ):
        pass
