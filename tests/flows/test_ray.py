import socket
import sys

import numpy as np
import pytest
from graphs import planted
from triples import ring, write

import graphmill
from graphmill.engines.quantize import config

pytestmark = [pytest.mark.server, pytest.mark.slow]


@pytest.fixture(scope="module")
def cluster():
    """Two Ray nodes on loopback, with one CPU each."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_AUTH_MODE", "disabled")
        cluster_utils = pytest.importorskip("ray.cluster_utils", reason="needs the Ray extra")
        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
        nodes = cluster_utils.Cluster(True, head_node_args=node | {"include_dashboard": False})
        nodes.add_node(**node)
        yield nodes.address
        nodes.shutdown()


def test_mapped_stages_run_on_the_cluster_and_give_the_same_codes(
    quantize, cluster, tmp_path, monkeypatch
):
    monkeypatch.setattr(config, "RANGE_BYTES", 1)
    np.save(tmp_path / "x.npy", planted(3000).x)
    here = quantize(tmp_path / "x.npy", store=tmp_path / "here", decode=tmp_path / "a.npy")
    monkeypatch.setattr(sys.modules["graphmill.engines.quantize.encoding"], "encode_range", None)
    there = quantize(tmp_path / "x.npy", ray=cluster, workers=2, decode=tmp_path / "b.npy")
    assert [each["name"] for each in there["stages"]].count("encode") == 3
    assert here["metrics"] == there["metrics"]
    assert (tmp_path / "a.npy").read_bytes() == (tmp_path / "b.npy").read_bytes()


def test_workers_train_on_both_nodes_as_they_do_here(train_kge, cluster, tmp_path, caplog):
    data = write(tmp_path / "ring.tsv", ring())
    there = train_kge(data, ray=cluster, workers=2)
    assert "Training on 2 of the Ray cluster's nodes" in caplog.text
    assert there["metrics"]["test"] == pytest.approx(
        train_kge(data, store=tmp_path / "here")["metrics"]["test"], abs=0.01
    )


def test_an_address_that_does_not_answer_is_refused(train_kge, tmp_path):
    with socket.socket() as unused, pytest.raises(graphmill.InputError, match="does not answer"):
        unused.bind(("127.0.0.1", 0))
        train_kge(write(tmp_path / "ring.tsv", ring()), ray=f"127.0.0.1:{unused.getsockname()[1]}")


def test_trials_run_on_the_cluster_and_choose_what_they_do_here(
    train_kge, cluster, tmp_path, monkeypatch
):
    data = write(tmp_path / "ring.tsv", ring())
    here = train_kge(data, tune=4, store=tmp_path / "here")["tuning"]
    monkeypatch.setattr(sys.modules["graphmill.jobs.training"], "engine_named", None)
    there = train_kge(data, tune=4, ray=cluster)["tuning"]
    assert [x["settings"] for x in there["trials"]] == [x["settings"] for x in here["trials"]]
    assert [x["score"] for x in there["trials"]] == pytest.approx(
        [x["score"] for x in here["trials"]], abs=0.01
    )
