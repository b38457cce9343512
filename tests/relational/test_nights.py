"""A database's times as users write them, and nights whose data is broken."""

import numpy as np
import polars as pl
import pytest
from databases import day, read_database, read_examples, save, schema_of
from exports import LAPSE, Library, moments
from polars.testing import assert_frame_equal

from graphmill import InputError, load_model

LIBRARY, TIME = Library(0), pl.col("time")
LATE = day(460) <= TIME


def mistyped(column, rows, time):
    return lambda table: table.with_columns(table[column].clone().scatter(rows, time))


@pytest.mark.parametrize(
    "changes",
    [
        {"loans": mistyped("time", [7], day(510))},
        {"loans": mistyped("time", [7, 8], day(9000))},
        {"loans": mistyped("time", range(7, 19), day(-19723))},
        {"readers": mistyped("joined", [300], day(700))},
    ],
)
def test_stray_times_move_neither_the_windows_nor_now(store, tmp_path, changes):
    folders = LIBRARY.export(tmp_path / "a", 480), LIBRARY.export(tmp_path / "b", 480, **changes)
    clean, odd = (read_database(store, each).record.facts for each in folders)
    assert odd["end"] == clean["end"] and not odd["faults"]
    assert any("lie far from the others" in each for each in odd["notes"])
    first, second = (read_examples(store, each, **LAPSE)[1] for each in folders)
    assert_frame_equal(*(x.select("time", "split").unique().sort("time") for x in (first, second)))


def test_a_calendar_and_a_table_of_plans_do_not_move_now(store, tmp_path):
    tables = LIBRARY.tables(480)
    tables["calendar"] = {"date": [day(i).date() for i in range(900)], "open": [1, 0] * 450}
    tables["talks"] = {"reader_id": range(300), "date": [day(40 * i).date() for i in range(300)]}
    facts = read_database(store, save(tmp_path / "db", tables)).record.facts
    assert np.datetime64(facts["end"], "ms").astype("M8[D]") == np.datetime64(day(479), "D")
    assert not facts["faults"]


BROKEN = {
    "loans ends on 2025-04-04, while readers goes on": lambda x: x.filter(~LATE),
    r"loans has [\d,]+ rows from 2025-04": lambda x: x.filter(~LATE | (pl.col("loan_id") % 9 == 0)),
    "loans has 0 rows from": lambda x: x.filter(~TIME.is_between(day(471), day(479))),
    "of the links in loans.reader_id lead nowhere": lambda x: x.with_columns(
        pl.col("reader_id") + LATE * 10**6
    ),
    "of the cells of loans.fee are empty": lambda x: x.with_columns(fee=pl.when(~LATE).then("fee")),
    "values of loans.fee are .* as before": lambda x: x.with_columns(
        pl.col("fee") * (1 + 99 * LATE)
    ),
    "values of loans.fee are .* that db@1 was trained on": lambda x: x.with_columns(
        pl.col("fee") * 100
    ),
    "of the rows of loans are copies": lambda x: pl.concat(
        [x, x.filter(LATE).with_columns(pl.col("loan_id") + 10**6)]
    ),
}


def test_broken_data_stops_a_job_and_a_prediction_and_leaves_yesterdays_file(
    train_trees, store, tmp_path
):
    out = tmp_path / "out.csv"
    train_trees(LIBRARY.export(tmp_path / "db", 479), predictions=out)
    yesterdays = out.read_bytes()
    for cause, change in BROKEN.items():
        folder = LIBRARY.export(tmp_path / "db", 480, loans=change)
        with pytest.raises(InputError, match=cause):
            train_trees(folder, predictions=out, warm_start=True)
        with pytest.raises(InputError, match=cause):
            load_model("db", store.root).predict(out, data=folder)
        assert out.read_bytes() == yesterdays
    sound = train_trees(
        LIBRARY.export(tmp_path / "db", 481), predictions=out, warm_start=True, margin=0.1
    )
    assert sound["promoted"] and not sound["schema"]["loans"]["overwritten"]


def test_a_table_from_which_the_quiet_rows_were_deleted_is_refused(train_trees, tmp_path):
    tables = Library(0, 1500).tables(480, ["seen"])
    readers = tables["readers"].filter(pl.col("seen") > day(420)).drop("seen")
    tables = {"readers": readers, "loans": tables["loans"].join(readers, "reader_id", "semi")}
    with pytest.raises(InputError, match="seem to have been deleted"):
        train_trees(save(tmp_path / "db", tables), predictions=tmp_path / "out.csv")


def test_validation_never_moves_back_into_windows_that_were_learned(train_trees, store, tmp_path):
    results = [
        train_trees(LIBRARY.export(tmp_path / "db", now), margin=0.2) for now in (370, 385, 385)
    ]
    assert any(each.startswith("Only 2 windows are held out") for each in results[1]["notes"])
    assert results[1]["dataset"]["train"] > results[0]["dataset"]["train"]
    assert results[1]["promoted"] and results[2]["outcome"] == "unchanged"
    asked = LAPSE | {"valid_from": f"{day(200):%F}", "test_from": f"{day(350):%F}"}
    earlier = train_trees(tmp_path / "db", asked, warm_start=True)
    assert (
        earlier["parent"] is None
        and earlier["promotion"]["items"] < results[1]["promotion"]["items"] * 1.2
    )


@pytest.mark.parametrize(
    "written",
    [
        TIME.dt.date(),
        pl.when(pl.col("visit") % 3 == 0)
        .then(TIME.dt.strftime("%F"))
        .otherwise(TIME.dt.strftime("%F %T")),
        TIME.dt.strftime("%FT%T+09:00"),
        TIME.dt.strftime("%Y%m"),
        pl.when(pl.col("visit") % 2 == 0).then(TIME),
    ],
    ids=["dates", "some dates", "another zone", "months", "no time"],
)
def test_a_coin_toss_stays_one_however_its_later_events_are_dated(train_trees, tmp_path, written):
    random = np.random.default_rng(0)
    when = np.sort(random.integers(400, size=1500) + random.uniform(0.3, 0.8, 1500))
    visits = pl.DataFrame({"shopper_id": random.integers(600, size=1500), "time": moments(when)})
    visits = visits.with_columns(bought=random.random(1500) < 0.4)
    sales = (
        visits.with_row_index("visit").filter("bought").with_columns(TIME + pl.duration(minutes=20))
    )
    tables = {
        "shoppers": {"id": range(600)},
        "visits": visits,
        "sales": sales.select("shopper_id", time=written),
    }
    result = train_trees(
        save(tmp_path / "db", tables), {"entity": "visits", "label_column": "bought"}
    )
    assert result["metrics"]["test"]["roc_auc"] == pytest.approx(0.5, abs=0.09)


@pytest.mark.parametrize(
    ("form", "horizon", "every"), [("%Y%m", "30d", "1mo"), ("%Y-%m", "90d", "3mo")]
)
def test_windows_over_months_follow_the_calendar(store, tmp_path, form, horizon, every):
    folder = LIBRARY.export(
        tmp_path / "db", 547, loans=lambda x: x.select("reader_id", month=TIME.dt.strftime(form))
    )
    asked = LAPSE | {"outcome": "count(*)", "horizon": horizon}
    examples, loans = read_examples(store, folder, **asked)[1], LIBRARY.tables(547)["loans"]
    assert (examples["time"].dt.day() == 1).all() and examples["time"].n_unique() >= 5
    for row, time, label, *_ in examples.sample(40, seed=0).rows():
        inside = TIME.is_between(time, pl.lit(time).dt.offset_by(every), "left")
        assert label == len(loans.filter(inside, reader_id=row))
    with pytest.raises(InputError, match="give only the month"):
        read_examples(store, folder, **asked | {"horizon": "7d"})


def test_years_date_events_but_not_the_films_beside_finer_times(tmp_path):
    films = {"film_id": range(50), "year": [1990 + i % 30 for i in range(50)]}
    prizes = {"film_id": range(50), "year": [2000 + i % 20 for i in range(50)]}
    views = {"film_id": range(50), "time": [day(i) for i in range(50)]}
    schema = schema_of(save(tmp_path, {"films": films, "prizes": prizes, "views": views}))
    assert (schema["films"]["time"], schema["prizes"]["time_form"]["unit"]) == (None, "year")


def test_a_clock_beats_a_date_and_a_stored_column_beats_a_folders_name(tmp_path):
    tables = LIBRARY.tables(60)
    loans = tables["loans"].select("reader_id", date=TIME.dt.date(), created_at=TIME)
    assert (
        schema_of(save(tmp_path / "a", tables | {"loans": loans}))["loans"]["time"] == "created_at"
    )
    folder = save(tmp_path / "b", {"readers": tables["readers"]})
    loans.with_columns(pl.col("created_at").dt.date()).write_parquet(
        folder / "loans", partition_by="date"
    )
    for part in folder.glob("loans/*/*.parquet"):
        pl.read_parquet(part, hive_partitioning=False).drop("date").write_parquet(part)
    assert schema_of(folder)["loans"]["time"] == "created_at"


@pytest.mark.parametrize(
    "spelled", [pl.col("reader_id").str.to_uppercase(), pl.col("reader_id").str.slice(1)]
)
def test_links_in_another_spelling_give_the_same_examples(store, tmp_path, spelled):
    prefix = "r" if "upper" in str(spelled) else "0"
    tables = {
        x: y.with_columns(reader_id=prefix + (pl.col("reader_id") + 1000).cast(pl.String))
        for x, y in LIBRARY.tables(480).items()
    }
    loans = tables["loans"].with_columns(pl.when(LATE).then(spelled).otherwise("reader_id"))
    folders = save(tmp_path / "a", tables), save(tmp_path / "b", tables | {"loans": loans})
    assert_frame_equal(*(read_examples(store, each, **LAPSE)[1] for each in folders))
    assert any(
        "spelled otherwise" in each
        for each in read_database(store, folders[1]).record.facts["notes"]
    )


def test_a_placeholder_among_dates_reads_as_an_empty_cell(store, tmp_path):
    unset = lambda x: x.with_columns(pl.col("returned").fill_null(day(-19723)))  # noqa: E731
    folders = LIBRARY.export(tmp_path / "a", 480), LIBRARY.export(tmp_path / "b", 480, loans=unset)
    clean, odd = (
        np.load(read_database(store, each).snapshot.rows("loans") / "records.npy")
        for each in folders
    )
    assert np.array_equal(clean, odd)


def test_an_old_night_keeps_no_lists_and_still_repeats(train_trees, store, tmp_path, cli):
    def respelled(table):
        return table.with_columns(pl.format("R{}", "reader_id").alias("reader_id"))

    def lowered(table):
        return respelled(table).with_columns(pl.col("reader_id").str.to_lowercase())

    def export(days):
        return LIBRARY.export(tmp_path / "db", days, readers=respelled, loans=lowered)

    train_trees(export(470), warm_start=True)
    first = load_model("db@1", store.root)
    expected, lists = first.predict(), {*store.root.glob("artifacts/lists-*")}
    assert [*store.root.glob("artifacts/spellings-*")]
    train_trees(export(480), warm_start=True)
    assert not all(each.exists() for each in lists)
    assert cli("store", "gc", "--store", store.root, "--max-size", "0")[0] == 0
    assert cli("store", "verify", "--store", store.root)[0] == 0
    assert_frame_equal(first.predict(), expected)
    assert all(each.exists() for each in lists)
    assert len(load_model("db", store.root).predict()) >= len(expected)
