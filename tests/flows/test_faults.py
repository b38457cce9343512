import errno
import json
import os
import shutil
import signal
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest
from forked import Forked, all_gone, api, until
from graphs import planted
from triples import ring, write

from graphmill import InputError
from graphmill.graph import fennel
from graphmill.ingest.nodes.tables import TableReader
from graphmill.runtime import disk
from graphmill.store.store import Store
from graphmill.store.verification import verify

KILLS = int(os.environ.get("GRAPHMILL_TEST_KILLS", 1))
"""For each kind of job."""
JOBS = {
    "sage": "epochs = 40\nhidden = 16\nbatch_size = 200",
    "transformer": "epochs = 25\nhidden = 16\nheads = 2",
    "kge": "epochs = 12\nwidth = 16\nbatch_size = 64\npartitions = 3",
    "links": "epochs = 12\npatience = 0\nwidth = 64",
    "quantize": "decode = 'out.npy'\ncentroids = 16\nblock_size = 2",
}


def runs_named(server, name):
    return api(server, "flow_runs/filter", flow_runs={"name": {"like_": name}})


def open_tasks(server, run):
    states = {"state": {"type": {"any_": ["PENDING", "RUNNING"]}}}
    return api(
        server, "task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}}, task_runs=states
    )


def write_data(job, folder, grown):
    if job == "kge":
        write(folder / "data" / "train.tsv", ring(120)[: None if grown else -40])
    else:
        sample = planted(1500)
        sample.edges = sample.edges[: None if grown else -200]
        sample.write_tables(folder / "data")


@pytest.mark.parametrize(
    "job", [pytest.param(x, marks=pytest.mark.slow) if x == "transformer" else x for x in JOBS]
)
def test_after_a_kill_at_any_moment_the_same_command_gives_the_unbroken_result(
    job, server, tmp_path
):
    """Every other kill is of a warm start on added rows, with its comparison and promotion."""
    store, rng, file = (
        tmp_path / "store",
        np.random.default_rng(list(job.encode())),
        tmp_path / "job.toml",
    )
    out = tmp_path / ("out.npy" if job == "quantize" else "out.csv")
    more = "" if job == "quantize" else "warm_start = true\npredictions = 'out.csv'"
    file.write_text(
        f"job = '{job}'\nname = 'killed-{job}'\ndata = 'data'\nstore = 'store'\n{more}\n{JOBS[job]}"
    )

    def start():
        return Forked(server, tmp_path / "log", "run", file, "--json")

    def outcome():
        status, printed, errors = start().finish()
        assert status == 0, errors
        result = json.loads(printed)
        return [
            result.get(key) for key in ("model", "promoted", "metrics", "valid_by_epoch")
        ], out.read_bytes()

    def reset():
        shutil.rmtree(store), out.unlink(), shutil.copytree(tmp_path / "before", store)

    store.mkdir()
    for grown in (False, True):
        write_data(job, tmp_path, grown)
        (
            shutil.rmtree(tmp_path / "before", ignore_errors=True),
            shutil.copytree(store, tmp_path / "before"),
        )
        began, expected = time.monotonic(), outcome()
        seconds, kills = time.monotonic() - began, 0
        while kills < (KILLS + grown) // 2:
            reset()
            running = start()
            running.process.join(moment := rng.uniform(0, seconds))
            running.process.kill(), running.process.join()
            if running.process.exitcode == 0:
                seconds = moment
                continue
            kills += 1
            assert verify(Store(store))["problems"] == [], moment
            assert outcome() == expected, moment
            assert verify(Store(store))["problems"] == [], moment
            assert not [*tmp_path.glob(".*.partial"), *store.glob("work/*/*")]
    until(
        lambda: all(run["state_type"] != "RUNNING" for run in runs_named(server, f"killed-{job}"))
    )


@pytest.mark.parametrize("way", ["cancel", "ctrl-c", "kill"])
def test_a_stopped_job_leaves_no_process_and_no_open_run(way, server, tmp_path):
    data = write(tmp_path / f"{way}.tsv", ring())
    flags = (
        "--workers",
        2,
        "--epochs",
        10**6,
        "--patience",
        0,
        "--width",
        16,
        "--store",
        tmp_path / "store",
    )
    running = Forked(server, tmp_path / "log", "train", "kge", data, *flags)
    until(lambda: list(tmp_path.glob("store/work/*/*/manifest.json")))
    (run,), children = (
        runs_named(server, data.name),
        psutil.Process(running.process.pid).children(recursive=True),
    )
    assert len(children) == 3
    assert until(lambda: open_tasks(server, run))
    if way == "cancel":
        api(server, f"flow_runs/{run['id']}/set_state", state={"type": "CANCELLING"})
    else:
        os.kill(running.process.pid, signal.SIGKILL if way == "kill" else signal.SIGINT)
    assert running.finish()[0] == (-9 if way == "kill" else 1)
    until(lambda: all_gone(children) and not open_tasks(server, run))
    assert runs_named(server, data.name)[0]["state_type"] == (
        "CRASHED" if way == "kill" else "CANCELLED"
    )
    tasks = api(server, "task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
    (train,) = [each["state_type"] for each in tasks if each["name"] == "train"]
    assert train == ("CRASHED" if way == "kill" else "CANCELLED")


@pytest.fixture
def small_disk(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(
        ["mount", "-t", "tmpfs", "-o", "size=200k", "none", disk], capture_output=True
    ).returncode:
        pytest.skip("needs the right to mount a small file system")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_is_a_clear_error_at_any_stage(train, small_disk, tmp_path):
    data, failures = planted().write_tables(tmp_path / "data"), 0
    expected = train(data)["metrics"]
    for size in range(40, 4000, 60):
        subprocess.run(["mount", "-o", f"remount,size={size}k", small_disk], check=True)
        try:
            assert train(data, store=small_disk)["metrics"] == expected
            break
        except OSError as error:
            failures += 1
            assert "The disk is full" in str(error)
    assert 2 < failures < 40
    assert verify(Store(small_disk))["ok"]


@pytest.mark.server
def test_an_input_that_changes_while_it_is_read_is_read_again(train, tmp_path, monkeypatch):
    data, read, calls = planted().write_tables(tmp_path / "data"), TableReader.read_edges, []
    whole = (data / "edges.csv").read_bytes()

    def while_rewritten(self, last):
        calls.append(1)
        if len(calls) == 1:
            (data / "edges.csv").write_bytes(whole[:500] + b"\n1,2,3\n")
        try:
            yield from read(self, last)
        finally:
            if len(calls) == 1:
                (data / "edges.csv").write_bytes(whole)

    monkeypatch.setattr(TableReader, "read_edges", while_rewritten)
    result = train(data)
    assert (len(calls), result["dataset"]) == (2, train(data, store=tmp_path / "other")["dataset"])


@pytest.mark.parametrize(
    ("fault", "tries"),
    [
        (OSError(errno.ESTALE, "stale"), 2),
        (OSError(errno.ENOSPC, "full"), 1),
        (InputError("bad"), 1),
    ],
)
@pytest.mark.server
def test_only_a_passing_fault_is_retried(train, tmp_path, monkeypatch, fault, tries):
    write_partition, calls = fennel.write_partition, []

    def failing_once(*arguments):
        calls.append(1)
        if len(calls) == 1:
            raise fault
        return write_partition(*arguments)

    monkeypatch.setattr(fennel, "write_partition", failing_once)
    try:
        finished = Path(train(planted().write_tables(tmp_path / "data"))["model_path"]).exists()
    except type(fault):
        finished = False
    assert (len(calls), finished) == (tries, tries == 2)


@pytest.mark.parametrize("flow", ["train", "train_kge", "quantize"])
def test_too_little_disk_is_refused_before_the_work_and_the_job_goes_on_later(
    request, flow, store, tmp_path, monkeypatch
):
    data = (
        write(tmp_path / "ring.tsv", ring())
        if "kge" in flow
        else planted().write_tables(tmp_path / "g")
    )
    with monkeypatch.context() as patch:
        patch.setattr(disk.shutil, "disk_usage", lambda _: SimpleNamespace(free=1024))
        with pytest.raises(
            OSError, match=r"needs about \S+KiB, but only 1KiB is free.*\n.*store gc"
        ):
            request.getfixturevalue(flow)(data)
    assert not list(store.root.glob("scratch/*"))
    assert request.getfixturevalue(flow)(data)["metrics"]
