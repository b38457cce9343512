"""A job outlives Prefect's server. Each test stops only a server that it, or its own job, started."""

import json
import os
import signal
import subprocess
import sys
from functools import partial

import psutil
import pytest
from forked import api, until
from graphs import planted
from prefect.settings import PREFECT_API_URL, temporary_settings
from triples import ring, write

from graphmill import InputError, Resources, flows
from graphmill.graph import fennel
from graphmill.orchestration import server as servers
from graphmill.orchestration.runs import server_link
from graphmill.orchestration.runs.guard import close_dead_runs

pytestmark = pytest.mark.server
NOTE = "The job's results are not affected."


def server_of(parent, store):
    home = str(store.root / "prefect")
    (found,) = [
        each for each in psutil.Process(parent).children() if each.as_dict(["cwd"])["cwd"] == home
    ]
    return found


def test_a_program_whose_server_is_killed_in_training_gets_its_result_and_exits(store, tmp_path):
    program = (
        "import graphmill as g, json, sys\n"
        "config = g.KgeConfig(epochs=150, patience=0, width=16)\n"
        "resources = g.Resources(store=sys.argv[2], device='cpu')\n"
        "print(json.dumps(g.flows.train_kge(sys.argv[1], config, resources=resources)))"
    )
    line = [sys.executable, "-c", program, write(tmp_path / "ring.tsv", ring()), store.root]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as job:
        try:
            until(lambda: list(store.root.glob("work/*")))
            server_of(job.pid, store).kill()
            printed, errors = job.communicate(timeout=120)
        finally:
            job.kill()
    result = json.loads(printed)
    assert (job.returncode, result["model"], result["promoted"]) == (0, "ring@1", True)
    assert result["notes"][-1].endswith(NOTE) and "Traceback" not in errors
    assert [each.suffix for each in store.root.glob("runs/*")] == [".completed"]


@pytest.mark.parametrize(
    "fate",
    [signal.SIGKILL, pytest.param(signal.SIGSTOP, marks=pytest.mark.slow)],
    ids=["dead", "frozen"],
)
def test_ctrl_c_ends_a_job_whose_server_is_gone(fate, command, store, tmp_path):
    data = write(tmp_path / "ring.tsv", ring())
    job = command(
        "train", "kge", data, "--epochs", 10**6, "--patience", 0, "--width", 16, wait=False
    )
    until(lambda: list(store.root.glob("work/*/*/manifest.json")))
    (own := server_of(job.pid, store)).send_signal(fate)
    job.send_signal(signal.SIGINT)
    errors = job.communicate(timeout=120)[1]
    assert (job.returncode, own.is_running(), "Traceback" in errors) == (1, False, False)
    assert errors.splitlines()[-1].startswith("Interrupted.")


def test_a_job_goes_on_without_serves_server_which_restarts_and_closes_the_run(
    store, tmp_path, monkeypatch
):
    """It dies early, so that the later stages and the report all do without it."""

    def killing(*arguments):
        server_of(os.getpid(), store).kill()
        until(server_link.current_link().is_away)
        return write_partition(*arguments)

    write_partition, data = fennel.write_partition, planted().write_tables(tmp_path / "data")
    monkeypatch.setattr(fennel, "write_partition", killing)
    monkeypatch.setattr(server_link, "POLL_SECONDS", 0.1)
    with servers.store_server(store, 0) as served:
        state = flows.train_sage(
            data, resources=Resources(store=store.root, device="cpu"), return_state=True
        )
        assert state.is_completed() and state.result()["notes"][-1].endswith(NOTE)
        assert served.has_stopped() and served.keep_alive()
        with temporary_settings({PREFECT_API_URL: served.url}):
            close_dead_runs(store)
        assert [run["state_type"] for run in api(served.url, "flow_runs/filter")] == ["COMPLETED"]
        server_of(os.getpid(), store).kill()
        until(served.has_stopped)
        assert not served.keep_alive()
    assert not list(store.root.glob("runs/*"))


def test_a_server_that_cannot_start_changes_neither_a_result_nor_an_error(
    store, tmp_path, monkeypatch
):
    monkeypatch.setattr(servers.sys, "executable", "false")
    data = planted().write_tables(tmp_path / "data")
    quantize = partial(
        flows.quantize, data, workers=2, resources=Resources(store=store.root, device="cpu")
    )
    assert "server.log" in quantize()["notes"][-1]
    with (data / "nodes.csv").open("a") as nodes:
        nodes.write((data / "nodes.csv").read_text().splitlines()[1])
    with pytest.raises(InputError, match=r"nodes\.csv"):
        quantize()
    assert quantize(return_state=True).is_failed()
