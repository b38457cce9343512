"""Tables of pairs as users save them, and how they are split."""

import numpy as np
import polars as pl
import pytest
from databases import day, save
from pairs import learned, shape_of, stored_pairs, tastes

from graphmill import InputError, LinkOptions


@pytest.fixture
def read(train_links):
    return lambda data, **options: train_links(data, epochs=1, read=LinkOptions(**options))


def rows_of(result):
    return sorted(stored_pairs(result).rows())


def test_each_form_of_one_table_gives_the_same_model(read, tmp_path):
    frame, forms = tastes(40, 60, 6, timed=True).with_columns(rating=4.5), tmp_path / "forms"
    expected = read(frame)
    (parts := forms / "parts").mkdir(parents=True)
    for i in range(3):
        frame[i::3].write_parquet(parts / f"part-{i}.parquet")
    seconds = frame.with_columns(pl.col("time").dt.epoch("s"))
    seconds.rename({"user": "userId", "item": "movieId", "time": "timestamp"}).write_csv(
        forms / "a.csv"
    )
    frame.select("rating", "time", "item", note=pl.lit("x"), User="user").write_ndjson(
        forms / "b.jsonl"
    )
    frame.write_csv(
        forms / "c.csv", separator=";", decimal_comma=True, line_terminator="\r\n", include_bom=True
    )
    for form in sorted(forms.iterdir()):
        found = read(form)
        assert (rows_of(found), learned(found)) == (rows_of(expected), learned(expected)), form.name


@pytest.mark.parametrize(
    ("columns", "options", "nodes"),
    [
        (("user", "item"), {}, None),
        (("customer_id", "product_id"), {}, None),
        (("source", "target"), {}, 9),
        (("user_a", "user_b"), {}, 9),
        (("source", "target"), {"separate_ids": True}, None),
        (("user", "item"), {"separate_ids": False}, 9),
    ],
)
def test_the_columns_names_say_whether_the_ends_share_their_ids(read, columns, options, nodes):
    frame = pl.DataFrame([(a, b) for a in range(6) for b in range(a + 1, 9)], columns, orient="row")
    sizes = read(frame, **options)["dataset"]
    assert (sizes.get("nodes"), sizes.get("users"), sizes["pairs"]) == (
        nodes,
        None if nodes else 6,
        33,
    )


def test_a_file_without_a_header_loses_no_row_and_says_what_was_guessed(read, tmp_path):
    (path := tmp_path / "edges.txt").write_text("".join(f"{i} {i + 1} 5\n" for i in range(30)))
    result = read(path)
    assert result["dataset"]["pairs"] == 30 and "seems to have no header" in " ".join(
        result["notes"]
    )
    assert "edges.txt: '3' is not read" in " ".join(result["notes"])


def test_repeats_count_once_without_times_and_once_at_each_time_with_them(read):
    frame = tastes(30, timed=True)
    thrice = pl.concat(
        [frame, frame[:40], frame[:40].with_columns(time=day(1))], how="vertical_relaxed"
    )
    untimed = read(thrice, time_column="none")
    assert rows_of(untimed) == rows_of(read(frame, time_column="none"))
    assert "80 rows repeat an earlier pair, and count once." in untimed["notes"]
    assert read(thrice)["dataset"]["pairs"] == len(thrice.unique()) == len(frame) + 40


def test_an_edge_and_its_reverse_are_in_one_split(read):
    edges = np.random.default_rng(0).integers(60, size=(400, 2))
    result = read(
        pl.DataFrame(np.vstack([edges, edges[:, ::-1]]), ["source", "target"]), holdout=0.4
    )
    found = {(a, b): split for a, b, split in stored_pairs(result).rows()}
    assert (
        all(found[b, a] == split for (a, b), split in found.items()) and len({*found.values()}) == 3
    )
    assert (
        "links a node to itself" in " ".join(result["notes"]) and not shape_of(result)["directed"]
    )


def test_pairs_with_times_are_split_by_time_and_equal_times_stay_together(read):
    frame = tastes(timed=True).with_columns(pl.col("time").dt.date())
    spans = (
        stored_pairs(read(frame, holdout=0.3))
        .group_by("split")
        .agg(first=pl.col("time").min(), last=pl.col("time").max(), share=pl.len() / len(frame))
        .sort("first")
    )
    assert spans["split"].to_list() == ["train", "valid", "test"]
    assert (spans["last"][:2] < spans["first"][1:]).all()
    np.testing.assert_allclose(spans["share"], [0.7, 0.15, 0.15], atol=0.01)


def test_a_pair_keeps_its_split_as_the_data_grows(read):
    frame = tastes()
    assert {*rows_of(read(frame[:1500]))} < {*rows_of(read(frame))}


def test_a_column_of_splits_equals_a_file_for_each(read, tmp_path):
    frame = tastes().with_columns(
        split=pl.Series(["train"] * 8 + ["val", "test"]).gather(np.arange(2400) % 10)
    )
    files = {name: own.drop("split") for (name,), own in frame.group_by("split")}
    by_column, by_file = read(frame), read(save(tmp_path / "data", files))
    assert rows_of(by_column) == rows_of(by_file) and by_file["dataset"]["test"] == 240


def test_a_held_out_pair_that_is_also_in_training_is_counted_and_not_scored(read, tmp_path):
    frame = tastes()
    result = read(save(tmp_path / "data", {"train": frame[:2000], "test": frame[1990:]}), holdout=0)
    assert result["dataset"]["test"] == 400
    assert (
        "10 held-out pairs are also in an earlier split, and count only there." in result["notes"]
    )


def test_a_light_pair_is_known_but_neither_learned_nor_predicted(read):
    liked = tastes().with_columns(rating=5)
    disliked = liked[::5].with_columns(pl.col("item").shift(2, fill_value="i1"), rating=1)
    result = read(
        pl.concat([liked, disliked.join(liked, on=["user", "item"], how="anti")]), min_weight=3
    )
    assert result["dataset"]["pairs"] == len(liked) < len(stored_pairs(result))
    assert "weigh too little" in " ".join(result["notes"])


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("user,item\n", {}, "has no pairs to train on|has no rows"),
        ("user\nu1\n", {}, "has one column"),
        ("user,item\nu1,\nu2,\n", {}, r"no pairs to train on.* 2 \(no user or no item"),
        ("user,item,time\nu1,i1,2024-01-01\nu2,i1,soon\n", {}, r"line 3: .*'soon'"),
        (
            "user,item,time\nu1,i1,2024-01-01\nu2,i1,\nu3,i1,\n",
            {},
            "2 of the 3 pairs .* have no time",
        ),
        ("user,item,rating\nu1,i1,4\nu2,i1,good\n", {}, "line 3: the weight 'good'"),
        ("user,item,date,time\nu1,i1,1,2\n", {}, "Name one with --time-column"),
        ("a,b,c\n1,2,3\n4,5,6\n", {}, "--source-column"),
        ("user,item\nu1,i1\n", {"horizon": "7d"}, "--horizon needs the pairs' times"),
        ("user,item,time\nu,i,2024-01-01\nv,i,2024-01-09\n", {"horizon": "7d"}, "7d is too long"),
        ("user,item,rating\nu1,i1,2\n", {"min_weight": 3}, "Lower --min-weight"),
        ("user,item\nu1,i1\n", {"text_columns": "blurb"}, "has a column 'blurb'"),
        ("user,item\nu1,i1\n", {"item": "products"}, "Give --entity too"),
    ],
)
def test_a_bad_table_is_refused_with_its_cause(read, tmp_path, text, options, message):
    (path := tmp_path / "pairs.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read(path, **options)
