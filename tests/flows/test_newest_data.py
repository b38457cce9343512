"""A model's name stands for its current version on the newest sound data, and broken data is refused."""

import shutil
from dataclasses import replace

import polars as pl
import pytest
from databases import CHURN, day, save, store_tables
from graphs import Sample, planted
from pairs import tastes
from polars.testing import assert_frame_equal

import graphmill
from graphmill import DatabaseOptions, InputError, QuantizeConfig, RelationalConfig, load_model
from graphmill.families.links import engine as links
from graphmill.families.relational.scoring import scoring_on_files
from graphmill.runtime.progress import keeping_notes
from graphmill.store.clean_up import CleanUp, clean

LOG, SAMPLE = tastes(600, 240, timed=True), planted(700)
ITEMS = {"item": [f"i{i}" for i in range(240)], "shelf": [f"s{i % 6}" for i in range(240)]}
SCALED = graphmill.ReadOptions(scale=True)
"""Each version then has encoders of its own, and cannot read another's stored graph."""


def pairs_until(last):
    return LOG.filter(pl.col("time") < day(last))


def first(nodes):
    edges = SAMPLE.edges[(SAMPLE.edges < nodes).all(axis=1)]
    return Sample(SAMPLE.x[:nodes], SAMPLE.y[:nodes], edges, SAMPLE.split[:nodes])


@pytest.fixture
def written(tmp_path):
    def write(method, **options):
        method(out := tmp_path / "written.parquet", **options)
        return pl.read_parquet(out)

    return write


def test_a_recommender_that_is_rolled_back_knows_the_newest_pairs(
    train_links, store, cli, tmp_path, written
):
    def night(last, **settings):
        data = save(tmp_path / "data", {"pairs": pairs_until(last), "items": ITEMS})
        return train_links(data, epochs=2, margin=1, **settings)

    night(250)
    before = written(load_model("data", store.root).recommend)
    night(300)
    cli("models", "promote", "data@1", "--store", store.root)
    night(300, predictions=(nightly := tmp_path / "nightly.parquet"), top=10)
    assert night(150)["promotion"]["broken"]
    clean(store, CleanUp(keep=1, max_size="1B"))

    _, said = cli(
        "recommend", "data", "--out", out := tmp_path / "o.parquet", "--store", store.root
    )
    lists, model = pl.read_parquet(out), load_model("data", store.root)
    assert "data@1 scores its job's newest sound data, that of data@" in said
    assert_frame_equal(lists, pl.read_parquet(nightly).drop("model"))
    own = {"left_on": ["id", "item"], "right_on": ["user", "item"]}
    assert lists.join(LOG, **own).is_empty() and len(before.join(LOG, **own)) > 50
    with model.open() as live:
        assert_frame_equal(live.recommend(["u7"]), lists.filter(id="u7"), abs_tol=1e-5)
        assert_frame_equal(live.predict(pairs=LOG[:9]), written(model.predict, pairs=LOG[:9]))

    fixed = load_model("data@1", store.root)
    with keeping_notes() as notes:
        assert_frame_equal(written(fixed.recommend), before)
    assert "the name data alone" in notes[0]
    assert_frame_equal(written(fixed.recommend, data=LOG), lists)
    assert_frame_equal(written(fixed.export, data=LOG), written(model.export))
    assert fixed.similar("u7", kind="user") != model.similar("u7", kind="user")


def test_given_pairs_must_hold_what_the_version_learned(train_links, tmp_path, written):
    model = load_model(train_links(LOG, epochs=2)["model_path"])
    assert len(written(model.recommend, data=pairs_until(285))) == 6000
    for pairs, cause in ((pairs_until(200), "its pairs end at"), (LOG[::3], "it has 2,000 pairs")):
        with pytest.raises(InputError, match=f"looks broken: {cause}.*--accept-changes"):
            model.recommend(tmp_path / "none.csv", data=pairs)
    assert not (tmp_path / "none.csv").exists()
    assert len(written(model.recommend, data=pairs_until(200), accept_changes=True))
    with pytest.raises(InputError, match="its pairs had times"):
        model.open(data=LOG.drop("time"))


def test_a_version_whose_own_data_has_faults_predicts_nothing(
    train_links, store, written, monkeypatch
):
    monkeypatch.setattr(type(links.ENGINE), "faults", lambda *_: ["its last week is empty"])
    train_links(LOG, epochs=2)
    for name in ("graph", "graph@1"):
        with pytest.raises(InputError, match="its last week is empty"):
            written(load_model(name, store.root).recommend)
    assert len(written(load_model("graph", store.root).recommend, accept_changes=True))


@pytest.mark.parametrize(
    ("engine", "settings"),
    [("sage", {}), ("sage", {"quantize": QuantizeConfig(centroids=8)}), ("transformer", {})],
    ids=["sage", "codes", "transformer"],
)
def test_a_node_model_keeps_the_newest_sound_graph_once_its_files_are_broken(
    run_flow, store, cli, tmp_path, written, engine, settings
):
    config = graphmill.SageConfig if engine == "sage" else graphmill.TransformerConfig

    def night(nodes):
        data = first(nodes).write_tables(tmp_path / "data")
        return run_flow(
            f"train_{engine}", config, data, epochs=2, hidden=16, read=SCALED, **settings
        )

    night(600)
    cli("models", "promote", "data@1", "--pin", "--store", store.root)
    night(700)
    sound = shutil.copytree(tmp_path / "data", tmp_path / "sound")
    assert night(100)["promotion"]["broken"]
    clean(store, CleanUp(keep=1, max_size="1B"))
    assert len(list(store.root.glob("artifacts/rereading-*"))) == 1

    model = load_model("data", store.root)
    found = written(model.predict)
    assert (model.version, len(found)) == (1, 700) and len(written(model.export)) == 700
    assert_frame_equal(found, written(model.predict, data=sound), abs_tol=1e-4)
    assert model.explain(650)["id"] == 650 and model.similar(650)
    for options in ({}, {"data": sound}):
        with model.open(**options) as live:
            assert_frame_equal(live.predict([3, 650]), found[[3, 650]], abs_tol=1e-4)
    assert len(written(load_model("data@1", store.root).predict)) == 600


def test_a_rolled_back_node_model_reads_the_files_only_if_it_was_no_rival(
    train, store, cli, tmp_path, written
):
    def rows_after_rolling_back_to(number):
        cli("models", "promote", f"data@{number}", "--store", store.root)
        return len(written(load_model("data", store.root).predict))

    for nodes in (550, 600, 650, 700):
        train(first(nodes).write_tables(tmp_path / "data"), epochs=1, margin=1, read=SCALED)
        cli("models", "promote", f"data@{(nodes - 500) // 50}", "--store", store.root)
    assert len(list(store.root.glob("artifacts/ingest-*"))) == 4 + 3
    assert rows_after_rolling_back_to(2) == 700
    first(100).write_tables(tmp_path / "data")
    clean(store, CleanUp(max_size="1B"))
    assert [rows_after_rolling_back_to(number) for number in (3, 2)] == [700, 700]
    with keeping_notes() as notes:
        assert rows_after_rolling_back_to(1) == 550
    assert "which has changed since" in notes[0]


@pytest.mark.parametrize("has_other_kinds", [False, True])
def test_a_database_model_that_is_rolled_back_predicts_for_today(
    run_flow, store, cli, tmp_path, written, has_other_kinds
):
    tables = store_tables(60, 900)

    def night(folder, customers, last, schema=None):
        own = tables["customers"][:customers]
        orders = tables["orders"].filter(pl.col("placed_at") < day(last))
        orders = orders.filter(pl.col("customer_id").is_in(own["id"].implode()))
        data = save(tmp_path / folder, {"customers": own, "orders": orders}, schema)
        given = {"read": DatabaseOptions(**CHURN), "name": "db", "epochs": 1}
        return run_flow("train_relational", RelationalConfig, data, **given)

    night("then", 55, 280)
    night("now", 60, 300, "[tables.orders]\nignore = ['amount']" if has_other_kinds else None)
    cli("models", "promote", "db@1", "--store", store.root)
    model, today = load_model("db", store.root), tmp_path / "now"
    found = written(model.predict)
    assert len(found) == 60
    assert_frame_equal(found, written(model.predict, data=today))
    assert model.explain("c7") == model.explain("c7", data=today)
    order = tables["orders"][:1].with_columns(order_id=5000, customer_id=pl.lit("c59"))
    with model.open() as live, model.open(data=today) as given:
        assert_frame_equal(live.predict(["c59"]), found[59:], abs_tol=1e-5)
        rows = {"orders": order}
        assert_frame_equal(live.predict(["c59"], rows=rows), given.predict(["c59"], rows=rows))


def test_every_command_refuses_given_data_that_has_faults(
    run_flow, cli, store, tmp_path, monkeypatch
):
    data, out = save(tmp_path / "db", store_tables(60, 900)), tmp_path / "out.csv"
    run_flow("train_relational", RelationalConfig, data, read=DatabaseOptions(**CHURN), epochs=1)
    monkeypatch.setattr(
        "graphmill.families.relational.model.scoring_on_files",
        lambda *given: replace(scoring_on_files(*given), faults=("orders is stale",)),
    )
    out.write_text("yesterday")
    commands = ["predict", "--out", out], ["export", "--out", out], ["explain", "--id", "c1"]
    for name, *flags in (*commands, ["api", "--port", 0]):
        status, said = cli(name, "db", "--data", data, *flags, "--store", store.root)
        assert status == 2 and "orders is stale" in said and out.read_text() == "yesterday"
    for name, *flags in commands:
        flags += ["--accept-changes", "--store", store.root]
        assert cli(name, "db", "--data", data, *flags)[0] == 0
