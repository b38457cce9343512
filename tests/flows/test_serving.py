"""One `graphmill serve`, watched through its API and a real browser. The tests run in order."""

import html
import json
import logging
import os
import re
import signal
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from types import SimpleNamespace

import httpx
import polars as pl
import psutil
import pytest
from forked import all_gone, api, until
from graphs import planted
from triples import ring, write

from graphmill import InputError, Resources, flows
from graphmill.orchestration.server import store_server
from graphmill.store.store import Store

pytestmark = pytest.mark.server
DEPLOYMENTS = Path(__file__).parents[2] / "deployments"
ODD = '<img src=x id="odd"> **b** | [l](x) `c`'


def write_papers(folder, nodes):
    """Whole, as an export should, with a class whose name is markup."""
    sample, staging = planted(1200), folder.with_name("staging")
    sample.edges = sample.edges[:nodes]
    table = pl.read_csv(
        sample.write_tables(staging) / "nodes.csv", schema_overrides={"label": pl.String}
    )
    table.with_columns(pl.col("label").replace("0", ODD)).write_csv(staging / "nodes.csv")
    folder.mkdir(exist_ok=True)
    for name in ("nodes.csv", "edges.csv"):
        (staging / name).replace(folder / name)


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    home = tmp_path_factory.mktemp("served")
    write_papers(home / "exports", 4700), write(home / "ring.tsv", ring())
    (home / "papers.toml").write_text(
        'job = "sage"\nname = "papers"\ndata = "exports/"\nschedule = "* * * * * */15"\n'
        'epochs = 30\npredictions = "out.csv"\ngc = true'
    )
    (home / "endless.toml").write_text(
        'job = "kge"\ndata = "ring.tsv"\nepochs = 1000000\npatience = 0\nwidth = 16'
    )
    environment = os.environ | {
        "PREFECT_HOME": str(home / "client"),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    }
    line = [
        sys.executable,
        "-m",
        "graphmill",
        "serve",
        "papers.toml",
        "endless.toml",
        "--port",
        "0",
    ]
    options = {"cwd": home, "env": environment, "stdout": subprocess.PIPE, "text": True}
    with (
        (home / "notes.log").open("w") as notes,
        subprocess.Popen(line, stderr=notes, **options) as process,
    ):
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+", process.stdout.readline())[0]
            url = f"{address}/api"
            deployments = {each["name"]: each["id"] for each in api(url, "deployments/filter")}
            yield SimpleNamespace(
                home=home, address=address, url=url, process=process, deployments=deployments,
                environment=environment | {"PREFECT_API_URL": url}, notes=home / "notes.log",
            )  # fmt: skip
        finally:
            process.kill()


def runs(served, name, *states):
    wanted = {
        "deployment_id": {"any_": [served.deployments[name]]},
        "state": {"type": {"any_": states}},
    }
    return api(served.url, "flow_runs/filter", flow_runs=wanted, sort="START_TIME_ASC")


def task_states(served, run):
    tasks = api(served.url, "task_runs/filter", flow_runs={"id": {"any_": [run["id"]]}})
    return {each["name"]: each["state_name"] for each in tasks}


def test_a_schedule_fires_is_then_cached_and_makes_a_version_after_an_edit(served):
    one, two = until(
        lambda: len(found := runs(served, "papers", "COMPLETED")) > 1 and found[:2], 240
    )
    write_papers(served.home / "exports", 4800)
    assert one["name"] == "papers on exports: papers@1 promoted" and one["auto_scheduled"]
    assert two["name"] == "papers on exports: papers@1 unchanged"
    assert {"papers@1", "unchanged"} <= set(two["tags"])
    assert until(lambda: list(task_states(served, two).values()) == ["Cached"] * 18)
    assert set(task_states(served, one).values()) == {"Completed"}
    until(lambda: pl.read_csv(served.home / "out.csv")["model"][0] == "papers@2")
    api(served.url, f"deployments/{served.deployments['papers']}/pause_deployment")
    for run in runs(served, "papers", "SCHEDULED"):  # One that was due already would still start.
        httpx.delete(f"{served.url}/flow_runs/{run['id']}", trust_env=False)
    until(lambda: not runs(served, "papers", "PENDING", "RUNNING"))
    manifest = json.loads((served.home / ".graphmill/models/papers/2/manifest.json").read_text())
    assert manifest["facts"]["parent"]["model"] == "papers@1"
    assert not runs(served, "papers", "FAILED", "CRASHED")
    until(lambda: "papers: its schedule is paused" in served.notes.read_text())
    assert served.notes.read_text().count("papers: Completed. papers@1 was promoted") == 1


def log_of(served, run, last):
    """Each line's level and text, once a line that starts with `last` has arrived."""

    def lines():
        found = api(served.url, "logs/filter", logs={"flow_run_id": {"any_": [run["id"]]}})
        found = [(each["level"], each["message"]) for each in found]
        return any(text.startswith(last) for _, text in found) and found

    return until(lines)


def artifacts_of(served, run):
    found = api(served.url, "artifacts/filter", artifacts={"flow_run_id": {"any_": [run["id"]]}})
    return {each["description"]: each["data"] for each in found}


def run_to_its_end(served, deployment, **body):
    made = api(served.url, f"deployments/{served.deployments[deployment]}/create_flow_run", **body)
    ended = {"id": {"any_": [made["id"]]}, "state": {"type": {"any_": ["COMPLETED", "FAILED"]}}}
    return until(lambda: api(served.url, "flow_runs/filter", flow_runs=ended))[0]


def test_the_log_names_each_stage_and_then_the_outcome(served):
    one, two = runs(served, "papers", "COMPLETED")[:2]
    built, cached = (
        "\n".join(text for _, text in log_of(served, run, "report")) for run in (one, two)
    )
    assert re.search(
        r"(?s)ingest: built in.*train: built in.*accuracy: .*papers@1 was promoted.*report: ", built
    )
    assert "train: cached" in cached and "Finished in state Cached" not in cached
    said = "No new version: same as papers@1. The current one is papers@1."
    assert said in cached and said in html.unescape(
        artifacts_of(served, two)["Report of train-sage"]
    )
    assert "train (cached)" in task_states(served, two)


def test_a_copied_run_gets_its_own_outcome_and_a_refusal_is_a_warning(served):
    copied = {"name": "my-trial: papers@1 promoted", "tags": ["mine", "papers@1", "promoted"]}
    config = {"epochs": 1, "learning_rate": 1e-9}
    given = {"config": config, "blend": False, "retrain": {"warm_start": False}}
    run = run_to_its_end(served, "papers", parameters=given, **copied)
    assert (
        run["name"] == "my-trial: papers@3 refused"
        and "was not promoted" in run["state"]["message"]
    )
    assert {*run["tags"]} >= {"mine", "papers@3", "refused"} and not {"papers@1", "promoted"} & {
        *run["tags"]
    }
    warnings = [text for level, text in log_of(served, run, "report") if level == logging.WARNING]
    assert len(warnings) == 1 and "was not promoted" in warnings[0]


def test_the_form_refuses_a_bad_value_by_its_name_and_every_failure_is_an_event(served):
    with pytest.raises(httpx.HTTPStatusError) as refusal:
        run_to_its_end(served, "papers", parameters={"config": {"dropout": 1.5}})
    assert "dropout" in refusal.value.response.text and "1.5" in refusal.value.response.text

    run = run_to_its_end(
        served, "papers", parameters={"config": {"fanouts": [0]}}, tags=["promoted"]
    )
    assert (
        run["state_type"] == "FAILED" and "promoted" not in run["tags"] and "failed" in run["tags"]
    )
    wanted = {"event": {"name": ["graphmill.job.failed"]}}
    (event,) = until(lambda: api(served.url, "events/filter", filter=wanted)["events"])
    for text in (run["state"]["message"], event["payload"]["reason"]):
        assert "fanouts is" in text and "--fanouts" not in text


def test_runs_are_created_without_a_retry_while_the_runner_polls(served):
    """A browser does not try again, as Prefect's client does."""
    address = f"{served.url}/deployments/{served.deployments['papers']}/create_flow_run"
    later = {"type": "SCHEDULED", "state_details": {"scheduled_time": "2100-01-01T00:00:00Z"}}

    def submit(_):
        return httpx.post(address, json={"state": later}, trust_env=False, timeout=60).status_code

    with ThreadPoolExecutor(6) as pool:
        assert set(pool.map(submit, range(60))) == {201}


def test_an_edited_job_file_is_picked_up_and_a_broken_one_changes_nothing(served):
    def deployment():
        return api(served.url, "deployments/filter", deployments={"name": {"any_": ["papers"]}})[0]

    text = (file := served.home / "papers.toml").read_text()
    file.write_text(text.replace("epochs = 30", "epochs = 31"))
    until(lambda: deployment()["parameters"]["config"]["epochs"] == 31)
    assert deployment()["paused"]
    file.write_text(text.replace("epochs", "epocs"))
    until(lambda: "no key 'epocs'" in served.notes.read_text())
    assert deployment()["parameters"]["config"]["epochs"] == 31


def test_a_browser_sees_the_states_and_the_report_with_text_as_text(served, page):
    from playwright.sync_api import expect  # it waits: Prefect draws a page again to pick its tab

    one, two = runs(served, "papers", "COMPLETED")[:2]
    expect.set_options(timeout=40_000)
    page.set_default_timeout(40_000)
    page.goto(f"{served.address}/v2/runs/flow-run/{two['id']}?tab=TaskRuns")
    page.get_by_text("papers on exports").first.wait_for()
    page.get_by_text("(18 Cached)").wait_for()

    wanted = {"type": {"any_": ["markdown"]}, "flow_run_id": {"any_": [one["id"]]}}
    (report,) = api(served.url, "artifacts/filter", artifacts=wanted)
    file = served.home / ".graphmill/models/papers/1/report.html"
    for address in (f"{served.address}/v2/artifacts/artifact/{report['id']}", file.as_uri()):
        page.goto(address)
        page.get_by_role("cell", name=ODD, exact=True).first.wait_for()
        for title in ("Verdict", "Baselines", "Learning curves", "By class", "Dataset", "Stages"):
            expect(page.get_by_role("heading", name=title)).to_have_count(1)
        expect(page.get_by_alt_text("training loss")).to_have_js_property("naturalWidth", 355)
        assert not page.locator("#odd").count()

    page.goto(f"{served.address}/v2/artifacts/artifact/{report['id']}")
    page.get_by_role("link", name="The page of papers").click()
    until(lambda: page.wait_for_timeout(100) or "/models/papers/" in page.context.pages[-1].url)
    page.context.pages[-1].get_by_text("papers@2 is the current version").wait_for()
    page.goto(f"{served.address}/models")
    page.get_by_role("link", name="The page of papers").wait_for()
    for path in ("papers/promoted.json", "papers/1/manifest.json", "%2e%2e/prefect/prefect.db"):
        assert httpx.get(f"{served.address}/models/{path}", trust_env=False).status_code == 404
    assert (
        len(api(served.url, "artifacts/filter", artifacts={"key": {"any_": ["model-papers"]}})) > 2
    )


def test_a_job_uses_the_server_that_serves_its_store(served):
    store = Store(served.home / ".graphmill")
    with pytest.raises(InputError, match="served already"), store_server(store, 0):
        pass
    flows.quantize(served.home / "exports", name="by-hand", resources=Resources(store=store.root))
    assert api(served.url, "flow_runs/filter", flow_runs={"name": {"like_": "by-hand on exports"}})


def start_endless(served):
    api(served.url, f"deployments/{served.deployments['ring']}/create_flow_run")
    (run,) = until(lambda: runs(served, "ring", "RUNNING"))
    until(lambda: task_states(served, run).get("train") == "Running")
    return run


def test_progress_shows_live_and_cancel_in_the_ui_ends_the_run(served, page):
    run, ours = start_endless(served), {"any_": [runs(served, "ring", "RUNNING")[0]["id"]]}
    until(lambda: {"train", "Learning curves"} <= set(artifacts_of(served, run)))
    until(lambda: "epoch" in str(api(served.url, "logs/filter", logs={"flow_run_id": ours})))
    page.goto(f"{served.address}/v2/runs/flow-run/{run['id']}")
    page.get_by_text(re.compile(r"train: .*epoch \d+")).first.wait_for()
    page.get_by_role("button", name="Open menu").first.click()
    page.get_by_role("menuitem", name="Cancel").click()
    page.get_by_role("button", name="Cancel Flow Run").click()
    until(
        lambda: runs(served, "ring", "CANCELLED") and task_states(served, run)["train"] != "Running"
    )
    assert task_states(served, run)["train"] == "Cancelled"
    until(lambda: len(psutil.Process(served.process.pid).children(recursive=True)) == 1)
    kept, log = artifacts_of(served, run), str(log_of(served, run, "train: cancelled"))
    assert kept["train"] < 50 and "![validation score](data:" in kept["Learning curves"]
    assert (
        "Finished in state Running" not in log and "train: 100%" not in log and "Crash" not in log
    )


def test_the_example_automation_turns_a_failure_into_a_notice(served):
    notices = []

    class Hook(BaseHTTPRequestHandler):
        def do_POST(self):
            notices.append(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["text"])
            self.send_response(204), self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Hook) as hook:
        threading.Thread(target=hook.serve_forever, daemon=True).start()
        line = [sys.executable, DEPLOYMENTS / "notices.py", f"http://127.0.0.1:{hook.server_port}"]
        subprocess.run(line, env=served.environment, check=True)
        api(
            served.url,
            f"deployments/{served.deployments['ring']}/create_flow_run",
            parameters={"data": "/gone"},
        )
        assert until(lambda: notices)[0].startswith(
            "graphmill.job.failed: ring\n/gone does not exist"
        )
        hook.shutdown()


@pytest.mark.slow
def test_the_flows_deploy_to_a_work_pool_and_run_with_parameters(served):
    def prefect(*arguments):
        line = [sys.executable, "-m", "prefect", "--no-prompt", *map(str, arguments)]
        subprocess.run(
            line, env=served.environment, cwd=served.home, check=True, stdout=subprocess.DEVNULL
        )

    api(
        served.url,
        "work_pools/",
        name="graphmill",
        type="process",
        base_job_template=process_template(),
    )
    prefect("deploy", "--prefect-file", DEPLOYMENTS / "prefect.yaml", "--all")
    assert len(
        api(served.url, "deployments/filter", deployments={"name": {"any_": ["graphmill"]}})
    ) == len(flows.__all__)
    given = {"data": str(served.home / "ring.tsv"), "config": {"epochs": 2, "width": 16}}
    given |= {"resources": {"store": str(served.home / "pooled")}}
    prefect("deployment", "run", "train-kge/graphmill", "--params", json.dumps(given))
    prefect("worker", "start", "--pool", "graphmill", "--run-once")
    manifest = json.loads((served.home / "pooled/models/ring/1/manifest.json").read_text())
    assert len(manifest["facts"]["epochs"]) == 2


def process_template():
    from prefect.workers.process import ProcessWorker

    return ProcessWorker.get_default_base_job_template()


@pytest.mark.slow
def test_killing_serve_leaves_no_process_and_the_next_one_closes_its_run(served, command):
    run, children = (
        start_endless(served),
        psutil.Process(served.process.pid).children(recursive=True),
    )
    served.process.send_signal(signal.SIGKILL)
    until(lambda: all_gone(children))
    store = served.home / ".graphmill"
    again = command("serve", "--port", 0, "--store", store, wait=False)
    assert "UI is at" in again.stdout.readline()
    children = psutil.Process(again.pid).children(recursive=True)
    again.terminate()
    assert (again.wait(60), all_gone(children)) == (0, True)
    with sqlite3.connect(store / "prefect" / "prefect.db") as database:
        for table, column in (("flow_run", "id"), ("task_run", "flow_run_id")):
            states = database.execute(
                f"select state_type from {table} where {column} = ?", [run["id"]]
            )
            assert {state for (state,) in states} - {"COMPLETED"} == {"CRASHED"}
