"""`--interval` and the total's error, from training to batch, live and HTTP answers."""

import json
import re
from pathlib import Path

import httpx
import numpy as np
import polars as pl
import pytest
from databases import CHURN, save, store_tables
from graphs import planted
from polars.testing import assert_frame_equal

from graphmill import InputError, ReadOptions, load_model
from graphmill.cli.output import print_job
from graphmill.families.nodes.training.sage import ENGINE


def spending(folder, nodes=3000, held_out_sign=1):
    """Write nodes whose amounts grow with one feature, and vary more as they grow."""
    rng = np.random.default_rng(0)
    size, split = rng.normal(size=nodes), rng.choice(["train", "valid", "test"], nodes)
    sign = np.where(split == "train", 1, held_out_sign)
    labels = np.exp(3 + 0.7 * sign * size + rng.normal(0, 0.4, nodes))
    table = pl.DataFrame({"id": np.arange(nodes), "size": size, "label": labels, "split": split})
    edges = {end: rng.integers(nodes, size=nodes) for end in ("source", "target")}
    return save(folder, {"nodes": table, "edges": edges}), table


def assert_same(live, batch):
    assert_frame_equal(live, batch, check_dtypes=False, abs_tol=1e-2, rel_tol=1e-3)


@pytest.mark.parametrize("held_out_sign", [1, -1], ids=["model", "stand-in"])
def test_nodes_get_the_same_ranges_in_batch_and_live(train, cli, tmp_path, capsys, held_out_sign):
    data, table = spending(tmp_path / "data", held_out_sign=held_out_sign)
    result, out = train(data, epochs=20), tmp_path / "out.parquet"
    assert (result["answers_with"] == "model") == (held_out_sign == 1)
    assert 0.75 < result["interval_coverage"] < 0.85
    print_job(result, ENGINE.lines(result))
    error = result["metrics"]["test"]["total_error"]
    for text in (capsys.readouterr().out, Path(result["report_path"]).read_text()):
        assert f"{error:+z.1%}" in text and f"covers {result['interval_coverage']:.1%}" in text
    assert all(each["test"]["total_error"] for each in result["baselines"].values())

    assert cli("predict", result["model_path"], "--out", out, "--interval", 0.8)[0] == 0
    found = pl.read_parquet(out)
    assert found.columns == ["id", "prediction", "lower", "upper"] and found["lower"].min() >= 0
    test = found.join(table, on="id").filter(split="test")
    assert 0.77 < test["label"].is_between(test["lower"], test["upper"]).mean() < 0.85
    assert test["prediction"].sum() / test["label"].sum() - 1 == pytest.approx(error, abs=1e-3)

    model, ids = load_model(result["model_path"]), save(tmp_path, {"ids": {"id": [5, 2]}})
    model.predict(out, ids=ids / "ids.csv", interval=0.8)
    assert_same(pl.read_parquet(out), found[[5, 2]])
    with model.open() as live:
        assert_same(live.predict([5, 2], interval=0.8), found[[5, 2]])
        assert live.predict([5]).columns == ["id", "prediction"]
        with pytest.raises(InputError, match=r"^interval must be a number above 0"):
            live.predict([5], interval="0.8")


def test_a_database_gets_the_same_ranges_in_batch_and_live(train_trees, tmp_path):
    shop = save(tmp_path / "shop", store_tables(200, 8000))
    result = train_trees(shop, CHURN | {"outcome": "sum(amount)"})
    assert 0.7 < result["interval_coverage"] < 0.9
    assert abs(result["metrics"]["test"]["total_error"]) < 0.2
    model, out = load_model(result["model_path"]), tmp_path / "out.parquet"
    model.predict(out, interval=0.9)
    found = pl.read_parquet(out)
    assert found.columns == ["id", "time", "prediction", "lower", "upper"]
    assert found["prediction"].is_between(found["lower"], found["upper"]).all()
    with model.open() as live:
        assert_same(live.predict(found["id"][:3].to_list(), interval=0.9), found[:3])


@pytest.mark.bare
def test_the_service_gives_the_ranges_that_python_does(train, command, tmp_path):
    result = train(spending(tmp_path / "data", 300)[0])
    with load_model(result["model_path"]).open() as live:
        expected = live.predict([3], interval=0.8).to_dicts()
    line = command("api", "data", "--port", 0, wait=False).stdout.readline()
    address = re.search(r"http://[\d.]+:\d+", line)[0]
    with httpx.Client(base_url=address, trust_env=False, timeout=120) as client:
        good, bad = (
            client.post("/models/data/predict", json={"ids": [3], "interval": level})
            for level in (0.8, 80)
        )
    assert good.json()["results"] == expected
    assert (bad.status_code, bad.json()["detail"][0]["loc"]) == (422, ["body", "interval"])


def test_an_interval_that_cannot_be_given_is_refused_with_its_cause(train, cli, tmp_path):
    out = tmp_path / "out.csv"

    def assert_refused(result, level, cause):
        status, text = cli("predict", result["model_path"], "--out", out, f"--interval={level}")
        assert status == 2 and cause in " ".join(text.split()) and not out.exists()

    data = spending(tmp_path / "data", 300)[0]
    amounts = train(data)
    for level in (0, 1, 80, -0.5, "nan"):
        assert_refused(amounts, level, "above 0 and below 1")
    assert_refused(train(planted().write_tables(tmp_path / "classes")), 0.8, "is for amounts")
    few = train(spending(tmp_path / "few", 19)[0], read=ReadOptions(task="regression"))
    assert_refused(few, 0.8, "too few held-out")
    with pytest.raises(InputError, match="total_error"):
        train(data, metric="total_error")

    path = Path(amounts["model_path"]) / "manifest.json"
    manifest = json.loads(path.read_text())
    facts = manifest["facts"]
    del facts["objective"]["ranges"], facts["interval_coverage"]
    del facts["metrics"]["valid"]["total_error"], facts["metrics"]["test"]["total_error"]
    path.unlink(), path.write_text(json.dumps(manifest))
    assert_refused(amounts, 0.8, "stored before they existed")
    assert cli("predict", amounts["model_path"], "--out", out)[0] == 0
    warm = train(spending(data, 330)[0], warm_start=True)
    assert warm["parent"] == "data@1" and "data@1" in warm["promotion"]["scores"]
