import json
import subprocess
import sys
from dataclasses import replace

import pytest

from graphmill import InputError, Resources
from graphmill.cli.main import main
from graphmill.runtime import devices, gpu_checks
from graphmill.runtime.devices import find_gpus, on_best_device
from graphmill.runtime.memory import GIB, BudgetError
from graphmill.runtime.progress import keeping_notes


@pytest.fixture
def cards(monkeypatch):
    """Three usable GPUs and an old one, as the driver would report them."""
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(devices, "total_memory", lambda: [80 * GIB, 0, 40 * GIB, 80 * GIB])
    monkeypatch.setattr(devices, "free_memory", lambda: [GIB, 90 * GIB, 30 * GIB, 70 * GIB])


def test_workers_go_to_the_freest_gpus_and_share_them_when_too_many(cards):
    def given(workers, **settings):
        found = find_gpus(Resources(**settings), workers=workers).assign(workers)
        return [each.number for each in found], found[0].memory // GIB, found[0].crowded

    assert given(1, gpu_memory="0B") == ([3], 0, False)
    assert given(1) == ([3], 28, False)
    assert given(3) == ([3, 2, 0], 0, False)
    assert given(1, gpus=[0, 2], gpu_memory="1000GiB") == ([2], 40, False)
    assert given(3, gpus=[0, 3], gpu_memory="10GiB") == ([3, 0, 3], 5, True)
    assert find_gpus(Resources(device="cpu")) is None
    with pytest.raises(InputError, match="--gpus names 1, but the usable GPUs are 0,2,3"):
        given(1, gpus=[0, 1])


@pytest.mark.parametrize(
    ("free", "planned"), [(80, 56), (63, 56), (60, 28), (33, 28), (10, 7), (0, 0.875)]
)
def test_a_plan_keeps_to_free_memory_and_ignores_small_changes(cards, monkeypatch, free, planned):
    monkeypatch.setattr(devices, "free_memory", lambda: [free * GIB] * 4)
    assert find_gpus(Resources(gpus=[0])).memory == planned * GIB


@pytest.mark.parametrize(
    ("line", "expected"), [("cuda: str = '13.0'", True), ("cuda = None", False)]
)
def test_a_build_with_cuda_is_known_whatever_it_requires(tmp_path, line, expected):
    """conda-forge's and NVIDIA's builds take CUDA from the system, and so require no package of it."""
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch" / "__init__.py").write_text("raise SystemExit('torch was imported')")
    (tmp_path / "torch" / "version.py").write_text(line)
    code = "from graphmill.runtime.memory import has_cuda_build; print(has_cuda_build())"
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.stdout == f"{expected}\n"


def test_only_auto_gives_up_the_gpu_for_a_small_budget(cards):
    def attempt(resources):
        if find_gpus(resources):
            raise BudgetError("it is too small")
        return resources

    small = Resources(memory="1GiB")
    assert on_best_device(small, attempt).device == "cpu"
    with pytest.raises(BudgetError):
        on_best_device(replace(small, device="cuda"), attempt)


def test_without_a_gpu_auto_takes_the_cpu_and_cuda_is_refused(cards, monkeypatch):
    monkeypatch.setattr(devices, "total_memory", list)
    assert find_gpus(Resources()) is None
    with pytest.raises(InputError, match="Use --device cpu"):
        find_gpus(Resources(device="cuda"))


def test_a_ray_clusters_gpus_need_none_on_this_machine(cards, monkeypatch):
    monkeypatch.setattr(devices, "total_memory", list)
    gpus = find_gpus(Resources(device="cuda", gpu_memory="30GiB"), on_ray=True)
    assert [(each.number, each.memory) for each in gpus.assign(2)] == [(0, 30 * GIB)] * 2
    assert gpus.here() is None
    monkeypatch.setattr(devices, "total_memory", lambda: [GIB])  # as a worker of Ray's sees it
    assert gpus.here().number == 0


def test_an_old_driver_sends_auto_to_the_cpu_with_torchs_reason(monkeypatch, capsys):
    import torch

    def refuse(_):
        raise RuntimeError("The NVIDIA driver on your system is too old (found version 11040).")

    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(devices, "has_cuda_build", lambda: True)
    monkeypatch.setattr(devices.shutil, "which", str)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_properties", refuse)
    with keeping_notes() as notes:
        assert on_best_device(Resources(), find_gpus, ["sage"]) is None
    assert "Using the CPU" in notes[0] and "too old" in notes[0]
    with pytest.raises(InputError, match="too old"):
        on_best_device(Resources(device="cuda"), find_gpus)
    assert main(["doctor"]) == 0 and "too old" in capsys.readouterr().out


@pytest.fixture
def checker(cards, monkeypatch, tmp_path):
    """The program that checks a GPU, as a script that a test writes. Each run adds a line to `runs`."""
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(gpu_checks, "CHECKER", "checker")
    monkeypatch.setattr(gpu_checks, "card_of", lambda _: "a card with driver 1")
    monkeypatch.setattr(gpu_checks, "cache_beside", lambda _: tmp_path / "cache")
    counting = f"import os, sys\nprint(1, file=open({str(tmp_path / 'runs')!r}, 'a'), flush=True)\n"
    return lambda ending: (tmp_path / "checker.py").write_text(counting + ending)


def test_auto_takes_a_gpu_only_after_a_check_and_remembers_a_pass(checker, monkeypatch, tmp_path):
    def chosen():
        with keeping_notes() as notes:
            found = on_best_device(Resources(), find_gpus, ["sage"])
        return bool(found), len((tmp_path / "runs").read_text().split()), "".join(notes[1:])

    checker("print('RuntimeError: Failed to find C compiler.'); sys.exit(1)")
    failed = "Using the CPU, since sage failed its check on GPU 0. "
    assert chosen() == (False, 1, failed + "RuntimeError: Failed to find C compiler.")
    checker("os.kill(os.getpid(), 9)")
    assert chosen() == (False, 2, failed + "It was killed by signal 9.")
    checker("")
    assert chosen() == chosen() == (True, 3, "")
    monkeypatch.setattr(gpu_checks, "card_of", lambda _: "a card with driver 2")
    assert chosen() == (True, 4, "")


def test_doctor_names_the_engine_that_fails(checker, capsys):
    checker("sys.exit(sys.argv[1:] == ['kge', '2'])")
    assert main(["doctor", "--json"]) == 1
    gpus = json.loads(capsys.readouterr().out)["gpus"]
    faults = [(x["number"], name) for x in gpus for name, fault in x["faults"].items() if fault]
    assert (len(gpus), faults) == (3, [(2, "kge")])


@pytest.mark.server
def test_the_real_check_runs_in_its_own_process(gpu):
    assert gpu_checks.run_check("quantize", 0) is None
    assert "--gpus names 99" in gpu_checks.run_check("quantize", 99)
