"""Questions that are asked of the files as they are, each held to a plain query."""

from datetime import timedelta

import duckdb
import numpy as np
import polars as pl
import pytest
from databases import CHURN, day, read_database, read_examples, save, schema_of, store_tables

from graphmill import InputError
from graphmill.ingest.database import build
from graphmill.ingest.database.questions.events import Events
from graphmill.ingest.database.questions.population import Population
from graphmill.ingest.database.schema import as_toml

SPEND = {"entity": "customer_id", "outcome": "sum(amount)", "horizon": "30d"}


def ratings(rows=1500):
    random = np.random.default_rng(0)
    return pl.DataFrame(
        {
            "source": random.integers(60, size=rows),
            "target": random.integers(30, 90, rows),
            "rating": random.integers(-3, 10, rows),
            "time": [day(each) for each in random.uniform(0, 300, rows).round(2)],
        }
    )


def expected_examples(found, events, label, active=9999, delay=0, periods=1, horizon=30):
    """Ask SQL for the examples at the times of `found`. `events` has the columns id and t."""
    cutoffs = found.select("time").unique()  # noqa: F841
    start = f"time + to_days({delay} + {horizon} * period::int)"
    query = f"""
        with who as (
            select distinct id, time from cutoffs join events on t < time and t >= time - to_days({active})
        )
        select who.id, time, period, {label} as label
        from who cross join range({periods}) r(period)
        left join events on events.id = who.id and t >= {start} and t < {start} + to_days({horizon})
        group by all"""
    return sorted(duckdb.sql(query).fetchall())


def examples_in(found):
    return sorted(found.select("id", "time", "period", "label").rows())


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_one_file_with_a_column_of_ids_gives_the_examples_of_its_ids(store, tmp_path, kind):
    ids = pl.col("customer_id").str.slice(1).cast(float) + 17850
    orders = store_tables()["orders"].with_columns(
        pl.when(pl.col("order_id") % 4 > 0).then(ids), pl.col("order_id") // 2
    )
    file = save(tmp_path, {"orders": orders}, kind=kind) / f"orders.{kind}"
    _, found = read_examples(store, file, **SPEND)
    events = orders.select("amount", id=pl.col("customer_id").cast(int), t="placed_at")
    assert examples_in(found) == expected_examples(
        found, events.drop_nulls(), "coalesce(sum(amount), 0)"
    )
    notes = read_database(store, file, **SPEND).record.facts["notes"]
    assert any("150 have an empty customer_id" in note for note in notes)


def test_tables_that_have_the_column_share_its_ids_in_any_spelling(store, tmp_path):
    visits = {"customer_id": ["C1", "c2", "new", "c2"], "seen_at": [day(5)] * 4}
    # This table has a key of that name, but a row for only a few of the ids.
    profiles = {"customer_id": ["c3", "c4", "idle"], "age": [20, 30, 40]}
    tables = {"orders": store_tables()["orders"], "visits": visits, "profiles": profiles}
    facts = read_database(store, save(tmp_path, tables), **SPEND).record.facts
    assert facts["summary"]["tables"]["customer_id"] == 42
    assert facts["summary"]["links"] == {
        "orders.customer_id": 600,
        "profiles.customer_id": 3,
        "visits.customer_id": 4,
    }


def test_two_ends_share_an_entity_only_if_they_share_ids_and_the_schema_can_be_saved(tmp_path):
    folder = save(tmp_path / "joined", {"ratings": ratings()})
    schema = schema_of(folder, entity="source")
    assert [link["table"] for link in schema["ratings"]["links"].values()] == ["source"] * 2
    (folder / "schema.toml").write_text(as_toml(schema, {name: {} for name in schema}))
    assert schema_of(folder) == schema
    apart = save(tmp_path / "apart", {"ratings": ratings().with_columns(pl.col("target") + 100)})
    assert list(schema_of(apart, entity="source")["ratings"]["links"]) == ["source"]


@pytest.mark.parametrize(
    ("events", "ends"),
    [
        (None, ["source"]),
        ("ratings.target", ["target"]),
        (["ratings.source", "ratings.target"], ["source", "target"]),
    ],
)
def test_the_events_of_an_edge_are_those_of_the_ends_that_are_named(store, tmp_path, events, ends):
    question = {"entity": "source", "outcome": "count(*)", "horizon": "30d", "events": events}
    _, found = read_examples(store, save(tmp_path, {"ratings": ratings()}), **question)
    rows = pl.concat(ratings().select(id=end, t="time") for end in ends)
    assert examples_in(found) == expected_examples(found, rows, "count(t)")


@pytest.mark.parametrize(
    "more",
    [{"active": 10}, {"delay": 7}, {"periods": 3}, {"active": 20, "delay": 25, "periods": 2}],
    ids=str,
)
def test_a_union_of_events_with_any_windows_equals_the_query(store, tmp_path, more):
    tables = store_tables()
    visits = store_tables(orders=200, seed=1)["orders"].select("customer_id", seen_at="placed_at")
    folder = save(tmp_path, tables | {"visits": visits})
    flags = {name: count if name == "periods" else f"{count}d" for name, count in more.items()}
    outcome = "count(*) + sum(amount) + 1000 * count(visits.customer_id)"
    question = CHURN | {"outcome": outcome, "events": ["orders", "visits"], "horizon": "14d"}
    _, found = read_examples(store, folder, **question, **flags)
    orders = tables["orders"].select("amount", id="customer_id", t="placed_at")
    events = pl.concat([orders, visits.select(id="customer_id", t="seen_at", v=1)], how="diagonal")
    label = "count(t) + coalesce(sum(amount), 0) + 1000 * count(v)"
    assert examples_in(found) == expected_examples(found, events, label, horizon=14, **more)
    # Each split's last window closes just as the next split starts, or as the data ends.
    reach = timedelta(more.get("delay", 0) + 14 * more.get("periods", 1))
    train, valid, test = (found.filter(split=name)["time"] for name in ("train", "valid", "test"))
    ends = [each.max() + reach for each in (train, valid, test)]
    assert ends == [valid.min(), test.min(), day(300)]


def test_the_events_are_the_only_table_with_the_outcomes_columns(store, tmp_path):
    tables = store_tables()
    folder = save(
        tmp_path, tables | {"visits": tables["orders"].select("customer_id", "placed_at")}
    )
    question = CHURN | {"outcome": "sum(amount)"}
    _, found = read_examples(store, folder, **question | {"events": None})
    assert found.equals(read_examples(store, folder, **question)[1])
    with pytest.raises(InputError, match="could be those in orders or visits"):
        read_examples(store, folder, **CHURN | {"events": None})


def test_where_and_active_keep_some_of_the_examples(store, tmp_path):
    tables, every = store_tables(), {"id": [f"c{i}" for i in range(40)]}
    labels = pl.DataFrame(every).join(
        pl.DataFrame({"time": map(day, range(20, 300, 20))}), how="cross"
    )
    labels = labels.with_columns(label=pl.int_range(pl.len()) % 3)
    folder, path = save(tmp_path / "db", tables), save(tmp_path, {"labels": labels}) / "labels.csv"
    old = tables["customers"].filter(pl.col("age") >= 40)["id"].to_list()
    events = tables["orders"].select(id="customer_id", t="placed_at")
    for question in (CHURN, {"entity": "customers", "labels": path}):
        _, found = read_examples(store, folder, **question, where="Age >= 40", active="15d")
        expected = expected_examples(found, events, "count(t)", active=15)
        assert sorted(found.select("id", "time").rows()) == [x[:2] for x in expected if x[0] in old]


def test_entities_that_are_active_only_in_another_table_are_trained_on_but_not_scored(
    store, tmp_path
):
    tables = store_tables()
    tables["visits"] = tables["orders"].select("customer_id", seen_at="placed_at")
    tables["orders"] = tables["orders"].filter(
        (pl.col("customer_id") != "c7") | (pl.col("placed_at") < day(60))
    )
    _, found = read_examples(store, save(tmp_path / "db", tables), **CHURN, active="45d")
    quiet = found.filter(pl.col("id") == "c7", pl.col("time") > day(105))
    assert set(quiet["split"]) == {"train"}


def test_the_time_since_the_last_event_equals_the_query(store, tmp_path):
    frame, random = ratings(300), np.random.default_rng(1)
    database = read_database(store, save(tmp_path, {"ratings": frame}), entity="source")
    ids = pl.read_parquet(database.path_of("source"))["source"].to_numpy()
    rows = random.integers(len(ids), size=500).astype(np.int32)
    moments = frame["time"].dt.epoch("ms").to_numpy()
    times = random.choice(moments, 500) + random.integers(2, size=500)
    ends = [Events("ratings", "source"), Events("ratings", "target")]
    found = Population(database.snapshot, database.source.options, ends, None).silences(rows, times)
    for silence, name, time in zip(found, ids[rows], times, strict=True):
        own = ((frame["source"] == name) | (frame["target"] == name)).to_numpy()
        earlier = moments[own & (moments < time)]
        assert silence == (time - earlier.max() - 1 if len(earlier) else 2**63 - 1)


def test_a_label_is_computed_from_each_row_at_its_own_time(store, tmp_path):
    file = save(tmp_path, {"ratings": ratings()}) / "ratings.csv"
    facts, found = read_examples(store, file, label="nullif(rating, 0) < 0")
    expected = ratings().filter(pl.col("rating") != 0).select("time", pl.col("rating") < 0)
    assert found.sort("row").select("time", "label").rows() == expected.rows()
    assert facts["label_inputs"] == ["rating"] and not facts["hidden"]
    assert read_examples(store, file, label="abs(rating)::int")[1]["label"].dtype.is_float()


def test_a_count_is_an_amount_even_if_none_is_above_one(store, tmp_path):
    question = CHURN | {"outcome": "count(DISTINCT status) FILTER (WHERE status = 'paid')"}
    assert read_examples(store, save(tmp_path, store_tables()), **question)[1][
        "label"
    ].dtype.is_float()


BY_ROW = {"entity": "orders", "outcome": None, "events": None, "horizon": None}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "age > (SELECT 1 FROM 'other.csv')"}, "--where .* a subquery"),
        ({"where": "age > 1 FROM orders"}, "more than one expression"),
        ({"where": "orders.amount > 3"}, "orders.amount is a column of another table"),
        ({"where": "amount > 3"}, "customers.csv has no column 'amount'"),
        ({"where": "age > avg(age)"}, "avg.. reads more than one row"),
        ({"where": "age"}, "neither true nor false"),
        (BY_ROW | {"label": "read_text('other.csv')"}, "--label .* read_text"),
        (BY_ROW | {"label": "customers.age > 3"}, "a column of another table"),
        (BY_ROW | {"label": "status + 1"}, "VARCHAR"),
        (BY_ROW | {"label_column": "state"}, "no column 'state'"),
        ({"outcome": "sum(amont)"}, "no column 'amont'"),
        ({"events": "order"}, "Did you mean 'orders'"),
        ({"valid_from": "spring"}, "--valid-from is 'spring'"),
        ({"entity": "customer_id"}, "Pass --entity customers"),
        ({"entity": "amount"}, "orders.amount holds no ids"),
        ({"entity": "status", "where": "amount > 3"}, "status is only a column of ids"),
        (BY_ROW | {"entity": "status", "label": "amount > 3"}, "status is only a column of ids"),
    ],
)
def test_a_wrong_flag_is_refused_before_any_table_is_read(
    store, tmp_path, monkeypatch, options, message
):
    monkeypatch.delattr(build, "read_table")
    with pytest.raises(InputError, match=message):
        read_examples(store, save(tmp_path, store_tables()), **CHURN | options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"where": "age > 200"}, "leaves no one to train on: none of the 40 rows of customers"),
        (
            {"active": "1s", "events": "visits"},
            "--active 1s leaves no row of customers to validate on",
        ),
        ({"horizon": "400d"}, "--horizon 400d is longer than the history.* only 299 days"),
        ({"periods": 12}, "--horizon 30d with --periods 12 is longer than the history"),
        ({"delay": "12h"}, "--delay is 12h, but the times of orders give only the day"),
    ],
)
def test_a_question_that_the_data_cannot_answer_is_refused(store, tmp_path, options, message):
    tables = store_tables()
    noon = tables["orders"].select("customer_id", pl.col("placed_at") + timedelta(hours=12))
    with pytest.raises(InputError, match=message):
        read_examples(store, save(tmp_path, tables | {"visits": noon}), **CHURN | options)
