"""`--tune`: its trials, what they may see, and what becomes of the winner."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from databases import CHURN, save, store_tables
from graphs import planted
from pairs import tastes
from triples import ring, write

import graphmill
from graphmill import InputError
from graphmill.runtime.engines import engine_named
from graphmill.tasks import tuning


def built(result):
    return Counter(each["name"] for each in result["stages"] if not each["cached"])


def test_ten_trials_prepare_the_graph_once_and_see_neither_test_nor_promotion_labels(
    train, store, tmp_path
):
    sample = planted(600)
    result = train(data := sample.write_arrays(tmp_path / "data"), tune=10, epochs=12)
    trials = result["tuning"]["trials"]
    assert (
        len({json.dumps(each["settings"]) for each in trials}) == 10 and built(result)["trial"] == 9
    )
    for stage in ("ingest", "partition", "layout", "feature-layout", "neighbor-means", "evaluate"):
        assert len(list(store.all_of(stage))) == 1, stage
    assert all("hidden" not in each["settings"] for each in trials)  # which the user has set
    stopped = [each for each in trials if each["state"] == "stopped"]
    assert (
        stopped
        and min(each["epochs"] for each in stopped) < 12
        and not any((store.root / "work").iterdir())
    )
    best = trials[result["tuning"]["best"] - 1]
    assert best["score"] == max(each["score"] for each in trials if each["state"] == "finished")
    assert best["settings"].items() <= result["settings"].items()
    assert not built(train(data, tune=10, epochs=12))

    for rows in (
        np.load(next(store.all_of("split")) / "promotion_nodes.npy"),
        sample.split == "test",
    ):
        sample.y[rows] = (sample.y[rows] + 1) % 3
    again = train(sample.write_arrays(data), tune=10, epochs=12, store=tmp_path / "other")
    assert again["tuning"] == result["tuning"] and again["metrics"] != result["metrics"]


def test_a_search_that_was_stopped_goes_on_to_the_same_end(train, tmp_path, monkeypatch):
    data, calls, finished = planted().write_arrays(tmp_path / "data"), [], tuning.finished
    unbroken = train(data, tune=8, store=tmp_path / "unbroken")

    def dying(settings, trained):
        calls.extend([settings] * bool(settings))
        if len(calls) == 3:
            raise KeyboardInterrupt
        return finished(settings, trained)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(tuning, "finished", dying)
        train(data, tune=8)
    resumed = train(data, tune=8)
    assert resumed["tuning"] == unbroken["tuning"] and built(resumed)["trial"] == 5
    assert built(train(data, tune=10))["trial"] == 2


@pytest.mark.parametrize("name", ["gnn", "transformer", "relational", "kge", "links"])
def test_each_engines_winner_is_a_job_file_that_gives_the_same_model(run_flow, cli, tmp_path, name):
    engine, more = engine_named(name), {}
    data = planted().write_tables(tmp_path / "data")
    data = write(tmp_path / "a.tsv", ring()) if name == "kge" else data
    data = save(tmp_path / "pairs", {"pairs": tastes()}) if name == "links" else data
    if name == "relational":
        data, more = (
            save(tmp_path / "shop", store_tables()),
            {"read": graphmill.DatabaseOptions(**CHURN)},
        )
    result = run_flow(engine.flow_name, engine.config, data, tune=3, epochs=3, **more)
    assert len({each["score"] for each in result["tuning"]["trials"]}) > 1
    status, text = cli("run", result["job_file"], "--json")
    again = json.loads(text.splitlines()[0])
    assert not status and again["model"] == result["model"] and "tuning" not in again


def test_later_nights_reuse_the_winner_until_the_job_changes(train, tmp_path):
    def night(seed, **changes):
        sample = planted(600)
        sample.x[seed] += 1
        data = sample.write_arrays(tmp_path / "data")
        return train(
            data, **{"tune": 6, "warm_start": True, "cold_every": 2, "hidden": None} | changes
        )

    first, warm, cold = night(0), night(1), night(2)
    assert (winner := first["tuning"]["settings"]) and warm["parent"] and not cold["parent"]
    assert "trial" not in built(warm) + built(cold) and cold["tuning"]["settings"] == winner
    assert winner.items() <= cold["settings"].items()
    assert warm["settings"]["learning_rate"] == pytest.approx(winner["learning_rate"] / 3)
    assert str(winner["dropout"]) in Path(cold["job_file"]).read_text()
    assert built(night(3, dropout=0.1))["trial"] == 5


def test_a_trial_that_fails_is_recorded_and_the_search_goes_on(train, tmp_path, monkeypatch):
    plan = type(engine := engine_named("sage")).plan

    def refusing(job, config, needs):
        if config.layers == 3:
            raise InputError("--memory is too small.")
        return plan(engine, job, config, needs)

    monkeypatch.setattr(engine, "plan", refusing)
    found = train(planted().write_arrays(tmp_path / "data"), tune=7)["tuning"]
    assert {x["cause"] for x in found["trials"] if x["state"] == "failed"} == {
        "--memory is too small."
    }
    assert found["settings"].get("layers", 2) == 2


def test_a_search_without_anything_to_choose_is_refused(train, train_kge, tmp_path):
    data = planted().write_arrays(tmp_path / "data")
    with pytest.raises(InputError, match="--tune is 0"):
        train(data, tune=0)
    with pytest.raises(InputError, match="no setting to choose"):
        train(data, tune=3, layers=2, dropout=0.1, learning_rate=0.1, weight_decay=0.1)
    with pytest.raises(InputError, match="no validation score"):
        train_kge(
            write(tmp_path / "a.tsv", ring()), tune=3, read=graphmill.TripleOptions(holdout=0)
        )


@pytest.mark.server
def test_trials_show_as_tasks(train, server, tmp_path):
    from forked import api, until

    def names():
        return [
            each["name"]
            for each in api(server, "task_runs/filter", sort="EXPECTED_START_TIME_DESC")
        ]

    train(planted().write_arrays(tmp_path / "data"), tune=3)
    until(lambda: "tune" in names())
    assert names().count("trial") == 2
