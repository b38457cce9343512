"""Holding out the latest triples."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from triples import named, ring, write

from graphmill import InputError, TripleOptions
from graphmill.ingest.triples import split, time_split
from graphmill.ingest.triples.source import locate_triples
from graphmill.ingest.triples.stage import index_triples
from graphmill.runtime.memory import GIB, Budget
from graphmill.tables import text_file

ROWS = ring()
STEPS = (np.random.default_rng(0).permutation(len(ROWS)) // 12).tolist()
"""There are sixty steps of twelve triples each, in no order."""
HEADER = ("head", "relation", "tail", "when")
DAY_ONE = datetime(2023, 12, 5)


@pytest.fixture
def index(store):
    def run(data, **options):
        source = locate_triples(data, TripleOptions(**{"time_column": "when"} | options))
        return index_triples(store, source, Budget(GIB, 0))

    return run


def splits(artifact):
    return [set(named(artifact, each)) for each in ("train", "valid", "test")]


def between(*bounds):
    timed = list(zip(ROWS, STEPS, strict=True))
    return [
        {row for row, step in timed if low <= step < high}
        for low, high in zip((0, *bounds), (*bounds, 60), strict=True)
    ]


def timed_rows(spell=str):
    return [(*row, spell(step)) for row, step in zip(ROWS, STEPS, strict=True)]


def day(step):
    return DAY_ONE + timedelta(step)


SPELLINGS = {
    "steps": str,
    "years": lambda step: str(1960 + step),
    "years before ours": lambda step: str(step - 58),
    "fractions": lambda step: f"{step / 7:.4f}",
    "block numbers": lambda step: str(18_999_000 + 37 * step),
    "seconds around 1973": lambda step: str(10**8 + 1000 * (step - 58)),
    "milliseconds": lambda step: str(1_700_000_000_000 + step),
    "compact dates": lambda step: f"{day(step):%Y%m%d}",
    "ISO dates": lambda step: f"{day(step):%Y-%m-%d}",
    "ISO times": lambda step: f"2024-01-31T09:{step:02}:00Z",
    "zones": lambda step: f"2024-01-31 {9 + step % 2:02}:{step:02}:00+0{step % 2}:00",
    "months": lambda step: f"{2019 + step // 12}-{step % 12 + 1:02}",
    "day first": lambda step: f"{day(step):%d.%m.%Y}",
    "month first": lambda step: f"{day(step):%m/%d/%Y}",
    "month names": lambda step: f"{day(step):%b %d, %Y}",
    "years among dates": lambda step: str(1960 + step) + "-01-01" * (step % 2),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_the_latest_triples_are_held_out_however_times_are_written(index, tmp_path, spelling):
    path = write(tmp_path / "a.tsv", [HEADER, *timed_rows(SPELLINGS[spelling])])
    assert splits(index(path)) == between(54, 57)


@pytest.mark.parametrize("typed", [day, lambda step: day(step).date(), int, float])
def test_typed_times_split_as_text_does(index, tmp_path, typed):
    pl.DataFrame(timed_rows(typed), HEADER, orient="row").write_parquet(tmp_path / "a.parquet")
    assert splits(index(tmp_path / "a.parquet")) == between(54, 57)


def test_a_file_without_a_header_names_its_times_by_number(index, tmp_path):
    last = write(tmp_path / "a.txt", timed_rows())
    first = write(tmp_path / "b.txt", [(row[3], *row[:3]) for row in timed_rows()])
    assert splits(index(last, time_column="4")) == between(54, 57)
    assert splits(index(first, time_column="1")) == between(54, 57)
    np.save(tmp_path / "c.npy", [[int(cell.lstrip("er")) for cell in x] for x in timed_rows()])
    found = index(tmp_path / "c.npy", time_column="4")
    assert {(f"e{s}", f"r{r}", f"e{o}") for s, r, o in named(found, "test")} == between(57)[1]


def test_small_batches_and_piles_split_as_large_ones(index, tmp_path, monkeypatch):
    monkeypatch.setattr(text_file, "LONGEST_LINE", 1024)
    monkeypatch.setattr(split, "PILE", 50)
    path = write(tmp_path / "a.tsv", [HEADER, *timed_rows(SPELLINGS["ISO dates"])])
    found = index(path)
    assert splits(found) == between(54, 57)
    assert found.facts["time_split"]["starts"] == {"valid": "2024-01-28", "test": "2024-01-31"}
    monkeypatch.setattr(time_split, "SAMPLE", 200)
    steps = dict(zip(ROWS, STEPS, strict=True))
    train, valid, test = (sorted(map(steps.get, x)) for x in splits(index(path, holdout=0.3)))
    assert train[-1] < valid[0] <= valid[-1] < test[0] and 70 < len(test) < 150


def test_ties_stay_together_even_if_a_split_gets_more_than_its_share(index, tmp_path):
    rows = timed_rows(lambda step: str(2020 + step // 20))
    assert splits(index(write(tmp_path / "a.tsv", [HEADER, *rows]))) == between(20, 40)


def test_a_repeated_triple_has_its_earliest_time_and_one_without_a_time_trains(index, tmp_path):
    (early, *_), (late, *_) = sorted(between(1)[0]), sorted(between(59)[1])
    rows = [HEADER, (*early, "59"), *timed_rows(), (*early, "58"), (*late, "")]
    found = index(write(tmp_path / "a.tsv", rows))
    train, valid, test = between(54, 57)
    assert splits(found) == [train | {late}, valid, test - {late}]
    assert "Rows without a time: 1. Their triples stay in training." in found.facts["notes"]


def test_held_out_triples_with_new_names_are_kept_and_counted(index, tmp_path):
    new = [("x", "r0", "e1", "55"), ("e2", "r0", "x", "59"), ("e2", "fresh", "e3", "59")]
    found = index(write(tmp_path / "a.tsv", [HEADER, *timed_rows(), *new]))
    assert found.facts["time_split"]["unseen"] == {"valid": 1, "test": 2}
    assert "1 of 37 valid triples and 2 of 38 test triples have an" in str(found.facts["notes"])


def test_splits_that_the_data_gives_are_kept(index, tmp_path):
    write(tmp_path / "train.tsv", [HEADER, *timed_rows()])
    write(tmp_path / "test.tsv", [("e1", "r0", "e1")])
    assert splits(index(tmp_path)) == [*between(57), {("e1", "r0", "e1")}]
    write(tmp_path / "valid.tsv", [HEADER, ("e2", "r0", "e2", "0")])
    found = index(tmp_path)
    assert splits(found) == [{*ROWS}, {("e2", "r0", "e2")}, {("e1", "r0", "e1")}]
    assert "--time-column has no effect" in str(found.facts["notes"])


def test_dates_that_could_have_either_order_need_the_flag(index, tmp_path):
    rows = timed_rows(lambda step: f"{date(2024, step // 12 + 1, step % 12 + 1):%d/%m/%Y}")
    path = write(tmp_path / "a.tsv", [HEADER, *rows])
    with pytest.raises(InputError, match=r"a.tsv, line \d+.*--day-first"):
        index(path)
    assert splits(index(path, day_first=True)) == between(54, 57)


@pytest.mark.parametrize(
    ("times", "options", "message"),
    [
        ("1 2 3", {"time_column": "wen"}, "no column 'wen'.*--time-column"),
        ("1 2 3", {"object_column": "when"}, "holds the objects"),
        ("1 soon 3", {}, "line 3: column 'when' is 'soon', which is not a number"),
        ("1 inf 3", {}, "line 3.*not a number"),
        ("2024-01-01 17 2024-01-03", {}, "line 3.*'17', which is not a date"),
        ("2024-01-01 2024-02-30 2024-01-03", {}, "line 3.*'2024-02-30', which is not a time"),
        ("1 1 2", {}, "too few different times in column 'when'"),
        ("NA NA NA", {}, "too few different times"),
    ],
)
def test_bad_times_name_the_file_and_the_cause(index, tmp_path, times, options, message):
    rows = [(*row, time) for row, time in zip(ROWS, times.split(), strict=False)]
    with pytest.raises(InputError, match=f"(?s)a.tsv.*{message}"):
        index(write(tmp_path / "a.tsv", [HEADER, *rows]), **options)


def test_files_that_cannot_have_such_a_column_say_why(index, tmp_path):
    with pytest.raises(InputError, match="without a header, give the column's number"):
        index(write(tmp_path / "a.tsv", timed_rows()))
    with pytest.raises(InputError, match=r"a\.nt is RDF"):
        index(write(tmp_path / "a.nt", [("<urn:a>", "<urn:b>", "<urn:c>", ".")], " "))


def test_a_column_that_plainly_holds_times_is_used_unasked(index, tmp_path):
    for name in ("when", "c4"):
        path = write(tmp_path / "a.tsv", [(*HEADER[:3], name), *timed_rows(SPELLINGS["ISO dates"])])
        assert splits(index(path, time_column=None)) == between(54, 57)
    assert splits(index(path, time_column="none")) == splits(
        index(write(tmp_path / "b.tsv", ROWS), time_column=None)
    )


def test_the_splits_start_where_the_user_says(index, tmp_path):
    path = write(tmp_path / "a.tsv", [HEADER, *timed_rows(SPELLINGS["years"])])
    assert splits(index(path, valid_from=2000, test_from="2010-01-01")) == between(40, 50)
    with pytest.raises(InputError, match="leaves a split without triples"):
        index(path, test_from=2030)


def test_stray_times_move_no_split(index, tmp_path):
    strays = [("x", "r0", "e1", "9999-12-31"), ("y", "r0", "e1", "2042-01-01")]
    found = index(write(tmp_path / "a.tsv", [HEADER, *timed_rows(SPELLINGS["ISO dates"]), *strays]))
    assert splits(found)[1:] == between(54, 57)[1:]
    assert "2 of the times, such as 2042-01-01, 9999-12-31" in str(found.facts["notes"])


def test_many_triples_that_lost_their_times_are_not_learned_but_lasting_facts_are(index, tmp_path):
    rows = [(*row[:3], row[3] if i % 9 else "") for i, row in enumerate(timed_rows())]
    lasting = [(f"e{i}", "is", "thing") for i in range(30)]
    found = index(write(tmp_path / "a.tsv", [HEADER, *rows, *((*row, "") for row in lasting)]))
    assert set(named(found, "undated")) == set(ROWS[::9]) and {*lasting} < splits(found)[0]
    assert found.facts["rows"][0]["left_out"] == {"no time": 80}


def test_missing_last_days_are_a_fault(index, tmp_path):
    def rows(counts):
        days = np.repeat(np.arange(len(counts)), counts)
        return [(f"e{i}", "r", f"e{i % 50}", f"{day(int(x)):%Y-%m-%d}") for i, x in enumerate(days)]

    assert not index(write(tmp_path / "a.tsv", [HEADER, *rows([40] * 90)])).facts["faults"]
    thin = index(write(tmp_path / "a.tsv", [HEADER, *rows([40] * 85 + [4] * 5)]))
    assert "a.tsv has 16 rows" in thin.facts["faults"][0]
