"""The parser of times, stray times, the rule for splits, and the check of a table's last days."""

import numpy as np
import polars as pl
import pytest

from graphmill.graph.resolution import end_of, known_before, known_from
from graphmill.graph.snapshot import ALWAYS, DAY, NEVER
from graphmill.ingest.soundness import CheckedCells, find_faults
from graphmill.ingest.times.cutoffs import split_starts
from graphmill.ingest.times.parsing import as_moments, form_of
from graphmill.ingest.times.timeline import Timeline
from graphmill.runtime.errors import InputError
from graphmill.tables.given_rows import GivenRows

TABLE = GivenRows("rows", [{"at": 1}] * 9)


def at(*texts):
    return np.array(texts, "M8[ms]").view(np.int64)


START = int(at("2024-01-01")[0])


def steady(seed=0, days=400, rate=20):
    random = np.random.default_rng(seed)
    return START + np.sort(random.integers(days * DAY, size=days * rate))


@pytest.mark.parametrize(
    ("cells", "unit", "zoned", "expected"),
    [
        (["202401", "202412"], "month", False, ["2024-01", "2024-12"]),
        ([202401, 202412], "month", False, ["2024-01", "2024-12"]),
        (["2024-01", "2024/12"], "month", False, ["2024-01", "2024-12"]),
        ([1999, 2024], "year", False, ["1999", "2024"]),
        (["2024-03-05", "2024-03", "2024"], "moment", False, ["2024-03-05", "2024-03", "2024"]),
        ([20240131, 99991231], "moment", False, ["2024-01-31", "9999-12-31"]),
        (["2024-01-31T09:00:00+02:00"], "moment", True, ["2024-01-31T07:00"]),
        ([1706659200], "moment", True, ["2024-01-31"]),
        ([3, 2024], "step", False, ["1970-01-04", "1975-07-18"]),
    ],
)
def test_each_form_gives_its_first_moment(cells, unit, zoned, expected):
    column = pl.Series("at", cells)
    assert form_of(column, TABLE) == {"unit": unit, "zoned": zoned}
    assert as_moments(column, TABLE, 0, unit=unit).tolist() == [at(x)[0] for x in expected]


@pytest.mark.parametrize(("cells", "unit"), [([20241301], None), ([202413], "month")])
def test_a_number_that_is_no_date_is_refused(cells, unit):
    with pytest.raises(InputError, match="not a time"):
        as_moments(pl.Series("at", cells), TABLE, 0, unit=unit)


def test_a_column_with_and_without_zones_is_refused():
    with pytest.raises(InputError, match="with a zone"):
        form_of(pl.Series("at", ["2024-01-31 09:00:00+02:00", "2024-01-31 10:00:00"]), TABLE)


@pytest.mark.parametrize("resolution", ["clock", "day", "month", "year"])
def test_a_time_is_before_a_moved_cutoff_just_if_it_is_known_by_then(resolution):
    times, cutoffs = known_before(steady(1)[::40], resolution), steady(2)[::40, None]
    seen = times < known_before(cutoffs, resolution)
    assert (seen == (known_from(times, resolution) <= cutoffs)).all() and seen.any()
    assert known_from(np.array([ALWAYS, NEVER]), resolution).tolist() == [ALWAYS, NEVER]


@pytest.mark.parametrize(
    "strays",
    [
        ["2042-03-01"],
        ["2025-02-20"],
        ["2025-06-01", "2027-01-01", "2062-01-01"],
        ["1970-01-01"] * 12,
        ["1900-01-01"] * 20_000 + ["9999-12-31"] * 3000,
        ["0001-01-01", "2014-05-05", "2026-01-01"],
    ],
)
def test_strays_move_neither_end(strays):
    clean = steady()
    times = np.concatenate([clean[:5000], at(*strays), [ALWAYS, NEVER], clean[5000:]])
    span = Timeline.of(np.array_split(times, 40)).span()
    assert (span["first"], span["last"], span["strays"]) == (clean[0], clean[-1], len(strays))


def test_seasons_slow_starts_and_a_day_after_an_outage_are_no_strays():
    times, days = steady(days=1200), lambda x: (x - START) // DAY
    slow = START + (np.random.default_rng(0).power(4, 5000) * 400 * DAY).astype(np.int64)
    for own in (
        times[days(times) % 365 < 200],
        slow,
        times[~np.isin(days(times), range(1190, 1199))],
    ):
        assert Timeline.of([own]).span()["strays"] == 0


def test_dates_among_timestamps_make_the_column_one_of_days():
    times = steady()
    hourly = times // 3_600_000 * 3_600_000
    assert Timeline.of([times]).resolution == Timeline.of([hourly]).resolution == "clock"
    times[::10] = times[::10] // DAY * DAY
    span = Timeline.of([times]).span()
    assert span["resolution"] == "day" and end_of(span) == START + 400 * DAY


def test_splits_get_their_shares_and_keep_equal_times_together():
    times = np.repeat(np.arange(100), 3)
    assert split_starts(times, (0.2, 0.2), (None, None)) == (60, 80)
    assert split_starts(times, (0.1, 0.1), (50, None)) == (50, 75)
    assert split_starts(times, (0.2, 0.2), (None, 40)) == (30, 40)
    assert split_starts(times, (0.1, 0), (None, None)) == (90, NEVER)
    assert split_starts(np.array([1, 2, 3, 3, 3, 3]), (0.4, 0.4), (None, None)) == (2, 3)


def faults_of(times, **cells):
    end = START + 400 * DAY
    return find_faults("orders", Timeline.of([times]), end, False, CheckedCells(times, **cells))


@pytest.mark.parametrize(("closed", "is_fault"), [("2024-12-25", False), ("2024-12-23", True)])
def test_a_day_without_rows_is_a_fault_unless_it_is_a_holiday(closed, is_fault):
    days = np.arange("2024-03-01", "2024-12-28", dtype="M8[D]")
    times = days[days != np.datetime64(closed)].astype("M8[ms]").astype(np.int64).repeat(500)
    found = find_faults("orders", Timeline.of([times]), times[-1] + DAY, False, CheckedCells(times))
    assert bool(found) == is_fault


@pytest.mark.parametrize("seed", range(20))
def test_weekends_growth_and_noise_are_no_faults(seed):
    random, times = np.random.default_rng(seed), steady(seed, rate=[2, 20, 200][seed % 3])
    day = (times - START) // DAY
    times = times[((day + seed) % 7 < 5) & (random.random(len(times)) < 0.3 + day / 600)]
    empty, amounts = random.random(len(times)) < 0.2, random.lognormal(3, 2, len(times))
    assert not faults_of(times, empty={"a": empty}, numbers={"b": amounts})


@pytest.mark.parametrize("days", [4, 8, 20, 50])
def test_each_kind_of_broken_tail_is_found_and_dated(days):
    times = steady()
    late, random = times >= START + (400 - days) * DAY, np.random.default_rng(0)
    since = str(np.datetime64("2024-01-01") + 400 - days)
    (thin,) = faults_of(times[~late | (random.random(len(times)) < 0.1)])
    assert thin["kind"] == "rows"
    amounts = random.lognormal(3, 1, len(times)) * np.where(late, 100, 1)
    found = faults_of(times, empty={"a": late}, unlinked={"b": late}, numbers={"c": amounts})
    assert [(x["kind"], x["gradual"], since in x["text"]) for x in found] == [
        (kind, False, True) for kind in ("empty", "unlinked", "scale")
    ]


def test_cells_that_are_filled_in_over_weeks_are_told_from_a_break():
    times = steady()
    waiting = times + np.random.default_rng(0).exponential(10 * DAY, len(times)) > times[-1]
    assert [each["gradual"] for each in faults_of(times, empty={"rating": waiting})] == [True]
