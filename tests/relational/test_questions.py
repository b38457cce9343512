"""From a column, a file of labels or an outcome to examples."""

from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from databases import CHURN, day, read_examples, save, store_tables

from graphmill import InputError

OUTCOMES = {
    "count(*) = 0": lambda own: len(own) == 0,
    "sum(amount)": lambda own: own["amount"].sum(),
    "COUNT(*) FILTER (WHERE orders.status = 'returned') > 0 -- any": lambda own: (
        "returned" in own["status"]
    ),
    "max(Amount)": lambda own: own["amount"].max(),
    "count(DISTINCT dayofweek(placed_at))": lambda own: own["placed_at"].dt.weekday().n_unique(),
}


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("outcome", OUTCOMES)
def test_an_outcome_is_its_aggregate_over_each_window(store, tmp_path, outcome, kind):
    tables = store_tables(10, 150)
    starts = {"valid_from": day(190), "test_from": day(235)}
    facts, found = read_examples(
        store, save(tmp_path, tables, kind=kind), **CHURN | starts | {"outcome": outcome}
    )
    # No window crosses day 190 or day 235, or the end of the data. Those of training overlap.
    cutoffs = {"train": range(160, 0, -8), "valid": [190], "test": [235, 265]}
    expected = []
    for split, time in ((x, day(each)) for x, days in cutoffs.items() for each in days):
        for row in range(10):
            own = tables["orders"].filter(customer_id=f"c{row}")
            coming = own.filter(pl.col("placed_at").is_between(time, time + timedelta(30), "left"))
            if own["placed_at"].min() < time and (label := OUTCOMES[outcome](coming)) is not None:
                expected.append((row, time, label, split))
    assert sorted(found.drop("id", "period").rows()) == sorted(expected)
    assert bool(facts["rows"][0]["left_out"]) == outcome.startswith("max")


def test_many_examples_are_sampled_and_counted(store, tmp_path):
    facts, found = read_examples(
        store, save(tmp_path, store_tables(300, 3000)), **CHURN, max_examples=500
    )
    assert 430 < len(found) < 570 and found["time"].n_unique() >= 8
    assert f"--max-examples keeps {len(found)}" in facts["notes"][0]


@pytest.mark.parametrize(
    ("outcome", "cause"),
    [
        ("amount", "no aggregate"),
        ("1 = 1", "no aggregate"),
        ("count(*), sum(amount)", "more than one expression"),
        ("count(*) FROM read_csv('{secret}')", "more than one expression"),
        ("count(*) FROM '{secret}'", "more than one expression"),
        ("count(*) UNION SELECT 1", "more than one expression"),
        ("count(*) WHERE amount > 3", "more than one expression"),
        ("count(*); SELECT 1", "more than one expression"),
        ("count(*); COPY (SELECT 1) TO '{secret}'", "cannot be read"),
        ("count(*)) AS x, (SELECT 1", "cannot be read"),
        ("count(*) + (SELECT count(*) FROM read_text('{secret}'))", "a subquery"),
        ("max(read_text('{secret}'))", "read_text()"),
        ("max(current_setting('temp_directory'))", "current_setting()"),
        ("sum(random())", "random()"),
        ("count(*) OVER ()", "a window function"),
        ("max(COLUMNS(*))", "a * outside"),
        ("sum(amount) + amount", "GROUP BY"),
        ("sum(status)", "VARCHAR"),
        ("", "cannot be read"),
    ],
)
def test_an_outcome_that_is_not_one_aggregate_over_its_events_is_refused(
    cli, without_prefect, store, tmp_path, outcome, cause
):
    (secret := tmp_path / "secret.csv").write_text("a\n1\n")
    question = "--entity", "customers", "--events", "orders", "--horizon", "30d"
    flags = "--outcome", outcome.format(secret=secret), "--store", store.root
    status, text = cli(
        "train", "relational", save(tmp_path / "db", store_tables()), *question, *flags
    )
    assert status == 2 and cause in text and "orders" in text and "Write one such as" in text, text
    assert secret.read_text() == "a\n1\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"test_from": "2031-01-01"},
            "orders.csv: the validation split has no examples(?s:.*)Move --valid-from",
        ),
        ({"valid_from": "2023-01-01"}, "the training split has no examples"),
        ({"valid_from": "2024-06-01", "test_from": "2024-10-20"}, "the test split has no examples"),
        ({"valid_from": "2024-06-01", "test_from": "2024-05-01"}, "not before the test"),
        ({"horizon": "200d"}, "shorten --horizon"),
        ({"horizon": "soon"}, "--horizon is 'soon'"),
        ({"valid_from": "spring"}, "--valid-from is 'spring', but must be a date"),
        ({"events": "customers"}, "no such link to customers"),
        ({"entity": "clients"}, "--entity is 'clients', which is no table"),
        ({"outcome": "sum(amont)"}, "no column 'amont'.*'amount'"),
        ({"outcome": "count(*) < 0"}, "--outcome .* the same|--outcome .* class"),
    ],
)
def test_a_question_that_cannot_be_asked_is_refused(store, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        read_examples(store, save(tmp_path, store_tables()), **CHURN | options)


def labels_frame():
    rows = np.arange(200)
    return pl.DataFrame(
        {
            "customer_id": [f"c{i % 40}" for i in rows],
            "time": [day(i) for i in rows],
            "label": rows % 3,
        }
    )


def test_a_file_of_labels_is_split_by_time_and_every_row_is_accounted_for(store, tmp_path):
    extra = pl.DataFrame({"customer_id": ["gone", "c1"], "time": [day(5)] * 2, "label": [1, None]})
    folder = save(tmp_path, store_tables() | {"labels": pl.concat([labels_frame(), extra])})
    asked = {"entity": "customers", "labels": folder / "labels.csv"}
    facts, found = read_examples(store, folder, **asked)
    assert found["split"].value_counts(sort=True)["count"].to_list() == [120, 40, 40]
    assert found.sort("time")["split"].rle().struct.field("value").to_list() == [
        "train",
        "valid",
        "test",
    ]
    assert facts["rows"][0]["left_out"] == {"unknown entity": 1, "no label": 1}
    facts, found = read_examples(
        store, folder, **asked, horizon="10d", valid_from=day(100), test_from=day(150)
    )
    assert found.group_by("split").agg(pl.max("time")).sort("time")["time"].to_list() == [
        day(90),
        day(140),
        day(199),
    ]
    # The 18 examples whose windows cross the start of a split are kept, for the refits alone.
    assert len(found) == 200 - 18
    assert facts["rows"][0]["left_out"] == {"unknown entity": 1, "no label": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (pl.col("customer_id").str.slice(1), "labels.csv, line 2: '0' is no key of customers"),
        (
            pl.col("time").cast(pl.String).replace({"2024-01-03 00:00:00.000000": "later"}),
            "line 4: .*'later'",
        ),
        (pl.int_range(200).alias("time"), "the data's times are dates"),
        (pl.lit("test").alias("split"), "the training split has no examples"),
    ],
)
def test_a_bad_file_of_labels_is_refused(store, tmp_path, change, message):
    labels_frame().with_columns(change).write_csv(path := tmp_path / "labels.csv")
    with pytest.raises(InputError, match=message):
        read_examples(store, save(tmp_path / "db", store_tables()), entity="customers", labels=path)


def test_a_file_of_labels_may_have_ids_of_its_own_and_early_ones_are_counted(store, tmp_path):
    tables = store_tables()
    tables["customers"] = tables["customers"].with_columns(created_at=day(10))
    labels_frame().with_row_index("id").write_csv(path := tmp_path / "labels.csv")
    facts, found = read_examples(
        store, save(tmp_path / "db", tables), entity="customers", labels=path
    )
    assert found.sort("time")["row"].to_list() == [i % 40 for i in range(200)]
    assert facts["notes"][0].startswith("10 of 200 times are before")


def test_a_label_column_is_hidden_and_each_row_is_asked_at_its_own_time(store, tmp_path):
    tables = store_tables()
    facts, found = read_examples(
        store, save(tmp_path, tables), entity="orders", label_column="status"
    )
    assert facts["hidden"] == ["status"] and facts["own_time"]
    assert (
        found.sort("row").select("time", "label").rows()
        == tables["orders"].select("placed_at", "status").rows()
    )
    with pytest.raises(InputError, match="is a key, a link or the time of orders"):
        read_examples(store, tmp_path, entity="orders", label_column="customer_id")
