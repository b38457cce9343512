"""An engine or a family that another package adds from one file gets all that the built-in ones have."""

import json
import re
import shutil
from pathlib import Path

import httpx
import polars as pl
import pytest
from forked import api, until
from graphs import planted


@pytest.fixture
def installed(tmp_path, monkeypatch):
    """Put the toys where processes find them, with entry points as pip would record them."""
    (record := tmp_path / "site" / "toy-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: toy\nVersion: 1\n")
    points = "[graphmill.engines]\nridge = toy_engine\nmeans = toy_family\n"
    (record / "entry_points.txt").write_text(points)
    for name in ("toy_engine.py", "toy_family.py"):
        shutil.copy(Path(__file__).parents[1] / name, record.parent)
    monkeypatch.setenv("PYTHONPATH", str(record.parent), prepend=":")
    return record


def test_it_has_a_command_a_job_file_a_deployment_and_predictions(installed, command, tmp_path):
    sample = planted(900)
    sample.write_tables(tmp_path / "data")
    assert re.search(
        r"Ridge regression(?s:.*)--penalty", command("train", "ridge", "--help").stdout
    )
    (tmp_path / "job.toml").write_text('job = "ridge"\ndata = "data"\npenalty = 2\nmargin = 1')
    serving = command("serve", "job.toml", "--port", 0, wait=False)
    url = re.search(r"http://127\.0\.0\.1:\d+", serving.stdout.readline())[0] + "/api"
    (deployment,) = api(url, "deployments/filter")
    assert "The weight of the L2 penalty." in json.dumps(deployment["parameter_openapi_schema"])
    run = {"id": {"any_": [api(url, f"deployments/{deployment['id']}/create_flow_run")["id"]]}}
    ended = until(lambda: api(url, "flow_runs/filter", flow_runs=run)[0]["end_time"])
    assert ended and api(url, "flow_runs/filter", flow_runs=run)[0]["state_type"] == "COMPLETED"

    second = json.loads(command("train", "ridge", "data", "--penalty", 3, "--json").stdout)
    assert (second["model"], second["settings"]["penalty"]) == ("data@2", 3)
    assert list(second["promotion"]["scores"]) == ["data@2", "data@1"]
    serving.terminate()
    serving.wait(60)
    assert command("predict", "data", "--data", "data", "--out", "out.csv").returncode == 0
    assert (pl.read_csv(tmp_path / "out.csv")["prediction"].to_numpy() == sample.y).mean() > 0.55

    shutil.rmtree(installed)
    refusal = command("predict", "data", "--out", "out.csv")
    assert refusal.returncode == 2 and "There is no engine 'ridge'" in refusal.stderr


def test_a_family_has_a_command_a_job_file_promotion_predictions_and_a_route(
    installed, command, server, tmp_path
):
    rows = (f"s{i % 4},{10 * (i % 4) + i % 5 / 10}\n" for i in range(240))
    (tmp_path / "sales.csv").write_text("shop,euros\n" + "".join(rows))
    flags = "--amount-column", "euros", "--json"
    first = json.loads(command("train", "means", "sales.csv", *flags, url=server).stdout)
    assert (first["model"], first["outcome"]) == ("sales@1", "promoted")
    assert "closeness" in Path(first["report_path"]).read_text()

    job = 'job = "means"\ndata = "sales.csv"\namount_column = "euros"\nshift = 5\n'
    (tmp_path / "job.toml").write_text(job + 'predictions = "nightly.csv"')
    assert "sales@2 was not promoted" in command("run", "job.toml", url=server).stdout
    assert pl.read_csv(tmp_path / "nightly.csv")["model"].to_list() == ["sales@1"] * 4

    assert command("predict", "sales", "--out", "out.csv").returncode == 0
    predicted = dict(pl.read_csv(tmp_path / "out.csv").rows())
    assert predicted == pytest.approx({f"s{i}": 10 * i + 0.2 for i in range(4)})
    refusal = command("recommend", "sales", "--out", "out.csv")
    assert refusal.returncode == 2 and "has no recommend. Use predict." in refusal.stderr

    serving = command("api", "sales", "--port", 0, wait=False)
    url = re.search(r"http://127\.0\.0\.1:\d+", serving.stdout.readline())[0] + "/models/sales"
    answer = httpx.post(f"{url}/predict", json={"ids": ["s2"]}, trust_env=False).json()
    assert answer == {"model": "sales@1", "results": [{"id": "s2", "prediction": predicted["s2"]}]}
    assert httpx.post(f"{url}/explain", json={"id": "s2"}, trust_env=False).status_code == 422
