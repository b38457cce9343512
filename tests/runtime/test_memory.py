import re

import pytest

from graphmill import InputError
from graphmill.runtime.memory import GIB, MIB, Budget, parse_size


@pytest.mark.parametrize(
    ("text", "size"),
    [("2GiB", 2 * GIB), ("1.5 gib", 3 * GIB // 2), ("500MB", 5 * 10**8), ("2G", 2 * GIB), (7, 7)],
)
def test_sizes(text, size):
    assert parse_size(text, "--memory") == size


@pytest.mark.parametrize("text", ["", "lots", "-1GiB", "2 gigs", "1,5GiB"])
def test_what_is_not_a_size_names_the_setting(text):
    with pytest.raises(InputError, match="--memory"):
        parse_size(text, "--memory")


def test_the_budget_that_a_refusal_names_is_enough_and_nearly_the_least():
    with pytest.raises(InputError) as refusal:
        Budget(100 * MIB, 90 * MIB).require(123 * MIB, "this")
    least = parse_size(re.search(r"Pass --memory (\S+)", str(refusal.value))[1], "")
    assert 213 * MIB <= least < 230 * MIB
