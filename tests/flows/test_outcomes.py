"""What a job says of itself is true: after a rerun, a roll-back, a clean-up and a resume."""

import json
from collections import Counter, defaultdict
from dataclasses import fields, is_dataclass
from pathlib import Path
from statistics import mean
from typing import get_args

import polars as pl
import pytest
from forked import api
from graphs import planted
from interruptions import interrupted

import graphmill
from graphmill import CleanUp, InputError, Resources, SageConfig, flows
from graphmill.jobs import steps
from graphmill.jobs.request import Arguments
from graphmill.orchestration.job_flow import job_flow
from graphmill.orchestration.runs import labels
from graphmill.orchestration.runs.unchanged import try_cached
from graphmill.runtime.engines import all_engines, engine_named
from graphmill.runtime.progress import Bar, Listener, listening
from graphmill.training import checkpoint

SAMPLES = Path(graphmill.__file__).parent / "data"


@pytest.fixture
def data(tmp_path):
    return planted(1200).write_tables(tmp_path / "papers")


def built(result):
    return [each["name"] for each in result["stages"] if not each["cached"]]


def test_an_old_job_makes_no_version_and_names_the_current_one(train, data):
    assert train(data)["outcome"] == "promoted"
    assert train(data, epochs=30)["verdict"].startswith("papers@2 was promoted. It scores")
    again = train(data)
    assert (again["outcome"], again["promoted"]) == ("unchanged", False)
    assert again["verdict"] == "No new version: same as papers@1. The current one is papers@2."
    assert "no current version" not in str(engine_named("sage").lines(again))


def test_clean_up_spares_the_training_of_every_version_that_it_keeps(train, data):
    policy, edges = CleanUp(keep=5), (data / "edges.csv").read_text()
    train(data, gc=policy), train(data, epochs=6, gc=policy)
    assert built(train(data, gc=policy)) == []

    (data / "edges.csv").write_text(edges[: edges.rindex("\n", 0, -100) + 1])
    train(data, gc=policy)
    (data / "edges.csv").write_text(edges)
    back = train(data, gc=policy)
    assert back["model"] == "papers@1" and "ingest" in built(back) and "train" not in built(back)


def test_clean_up_drops_the_training_of_a_version_that_it_removes(train, data, store):
    for epochs in (2, 20, 30, 40):
        train(data, epochs=epochs, gc=CleanUp(keep=1))
    trainings, versions = store.root.glob("artifacts/train-*"), store.root.glob("models/*/*/")
    assert len(list(trainings)) == len(list(versions)) < 4


def test_a_resumed_run_says_so_and_counts_all_of_its_training(train, data, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    with interrupted():
        train(data)
    result = train(data)
    assert result["resumed_after"] == [2]
    (stage,) = [each for each in result["stages"] if each["name"] == "train"]
    assert stage["seconds"] >= sum(result["epoch_seconds"][:2])
    assert "resumed after epoch 2" in Path(result["report_path"]).read_text()


def test_only_work_that_was_completed_is_reported_as_complete():
    ends, listener = [], Listener()
    listener.finish = lambda name, completed: ends.append(completed)
    with listening(listener):
        with Bar("stopped early, by choice", 10):
            pass
        with pytest.raises(KeyboardInterrupt), Bar("cancelled", 10):
            raise KeyboardInterrupt
    assert ends == [True, False]


def test_looking_for_cached_results_computes_nothing(train, data, store, tmp_path):
    def found(**changes):
        retrain = graphmill.Retraining(**changes.pop("retrain", {}))
        config = SageConfig(**{"epochs": 4, "hidden": 16} | changes)
        resources = Resources(store=store.root, device="cpu")
        given = Arguments(data=data, config=config, retrain=retrain, resources=resources)
        return try_cached(engine := engine_named("sage"), steps.check(engine, given))

    assert found() is None
    first, before = train(data), sorted(store.root.glob("[am]*/*/*"))
    assert found()[0]["metrics"] == first["metrics"]
    assert found(epochs=5) is found(retrain={"predictions": tmp_path / "out.csv"}) is None
    (data / "edges.csv").write_text((data / "edges.csv").read_text() + "\n")
    assert found() is None
    assert sorted(store.root.glob("[am]*/*/*")) == before and not (tmp_path / "out.csv").exists()


def test_prefects_own_names_are_told_from_a_users():
    from prefect.utilities.names import generate_slug

    assert all(labels.is_generated(generate_slug(2)) for _ in range(200))
    assert not any(map(labels.is_generated, ["my-trial", "dropout-test", "nightly", "big run"]))


@pytest.mark.parametrize("engine", all_engines().values(), ids=lambda engine: engine.name)
def test_every_field_of_the_form_has_help(engine):
    schema = json.loads(job_flow(engine).parameters.model_dump_json())
    groups = [
        each for kind in engine.parameters.values() for each in get_args(kind) if is_dataclass(each)
    ]
    forms = [schema, *(schema["definitions"][each.__name__] for each in groups)]
    shown = [(name, field) for each in forms for name, field in each["properties"].items()]
    assert len(shown) == len(engine.parameters) + sum(len(fields(each)) for each in groups)
    assert [name for name, field in shown if not field.get("description")] == []


def test_frames_pass_from_inside_a_users_flow_and_errors_name_them(server, data, store):
    from prefect import flow, task
    from prefect.settings import PREFECT_API_URL, temporary_settings

    nodes, edges = (pl.read_csv(data / name) for name in ("nodes.csv", "edges.csv"))

    @flow
    def nightly(repeat):
        frames = task(lambda: (pl.concat([nodes, nodes[:repeat]]), edges)).submit()
        resources = Resources(store=store.root, device="cpu")
        return flows.train_sage(frames, SageConfig(epochs=2), name="framed", resources=resources)

    with temporary_settings({PREFECT_API_URL: server}):
        assert nightly(0)["model"] == "framed@1"
        with pytest.raises(InputError, match=r"^The nodes frame") as error:
            nightly(1)
    runs = api(server, "flow_runs/filter", flow_runs={"name": {"like_": "framed on frames"}})
    (failure,) = [each["state"]["message"] for each in runs if each["state_type"] == "FAILED"]
    assert len(runs) == 2 and "parquet" not in failure + str(error.value)


def test_the_sample_of_facts_is_learned_far_better_than_by_counting(run_flow):
    result = run_flow("train_kge", graphmill.KgeConfig, SAMPLES / "facts.tsv")
    facts = [line.split("\t") for line in (SAMPLES / "facts.tsv").read_text().splitlines()]
    # Counting ranks an answer by how often it fills that side of the relation, even in the test split.
    reciprocal_ranks = []
    for side in (0, 2):
        counts, known = defaultdict(Counter), defaultdict(set)
        for fact in facts:
            counts[fact[1]][fact[side]] += 1
            known[fact[1], fact[2 - side]].add(fact[side])
        for fact in facts:
            own, others = counts[fact[1]][fact[side]], known[fact[1], fact[2 - side]]
            rivals = [n for each, n in counts[fact[1]].items() if each not in others]
            reciprocal_ranks.append(1 / (1 + sum((n > own) + (n == own) / 2 for n in rivals)))
    assert result["dataset"]["test"] >= 100
    assert result["metrics"]["test"]["mrr"] > 3 * mean(reciprocal_ranks)


@pytest.mark.parametrize("engine", ["sage", "transformer"])
def test_the_sample_of_papers_needs_its_graph(engine, run_flow):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_score

    nodes = pl.read_csv(SAMPLES / "papers/nodes.csv").drop_nulls()
    alone = cross_val_score(
        LogisticRegression(), nodes.drop("id", "label").to_numpy(), nodes["label"]
    )
    result = run_flow(f"train_{engine}", engine_named(engine).config, SAMPLES / "papers")
    assert result["metrics"]["test"]["accuracy"] > alone.mean() + 0.15
