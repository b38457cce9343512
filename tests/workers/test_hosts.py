"""Jobs on a Ray cluster whose hosts share no folder, each in a network namespace, with MinIO as the store."""

import json
import shutil
import time
import uuid

import numpy as np
import polars as pl
import pytest
from engine_cases import CASES
from graphs import planted
from hosts import BUCKET, HEAD, RAY, SECRET, cluster_of, wait_for, why_not
from polars.testing import assert_frame_equal

from graphmill.runtime.settings import flag

pytestmark = pytest.mark.server
slow = pytest.mark.slow
METRICS = {"sage": "accuracy", "gnn": "accuracy", "relational": "roc_auc", "links": "recall@20"}
NETWORK = """
import torch
from torch_geometric.nn import SAGEConv


class Net(torch.nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.first, self.norm = SAGEConv(inputs, 16), torch.nn.BatchNorm1d(16)
        self.last = SAGEConv(16, outputs)

    def forward(self, x, edges):
        return self.last(self.norm(self.first(x, edges)).relu(), edges)
"""


@pytest.fixture(scope="module")
def hosts():
    if cause := why_not():
        pytest.skip(cause)
    pytest.importorskip("ray", reason="needs the Ray extra")
    with cluster_of(2) as found:
        yield found


class Job:
    """An engine's small case, whose data and store only host 0 has."""

    def __init__(self, hosts, name, **config):
        self.hosts, self.name, case = hosts, uuid.uuid4().hex[:8], CASES[name]
        self.folder = hosts.folder(0) / self.name
        case.write(self.folder / "data", 1, 1)
        settings = {x: y for x, y in (case.config | case.read | config).items() if y is not None}
        texts = (",".join(map(str, x)) if isinstance(x, tuple) else x for x in settings.values())
        flags = [f"{flag(x)}={y}" for x, y in zip(settings, texts, strict=True)]
        self.train = "train", name, f"{self.name}/data", *flags
        self.store = "--store", f"{self.name}/store"
        self.cluster = (
            *self.store,
            "--ray",
            RAY,
            "--workers",
            2,
            "--remote",
            f"{BUCKET}/{self.name}",
        )

    def answers(self, command, *flags):
        self.hosts.run(command, "data", "--out", f"{self.name}/out.parquet", *flags)
        return pl.read_parquet(self.folder / "out.parquet")


def files_holding(hosts, text):
    paths = (x for x in hosts.root.glob("host-*/**/*") if x.is_file() and not x.is_symlink())
    return [x for x in paths if "minio" not in x.parts and text.encode() in x.read_bytes()]


@pytest.mark.parametrize("name", ["sage", *(pytest.param(x, marks=slow) for x in [*METRICS][1:])])
def test_hosts_without_a_shared_folder_do_what_one_process_does(hosts, name, monkeypatch):
    (hosts.folder(0) / "own_net.py").write_text(NETWORK)
    job = Job(hosts, name, **({"network": "own_net:Net", "hidden": None} if name == "gnn" else {}))
    named = ["--network=own_net:Net"] if name == "gnn" else []
    there = hosts.run(*job.train, *job.cluster)
    here = hosts.run(*job.train, "--store", f"{job.name}/alone")
    workers = there["workers"]
    assert {each["node"].partition("/")[0] for each in workers} == {"10.77.0.2", "10.77.0.3"}
    assert sum(each["examples"] for each in workers) == here["workers"][0]["examples"]
    scores = (each["metrics"]["test"][METRICS[name]] for each in (here, there))
    assert next(scores) == pytest.approx(next(scores), abs=0.05)
    command = "recommend" if name == "links" else "predict"
    spread, alone = (job.answers(command, *flags, *named) for flags in (job.cluster, job.store))
    assert_frame_equal(spread, alone, abs_tol=1e-5)
    assert [*job.folder.glob(f"store/artifacts/{command}-range-*")]
    assert not files_holding(hosts, SECRET)


@slow
def test_a_worker_keeps_what_it_fetched_for_the_next_job(hosts):
    job = Job(hosts, "sage")
    shutil.rmtree(hosts.folder(1) / "cache", ignore_errors=True)
    first, second = (hosts.run(*job.train, *job.cluster, "--seed", x)["workers"] for x in (1, 2))
    assert max(each["bytes_fetched"] for each in first) > 900 * 16 * 4
    assert [each["bytes_fetched"] for each in second] == [0, 0]


@slow
def test_ranges_of_a_users_matrix_trials_and_a_transformer_need_no_shared_folder(hosts):
    job = Job(hosts, "transformer")
    np.save(job.folder / "x.npy", planted(3000).x)
    stores = job.cluster, ("--store", f"{job.name}/alone")
    there, here = (hosts.run("quantize", f"{job.name}/x.npy", *flags) for flags in stores)
    assert there["metrics"] == here["metrics"]
    assert len(hosts.run(*job.train, *job.cluster)["workers"]) == 2
    tuned = hosts.run(
        "train", "sage", f"{job.name}/data", "--name=s", "--epochs=3", "--tune=3", *job.cluster
    )
    assert [each["state"] != "failed" for each in tuned["tuning"]["trials"]] == [True] * 3


def is_working(hosts, host):
    return [x for x in hosts.processes(host) if "_Actor" in " ".join(x.info["cmdline"] or ())]


def kill_a_worker(hosts):
    wait_for(lambda: is_working(hosts, 2))
    is_working(hosts, 2)[0].kill()


def cut_off_a_host(hosts):
    hosts.plug(2, False)
    time.sleep(60)
    hosts.plug(2, True)


@slow
@pytest.mark.parametrize("fault", [kill_a_worker, cut_off_a_host])
def test_a_fault_ends_with_the_unbroken_runs_model_and_a_sound_store(hosts, fault):
    jobs = [Job(hosts, "sage", epochs=150, patience=0, trace_disk="1MB") for _ in range(2)]
    whole = hosts.run(*jobs[0].train, *jobs[0].cluster)
    process = hosts.begin(*jobs[1].train, *jobs[1].cluster, "--json")
    wait_for(lambda: [*jobs[1].folder.glob("store/work/*/checkpoint.safetensors")])
    try:
        fault(hosts)
        out, errors = process.communicate(timeout=300)
    finally:
        hosts.stop(2)  # Ray ends a node that it has given up for dead.
        hosts.start_ray(2)
    assert process.returncode == 0 and "New workers go on" in errors, errors
    broken = json.loads(out)
    assert broken["loss_by_epoch"] == pytest.approx(whole["loss_by_epoch"], rel=1e-3)
    assert broken["metrics"]["test"] == pytest.approx(whole["metrics"]["test"])
    assert hosts.run("store", "verify", *jobs[1].store)["ok"]


def refusal(hosts, *arguments):
    errors = (process := hosts.begin(*arguments)).communicate(timeout=60)[1]
    assert process.returncode == 2 and "Traceback" not in errors, errors
    return errors


@slow
def test_a_cluster_that_cannot_run_the_job_is_refused_before_any_work(hosts):
    job = Job(hosts, "sage")
    train, remote = (*job.train, *job.store), job.cluster[-2:]
    assert "does not answer" in refusal(hosts, *train, "--ray", "10.77.0.99:6379")
    assert "cannot be joined" in refusal(hosts, *train, "--ray", f"{HEAD}:9000")
    assert "or pass --remote" in refusal(hosts, *train, "--ray", RAY)
    assert "Add nodes" in refusal(hosts, *train, *remote, "--ray", RAY, "--workers", 9)
    other = hosts.folder(host := hosts.add()) / "other" / "graphmill-0.2.0.dist-info"
    other.mkdir(parents=True)
    (other / "METADATA").write_text("Name: graphmill\nVersion: 0.2.0\n")
    hosts.start_ray(host, PYTHONPATH=str(hosts.home / "other"))
    assert "has graphmill 0.2.0" in refusal(hosts, *train, *remote, "--ray", RAY)
    hosts.stop(host)
    assert not [*job.folder.glob("store/artifacts/*")]
