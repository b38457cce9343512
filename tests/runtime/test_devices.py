from dataclasses import replace

import pytest

from graphmill import InputError, Resources
from graphmill.runtime import devices
from graphmill.runtime.devices import find_gpus, on_best_device
from graphmill.runtime.memory import GIB, BudgetError


@pytest.fixture
def cards(monkeypatch):
    """Three usable GPUs and an old one, as the driver would report them."""
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    monkeypatch.setattr(devices, "total_memory", lambda: [80 * GIB, 0, 40 * GIB, 80 * GIB])
    monkeypatch.setattr(devices, "free_memory", lambda: [GIB, 90 * GIB, 30 * GIB, 70 * GIB])


def test_workers_go_to_the_freest_gpus_and_share_them_when_too_many(cards):
    def given(workers, **settings):
        found = find_gpus(Resources(**settings)).assign(workers)
        return [each.number for each in found], found[0].memory // GIB, found[0].crowded

    assert given(2) == ([3, 2], 28, False)
    assert given(1, gpus=[0, 2], gpu_memory="1000GiB") == ([2], 40, False)
    assert given(3, gpus=[0, 3], gpu_memory="10GiB") == ([3, 0, 3], 5, True)
    assert find_gpus(Resources(device="cpu")) is find_gpus(Resources(), on_ray=True) is None
    with pytest.raises(InputError, match="--gpus names 1, but the usable GPUs are 0,2,3"):
        given(1, gpus=[0, 1])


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
