"""Models of questions that are asked in one command: trained, continued, and asked in batch and live."""

import json

import numpy as np
import polars as pl
import pytest
from databases import CHURN, day, save, store_tables
from polars.testing import assert_frame_equal

from graphmill import DatabaseOptions, InputError, load_model
from graphmill.cli.job_file import read_job_file
from graphmill.runtime.progress import keeping_notes


def predicted(model, tmp_path, **more):
    model.predict(tmp_path / "out.parquet", **more)
    return pl.read_parquet(tmp_path / "out.parquet")


def assert_same(live, batch):
    assert_frame_equal(live, batch, check_dtypes=False, abs_tol=1e-4, rel_tol=1e-4)


def test_one_frame_gives_a_forecast_of_each_period_that_is_the_same_live(train_trees, tmp_path):
    # Each customer orders every 21 days, so the week of the next order follows from the last one.
    rows = [(f"c{i}", day(at)) for at in range(280) for i in range(at % 21, 42, 21)]
    orders = pl.DataFrame(rows, ["customer", "time"], orient="row")
    question = {"entity": "customer", "outcome": "count(*)", "horizon": "7d", "periods": 3}
    result = train_trees(orders, question)
    assert result["metrics"]["test"]["rmse"] < 0.15
    model = load_model(result["model_path"])
    found = predicted(model, tmp_path)
    assert found.columns == ["id", "time", "period", "prediction"] and len(found) == 3 * 42
    likeliest = found.sort("prediction").group_by("id").last()
    assert all(
        period == (int(name[1:]) - 280) % 21 // 7 + 1
        for name, period in likeliest["id", "period"].rows()
    )
    explained = model.explain("c7")
    assert explained["period"] == 1 and {each["table"] for each in explained["neighbors"]} == {
        "table"
    }
    assert explained["prediction"] == pytest.approx(
        found.filter(id="c7")["prediction"][0], abs=1e-4
    )

    new = pl.DataFrame({"customer": ["c7", "fresh"], "time": day(280)})
    later = save(tmp_path / "later", {"tonight": pl.concat([orders, new])}) / "tonight.csv"
    batch = predicted(model, tmp_path, data=later, accept_changes=True)
    with model.open() as live:
        assert_same(
            live.predict(rows={"table": new}), batch.filter(pl.col("id").is_in(["c7", "fresh"]))
        )


def test_where_and_active_say_who_gets_a_prediction(train_trees, tmp_path):
    tables, question = store_tables(60, 900), CHURN | {"where": "age >= 40", "active": "20d"}
    shop = save(tmp_path / "shop", tables)
    result = train_trees(shop, question, warm_start=True)
    model = load_model(result["model_path"])

    def asked(tables):
        recent = tables["orders"].filter(pl.col("placed_at") >= day(280))["customer_id"].to_list()
        return (
            tables["customers"]
            .filter(pl.col("age") >= 40, pl.col("id").is_in(recent))["id"]
            .to_list()
        )

    older = tables | {"customers": tables["customers"].with_columns(pl.col("age") + 5)}
    save(shop, older)
    found = predicted(model, tmp_path, probabilities=True)
    assert found["id"].to_list() == asked(tables) != asked(older)
    assert predicted(model, tmp_path, data=shop)["id"].to_list() == asked(older)
    assert found["probability"].equals(found[f"probability_{result['positive_label']}"])
    everyone = save(tmp_path, {"ids": tables["customers"].select("id")}) / "ids.csv"
    assert len(predicted(model, tmp_path, ids=everyone)) == 60
    young = tables | {"customers": tables["customers"].with_columns(age=pl.col("age") % 40)}
    with pytest.raises(InputError, match="leaves no one to predict for"):
        predicted(model, tmp_path, data=young)

    assert train_trees(shop, question | {"events": None}, warm_start=True)["parent"] == "shop@1"
    with keeping_notes() as notes:
        result = train_trees(shop, CHURN, warm_start=True)
    assert not result["parent"] and any("another --active" in note for note in notes)
    last = tables["orders"].filter(pl.col("placed_at") < day(270)).group_by("customer_id").max()
    recent = int((last["placed_at"] >= day(240)).sum())
    first, *others = result["by_recency"]
    assert (first["to_days"], first["examples"]) == (30, recent)
    assert recent + sum(each["examples"] for each in others) == result["dataset"]["test"]


def test_a_label_is_hidden_in_its_own_row_and_seen_in_earlier_ones(train_trees, tmp_path):
    random = np.random.default_rng(0)
    source, target = random.integers(100, size=(2, 3000))
    sign = np.where(random.random(3000) < np.where(target % 4, 0.1, 0.7), -1, 1)
    times = [day(each) for each in np.linspace(0, 300, 3000).round(2)]
    rating = sign * random.integers(1, 10, 3000)
    ratings = pl.DataFrame({"source": source, "target": target, "rating": rating, "time": times})
    file = (
        save(tmp_path, {"ratings": ratings}, '[tables.ratings]\nfixed = ["rating"]') / "ratings.csv"
    )
    result = train_trees(file, {"label": "rating < 0", "schema": tmp_path / "schema.toml"})
    # Knowing each target's true share of bad ratings gives 0.8.
    assert result["model"] == "ratings@1" and 0.72 < result["metrics"]["test"]["roc_auc"] < 0.86
    model, new = load_model(result["model_path"]), {"source": 777, "target": 4, "time": day(301)}
    later = pl.concat([ratings, pl.DataFrame([new | {"rating": 9}])], how="diagonal_relaxed")
    with model.open() as live:
        found = live.predict(rows={"ratings": [new]})
    assert_same(found, predicted(model, tmp_path, data=later)[-1:])
    assert found["probability"][0] > 0.4


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--where", "plan = 'gold'"], "is a leak, since customers.plan was filled in later"),
        (["--where", "left_on IS NULL"], "is a leak, since customers.left_on"),
        (["--where", "mood = 'sad'"], "customers.mood is under ignore"),
        (["--where", "age > (SELECT 1 FROM orders)"], "a subquery"),
        (["--events", "orders", "--events", "customers"], "no such link to customers"),
        (["--label", "age > 40"], "--outcome makes its own labels"),
    ],
)
def test_a_question_that_leaks_or_is_wrong_exits_with_its_cause(
    cli, without_prefect, store, tmp_path, flags, cause
):
    tables, rows = store_tables(), pl.int_range(pl.len())
    tables["customers"] = tables["customers"].with_columns(
        plan=pl.Series(["gold", "free"] * 20),
        mood=pl.Series(["sad", "glad"] * 20),
        left_on=pl.when(rows % 5 == 0).then(day(200)),
    )
    shop = save(
        tmp_path / "db", tables, '[tables.customers]\noverwritten = ["plan"]\nignore = ["mood"]'
    )
    question = "--entity", "customers", "--outcome", "count(*) = 0", "--horizon", "30d"
    status, text = cli("train", "relational", shop, *question, *flags, "--store", store.root)
    assert status == 2 and cause in " ".join(text.split()), text


@pytest.mark.parametrize("events", ["orders", ["orders", "visits"]])
def test_a_job_file_names_one_table_of_events_or_several(tmp_path, events):
    (tmp_path / "job.toml").write_text(f'job = "relational"\nevents = {json.dumps(events)}')
    assert read_job_file(tmp_path / "job.toml").arguments["read"] == DatabaseOptions(events=events)
