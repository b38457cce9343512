"""A log as it is really exported gives the pairs of its clean twin, or is refused by cause."""

import uuid

import numpy as np
import polars as pl
import pytest
from databases import day, save
from pairs import learned, read_pairs_of, recommended, shape_of, stored_pairs, tastes

from graphmill import InputError, LinkOptions


@pytest.fixture
def read(train_links):
    return lambda data, **options: train_links(data, epochs=1, read=LinkOptions(**options))


def rows_of(result):
    return sorted(stored_pairs(result).rows())


def said(result):
    return " ".join(result["notes"])


def numbered():
    """Return timed pairs of 90 users and 60 items, whose ids both count from 0."""
    return tastes(90, 60, 6, timed=True).with_columns(pl.col("user", "item").str.slice(1).cast(int))


def test_ids_are_joined_to_their_tables_and_results_spell_them_as_those_do(read, tmp_path):
    pairs, padded = numbered(), pl.col("item").cast(str).str.zfill(4)
    sides = {
        "users": pl.DataFrame({"user": range(90), "age": np.arange(90) % 7}),
        "items": pl.DataFrame({"item": range(60), "size": np.arange(60) % 6}).with_columns(padded),
    }
    clean = read(save(tmp_path / "clean", sides | {"pairs": pairs.with_columns(padded)}))
    messy = pl.concat([pairs, pairs[:2].with_columns(user=None)]).cast({"user": float})
    found = read(save(tmp_path / "messy", sides | {"pairs": messy}))
    assert (rows_of(found), learned(found)) == (rows_of(clean), learned(clean))
    assert "leading zeros" in said(found) and "2 (no user or no item)" in said(found)
    assert {*recommended(found, tmp_path / "out.parquet")["item"]} <= {*sides["items"]["item"]}


def test_spellings_within_a_log_are_joined_only_if_they_cannot_be_two_things(read):
    names = [str(uuid.UUID(int=0xABCDEF << 40 | user)) for user in range(90)]
    pairs = numbered().with_columns(user=pl.Series(names).gather(numbered()["user"]))
    is_late = pl.col("time") > day(200)
    messy = pairs.with_columns(
        user=pl.when(is_late).then(pl.col("user").str.to_uppercase()).otherwise("user"),
        item=pl.when(is_late & (pl.col("item") == 7)).then(pl.lit("007")).otherwise("item"),
    )
    found = read(messy)
    assert (found["dataset"]["users"], found["dataset"]["items"]) == (90, 61)
    assert "letter case" in said(found)


def test_held_out_pairs_are_joined_to_the_ids_of_training(read, tmp_path):
    pairs = tastes(40, 60)
    files = {"train": pairs.filter(np.arange(400) % 10 > 0), "test": pairs[::10]}
    clean = read(save(tmp_path / "clean", files))
    files["test"] = files["test"].select(pl.all().str.to_uppercase())
    assert rows_of(read(save(tmp_path / "messy", files))) == rows_of(clean)


@pytest.mark.parametrize(
    ("listed", "used", "message"),
    [
        (["07", "007"], ["7", "8"], "could be '07' or '007'.* leading zeros"),
        (["a", "b"], ["7", "8"], "none of the ids, such as '7', is in items.csv"),
        (["400638133393"], ["4.00638E+11", "8"], "a spreadsheet has rounded"),
    ],
)
def test_ids_that_cannot_be_joined_are_refused_by_cause(read, tmp_path, listed, used, message):
    tables = {"items": {"item": listed, "size": 1}, "pairs": {"user": ["u", "v"], "item": used}}
    with pytest.raises(InputError, match=message):
        read(save(tmp_path / "data", tables))


def busy_user(name, count):
    random = np.random.default_rng(1)
    times = [day(each) for each in random.integers(300 * 24, size=count) / 24]
    return pl.DataFrame({"user": name, "item": random.integers(60, size=count), "time": times})


def test_a_guest_id_and_copied_rows_change_nothing_for_the_others(read):
    pairs = numbered()
    clean = read(pairs)
    found = read(pl.concat([busy_user(999, 300), pairs, pairs[::3]], how="vertical_relaxed"))
    assert (rows_of(found), found["settings"]["exclude_known"]) == (rows_of(clean), True)
    assert "The user '999' has 300 of 1,020 pairs" in said(found)
    assert "180 rows are copies" in said(found)


def test_one_users_repeats_do_not_decide_for_all_even_if_that_user_is_kept(read):
    pairs = pl.concat([busy_user(999, 300), numbered()], how="vertical_relaxed")
    found = read(pairs, guest_ids="none")
    assert found["dataset"]["pairs"] > 830 and found["settings"]["exclude_known"]
    assert read(pairs, guest_ids="999,5")["dataset"]["pairs"] == 534


@pytest.mark.parametrize(
    ("header", "between", "options"),
    [
        ("", "\t", {}),
        ("", "::", {}),
        ("", "<>", {"separator": "<>"}),
        ("user_id:token item_id:token rating:float timestamp:float", "\t", {}),
        ("user:int64 item:int64 rating:float32 time:int64", ",", {}),
        ("a_key b_key rating rated_at", ",", {"source_column": "a_key", "target_column": "b_key"}),
    ],
)  # fmt: skip
def test_ratings_are_read_alike_under_any_header_or_none(read, tmp_path, header, between, options):
    pairs = numbered().select("user", "item", rating=pl.col("item") % 5 + 1, time="time")
    rows = pairs.with_columns(pl.col("time").dt.epoch("s")).rows()
    lines = [between.join(map(str, row)) for row in [header.split(), *rows] if row]
    (path := tmp_path / "log.dat").write_text("\n".join(lines))
    found, clean = read(path, **options), read(pairs)
    assert (rows_of(found), learned(found)) == (rows_of(clean), learned(clean))


def test_numbers_without_a_header_are_one_graph_only_if_they_show_it(read, tmp_path):
    random = np.random.default_rng(0)
    rows = np.column_stack([random.integers(1, 50, (900, 2)), random.integers(1, 6, 900)])
    np.savetxt(path := tmp_path / "a.txt", rows, "%d")
    with pytest.raises(InputError, match="Pass --separate-ids"):
        read(path)
    np.savetxt(path, rows[rows[:, 0] != rows[:, 1]], "%d")
    assert read(path)["dataset"]["nodes"] == 49


def test_a_clock_beats_a_date_and_an_items_year_is_not_the_time_of_its_pairs(read):
    pairs = numbered()
    assert rows_of(read(pairs.with_columns(date=pl.col("time").dt.date()))) == rows_of(read(pairs))
    assert not shape_of(read(pairs.select("user", "item", year=1950 + pl.col("item"))))["timed"]


def test_stray_and_empty_times_move_neither_the_split_nor_now(read):
    pairs = numbered()
    odd = {"user": [1, 2, 3, 4], "item": 0, "time": [day(700), day(-19723), day(2.9e6), None]}
    clean, found = read(pairs), read(pl.concat([pairs, pl.DataFrame(odd, pairs.schema)]))
    assert (found["split"], found["dataset"]) == (clean["split"], clean["dataset"])
    assert [shape_of(found)[x] for x in ("ends", "span")] == [
        shape_of(clean)[x] for x in ("ends", "span")
    ]
    assert "3 of the times, such as 1970-01-01, 2025-12-01" in said(found)
    assert "1 pairs have no time" in said(found)


@pytest.mark.parametrize(
    ("written", "now"), [("%Y-%m-%d", day(300)), ("%Y%m", day(305)), ("%Y-%m", day(305))]
)
def test_now_is_when_the_last_day_or_month_is_over(read, written, now):
    pairs = numbered().with_columns(pl.col("time").dt.strftime(written))
    assert shape_of(read(pairs))["ends"][-1] == pl.Series([now]).dt.epoch("ms")[0]


def test_a_date_among_clocks_is_not_seen_by_its_own_day(read):
    pairs = numbered().with_columns(pl.col("time") + pl.duration(minutes=7))
    times = pairs["time"].dt.strftime("%F %T").to_list()
    times[::4] = [each[:10] for each in times[::4]]
    found = stored_pairs(read(pairs.with_columns(time=pl.Series(times))))["time"].to_numpy()
    days, clocks = np.divmod(found, 86_400_000)
    assert clocks.any() and not np.isin(days[clocks > 0], days[clocks == 0]).any()


def test_files_with_and_without_zones_are_refused(read, tmp_path):
    pairs = numbered()
    files = {"train": pairs, "test": pairs.with_columns(pl.col("time").dt.replace_time_zone("UTC"))}
    with pytest.raises(InputError, match=r"test.csv, line 2: .* only one has a time zone"):
        read(save(tmp_path / "data", files))


def test_validation_and_the_test_start_where_they_are_told_to(read):
    pairs = numbered()
    sizes = read(pairs, valid_from="2024-08-01", test_from=day(250).date())["dataset"]
    later = [(pairs["time"] >= day(each)).sum() for each in (213, 250)]
    assert (sizes["valid"], sizes["test"]) == (later[0] - later[1], later[1])
    with pytest.raises(InputError, match="--test-from is 2030-01-01, but the pairs"):
        read(pairs, test_from="2030-01-01")


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda late: late, None),
        (lambda late: pl.concat([late, late]), None),
        (lambda late: late[::10], "rows from"),
        (lambda late: late.with_columns(rating=pl.col("rating") * 100), "times as large"),
        (lambda late: late.with_columns(pl.col("user").shift(len(late) // 3).shuffle(0)), "user are empty"),
    ],
)  # fmt: skip
def test_the_last_days_are_checked_against_the_past(store, tmp_path, change, fault):
    pairs = tastes(1500, timed=True).with_columns(rating=pl.int_range(pl.len()) % 5 + 1)
    is_late = pl.col("time") >= day(290)
    pairs = pl.concat([pairs.filter(~is_late), change(pairs.filter(is_late))])
    faults = read_pairs_of(store, save(tmp_path / "data", {"pairs": pairs})).facts["faults"]
    assert any(fault in each for each in faults) if fault else not faults


def test_a_row_of_totals_is_no_user(store, tmp_path):
    (path := tmp_path / "a.csv").write_text("user_id,item_id,rating\nu,i,4\nv,j,5\nTotal,,9\n")
    assert read_pairs_of(store, path, holdout=0).facts["summary"]["users"] == 2


def test_numbers_without_a_header_whose_ranges_lie_apart_are_users_and_items(store, tmp_path):
    np.savetxt(path := tmp_path / "a.txt", numbered()[:, :2].to_numpy() + np.array([0, 500]), "%d")
    assert read_pairs_of(store, path).facts["summary"]["items"] == 60


def test_tables_of_users_and_items_need_no_header_either(read, tmp_path):
    (folder := tmp_path / "data").mkdir()
    tables = {
        "ratings": numbered().select("user", "item").rows(),
        "users": [(user, user % 3, "FM"[user % 2]) for user in range(95)],
        "movies": [(item, f"Film {item}, The", item % 6) for item in range(62)],
    }
    for name, rows in tables.items():
        (folder / f"{name}.dat").write_text("\n".join("::".join(map(str, row)) for row in rows))
    sizes = read(folder)["dataset"]
    assert (sizes["users"], sizes["items"], sizes["pairs"]) == (95, 62, 540)


def test_a_first_column_of_times_is_not_taken_for_users(store, tmp_path):
    numbered().select("time", "user", "item").write_csv(
        path := tmp_path / "a.csv", include_header=False
    )
    with pytest.raises(InputError, match="column 1 seems to hold times"):
        read_pairs_of(store, path)
    found = read_pairs_of(store, path, source_column="2", target_column="3").facts
    assert found["timed"] and found["summary"]["users"] == 90


def test_rows_added_to_a_messy_log_give_the_pairs_of_a_fresh_reading(train_links, tmp_path):
    pairs = pl.concat([numbered(), busy_user(999, 400)], how="vertical_relaxed").sort("time")
    pairs = pairs.with_columns(
        pl.when(pl.int_range(pl.len()) % 70 > 0).then(pl.col("user", "item"))
    )
    items = {"item": range(50), "size": np.arange(50) % 6}
    for count in (800, len(pairs)):
        folder = save(tmp_path / "data", {"pairs": pairs[:count], "items": items})
        grown = train_links(folder, epochs=1, warm_start=True)
    fresh = train_links(folder, epochs=1, store=tmp_path / "fresh")
    assert grown["rows_kept"]["pairs.csv"] == 800
    assert (rows_of(grown), grown["rows"]) == (rows_of(fresh), fresh["rows"])
