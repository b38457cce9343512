"""Workers with empty disks, and one bucket."""

import json
import os
import shutil
from functools import partial

import pytest
from databases import CHURN, save, store_tables
from forked import Forked
from graphs import planted
from histories import GrowingGraph
from pairs import tastes
from servers import Proxy, upload

import graphmill
from graphmill import InputError, load_model
from graphmill.runtime.bucket import Bucket


@pytest.fixture
def remote(bucket):
    return Bucket(f"{bucket.address}/store")


@pytest.fixture
def worker(train, remote, tmp_path):
    """Run the job on a worker of this name, which has a store of its own."""
    return lambda name, data, **more: train(
        data, store=tmp_path / name, remote=remote.address, name="m", **more
    )


def built(result):
    return [each["name"] for each in result["stages"] if not each["cached"]]


def state_in(remote):
    return json.loads(remote.read("models/m/promoted.json")[0])


@pytest.mark.parametrize("engine", ["sage", "relational", "links", "kge"])
def test_a_second_worker_repeats_no_stage(run_flow, bucket, remote, tmp_path, engine):
    config, settings, folder = {
        "sage": (graphmill.SageConfig, {}, planted().write_tables(tmp_path / "graph")),
        "relational": (
            graphmill.RelationalConfig,
            {"read": graphmill.DatabaseOptions(**CHURN)},
            save(tmp_path / "db", store_tables()),
        ),
        "links": (graphmill.LinkConfig, {}, save(tmp_path / "pairs", {"train": tastes()})),
        "kge": (graphmill.KgeConfig, {"width": 16}, tmp_path / "pairs"),
    }[engine]
    settings |= {"epochs": 3, "remote": remote.address, "predictions": f"{bucket.address}/out.csv"}
    run = partial(run_flow, f"train_{engine}", config, upload(bucket, folder, "data"), **settings)
    first = run(store=tmp_path / "a")
    shutil.rmtree(tmp_path / "a")
    second = run(store=tmp_path / "b")
    assert "train" in built(first) and not built(second)
    assert (second["model"], second["metrics"]) == ("data@1", first["metrics"])
    assert load_model("data", tmp_path / "c", remote=remote.address).export(
        tmp_path / "all.parquet"
    )


def test_a_fresh_worker_goes_on_from_yesterdays_model_and_can_roll_back(
    worker, remote, cli, tmp_path
):
    graph = GrowingGraph(tmp_path / "data", "csv")
    worker("a", graph.folder), graph.grow()
    second = worker("b", graph.folder, warm_start=True, margin=1)
    assert (second["model"], second["parent"], second["promoted"]) == ("m@2", "m@1", True)
    assert second["rows_kept"]
    at = "--remote", remote.address, "--store"
    assert cli("models", "promote", "m@1", *at, tmp_path / "c")[0] == 0
    assert load_model("m", tmp_path / "b", remote=remote.address).version == 1
    assert "m@2" in cli("models", "ls", *at, tmp_path / "d")[1]


@pytest.mark.parametrize("seed", [0, 1], ids=["same model", "another"])
@pytest.mark.parametrize("moment", ["number", "promotion"])
def test_a_race_leaves_one_current_version(worker, remote, tmp_path, monkeypatch, moment, seed):
    """The other worker runs its whole job just before this one's conditional write."""
    data, write_if, results = planted().write_tables(tmp_path / "data"), Bucket.write_if, []
    contested = "models/m/1.json" if moment == "number" else "models/m/promoted.json"

    def overtaken(bucket, name, *rest):
        if name == contested:
            monkeypatch.setattr(Bucket, "write_if", write_if)
            results.append(worker("b", data, seed=seed, margin=1))
        return write_if(bucket, name, *rest)

    monkeypatch.setattr(Bucket, "write_if", overtaken)
    results.append(worker("a", data, margin=1))
    state = state_in(remote)
    assert (
        sorted(state["decisions"])
        == sorted({x["model"][2:] for x in results})
        == ["1", "2"][: 1 + seed]
    )
    assert sum("against" not in each for each in state["decisions"].values()) == 1
    assert {load_model("m", tmp_path / x, remote=remote.address).version for x in "abc"} == {
        state["version"]
    }


@pytest.mark.bare
def test_a_kill_during_upload_leaves_nothing_half_there(
    worker, remote, minio_server, server, tmp_path, monkeypatch
):
    data, jobs = planted(3000, 64).write_arrays(tmp_path / "data"), []
    flags = (
        "--store",
        tmp_path / "a",
        "--remote",
        remote.address,
        "--name",
        "m",
        "--epochs",
        4,
        "--hidden",
        16,
    )

    def kills(proxy):
        if proxy.passed > 700_000 and not proxy.dropped:
            jobs[0].process.kill()
            return True

    environment = {x: y for x, y in os.environ.items() if x.startswith("AWS_")}
    environment["AWS_ENDPOINT_URL"] = f"http://127.0.0.1:{Proxy(minio_server, kills).port}"
    jobs.append(
        Forked(server, tmp_path / "log", "train", "sage", data, *flags, environment=environment)
    )
    assert jobs[0].finish()[0] == -9 and remote.listing("artifacts")
    present = {each.name for each in remote.listing("files")}
    for each in remote.listing("artifacts"):
        files = json.loads(remote.read(f"artifacts/{each.name}")[0])["files"]
        assert {file["xxh3"] for file in files.values()} <= present
    assert "ingest" not in built(first := worker("a", data))
    assert not built(second := worker("b", data)) and second["metrics"] == first["metrics"]


def test_a_damaged_file_in_the_bucket_is_built_and_sent_again(worker, remote, tmp_path):
    data = planted().write_tables(tmp_path / "data")
    worker("a", data)
    layout = json.loads(next(tmp_path.glob("a/artifacts/layout-*/manifest.json")).read_text())
    remote.write(f"files/{layout['files']['order.npy']['xxh3']}", b"damaged")
    assert built(worker("b", data)) == ["layout"] and not built(worker("c", data))


def test_a_store_joins_a_remote_unless_their_models_differ(train, worker, remote, tmp_path):
    data = planted().write_tables(tmp_path / "data")
    for seed, name in enumerate("ab"):
        train(data, store=tmp_path / name, name="m", seed=seed)
    assert not built(worker("a", data)) and not built(worker("c", data))
    with pytest.raises(InputError, match="hold different models as m@1"):
        worker("b", data)
