"""Trees that are refitted as windows close: their scores and amounts, backtests, and doing without a GNN."""

from datetime import datetime
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from databases import CHURN, day, read_examples, save, store_tables
from exports import moments
from polars.testing import assert_frame_equal
from sklearn.metrics import roc_auc_score

from graphmill import DatabaseOptions, RelationalConfig, load_model

SPEND = {"entity": "customer", "outcome": "sum(amount)", "horizon": "28d"}
COUNT = SPEND | {"outcome": "count(*)"}
LARGE = {"label": "amount > 20"}
DAYS = 280


@pytest.fixture
def train(run_flow):
    def run(data, question, **settings):
        given = {"read": DatabaseOptions(**question), "model": "trees"} | settings
        return run_flow("train_relational", RelationalConfig, data, **given)

    return run


def purchases(customers=300, monthly=2.0, seed=0):
    """Each customer keeps a steady rate and a usual amount."""
    random = np.random.default_rng(seed)
    rates, sizes = random.gamma(2, monthly / 2, customers), random.lognormal(3, 0.4, customers)
    who = np.repeat(np.arange(customers), random.poisson(rates * DAYS / 28))
    amounts = (sizes[who] * random.gamma(8, 1 / 8, len(who))).round(2)
    times = moments(random.uniform(0, DAYS, len(who)))
    return pl.DataFrame({"customer": who, "time": times, "amount": amounts}).sort("time")


def predicted(result, tmp_path, asked=None, **more):
    if asked is not None:
        asked.select("id", "time").write_parquet(tmp_path / "ids.parquet")
        more["ids"] = tmp_path / "ids.parquet"
    load_model(result["model_path"]).predict(tmp_path / "out.parquet", **more)
    return pl.read_parquet(tmp_path / "out.parquet")


def assert_live_equals_batch(result, tmp_path):
    batch = predicted(result, tmp_path)[:5]
    with load_model(result["model_path"]).open() as live:
        found = live.predict(batch["id"].unique(maintain_order=True).to_list())[:5]
    assert_frame_equal(found, batch, check_dtypes=False, abs_tol=1e-4, rel_tol=1e-4)


def stage_names(result):
    return {each["name"] for each in result["stages"]}


@pytest.mark.parametrize("model", ["trees", "blend"])
def test_predictions_at_the_tests_times_repeat_the_reported_score(train, store, tmp_path, model):
    file = save(tmp_path, {"sales": purchases(150)}) / "sales.csv"
    result = train(file, SPEND, model=model, epochs=2)
    test = read_examples(store, file, **SPEND)[1].filter(split="test")
    errors = predicted(result, tmp_path, test)["prediction"] - test["label"]
    assert (errors**2).mean() ** 0.5 == pytest.approx(result["metrics"]["test"]["rmse"], rel=1e-4)
    assert result["refit"]["examples"] > result["dataset"]["train"] + len(test)
    assert_live_equals_batch(result, tmp_path)


def labelled_customers(folder, labels_of, customers=120):
    """Give each customer a label every five days, which is decided over the next thirty."""
    ids, days = (x.ravel() for x in np.meshgrid(np.arange(customers), np.arange(20, 270, 5)))
    labels = pl.DataFrame({"id": [f"c{i}" for i in ids], "time": moments(days)})
    labels = labels.with_columns(label=labels_of(ids, days))
    tables = store_tables(customers, 1500)
    tables["customers"] = tables["customers"].with_columns(group=np.arange(customers) % 2)
    file = save(folder, {"labels": labels}) / "labels.csv"
    question = {"entity": "customers", "labels": file, "horizon": "30d"}
    return save(folder / "db", tables, "[tables.customers]\nfixed = ['group']"), question, labels


def test_labels_that_are_noise_give_chance_although_their_windows_overlap(train, tmp_path):
    # Neighboring labels share five sixths of their noise, so one that is read too early gives the next away.
    noise = np.random.default_rng(0).normal(size=(120, 70)).cumsum(axis=1)
    data, question, labels = labelled_customers(
        tmp_path, lambda ids, days: noise[ids, days // 5 + 6] > noise[ids, days // 5]
    )
    result = train(data, question)
    assert result["refit"] and abs(result["metrics"]["test"]["roc_auc"] - 0.5) < 0.07
    test = labels[-result["dataset"]["test"] :]
    found = roc_auc_score(test["label"], predicted(result, tmp_path, test)["probability"])
    assert found == pytest.approx(result["metrics"]["test"]["roc_auc"], abs=1e-4)


def test_earlier_labels_are_read_once_their_windows_have_closed(train, tmp_path):
    habits = np.random.default_rng(0).random(400) < 0.5
    data, question, _ = labelled_customers(tmp_path, lambda ids, _: habits[ids], 400)
    result = train(data, question)
    assert result["baselines"]["last_window"]["test"]["roc_auc"] > 0.99
    assert result["metrics"]["test"]["roc_auc"] > 0.99
    assert_live_equals_batch(result, tmp_path)


def test_the_served_model_has_learned_a_change_in_the_last_window(train, tmp_path):
    random, groups = np.random.default_rng(0), np.arange(3000) % 2
    days = np.sort(random.uniform(0, 300, 3000))
    odds = np.where((days > 245) & (groups == 1), 0.95, 0.1)
    rows = pl.DataFrame({"id": np.arange(3000), "time": moments(days), "group": groups})
    data = save(tmp_path / "db", {"claims": rows.with_columns(label=random.random(3000) < odds)})
    result = train(data, {"entity": "claims", "label_column": "label"})
    assert result["metrics"]["test"]["roc_auc"] < 0.6
    asked = pl.DataFrame({"id": [2998, 2999], "time": day(301)})
    unchanged, changed = predicted(result, tmp_path, asked)["probability"]
    assert changed > unchanged + 0.15


@pytest.mark.parametrize("question", [COUNT, SPEND], ids=["counts", "spend"])
def test_predicted_totals_are_right_and_a_whale_exceeds_every_label(train, tmp_path, question):
    sales = purchases(1000, 3)
    result, amounts = train(sales, question), pl.col("amount") if question is SPEND else pl.lit(1)
    sales = sales.with_columns(value=amounts)
    found = predicted(result, tmp_path)["prediction"]
    assert found.sum() == pytest.approx(sales["value"].sum() * 28 / DAYS, rel=0.05)
    assert abs(result["metrics"]["test"]["total_error"]) < 0.05 and found.min() >= 0

    by_window = pl.col("value").rolling_sum_by("time", "28d").over("customer")
    largest = sales.select(by_window.max()).item()
    whale = pl.DataFrame(
        {"customer": 5000, "time": moments(np.arange(0, DAYS, 0.2)), "amount": 40.0}
    )
    with load_model(result["model_path"]).open() as live:
        assert live.predict(rows={"table": whale})["prediction"][0] > largest


@pytest.mark.parametrize("question", [SPEND, LARGE], ids=["outcome", "label"])
def test_a_backtest_lists_its_folds_oldest_first_and_changes_no_score(train, question):
    sales = purchases(100).rename({"customer": "customer_id"})
    question = question | ({"entity": "customer_id"} if question is SPEND else {})
    result, plain = train(sales, question, backtest=3), train(sales, question)
    times = [datetime.fromisoformat(each["time"]) for each in result["backtest"]]
    assert len(times) == 3 and times == sorted(set(times))
    for fold in result["backtest"]:
        assert {*fold["metrics"]} == {*result["metrics"]["test"]}
        assert {*fold["baselines"]} == {*result["baselines"]} > {"last_window", "own_rate"}
    assert result["metrics"] == plain["metrics"] and "backtest" not in plain
    assert result["dataset"] == plain["dataset"]
    assert "Backtest" in Path(result["report_path"]).read_text()


def test_a_fold_equals_a_job_on_the_data_as_it_was_then(train):
    sales = purchases(100).with_columns(pl.col("time").dt.date())
    fold = train(sales, SPEND, backtest=2)["backtest"][0]
    start = (datetime.fromisoformat(fold["time"]) - day(0)).days
    starts = {"valid_from": str(day(start - 28).date()), "test_from": fold["time"]}
    then = train(sales.filter(pl.col("time") < day(start + 28)), SPEND | starts, name="then")
    assert (fold["metrics"], fold["examples"]) == (then["metrics"]["test"], then["dataset"]["test"])
    assert fold["baselines"] == {name: each["test"] for name, each in then["baselines"].items()}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--outcome", "count(*)", "--horizon", "60d"], "--backtest 9 reaches too far back"),
        (["--label", "age > 40"], "--backtest needs examples with times"),
    ],
)
def test_a_backtest_that_cannot_be_run_exits_with_its_cause(
    cli, without_prefect, store, tmp_path, flags, cause
):
    given = "--entity", "customers", "--backtest", 9, "--store", store.root
    status, text = cli("train", "relational", save(tmp_path / "db", store_tables()), *given, *flags)
    assert status == 2 and cause in " ".join(text.split()), text


def test_the_usual_interval_covers_four_fifths_of_amounts_in_a_backtest(train):
    folds = train(purchases(500, 10), SPEND, backtest=3)["backtest"]
    assert 0.77 < np.mean([each["interval_coverage"] for each in folds]) < 0.85


def test_a_baseline_that_clearly_wins_gives_the_predictions(train, tmp_path):
    # Each customer orders the same amount every week, so the last window's total is exact.
    amounts = np.random.default_rng(0).lognormal(3, 1, 800).round(2)
    who, weeks = (x.ravel() for x in np.meshgrid(np.arange(800), np.arange(20)))
    sales = pl.DataFrame({"customer": who, "time": moments(7 * weeks), "amount": amounts[who]})
    result = train(sales, SPEND | {"outcome": "max(amount)", "horizon": "7d"}, model="auto")
    assert result["answers_with"] == result["stand_in"]["baseline"] in ("last_window", "own_rate")
    assert result["metrics"]["test"]["rmse"] < 0.01 < result["candidates"]["trees"]["test"]["rmse"]
    found = predicted(result, tmp_path)
    np.testing.assert_allclose(found["prediction"], amounts[found["id"]], 1e-3)
    assert_live_equals_batch(result, tmp_path)
    explained = load_model(result["model_path"]).explain(3)
    assert explained["prediction"] == pytest.approx(amounts[3], rel=1e-3) and explained["summaries"]


def test_a_model_without_a_gnn_does_all_that_one_with_it_does(train, tmp_path):
    tables = store_tables(60, 900)
    tables["customers"][1, "age"] = tables["customers"][0, "age"]
    orders = tables["orders"].filter(pl.col("customer_id") != "c1")
    twin = orders.filter(customer_id="c0").with_columns(
        pl.col("order_id") + 900, customer_id=pl.lit("c1")
    )
    shop = save(tmp_path / "shop", tables | {"orders": pl.concat([orders, twin])})
    result = train(shop, CHURN | {"outcome": "sum(amount)"}, tune=2)
    assert not {"train", "try-gnn", "choose", "refit-gnn"} & stage_names(result)
    assert [*result["candidates"]] == ["trees"] and "trees" not in result["baselines"]
    assert not [*Path(result["model_path"]).glob("*.safetensors")]

    model = load_model(result["model_path"])
    assert model.export(tmp_path / "rows.parquet") == 60
    rows = pl.read_parquet(tmp_path / "rows.parquet")["embedding"].to_numpy()
    assert np.isfinite(rows).all() and (rows[0] == rows[1]).all() and (rows[0] != rows[2]).any()
    assert model.similar("c0")[0]["id"] == "c1"
    explained = model.explain("c2")
    assert explained["prediction"] == pytest.approx(
        predicted(result, tmp_path)["prediction"][2], rel=1e-5
    )
    assert explained["summaries"][0]["weight"] and explained["neighbors"][0]["table"] == "orders"
    assert_live_equals_batch(result, tmp_path)


def test_versions_with_and_without_a_gnn_continue_from_each_other(train, tmp_path):
    night = {"warm_start": True, "margin": 1.0, "accept_changes": True, "epochs": 2}
    for number, model in enumerate(["trees", "trees", "blend", "trees", "gnn"]):
        sales = purchases(200).filter(pl.col("time") < day(DAYS - 5 + number))
        result = train(save(tmp_path / "shop", {"sales": sales}), COUNT, model=model, **night)
        assert result["parent"] == (f"shop@{number}" if number else None)
        assert result["promoted"], result["promotion"]
        assert ("train" in stage_names(result)) == (model != "trees")
        assert len(predicted(result, tmp_path)) == sales["customer"].n_unique()


@pytest.mark.parametrize("distance", [1, 3])
def test_a_gnn_is_trained_only_if_the_signal_lies_beyond_the_features(train, tmp_path, distance):
    random, ids = np.random.default_rng(0), np.arange(6000)
    cells = random.normal(size=(3, len(ids))).round(2)
    tables = {"firms": {"firm_id": ids}}
    for (name, owner), x in zip(
        [("site", "firm"), ("room", "site"), ("desk", "room")], cells, strict=True
    ):
        tables[f"{name}s"] = {f"{name}_id": ids, f"{owner}_id": ids, "size": x}
    label = cells[distance - 1] + 0.5 * random.normal(size=len(ids)) > 0
    labels = save(tmp_path, {"labels": {"id": ids, "time": moments(ids // 20), "label": label}})
    schema = "".join(
        f"[tables.{x}s]\nkey = '{x}_id'\nlinks = {{ {y}_id = '{y}s' }}\n"
        for x, y in [("site", "firm"), ("room", "site"), ("desk", "room")]
    )
    question = {"entity": "firms", "labels": labels / "labels.csv"}
    result = train(save(tmp_path / "db", tables, schema), question, model="auto")
    assert "try-gnn" in stage_names(result) and result["metrics"]["test"]["roc_auc"] > 0.85
    assert ("train" in stage_names(result)) == (result["chosen"] != "trees") == (distance == 3)


def _dated(time):
    return purchases(60).with_columns(time=time)


def _shop_with(**columns):
    tables = store_tables()
    return tables | {"orders": tables["orders"].with_columns(**columns)}


ROWS, TIME = pl.int_range(pl.len()), pl.col("time")
ORDERS, BARE = {"entity": "orders", "label_column": "y"}, {"entity": "a", "label_column": "y"}
AWKWARD = {
    "no features": (lambda: {"a": pl.DataFrame({"id": range(60), "y": [0, 1] * 30})}, BARE),
    "no links": (lambda: purchases(10).drop("customer"), LARGE),
    "ids and times only": (lambda: purchases(30).drop("amount"), COUNT),
    "months": (lambda: _dated(TIME.dt.strftime("%Y-%m")), SPEND | {"horizon": "30d"}),
    "years": (
        lambda: _dated(1990 + TIME.dt.ordinal_day() // 20).rename({"time": "year"}),
        SPEND | {"horizon": "365d"},
    ),
    "steps": (lambda: _dated(TIME.dt.ordinal_day()), COUNT),
    "periods with a delay": (
        lambda: purchases(30),
        SPEND | {"horizon": "7d", "periods": 3, "delay": "7d"},
    ),
    "several tables of events": (
        lambda: (
            store_tables() | {"visits": store_tables(seed=1)["orders"].drop("order_id", "amount")}
        ),
        CHURN | {"events": ("orders", "visits"), "outcome": "avg(amount) + count(DISTINCT status)"},
    ),
    "an outcome of words": (store_tables, CHURN | {"outcome": "mode(status)"}),
    "negative amounts": (lambda: purchases(30), SPEND | {"outcome": "sum(20 - amount)"}),
    "classes": (lambda: _shop_with(y=ROWS % 4), ORDERS),
    "tags": (
        lambda: _shop_with(y=pl.concat_list((ROWS % 2).cast(str), (ROWS % 3 + 2).cast(str))),
        ORDERS,
    ),
    "tiny": (lambda: purchases(2), COUNT),
    "no validation": (
        lambda: _shop_with(
            y=ROWS % 2,
            placed_at=pl.lit(day(0)) + pl.duration(days=ROWS // 300),
            split=pl.when(ROWS < 300).then(pl.lit("train")).otherwise(pl.lit("test")),
        ),
        ORDERS,
    ),
}


@pytest.mark.parametrize("case", AWKWARD)
def test_awkward_data_trains_and_gives_the_same_answers_live(train, tmp_path, case):
    data, question = AWKWARD[case]
    result = train(data(), question)
    assert_live_equals_batch(result, tmp_path)
    model, first = load_model(result["model_path"]), predicted(result, tmp_path).row(0, named=True)
    assert model.explain(first["id"])["prediction"] == pytest.approx(first["prediction"], abs=1e-3)
    assert model.export(tmp_path / "rows.parquet")
