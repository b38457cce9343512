import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from graphmill.runtime.arrays import cut_by_cost, cut_evenly, offsets_of
from graphmill.runtime.threads import ahead, for_each


def test_the_next_item_is_made_while_this_one_is_used_and_no_more():
    made = [threading.Event() for _ in range(4)]

    def items():
        for i, event in enumerate(made):
            event.set()
            yield i

    stream = ahead(items())
    assert next(stream) == 0
    assert made[1].wait(10)
    assert not made[2].wait(0.05)
    assert list(stream) == [1, 2, 3]


def test_errors_cross_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    with pytest.raises(ZeroDivisionError):
        list(ahead(1 / i for i in (1, 0)))
    with pytest.raises(ZeroDivisionError):
        for_each(lambda i: 1 / (i - 17), range(40))


@given(st.lists(st.integers(0, 30)), st.integers(1, 40), st.integers(1, 5))
def test_cuts_cover_each_item_once(costs, limit, pieces):
    totals = offsets_of(np.array(costs, int))
    for ranges in (cut_by_cost(totals, limit, pieces), cut_evenly(totals, pieces)):
        assert [i for start, stop in ranges for i in range(start, stop)] == list(range(len(costs)))
    for start, stop in cut_by_cost(totals, limit, pieces):
        assert stop - start == 1 or (sum(costs[start:stop]) <= limit and stop - start <= pieces)
