"""Jobs and predictions on several workers of this machine."""

import os
import signal
from functools import partial

import numpy as np
import psutil
import pytest
from engine_cases import CASES
from hypothesis import given
from hypothesis import strategies as st
from interruptions import Epochs, interrupted
from polars.testing import assert_frame_equal

from graphmill import InputError, load_model
from graphmill.graph.features import DiskFeatures
from graphmill.graph.ranges import StackedFeatures
from graphmill.runtime.engines import engine_named
from graphmill.runtime.memory import GIB, Budget
from graphmill.runtime.progress import collecting_notes, listening
from graphmill.store.store import Stage
from graphmill.store.verification import verify
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.pool import WorkerPool
from graphmill.workers.rank import WorkerError, WorkerRank, shared_steps

SPREAD = {"sage": "accuracy", "gnn": "accuracy", "relational": "roc_auc", "links": "recall@20"}


@pytest.fixture
def job(run_flow, tmp_path):
    written = {}

    def run(name, **more):
        engine, case, data = engine_named(name), CASES[name], tmp_path / "data"
        data = written.get(name) or written.setdefault(name, case.write(data, 1, 1))
        given = {"read": engine.read(**case.read), **case.config, **more}
        return run_flow(engine.flow_name, engine.config, data, **given)

    return run


def worker_processes():
    children = psutil.Process().children()
    return [each for each in children if "graphmill.workers.process" in each.cmdline()]


@pytest.mark.parametrize("name", SPREAD)
def test_two_workers_learn_as_one_does_and_predict_the_same_rows(job, name, store, tmp_path, hasty):
    one, two = job(name, store=tmp_path / "one"), job(name, workers=2)
    shares = [each["examples"] for each in two["workers"]]
    assert sum(shares) == one["workers"][0]["examples"]
    assert len(shares) == 2 and min(shares) > 0.45 * sum(shares)
    assert two["loss_by_epoch"][-1] == pytest.approx(one["loss_by_epoch"][-1], rel=0.25, abs=0.1)
    scores = (each["metrics"]["test"][SPREAD[name]] for each in (one, two))
    assert next(scores) == pytest.approx(next(scores), abs=0.05)
    model = load_model(two["model"], store.root)
    answer = partial(model.recommend if name == "links" else model.predict, reasons=2)
    assert_frame_equal(answer(workers=2), answer(), abs_tol=1e-5)
    ranges = sorted(store.root.glob("artifacts/*-range-*"))
    assert [each for each in ranges if not each.name.startswith("feature")]
    answer(workers=2)
    assert sorted(store.root.glob("artifacts/*-range-*")) == ranges
    assert not worker_processes() and verify(store)["ok"]


@pytest.mark.slow
def test_features_by_ranges_are_those_of_one_process(job, store, tmp_path):
    job("relational", model="trees", store=tmp_path / "one")
    assert len(job("relational", model="trees", workers=3)["workers"]) == 3
    homes = store.root, tmp_path / "one"
    files = [next(home.glob("artifacts/features-*/features.npy")) for home in homes]
    np.testing.assert_allclose(*map(np.load, files), rtol=1e-6)


class Killing(Epochs):
    def learned(self, losses, scores):
        super().learned(losses, scores)
        if self.ended == [1, 2]:
            worker_processes()[1].kill()


@pytest.mark.parametrize(
    "name",
    [
        "sage",
        *(pytest.param(x, marks=pytest.mark.slow) for x in ("gnn", "relational", "links", "kge")),
    ],
)
def test_a_killed_worker_is_replaced_and_the_job_ends_as_an_unbroken_one(
    job, name, store, tmp_path, hasty
):
    with listening(Killing()), collecting_notes() as notes:
        broken = job(name, workers=2)
    assert any("New workers go on from the start of epoch 3" in each for each in notes)
    whole = job(name, workers=2, store=tmp_path / "whole")
    assert broken["loss_by_epoch"] == pytest.approx(whole["loss_by_epoch"], rel=1e-4)
    assert not worker_processes() and verify(store)["ok"]


@pytest.mark.parametrize(
    "name", ["sage", *(pytest.param(x, marks=pytest.mark.slow) for x in [*SPREAD][1:])]
)
def test_a_job_resumes_with_another_number_of_workers(job, name, monkeypatch, hasty):
    monkeypatch.setattr("graphmill.training.checkpoint.CHECKPOINT_SECONDS", 0)
    with interrupted():
        job(name)
    resumed = job(name, workers=2)
    assert (resumed["resumed_after"], len(resumed["workers"])) == ([2], 2)
    assert resumed["loss_by_epoch"][2] < resumed["loss_by_epoch"][0]


def test_only_the_range_that_lost_its_worker_is_done_again(store, tmp_path):
    def build(number, draft):
        with (tmp_path / f"{number}.log").open("a") as log:
            is_first = not log.tell()
            log.write("begun\n")
        if number == 1 and is_first:
            os.kill(os.getpid(), signal.SIGKILL)
        return {"rows": number}

    with WorkerPool(WorkerPlacement(store, 2)) as pool:
        built = pool.run_stages([Stage("range", 1, (), x, partial(build, x)) for x in range(3)])
    assert [each.facts["rows"] for each in built] == [0, 1, 2]
    assert [(tmp_path / f"{x}.log").read_text().count("begun") for x in range(3)] == [1, 2, 1]


def test_work_that_kills_every_worker_is_given_up(store):
    stage = Stage("range", 1, (), None, lambda _: os.kill(os.getpid(), signal.SIGKILL))
    with (
        WorkerPool(WorkerPlacement(store, 2)) as pool,
        pytest.raises(WorkerError, match="signal 9"),
    ):
        pool.run_stages([stage])


def test_workers_of_one_machine_share_its_budget(store):
    budget = Budget(8 * GIB, GIB)
    stage = Stage("range", 1, (), None, lambda _: {"working": budget.working})
    with WorkerPool(WorkerPlacement(store, 2)) as pool:
        assert pool.run_stages([stage])[0].facts["working"] == 5 * GIB // 2


def test_workers_that_cannot_work_are_refused(job):
    with pytest.raises(InputError, match="only 1 examples in a batch"):
        job("sage", workers=2, batch_size=1)
    with pytest.raises(InputError, match=r"too small for each worker's training.*lower --workers"):
        job("sage", workers=2, memory="1500MiB")


@given(st.integers(1, 5000), st.integers(1, 9), st.integers(9, 300))
def test_shares_cover_all_and_no_batch_outgrows_its_size(count, workers, size):
    shares = [WorkerRank(rank, workers).own(range(count)) for rank in range(workers)]
    assert [item for share in shares for item in share] == list(range(count))
    assert max(map(len, shares)) <= size * shared_steps(-(-count // size), workers)


def test_stacked_files_read_as_one_matrix(tmp_path):
    whole = np.random.default_rng(0).random((50, 3), np.float32)
    for number, part in enumerate(np.split(whole, [7, 30])):
        np.save(tmp_path / f"{number}.npy", part)
    stacked = StackedFeatures([DiskFeatures(tmp_path / f"{x}.npy") for x in range(3)])
    rows, at, out = np.array([49, 0, 7, 6, 30, 7]), np.arange(6)[::-1], np.empty((6, 3), np.float32)
    stacked.take(rows, out, at)
    np.testing.assert_array_equal(out[at], whole[rows])
    for first, tile in stacked.scan(10):
        np.testing.assert_array_equal(tile, whole[first : first + len(tile)])
