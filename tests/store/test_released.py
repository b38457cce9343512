"""Stores as each release wrote them."""

import shutil
from pathlib import Path

import polars as pl
import pytest
from databases import CHURN
from polars.testing import assert_frame_equal

from graphmill import (
    CleanUp,
    DatabaseOptions,
    GnnConfig,
    KgeConfig,
    LinkConfig,
    QuantizeConfig,
    RelationalConfig,
    SageConfig,
    TransformerConfig,
    load_model,
)
from graphmill.store.clean_up import clean
from graphmill.store.durable import read_json
from graphmill.store.store import Store
from graphmill.store.upgrades import FORMAT
from graphmill.store.verification import verify

CODES = QuantizeConfig(block_size=2, centroids=8)
SHAPE = {"hidden": 4, "heads": 2, "layers": 1}


RELEASED = sorted(Path(__file__).with_name("released").iterdir())


@pytest.fixture(params=RELEASED, ids=lambda folder: folder.name)
def home(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "released")


def require_model(home, name):
    if not (home / "store" / "models" / name).exists():
        pytest.skip(f"this store has no model {name}")


def test_a_store_of_every_format_is_kept():
    manifests = (each for home in RELEASED for each in home.glob("store/models/*/*/manifest.json"))
    assert {read_json(each)["format"] for each in manifests} == set(range(1, FORMAT + 1))


def assert_as_then(home, name):
    then = pl.read_csv(home / "outputs" / f"{name}.csv")
    assert_frame_equal(pl.read_csv(home / "now.csv").select(then.columns), then, abs_tol=1e-5)


@pytest.mark.parametrize("name", ["sage", "codes", "transformer", "gnn"])
def test_a_node_model_predicts_as_it_did_even_after_clean_up(home, name):
    require_model(home, name)
    clean(Store(home / "store"), CleanUp(max_size="1B"))
    for data in (None, home / "data" / "nodes"):
        load_model(name, home / "store").predict(home / "now.csv", data=data, probabilities=True)
        assert_as_then(home, name)


def test_a_model_of_a_database_predicts_as_it_did_and_is_continued(home, run_flow):
    require_model(home, "relational")
    shop = home / "data" / "shop"
    clean(Store(home / "store"), CleanUp(max_size="1B"))
    for data in (None, shop):
        load_model("relational", home / "store").predict(
            home / "now.csv", data=data, probabilities=True
        )
        assert_as_then(home, "relational")
    given = {"store": home / "store", "name": "relational", "read": DatabaseOptions(**CHURN)}
    result = run_flow(
        "train_relational", RelationalConfig, shop, **given, warm_start=True, hidden=4
    )
    assert result["parent"] == "relational@1" and "relational@1" in result["promotion"]["scores"]


def test_embeddings_answer_as_they_did(home):
    model = load_model("kge", home / "store")
    model.query_file(home / "data" / "queries.tsv", home / "now.csv", top=3)
    assert_as_then(home, "kge")


def test_users_and_items_are_exported_as_they_were(home):
    require_model(home, "pairs")
    load_model("pairs", home / "store").export(home / "now.csv")
    assert_as_then(home, "pairs")


def test_a_recommender_gives_the_lists_that_it_did_even_after_clean_up(home):
    require_model(home, "links")
    clean(Store(home / "store"), CleanUp(max_size="1B"))
    load_model("links", home / "store").recommend(home / "now.csv", top=3)
    assert_as_then(home, "links")


def test_every_byte_is_sound(home):
    found = verify(Store(home / "store"))
    assert found["checked"] > 30 and not found["problems"]


@pytest.mark.parametrize(
    ("name", "flow", "config", "data", "more"),
    [
        ("sage", "train_sage", SageConfig, "nodes", {}),
        ("codes", "train_sage", SageConfig, "nodes", {"quantize": CODES}),
        ("transformer", "train_transformer", TransformerConfig, "nodes", SHAPE),
        ("gnn", "train_gnn", GnnConfig, "nodes", {"network": "gcn"}),
        ("links", "train_links", LinkConfig, "ratings.csv", {}),
        ("kge", "train_kge", KgeConfig, "facts.tsv", {}),
    ],
)
def test_a_new_version_continues_from_each(home, run_flow, name, flow, config, data, more):
    require_model(home, name)
    given = {"store": home / "store", "name": name, "warm_start": True, "epochs": 1}
    result = run_flow(flow, config, home / "data" / data, **given, **more)
    assert (result["model"], result["parent"]) == (f"{name}@2", f"{name}@1")
    assert f"{name}@1" in result["promotion"]["scores"]


@pytest.mark.parametrize(
    "entrypoint",
    ["sage.train_sage", "transformer.train_transformer", "kge.train_kge", "quantization.quantize"],
)
def test_a_deployment_that_names_its_flow_in_a_module_still_finds_it(entrypoint):
    from prefect.flows import load_flow_from_entrypoint

    flow = load_flow_from_entrypoint(f"graphmill.flows.{entrypoint}")
    assert flow is load_flow_from_entrypoint(f"graphmill.flows.{entrypoint.partition('.')[2]}")
    assert "data" in flow.parameters.properties
