"""Every engine keeps to the least `--memory` that it asks for, and refuses less before it trains."""

import json
import re
import subprocess
from contextlib import suppress
from functools import partial

import psutil
import pytest
from engine_cases import ENGINES

from graphmill.runtime.memory import MIB, BudgetError
from graphmill.runtime.progress import Listener, listening

pytestmark = pytest.mark.bare
SCALE = 5
TIGHTEST = ("sage", "transformer")
"""These come closest to their budgets, so they are measured in every run of the tests."""
MEASURED = [
    pytest.param(name, marks=[] if name in TIGHTEST else [pytest.mark.slow]) for name in ENGINES
]
ROUNDING = 16
"""A refusal rounds the budget that it names up to a multiple of this many MiB."""


class NoTraining(Listener):
    def update(self, name, done, total, detail):
        if name == "train":
            raise TrainingBeganError


class TrainingBeganError(Exception): ...


def least_budget(run):
    """Follow the job's refusals until it begins to train or ends, and return the budget in MiB.

    A job may learn what it needs only as it reads the data, so there can be several.
    """
    budget = 1
    while True:
        try:
            with suppress(TrainingBeganError), listening(NoTraining()):
                run(memory=f"{budget}MiB")
        except BudgetError as refusal:
            named = int(re.search(r"Pass --memory (\d+)MiB", str(refusal))[1])
            assert named > budget
            budget = named
        else:
            return budget


def resident_bytes(process):
    with suppress(psutil.NoSuchProcess):
        return process.memory_info().rss
    return 0


def children_of(job):
    """Leave out a child that has yet to start its program, since it shows its parent's memory."""
    found = []
    with suppress(psutil.NoSuchProcess):
        for child in job.children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if child.cmdline() != psutil.Process(child.ppid()).cmdline():
                    found.append(child)
    return found


def finish(process):
    """Wait for a process. Return its errors, and the most that it and its children held at once."""
    job, peak = psutil.Process(process.pid), 0
    while True:
        children = children_of(job)  # this takes far longer than a sample
        for _ in range(20):
            peak = max(peak, sum(map(resident_bytes, [job, *children])))
            with suppress(subprocess.TimeoutExpired):
                return process.communicate(timeout=0.01)[1], peak


@pytest.mark.parametrize("name", ENGINES)
def test_a_budget_below_the_least_is_refused_before_training(case, run_job, store, tmp_path):
    run = partial(run_job, case.write(tmp_path / "data", 1, 1.0))
    with pytest.raises(BudgetError, match="--memory 300MiB is too small"):
        run(memory="300MiB")
    assert not list(store.root.glob("artifacts/*"))
    below = least_budget(run) - ROUNDING
    with pytest.raises(BudgetError), listening(NoTraining()):
        run(memory=f"{below}MiB", store=tmp_path / "other")


@pytest.mark.parametrize("name", MEASURED)
def test_its_process_keeps_to_the_least_budget(name, case, run_job, command, tmp_path):
    """The command runs as a user's does, in a new store and with its own server, which counts too."""
    data = case.write(tmp_path / "data", SCALE, 1.0)
    config = case.config | ({"epochs": 2} if "epochs" in case.config else {})
    least = least_budget(partial(run_job, data, **config))
    keys = {"job": name, "data": str(data), "store": "measured", "memory": f"{least}MiB"}
    lines = (f"{key} = {json.dumps(value)}" for key, value in (keys | case.read | config).items())
    (tmp_path / "job.toml").write_text("\n".join(lines))
    process = command("run", "job.toml", wait=False)
    errors, peak = finish(process)
    assert process.returncode == 0, errors
    assert peak / MIB <= least
