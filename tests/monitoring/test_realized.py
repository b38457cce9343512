"""The ledger's scores equal those that are worked out from the written predictions and the known future."""

import json

import numpy as np
import polars as pl
import pytest
from exports import LAPSE, Library, moments
from graphs import planted
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score

import graphmill
from graphmill.orchestration.runs import prefect_task
from graphmill.store import ledger
from graphmill.store.ledger import Ledger


def monitored(store, name, data=None):
    return graphmill.monitor(name, data, resources=graphmill.Resources(store=store.root))


def loans_after(library, written, start=0, days=30):
    """Join each prediction with the loans in its window."""
    opens = pl.col("time") + pl.duration(days=start)
    loans = library.tables(600)["loans"].select(id="reader_id", at="time", fee="fee")
    inside = pl.col("at").is_between(opens, opens + pl.duration(days=days), "left")
    joined = written.join(loans, on="id", how="left", maintain_order="left")
    sums = {"count": inside.sum(), "fees": pl.col("fee").filter(inside).sum()}
    return joined.group_by(written.columns, maintain_order=True).agg(**sums)


def test_a_night_scores_the_predictions_whose_window_has_closed(train_trees, store, tmp_path):
    library, out, written = Library(), tmp_path / "out.parquet", {}
    for day in (400, 415, 432):
        data = library.export(tmp_path / "data", day)
        result = train_trees(data, name="lapse", predictions=out, warm_start=True)
        written[day] = pl.read_parquet(out)
        assert len(result["realized"]) == (day == 432)
    found, truth = monitored(store, "lapse"), loans_after(library, written[400])
    (realized,), lapsed = found["realized"], truth["count"] == 0
    assert result["realized"] == [realized] and found["waiting"] == 2 and not found["degraded"]
    assert (realized["model"], realized["examples"]) == ("lapse@1", len(truth))
    assert realized["metrics"]["roc_auc"] == pytest.approx(
        roc_auc_score(lapsed, truth["probability"])
    )
    assert realized["metrics"]["accuracy"] == pytest.approx(
        accuracy_score(lapsed, truth["prediction"])
    )
    assert realized["calibration"]["actual"] == pytest.approx(lapsed.mean())
    assert realized["promised"] == graphmill.load_model("lapse@1", store.root).metrics["test"]
    assert {"recency", "rfm", "commonest"} <= realized["baselines"].keys()
    assert 0.7 < realized["baselines"]["recency"]["roc_auc"] < 1
    assert len(list(store.root.glob("ledger/lapse/*.npz"))) == 2


def test_amounts_are_scored_for_each_period_after_a_delay(train_trees, store, tmp_path, cli):
    library = Library()
    asked = LAPSE | {"outcome": "sum(fee)", "horizon": "14d", "periods": 2, "delay": "7d"}
    train_trees(library.export(tmp_path / "data", 400), asked, name="fees")
    written = graphmill.load_model("fees", store.root).predict()
    assert monitored(store, "fees", library.export(tmp_path / "early", 430))["realized"] == []
    later = library.export(tmp_path / "later", 440)
    status, printed = cli("monitor", "fees", "--data", later, "--store", store.root, "--json")
    (realized,) = json.loads(printed.splitlines()[0])["realized"]
    periods = (loans_after(library, written.filter(period=x + 1), 7 + 14 * x, 14) for x in (0, 1))
    errors = pl.concat(periods).select(pl.col("prediction") - pl.col("fees")).to_series()
    assert status == 0 and realized["examples"] == len(written)
    assert realized["metrics"]["rmse"] == pytest.approx((errors**2).mean() ** 0.5, rel=1e-5)
    assert "fees@1" in cli("monitor", "fees", "--store", store.root)[1]


def test_a_change_of_behavior_is_announced_once_and_the_next_run_starts_cold(
    train_trees, store, tmp_path, monkeypatch
):
    library, events, parents = Library(), [], []
    monkeypatch.setattr(prefect_task, "announce", lambda event, name, details: events.append(event))
    later = library.when >= 400  # From then on, the loans go to other readers.
    library.who[later] = np.random.default_rng(0).permutation(400)[library.who[later] % 400]
    for day in (398, 400, 431, 432, 433):
        data = library.export(tmp_path / "data", day)
        given = {"predictions": tmp_path / "out.csv", "warm_start": True, "accept_changes": True}
        parents.append(bool(train_trees(data, name="lapse", margin=1, **given)["parent"]))
    assert events.count("model.degraded") == 1
    assert parents == [False, True, True, False, True]
    found = monitored(store, "lapse")
    assert "roc_auc was" in found["degraded"] and found["drift"]["inputs"]
    assert "fell short" in (store.root / "models/lapse/index.html").read_text()


def test_labels_that_come_later_score_only_the_rows_that_lacked_one(train_trees, store, tmp_path):
    random, count = np.random.default_rng(0), 3000
    size = random.normal(size=count)
    is_bad = size + random.normal(size=count) > 0
    table = pl.DataFrame({"id": range(count), "time": moments(np.arange(count) / 10), "size": size})

    def export(known):
        labels = pl.Series(np.where(is_bad, "bad", "fine")).scatter(range(known, count), None)
        table.with_columns(verdict=labels).write_parquet(tmp_path / "claims.parquet")
        return tmp_path / "claims.parquet"

    train_trees(export(2000), {"label_column": "verdict"}, name="claims")
    written = graphmill.load_model("claims", store.root).predict()
    for known, is_final in ((2400, False), (3000, True)):
        (realized,) = monitored(store, "claims", export(known))["realized"]
        right = (written["prediction"] == "bad").to_numpy() == is_bad
        assert (realized["examples"], realized["is_final"]) == (known - 2000, is_final)
        assert realized["metrics"]["accuracy"] == pytest.approx(right[2000:known].mean())


def test_nodes_are_scored_by_the_labels_that_have_come(train, store, tmp_path):
    data, out = planted(1500).write_tables(tmp_path / "data"), tmp_path / "out.parquet"
    (file,) = data.glob("nodes.*")
    read, write = (
        getattr(x, y + file.suffix[1:]) for x, y in ((pl, "read_"), (pl.DataFrame, "write_"))
    )
    nodes = read(file).drop("split", strict=False)
    write(nodes.with_columns(nodes["label"].clone().scatter(range(1000, 1500), None)), file)
    train(data, name="nodes", predictions=out)
    written = pl.read_parquet(out).join(nodes[1000:], on="id")
    write(nodes, file)
    (realized,) = monitored(store, "nodes", data)["realized"]
    expected = f1_score(written["label"], written["prediction"], average="macro")
    assert realized["examples"] == 500 and realized["metrics"]["macro_f1"] == pytest.approx(
        expected
    )
    assert (
        realized["baselines"]["neighbors_vote"]["accuracy"]
        > realized["baselines"]["commonest"]["accuracy"]
    )


@pytest.mark.parametrize("clock", ["time", "step", None])
def test_lists_are_scored_by_the_pairs_that_came_after(train_links, store, tmp_path, clock):
    random = np.random.default_rng(0)
    users, days = random.integers(300, size=9000), np.sort(random.uniform(0, 100, 9000))
    items = users % 10 * 40 + random.integers(40, size=9000)
    log = pl.DataFrame({"user": users, "item": items + 1000, "time": moments(days), "day": days})
    log = log.unique(["user", "item"], keep="first", maintain_order=True)
    log = log.with_columns(step=pl.int_range(pl.len()).over("user"))
    before, file, out = (
        log.filter(pl.col("day") < 80),
        tmp_path / "log.parquet",
        tmp_path / "out.parquet",
    )
    options = {"time": {"horizon": "7d"}, "step": {"order_column": "step"}, None: {}}[clock]
    given = {
        "read": graphmill.LinkOptions(**options),
        "predictions": out,
        "name": "lists",
        "sequence": False,
    }
    columns = ["user", "item", *filter(None, [clock])]
    before[columns].write_parquet(file)
    train_links(file, **given)
    lists, later = pl.read_parquet(out), log.filter(pl.col("day") >= 80)
    if clock == "time":
        later = later.filter(pl.col("time") <= before["time"].max() + np.timedelta64(7, "D").item())
    later = later.group_by("user").first() if clock == "step" else later
    log[columns].write_parquet(file)
    (realized,) = train_links(file, accept_changes=True, **given)["realized"]
    hits = later.join(lists, left_on=["user", "item"], right_on=["id", "item"], how="left")
    recalls = hits.group_by("user").agg(recall=pl.col("rank").is_not_null().mean())["recall"]
    assert realized["examples"] == len(recalls)
    assert realized["metrics"]["recall@20"] == pytest.approx(recalls.mean())
    assert realized["baselines"]["popularity"]["recall@20"] < recalls.mean()


def test_the_ledger_stays_within_its_bounds_and_keeps_entries_of_every_age(store, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_OPEN", 8)
    kept = Ledger(store, "m")
    for night in range(40):
        entry = dict.fromkeys(ledger.Entry.__required_keys__, "") | {"is_open": True}
        kept.add(entry | {"key": f"{night:032x}", "moment": night}, {"hashes": np.arange(3)})
    nights = [each["moment"] for each in kept.entries()]
    assert len(nights) == 8 and (nights[0], nights[-1]) == (0, 39) and np.diff(nights).max() <= 12
    assert len(list(store.root.glob("ledger/m/*"))) == 16
