"""Broken data reaches no predictions, and promotion trusts only scores that mean something."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from databases import CHURN, day, save, store_tables
from graphs import planted
from pairs import tastes
from triples import ring, write
from versions import bare_facts

import graphmill
from graphmill import InputError, LinkOptions
from graphmill.families.links import engine as links
from graphmill.families.links.reading import PairReader
from graphmill.objectives.objective import Objective
from graphmill.objectives.task import task_of
from graphmill.release import promotion
from graphmill.release.data_changes import collapse
from graphmill.release.promotion import Comparison
from graphmill.release.soundness import Reading
from graphmill.store import registry
from graphmill.store.promotion_state import read_promotion_state

LOG = tastes(600, 240, timed=True).sort("time")
FAULT = "pairs.csv has a tenth of its usual rows in its last 7 days"


def days(first, last, frame=LOG, column="time"):
    return frame.filter(pl.col(column).is_between(day(first), day(last)))


def built(result):
    return [stage["name"] for stage in result["stages"] if not stage["cached"]]


@pytest.fixture
def night(train_links, tmp_path):
    def run(pairs, **settings):
        data = save(tmp_path / "data", {"pairs": pairs})
        return train_links(data, **{"epochs": 2, "margin": 1} | settings)

    return run


@pytest.mark.parametrize(
    ("broken", "cause"),
    [
        (days(0, 170), "the pairs went from"),
        (days(0, 270), "it ends at 2024-09-2"),
        (days(0, 281)[::3].vstack(days(0, 281)[1::3]), "the pairs went from"),
    ],
    ids=["cut", "stale", "thinned"],
)
def test_a_broken_log_leaves_yesterdays_lists_and_trains_nothing(
    night, store, tmp_path, broken, cause
):
    night(days(0, 280), predictions=(out := tmp_path / "lists.csv"))
    yesterday = out.read_bytes()
    with pytest.raises(InputError, match=f"implausibly: .*{cause}.*lists.csv.*--accept-changes"):
        night(broken, predictions=out)
    assert registry.version_numbers(store, "data") == [1]
    refused = night(broken)
    assert refused["outcome"] == "refused" and cause in refused["verdict"]
    with pytest.raises(InputError, match=cause):
        night(broken, predictions=out)
    assert out.read_bytes() == yesterday
    assert built(night(broken, predictions=out, accept_changes=True)) == [
        "promote",
        "monitor",
        "predict",
    ]
    assert out.read_bytes() != yesterday and built(night(broken, predictions=out)) == []


def test_a_rolling_window_is_sound_and_an_export_that_comes_again_is_stale(night, tmp_path):
    out = tmp_path / "lists.csv"
    for first in (0, 20, 40):
        assert night(days(first, first + 250), predictions=out)["promotion"]["broken"] is None
    with pytest.raises(InputError, match="that of data@3 ended at"):
        night(days(20, 270), predictions=out)
    assert pl.read_csv(out)["model"][0] == "data@3"


def test_data_is_held_against_the_last_sound_night_and_not_the_current_versions(night, cli, store):
    night(days(0, 200)), night(days(0, 300))
    cli("models", "promote", "data@1", "--store", store.root)
    assert "that of data@2 ended" in night(days(0, 250))["promotion"]["broken"]


def test_an_option_that_selects_fewer_pairs_is_no_loss_of_history(night):
    rated = LOG.with_columns(rating=pl.int_range(pl.len()) % 5 + 1)
    night(days(0, 280, rated))
    assert night(days(0, 281, rated), read=LinkOptions(min_weight=3))["promotion"]["changes"] == []


def test_faults_refuse_even_a_first_version(night, tmp_path, monkeypatch):
    monkeypatch.setattr(type(links.ENGINE), "faults", lambda *_: [FAULT])
    with pytest.raises(InputError, match=FAULT):
        night(LOG, predictions=(out := tmp_path / "lists.csv"))
    refused = night(LOG)
    assert not (refused["promoted"] or out.exists()) and FAULT in refused["verdict"]
    accepted = night(LOG, predictions=out, accept_changes=True)
    assert accepted["promoted"] and built(accepted) == ["promote", "predict"]


def test_a_database_that_lost_rows_stops_the_command(without_prefect, cli, store, tmp_path):
    tables, out = store_tables(60, 900), tmp_path / "out.csv"
    flags = [x for name, value in CHURN.items() for x in (f"--{name}", value)]
    flags += ["--epochs", 1, "--predictions", out, "--store", store.root, "--device", "cpu"]
    assert cli("train", "relational", save(tmp_path / "db", tables), *flags)[0] == 0
    cli("models", "promote", "db@1", "--store", store.root)
    yesterday, tables["orders"] = out.read_bytes(), tables["orders"][:600]
    status, said = cli("train", "relational", save(tmp_path / "db", tables), *flags)
    assert status == 2 and "the rows of orders went from 900 to 600" in said
    assert out.read_bytes() == yesterday


def test_a_change_that_only_promotion_sees_stops_the_job_each_time(train, tmp_path, monkeypatch):
    sample, out = planted(1200), tmp_path / "out.csv"
    train(sample.write_tables(data := tmp_path / "data"), epochs=25, predictions=out)
    yesterday, sample.y = out.read_bytes(), (sample.y + 1) % 3
    for _ in range(2):
        with pytest.raises(InputError, match=r"data@1 scores 0\.0"):
            train(sample.write_tables(data), predictions=out)
        monkeypatch.setattr(promotion, "_judge", None)
    assert out.read_bytes() == yesterday


def test_an_emptied_column_stops_a_job_before_it_trains(train, store, tmp_path):
    train(data := planted().write_tables(tmp_path / "data"), epochs=25)
    pl.read_csv(data / "nodes.csv").with_columns(f7=None).write_csv(data / "nodes.csv")
    with pytest.raises(InputError, match="all of the cells of 'f7' are empty"):
        train(data, predictions=tmp_path / "out.csv")
    assert registry.version_numbers(store, "data") == [1]


def test_broken_triples_leave_yesterdays_embeddings(train_kge, tmp_path):
    rows, out = ring(200), tmp_path / "out.csv"
    train_kge(write(tmp_path / "facts.tsv", rows), epochs=10, predictions=out)
    with pytest.raises(InputError, match="the triples went from 2,400 to 480"):
        train_kge(write(tmp_path / "facts.tsv", rows[:480]), predictions=out)


def test_a_version_without_a_validation_score_is_never_promoted(train, tmp_path):
    sample = planted()
    sample.y = (sample.y == 1) * (sample.split != "valid") * 1
    for accept in (False, True):
        result = train(sample.write_tables(tmp_path / "a"), metric="roc_auc", accept_changes=accept)
        assert not result["promoted"] and "validation gives no roc_auc" in result["verdict"]


def test_a_version_with_nothing_held_out_is_promoted(night):
    assert night(LOG, read=LinkOptions(holdout=0))["promoted"]


def test_a_rival_that_reads_a_leak_is_not_compared(store):
    scores, leaking = {}, {}

    def describe(draft):
        return bare_facts({"accuracy": 0.99})

    def release(score, faults=()):
        version = registry.register(store, "m", str(len(scores)), describe)
        scores[registry.reference(version)] = score

        def compare(rivals):
            own = {x: scores[x] for x in map(registry.reference, (version, *rivals))}
            return Comparison("accuracy", 500, own, None, leaking=leaking)

        rules, reading = graphmill.Retraining(), Reading(list(faults))
        decision = promotion.decide(store, version, rules, compare, reading)[0]
        return decision["current"], read_promotion_state(store, "m").best, decision["reason"]

    assert [release(score)[:2] for score in (0.99, 0.985)] == [(1, 1), (2, 1)]
    leaking["m@1"] = "users.updated_at"
    assert release(0.9)[:2] == (2, 2)
    leaking["m@2"] = "users.updated_at"
    assert release(0.9, [FAULT])[:2] == (2, 2)
    current, best, reason = release(0.9)
    assert (current, best) == (5, 5) and "m@2" in reason and "users.updated_at" in reason


def test_a_refused_cold_start_does_not_restart_the_count(night):
    lasts = 280, 282, 100, 284, 286
    results = [night(days(0, last), warm_start=True, cold_every=2) for last in lasts]
    assert [each["promoted"] for each in results] == [True, True, False, True, True]
    assert [each["parent"] for each in results] == [None, "data@1", None, None, "data@4"]


def test_pairs_that_an_ancestor_learned_are_never_held_out(night, store):
    night(days(0, 280))
    wider = {"read": LinkOptions(holdout=0.16), "warm_start": True, "gc": graphmill.CleanUp(keep=1)}
    results = [night(days(0, last), **wider) for last in (281, 282, 283, 284)]
    cold = night(days(0, 284), read=wider["read"], seed=1)
    assert [each["parent"] for each in results] == [f"data@{each}" for each in (1, 2, 3, 4)]
    unlearned = results[-1]["evaluated"]["valid"]["users"]
    assert cold["promotion"]["items"] == unlearned < 0.7 * cold["evaluated"]["valid"]["users"]


def test_a_recommender_that_read_a_late_column_is_no_rival(train_links, monkeypatch):
    items = pl.DataFrame({"item": [f"i{i}" for i in range(240)], "sales": [0, 1, 5] * 80})
    read = PairReader.read
    train_links({"pairs": LOG, "items": items}, epochs=2)
    monkeypatch.setattr(PairReader, "read", lambda x: replace(read(x), late=["items.sales"]))
    mended, later = (train_links({"pairs": LOG, "items": items}, epochs=1, seed=x) for x in (1, 2))
    assert mended["promoted"] and mended["promotion"]["leaking"] == {"graph@1": "items.sales"}
    assert list(later["promotion"]["scores"]) == ["graph@3", "graph@2"]


def test_a_few_large_spenders_are_no_collapse_but_another_unit_is(store):
    facts = bare_facts({"accuracy": 0.26})
    current = registry.register(store, "m", "a", lambda draft: facts)
    spend = np.random.default_rng(0).lognormal(4, 1, 2000)
    task = task_of(Objective("regression", "rmse", mean=spend.mean(), scale=spend.std()))

    def falls(labels):
        score = 1 - np.sqrt(np.mean((labels - 0.26 * spend - 0.74 * task.mean) ** 2)) / task.scale
        assert score < 0
        return bool(collapse(current, current, score, len(labels), 0, task.error_noise(labels)))

    assert not falls(np.concatenate([[60 * task.scale, 40 * task.scale], spend[2:]]))
    assert falls(spend * 100)
