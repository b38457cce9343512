"""What every engine's job and model do. No check asks which engine it has, only what that offers.

The checks are in one file, so that parallel workers do not each make the shared runs.
"""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import polars as pl
import pytest
from engine_cases import CASES, ENGINES, TRAINERS
from interruptions import Epochs, interrupted
from polars.testing import assert_frame_equal

from graphmill import InputError, load_model
from graphmill.blending.facts import MODEL
from graphmill.prediction.family import SCORE_PAIRS
from graphmill.runtime.engines import engine_named
from graphmill.runtime.progress import listening
from graphmill.store.artifacts import open_artifact
from graphmill.training import checkpoint

every_engine = pytest.mark.parametrize("name", ENGINES)
every_trainer = pytest.mark.parametrize("name", TRAINERS)


def test_every_engine_in_the_registry_has_a_case():
    assert set(CASES) == set(ENGINES)


# Jobs


def built(summary):
    return [stage["name"] for stage in summary["stages"] if not stage["cached"]]


def product_of(summary):
    """Return the checksum of each file in a job's version or, if it has none, in its last artifact."""
    folder = Path(summary.get("model_path") or summary["stages"][-1]["path"])
    return {name: file["xxh3"] for name, file in open_artifact(folder).files.items()}


def assert_same_result(found, expected):
    assert product_of(found) == product_of(expected) != {}
    for key in ("metrics", "loss_by_epoch", "valid_by_epoch"):
        assert found.get(key) == expected.get(key), key


@every_trainer
def test_it_learns_and_is_promoted(engine, first):
    summary = first.summary
    assert (summary["model"], summary["outcome"]) == ("data@1", "promoted"), summary["verdict"]
    assert summary["answers_with"] == MODEL
    chance = engine.family(open_artifact(Path(summary["model_path"]))).chance
    luck = chance["expected"] + 3 * chance["spread"]
    assert chance["score"] > luck
    # The version may be a blend, so the epochs must show that the network itself has learned.
    assert max(summary["valid_by_epoch"]) > luck
    assert summary["loss_by_epoch"][-1] < summary["loss_by_epoch"][0]


@every_engine
def test_its_summary_is_json_with_the_keys_that_its_type_declares(engine, first):
    declared = engine.summarize.__annotations__["return"]
    assert json.loads(json.dumps(first.summary, allow_nan=False)).keys() == first.summary.keys()
    assert declared.__required_keys__ <= first.summary.keys() <= declared.__annotations__.keys()


@every_engine
def test_it_gives_the_same_result_in_a_new_store(run_job, first):
    again = run_job(first.data)
    assert built(again) == built(first.summary)
    assert_same_result(again, first.summary)


@every_engine
def test_its_second_run_builds_nothing(run_job, first):
    again = run_job(first.data, store=first.store)
    assert (built(again), again["outcome"]) == ([], "unchanged")
    assert again.get("model") == first.summary.get("model")
    assert_same_result(again, first.summary)


@every_trainer
def test_an_interrupted_run_goes_on_to_the_unbroken_result(run_job, first, store, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    with interrupted():
        run_job(first.data)
    assert not list(store.root.glob("models/*/*/manifest.json"))
    with listening(epochs := Epochs()):
        resumed = run_job(first.data)
    assert (resumed["resumed_after"], epochs.ended[0]) == ([2], 3)
    assert_same_result(resumed, first.summary)
    assert not list(store.root.glob("work/*"))


@every_trainer
def test_on_grown_data_it_continues_from_its_parent_and_is_compared_with_it(
    case, run_job, first, store, tmp_path
):
    shutil.copytree(first.store, store.root)
    grown = case.write(tmp_path / "data", 1, 1.0)
    warm = run_job(grown, warm_start=True, margin=0.1)
    assert (warm["model"], warm["parent"], warm["outcome"]) == ("data@2", "data@1", "promoted")
    assert warm["dataset"]["train"] > first.summary["dataset"]["train"]
    assert warm["loss_by_epoch"][0] < 0.95 * first.summary["loss_by_epoch"][0]
    scores = warm["promotion"]["scores"]
    assert list(scores) == ["data@2", "data@1"] and None not in scores.values()
    assert warm["promotion"]["items"] > 0
    assert built(run_job(grown, warm_start=True, margin=0.1)) == []


# Models


class Batch:
    """Asks a `Model` what a case asks, and returns each answer as a frame."""

    def __init__(self, model, case, folder):
        self.model, self.case = model, case
        self.out, self._ids = folder / "out.parquet", folder / "ids.csv"
        pl.DataFrame({"id": case.ids}).write_csv(self._ids)

    def ask(self, command, **data):
        return getattr(self, METHODS[command])(**data)

    def _written(self, method, **options):
        assert method(self.out, **options) > 0
        return pl.read_parquet(self.out)

    def predict(self, **data):
        return self._written(self.model.predict, ids=self._ids, probabilities=True, **data)

    def score_pairs(self):
        return self._written(self.model.predict, pairs=pl.DataFrame(self.case.pairs))

    def recommend(self, **data):
        return self._written(self.model.recommend, ids=self._ids, **data)

    def query(self):
        return pl.DataFrame(self.model.query(subject=self.case.ids[0], relation=self.case.relation))

    def export(self, **data):
        return self._written(self.model.export, **data)

    def similar(self):
        return pl.DataFrame(self.model.similar(self.case.ids[0], kind=self.case.kind))

    def explain(self, **data):
        return pl.DataFrame(self.model.explain(self.case.ids[0], **data)["features"])


METHODS = {SCORE_PAIRS: "score_pairs"} | {
    name: name for name in ("predict", "recommend", "query", "export", "similar", "explain")
}
"""Every command that a family can offer has a method of `Batch`."""
TAKE_DATA = {"predict", "recommend", "export", "explain"}
LIVE = {
    "predict": lambda live, case: live.predict(case.ids, probabilities=True),
    SCORE_PAIRS: lambda live, case: live.predict(pairs=pl.DataFrame(case.pairs)),
    "recommend": lambda live, case: live.recommend(case.ids),
    "query": lambda live, case: live.query(subject=case.ids[0], relation=case.relation),
}


@pytest.fixture
def batch(case, first, tmp_path):
    return Batch(load_model(first.summary["model"], first.store), case, tmp_path)


def assert_alike(found, expected):
    assert len(found) > 0
    assert_frame_equal(found, expected, abs_tol=2e-4, check_dtypes=False)


@contextmanager
def moved_away(folder):
    elsewhere = folder.rename(folder.with_name(f"{folder.name}-away"))
    try:
        yield
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        elsewhere.rename(folder)


@every_trainer
def test_a_copy_of_its_folder_answers_as_it_does(engine, case, first, batch, store, tmp_path):
    family = engine.family
    expected = {command: batch.ask(command) for command in family.offers}
    folder = shutil.copytree(batch.model.path, tmp_path / "copy")
    data = shutil.copytree(first.home / "data", tmp_path / "data")
    with moved_away(first.home):
        copy = Batch(load_model(folder, store.root), case, tmp_path)
        for command in family.offers:
            if family.holds_its_data:
                assert_alike(copy.ask(command), expected[command])
            else:
                with pytest.raises(InputError, match="--data"):
                    copy.ask(command)
        for command in family.offers:
            if family.scores_newer_data and command in TAKE_DATA:
                assert_alike(copy.ask(command, data=data), expected[command])


@every_trainer
def test_it_answers_live_as_in_a_batch(engine, case, batch):
    commands = [command for command in engine.family.offers if command in LIVE]
    assert commands
    with batch.model.open() as live:
        for command in commands:
            assert_alike(LIVE[command](live, case), batch.ask(command))


@every_trainer
def test_what_its_family_lacks_is_refused_with_what_it_offers(engine, case, batch):
    family = engine.family
    assert family.offers.keys() <= METHODS.keys()
    lacking = [command for command in METHODS if command not in family.offers]
    for command in lacking:
        with pytest.raises(InputError) as refusal:
            batch.ask(command)
        problem, _, remedy = str(refusal.value).partition(". Use ")
        assert problem == f"data@1 {family.purpose}, so it has no {command}"
        assert remedy.replace(" or ", ", ").rstrip(".").split(", ") == list(family.offers)
    assert not batch.out.exists()
    with batch.model.open() as live:
        for command in (each for each in lacking if each in LIVE):
            with pytest.raises(InputError, match=family.purpose):
                LIVE[command](live, case)


@pytest.mark.parametrize("name", ["relational"])
def test_query_does_not_say_that_a_databases_model_classifies_nodes(first, cli):
    status, printed = cli("query", "data", "--subject", 7, "--store", first.store)
    assert status == 2 and "data@1 predicts for the rows of a database" in printed
    assert "node" not in printed


@every_trainer
def test_predictions_are_refused_while_a_version_of_another_family_is_current(
    engine, run_job, first, first_run_of, cli, store, tmp_path
):
    other = next(name for name in TRAINERS if engine_named(name).family is not engine.family)
    shutil.copytree(first_run_of(other).store, store.root)
    shutil.copytree(first.store / "artifacts", store.root / "artifacts", dirs_exist_ok=True)
    assert cli("models", "promote", "data@1", "--pin", "--store", store.root)[0] == 0
    out, purpose = tmp_path / "out.csv", engine_named(other).family.purpose
    with pytest.raises(InputError, match=f"data@1 is the current version, and it {purpose}"):
        run_job(first.data, predictions=out, accept_changes=True)
    assert not out.exists()
    assert cli("models", "promote", "data@2", "--store", store.root)[0] == 0
    assert run_job(first.data, predictions=out)["predictions"]["model"] == "data@2"
