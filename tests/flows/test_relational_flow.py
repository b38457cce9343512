import json
import shutil
from base64 import b64decode
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
from databases import CHURN, day, save, store_tables

import graphmill
from graphmill import DatabaseOptions, InputError, RelationalConfig, load_model
from graphmill.data.make_shop import make_shop
from graphmill.engines.relational.plan import Memory
from graphmill.sampling.temporal import mapped, sampler
from graphmill.store.clean_up import clean

ROOT = Path(__file__).parents[2]


@pytest.fixture
def train(run_flow):
    def run(data, question=CHURN, **settings):
        read = DatabaseOptions(**question)
        return run_flow(
            "train_relational", RelationalConfig, data, read=read, **{"epochs": 2} | settings
        )

    return run


@pytest.fixture
def shop(tmp_path):
    return shutil.copytree(ROOT / "data" / "shop", tmp_path / "shop")


def weights(result):
    return Path(result["model_path"], "weights.safetensors").read_bytes()


def test_the_gnn_finds_what_lies_beyond_the_trees_reach(train, tmp_path):
    make_shop(tmp_path / "shop", 100_000)
    result = train(tmp_path / "shop", epochs=10)
    scores = {name: each["test"]["roc_auc"] for name, each in result["candidates"].items()}
    # The trees see the newest order's product with its supplier and reviews, and the GNN those of all.
    assert scores["gnn"] > scores["trees"] and result["chosen"] != "trees"
    assert result["metrics"] == result["candidates"][result["chosen"]]
    assert "trees" not in result["baselines"]
    assert (
        train(tmp_path / "shop", epochs=10, links=1)["metrics"]["test"]["roc_auc"]
        < scores["gnn"] - 0.05
    )


def test_the_job_file_runs_and_its_second_run_is_cached(command, server, store, tmp_path):
    first = json.loads(command("run", ROOT / "deployments/shop.toml", "--json", url=server).stdout)
    assert (first["model"], first["promoted"]) == ("shop@1", True)
    assert (
        first["dataset"]["tables"]["customers"] == 600
        and first["dataset"]["links"]["orders.product_id"] > 8000
    )
    page = Path(first["report_path"]).read_text()
    picture = ElementTree.fromstring(
        b64decode(page.split('alt="schema" src="')[1].split('"')[0].split(",")[1])
    )
    assert {"orders", "link: product_id", "time: signup_date"} <= {each.text for each in picture}
    again = command("run", ROOT / "deployments/shop.toml", python=("-X", "importtime"))
    assert (
        "No new version" in again.stdout
        and " torch\n" not in again.stderr
        and " numba\n" not in again.stderr
    )
    assert command("predict", "shop", "--out", "out.csv").returncode == 0
    assert pl.read_csv(tmp_path / "out.csv").columns == [
        "id",
        "time",
        "prediction",
        "confidence",
        "probability",
    ]


def test_predictions_are_for_now_or_for_the_times_asked(train, store, shop, tmp_path):
    model, out = (
        load_model(train(shop, model="blend")["model"], store.root),
        tmp_path / "out.parquet",
    )
    assert model.predict(out, probabilities=True) == 600
    now, orders = pl.read_parquet(out), pl.read_csv(shop / "orders.csv", try_parse_dates=True)
    assert now["id"].to_list() == list(range(1, 601)) and now["time"].min() > orders["time"].max()
    asked = pl.DataFrame(
        {"customer_id": [7, 3, 7, 7], "time": [day(200), day(200), None, day(200)]}
    )
    asked.write_csv(ids := tmp_path / "ids.csv")
    model.predict(out, ids=ids, probabilities=True)
    found = pl.read_parquet(out)
    odds = found["probability_True"].to_numpy()
    assert found["id"].to_list() == [7, 3, 7, 7] and found["time"][0] == day(200)
    assert (
        odds[2] == pytest.approx(now["probability_True"][6], abs=1e-5)
        and odds[0] == pytest.approx(odds[3]) != odds[2]
    )

    orders.filter(pl.col("time") < day(200)).reverse().write_csv(shop / "orders.csv")
    with pytest.raises(InputError, match="orders ends on 2024-07-18, while reviews goes on"):
        model.predict(out, ids=ids, data=shop)
    model.predict(out, ids=ids, data=shop, probabilities=True, accept_changes=True)
    earlier = pl.read_parquet(out)["probability_True"].to_numpy()
    assert earlier[:2] == pytest.approx(odds[:2], abs=1e-5) and earlier[2] != pytest.approx(
        odds[2], abs=1e-5
    )

    assert model.export(out) == 600 and pl.read_parquet(out)["embedding"].arr.len()[0] == 128
    ids.write_text("id\n7\n9999\n")
    with pytest.raises(InputError, match=r"ids\.csv, line 3: '9999' is no key of customers"):
        model.predict(out, ids=ids)
    (shop / "reviews.csv").unlink()
    with pytest.raises(InputError, match="has no table reviews"):
        model.predict(out, data=shop)


def test_predictions_give_the_scores_that_the_job_reported(train, store, tmp_path):
    tables = store_tables(200, 2000)
    rows = np.arange(900)
    labels = pl.DataFrame(
        {"id": [f"c{i % 200}" for i in rows], "time": [day(50 + i // 4) for i in rows]}
    )
    labels = labels.with_columns(
        label=tables["customers"]["age"].gather(rows % 200) + rows % 7 * 0.1,
        split=pl.Series(["train", "valid", "test"]).gather(rows // 300),
    )
    labels.write_csv(path := tmp_path / "labels.csv")
    for model in ("gnn", "trees", "blend"):
        result = train(
            save(tmp_path / "db", tables, "[tables.customers]\nfixed = ['age']"),
            {"entity": "customers", "labels": path},
            model=model,
            epochs=15,
        )
        load_model(result["model"], store.root).predict(tmp_path / "out.csv", ids=path)
        errors = (pl.read_csv(tmp_path / "out.csv")["prediction"] - labels["label"])[600:].abs()
        assert (
            errors.mean() == pytest.approx(result["metrics"]["test"]["mae"], rel=1e-4)
            and errors.mean() < 9
        )
    assert [each["name"] for each in result["stages"] if not each["cached"]] == [
        "evaluate",
        "importance",
        "assess",
        "plots",
        "register",
        "promote",
    ]


def test_tags_and_classes_are_learned_from_frames_with_a_composite_key(train, store, tmp_path):
    random = np.random.default_rng(0)
    shelves = pl.DataFrame({"store_id": np.arange(600) // 20, "shelf_no": np.arange(600) % 20})
    holds = random.random((600, 3)) < 0.4
    owners, kinds = np.nonzero(holds)
    items = shelves[owners].with_columns(kind=pl.Series(["tin", "jar", "box"]).gather(kinds))
    tags = [[name for name, has in zip("abc", row, strict=True) if has] for row in holds]
    for label, wanted in (
        (pl.Series(tags), "multilabel"),
        (pl.Series(holds[:, 0] + 2 * holds[:, 1]), "classification"),
    ):
        data = {"shelves": shelves.with_columns(label=label), "items": items}
        result = train(data, {"entity": "shelves", "label_column": "label"}, epochs=20, name=wanted)
        metric = result["settings"]["metric"]
        assert all(each["test"][metric] > 0.95 for each in result["candidates"].values()), result[
            "candidates"
        ]
        (tmp_path / "ids.csv").write_text("id\n3::4\n")
        load_model(wanted, store.root).predict(tmp_path / "out.parquet", ids=tmp_path / "ids.csv")
        assert pl.read_parquet(tmp_path / "out.parquet").row(0)[:2] == ("3::4", label.to_list()[64])


def test_one_table_of_four_rows_trains(train, tmp_path):
    folder = save(tmp_path / "db", {"a": {"id": range(4), "x": [1, 2, 3, 4], "y": [0, 1, 0, 1]}})
    result = train(folder, {"entity": "a", "label_column": "y"})
    assert load_model(result["model_path"]).predict(tmp_path / "out.csv") == 4


def test_a_table_of_edges_keeps_its_columns(train, tmp_path):
    random = np.random.default_rng(0)
    colour, sources = random.integers(2, size=1500), random.integers(1500, size=(1500, 4))
    edges = {
        "source": sources.ravel(),
        "target": np.repeat(np.arange(1500), 4),
        "weight": np.tile([9, 1, 1, 1], 1500),
    }
    nodes = {"id": np.arange(1500), "colour": colour, "label": colour[sources[:, 0]]}
    result = train(
        save(tmp_path / "db", {"nodes": nodes, "edges": edges}),
        {"entity": "nodes", "label_column": "label"},
        epochs=30,
        links=1,
    )
    assert result["candidates"]["gnn"]["test"]["accuracy"] > 0.95
    labels, model = nodes.pop("label"), load_model(result["model_path"])
    model.predict(
        tmp_path / "out.csv", data={"nodes": pl.DataFrame(nodes), "edges": pl.DataFrame(edges)}
    )
    assert (pl.read_csv(tmp_path / "out.csv")["prediction"].to_numpy() == labels).mean() > 0.95


@pytest.mark.gpu
def test_a_gpu_learns_as_the_cpu_does(train, shop, tmp_path):
    results = [
        train(shop, epochs=5, device=each, store=tmp_path / each) for each in ("cpu", "cuda")
    ]
    cpu, gpu = (each["candidates"]["gnn"]["test"]["roc_auc"] for each in results)
    assert results[1]["device"] == "cuda" and gpu == pytest.approx(cpu, abs=0.03)


def test_a_night_continues_from_the_last_and_a_broken_one_is_refused(train, store, shop, tmp_path):
    orders, out = pl.read_csv(shop / "orders.csv", try_parse_dates=True), tmp_path / "tonight.csv"
    night = {"warm_start": True, "predictions": out, "margin": 0.2, "epochs": None}
    reviews = pl.read_csv(shop / "reviews.csv", try_parse_dates=True)
    for name, table in (("orders", orders), ("reviews", reviews)):
        table.filter(pl.col("time") < day(350)).write_csv(shop / f"{name}.csv")
    train(shop, **night)
    orders.write_csv(shop / "orders.csv")
    reviews.write_csv(shop / "reviews.csv")
    second = train(shop, **night)
    assert (second["parent"], second["promoted"]) == ("shop@1", True) and len(
        second["promotion"]["scores"]
    ) == 2

    orders.with_columns(amount=None).write_csv(shop / "orders.csv")
    for warm in (True, False):
        with pytest.raises(InputError, match=r"'orders\.amount' are empty"):
            train(shop, **night | {"warm_start": warm, "epochs": 2})
    assert pl.read_csv(out)["model"].unique().to_list() == ["shop@2"]
    clean(store, graphmill.CleanUp(keep=1))
    assert load_model("shop", store.root).predict(tmp_path / "kept.csv") == 600


def test_a_small_budget_changes_no_bit(train, shop, tmp_path, monkeypatch):
    whole = train(shop, store=tmp_path / "whole")
    monkeypatch.setattr(Memory, "of", lambda *_: Memory(0, 700, 0))
    monkeypatch.setattr(sampler, "map_files", lambda paths, _: mapped.map_files(paths, 200_000))
    small = train(shop)
    assert weights(small) == weights(whole) and small["metrics"] == whole["metrics"]


def test_formula_1_scores_as_the_honest_methods_do(train, public_data):
    question = {"entity": "drivers", "labels": public_data / "f1/labels/driver-top3.csv"}
    result = train(public_data / "f1", question, epochs=None)
    assert [result["dataset"][each] for each in ("train", "valid", "test")] == [1353, 588, 726]
    assert 0.9 < result["metrics"]["test"]["roc_auc"] < 0.95
