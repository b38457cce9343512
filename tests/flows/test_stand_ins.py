"""A baseline that clearly beats the trained model on validation answers in its place."""

from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from databases import day, save
from graphs import planted
from pairs import GROUPS, group_of, recommended, tastes
from triples import ring, write

from graphmill import DatabaseOptions, RelationalConfig, load_model
from graphmill.runtime.engines import engine_named


def assert_answers_with(result, baseline):
    """The metrics are the baseline's, the trained model's are worse, and every view says so."""
    stand_in = result["stand_in"]
    assert result["answers_with"] == stand_in["baseline"] == baseline
    metric, title = stand_in["metric"], baseline.replace("_", " ")
    for split in ("valid", "test"):
        own, trained = result["metrics"][split][metric], stand_in["trained_metrics"][split][metric]
        assert own == pytest.approx(result["baselines"][baseline][split][metric], abs=1e-4)
        assert own < trained if metric in ("rmse", "mae") else own > trained
    assert result["against_baselines"]["leads"][baseline]["verdict"] == "ties"
    lines = engine_named(result["engine"]).lines(result)
    assert title in lines["answers"] and "validation" in lines["as trained"]
    report = Path(result["report_path"]).read_text()
    assert stand_in["text"] in report and "the trained model" in report


def assert_trained_model_answers(result):
    assert (result["answers_with"], result["stand_in"]) == ("model", None)


def same_in_batch_and_live(result, out, ids, **options):
    model = load_model(result["model_path"])
    model.predict(out, **options)
    written = pl.read_parquet(out)
    with model.open() as live:
        found = live.predict(ids, **options)
    asked = found.select("id").join(written, on="id", maintain_order="left")
    for column in found.select(pl.selectors.numeric()).columns:
        np.testing.assert_allclose(found[column], asked[column], atol=1e-4)
    return written


def with_few_to_validate(sample, train):
    """Eighty nodes validate, which is too few for a blend."""
    order = np.random.default_rng(0).permutation(len(sample.y))
    sample.split[:], sample.split[order[:train]] = "test", "train"
    sample.split[order[train : train + 80]] = "valid"
    return sample


def noisy_features(nodes=900):
    sample = planted(nodes, degree=6)
    sample.x[:] = np.random.default_rng(0).standard_normal(sample.x.shape)
    return with_few_to_validate(sample, nodes // 2)


@pytest.fixture
def without_trees(monkeypatch):
    monkeypatch.setattr("graphmill.families.nodes.training.engine.TREE_BYTES", 1 << 50)


def test_label_propagation_answers_where_the_features_are_noise(train, tmp_path, without_trees):
    sample, out = noisy_features(), tmp_path / "out.parquet"
    result = train(data := sample.write_tables(tmp_path / "data"))
    assert_answers_with(result, "label_propagation")
    written = same_in_batch_and_live(result, out, list(range(0, 900, 50)), probabilities=True)
    right = (written["prediction"].to_numpy() == sample.y)[sample.split == "test"].mean()
    assert right == pytest.approx(result["baselines"]["label_propagation"]["test"]["accuracy"])
    assert result["promoted"] and right > 0.9 and list(result["blend"]) == ["far_labels"]
    model = load_model(result["model_path"])
    assert [each["name"] for each in model.explain(3)["features"]] == ["neighbors' labels"]
    assert model.export(tmp_path / "embeddings.parquet") == 900

    alone = train(data, blend=False, name="alone")
    assert_trained_model_answers(alone)
    assert alone["metrics"] == result["stand_in"]["trained_metrics"]


@pytest.mark.unabridged
def test_trees_answer_by_the_labels_only_on_their_own_graph(train, tmp_path, caplog):
    sample, out = noisy_features(), tmp_path / "out.parquet"
    sample.y[:] ^= sample.x[:, 0] > 1  # which label propagation cannot know
    result = train(sample.write_tables(tmp_path / "data"))
    assert_answers_with(result, "trees")
    own = same_in_batch_and_live(result, out, list(range(0, 900, 50)), probabilities=True)
    model = load_model(result["model_path"])
    assert model.explain(3)["features"][0]["name"] in ("neighbors' labels", "f0")
    sample.edges = np.random.default_rng(0).permutation(900)[sample.edges]
    model.predict(out, data=sample.write_tables(tmp_path / "other"))
    assert "shares few edges" in caplog.text
    assert pl.read_parquet(out)["confidence"].mean() < 0.6 < own["confidence"].mean()


def test_only_the_half_of_validation_that_stops_training_chooses(train, store, tmp_path):
    sample = noisy_features()
    first = train(data := sample.write_arrays(tmp_path / "data"))
    promotion = np.load(next(store.all_of("split")) / "promotion_nodes.npy")
    for rows in (promotion, sample.split == "test"):
        sample.y[rows] = (sample.y[rows] + 1) % 3
    second = train(sample.write_arrays(data))
    assert second["metrics"]["test"]["accuracy"] < 0.1
    assert second["stand_in"]["scores"] == first["stand_in"]["scores"]


@pytest.mark.unabridged
@pytest.mark.parametrize(("width", "has_edges"), [(40, True), (200, True), (40, False)])
def test_trees_answer_where_one_column_in_many_decides(train, tmp_path, width, has_edges):
    sample = with_few_to_validate(planted(600, width=width), 190)
    sample.edges = sample.edges if has_edges else sample.edges[:0]
    sample.y[:] = np.abs(sample.x[:, 7]) > 0.35
    result = train(sample.write_tables(tmp_path / "data"))
    assert_answers_with(result, "trees")
    written = same_in_batch_and_live(result, tmp_path / "out.parquet", [5, 6], probabilities=True)
    right = (written["prediction"].to_numpy() == sample.y)[sample.split == "test"].mean()
    assert right == pytest.approx(result["baselines"]["trees"]["test"]["accuracy"]) and right > 0.9
    assert load_model(result["model_path"]).explain(3)["features"][0]["name"] == "f7"


def test_the_average_answers_where_what_training_shows_has_turned_around(
    train, cli, store, tmp_path
):
    sample, random = planted(3000), np.random.default_rng(1)
    sample.edges = np.flatnonzero(sample.split == "test")[None, :2]
    is_trained = sample.split == "train"
    amounts = 50 + 20 * sample.x[:, 5] * np.where(is_trained, 1, -1) + random.normal(size=3000)
    data = sample.write_tables(tmp_path / "data")
    pl.read_csv(data / "nodes.csv").with_columns(label=amounts).write_csv(data / "nodes.csv")
    result = train(data)
    assert_answers_with(result, "average")
    written = same_in_batch_and_live(result, tmp_path / "out.parquet", [1, 2])
    np.testing.assert_allclose(written["prediction"], amounts[is_trained].mean(), rtol=1e-5)
    assert load_model(result["model_path"]).explain(3)["features"] == []
    assert "answers with the average" in cli("models", "show", "data@1", "--store", store.root)[1]


def visits(folder, label_of):
    """Each person's label follows from a column of their own, and from whether they are trained on."""
    random = np.random.default_rng(0)
    level, split = random.normal(size=1500), random.choice(["train", "valid", "test"], 1500)
    labels = label_of(level, split == "train") + random.normal(size=1500)
    people = {"id": np.arange(1500), "level": level, "spend": labels, "split": split}
    seen = {"person_id": random.integers(1500, size=3000), "minutes": random.random(3000)}
    schema = "[tables.visits]\nlinks = { person_id = 'people' }"
    return save(folder, {"people": people, "visits": seen}, schema), labels[split == "train"]


@pytest.fixture
def train_spend(run_flow):
    read = DatabaseOptions(entity="people", label_column="spend")
    return partial(run_flow, "train_relational", RelationalConfig, read=read, epochs=1)


def test_the_average_answers_for_a_database_unless_a_model_is_asked_for(train_spend, tmp_path):
    data, trained = visits(tmp_path / "data", lambda x, own: 10 + np.where(own, x, -x))
    result = train_spend(data, metric="rmse")
    assert_answers_with(result, "average")
    written = same_in_batch_and_live(result, tmp_path / "out.parquet", [1, 2])
    np.testing.assert_allclose(written["prediction"], trained.mean(), rtol=1e-5)
    model = load_model(result["model_path"])
    assert model.explain(3)["features"] == [] and model.export(tmp_path / "rows.parquet") == 1500
    assert_trained_model_answers(train_spend(data, metric="rmse", model="gnn"))


def test_trees_are_kept_for_a_database_where_they_beat_the_gnn(train_spend, tmp_path):
    data, _ = visits(tmp_path / "data", lambda x, _: 10 + 2 * np.sign(np.sin(4 * x)))
    result, asked = train_spend(data, epochs=5), train_spend(data, model="trees")
    assert "gnn" in result["candidates"]
    assert result["chosen"] == result["answers_with"] == asked["answers_with"] == "trees"
    own, theirs = (
        same_in_batch_and_live(x, tmp_path / "out.parquet", [1]) for x in (result, asked)
    )
    assert own.equals(theirs)


def test_a_model_that_wins_or_ties_answers_itself(train, train_kge, train_links, tmp_path):
    assert_trained_model_answers(train(planted(600).write_arrays(tmp_path / "nodes"), epochs=20))
    assert_trained_model_answers(train_kge(write(tmp_path / "ring.tsv", ring())))
    assert_trained_model_answers(train_links(tastes()))


def craze(folder, timed):
    """Users had tastes of their own, beside thirty hits. Then everyone turns to the hits."""
    random, odds = np.random.default_rng(0), np.linspace(2, 1, 30) / 45
    hits = [(f"u{x}", f"hit{y}") for x in range(600) for y in random.choice(30, 7, False, odds)]
    hits = pl.DataFrame(hits, ["user", "item"], orient="row")
    place = pl.int_range(pl.len()) % 7
    tables = {
        "train": pl.concat([tastes(600, 240, 12), hits.filter(place < 3)]),
        "valid": hits.filter(place.is_between(3, 4)),
        "test": hits.filter(place > 4),
    }
    for (name, table), (first, last) in zip(
        tables.items() if timed else (), [(0, 300), (300, 310), (310, 320)], strict=False
    ):
        times = pl.Series([day(x) for x in random.uniform(first, last, len(table))])
        tables[name] = table.with_columns(time=times)
    return save(folder, tables), tables


@pytest.mark.parametrize("timed", [False, True])
def test_popularity_answers_when_everyone_turns_to_the_hits(train_links, tmp_path, timed):
    (data, tables), out = craze(tmp_path / "data", timed), tmp_path / "out.parquet"
    result = train_links(data, predictions=out)
    assert_answers_with(result, "popularity")
    lists = pl.read_parquet(out)
    assert lists["item"].str.starts_with("hit").all() and result["promoted"]
    assert lists.group_by("item").agg(pl.col("score").n_unique())["score"].max() == 1
    if not timed:
        counts = Counter(tables["train"]["item"])
        own = lists.filter(id="u0")["item"]
        known = set(tables["train"].filter(user="u0")["item"])
        best = sorted((counts[each] for each in counts.keys() - known), reverse=True)[:20]
        assert [counts[each] for each in own] == best
        came_true = len(
            lists.join(tables["test"], left_on=["id", "item"], right_on=["user", "item"])
        )
        assert lists["score"].sum() == pytest.approx(came_true, rel=0.15)
    with (model := load_model(result["model_path"])).open() as live:
        assert live.recommend(["u0"], top=20).equals(lists.filter(id="u0").drop("model"))
        pairs = pl.DataFrame({"user": ["u1", "u2", "u1"], "item": ["hit0", "hit0", "i1"]})
        for asked in [pairs, *([pairs.with_columns(time=day(400))] if timed else [])]:
            scores = live.predict(pairs=asked)["score"]
            assert scores[0] == scores[1] > scores[2]
    assert model.export(tmp_path / "embeddings.parquet") == 600 + 240 + 30

    alone = train_links(data, blend=False)
    assert_trained_model_answers(alone)
    assert alone["metrics"] == result["stand_in"]["trained_metrics"] and not alone["promoted"]
    chose, judged = result["stand_in"]["items"], alone["promotion"]["items"]
    assert chose + judged == result["evaluated"]["valid"]["users"]


def test_a_rule_leaves_the_items_without_a_pair_to_their_features(train_links, tmp_path):
    data, _ = craze(tmp_path / "data", False)
    items = {"item": [f"i{x}" for x in range(246)], "shelf": [f"s{x % GROUPS}" for x in range(246)]}
    result = train_links(save(data, {"items": items}))
    assert result["answers_with"] == "popularity"
    lists = recommended(result, tmp_path / "out.parquet", candidates=items["item"][240:], top=1)
    assert lists.select(group_of("id") == group_of("item")).to_series().mean() > 0.9


def test_a_warm_start_from_a_rule_goes_on_with_the_trained_model(train_links, tmp_path):
    data, _ = craze(tmp_path / "data", False)
    assert train_links(data)["answers_with"] == "popularity"
    warm = train_links(data, warm_start="data@1", name="warm", blend=False, epochs=1)
    assert_trained_model_answers(warm)
    lists = recommended(warm, tmp_path / "out.parquet", top=20)
    assert lists["item"].str.starts_with("hit").mean() < 0.7


def unrelated_ends(count, seed=0):
    """Each relation has its favorite heads and tails, and a head says nothing of its tails."""
    random, odds = np.random.default_rng(seed), 1 / np.arange(1, 1501)
    heads, tails = random.choice(1500, (2, count), p=odds / odds.sum())
    relations = random.integers(4, size=count)
    rows = zip(
        (heads + 7 * relations) % 1500,
        relations,
        (tails + 400 * relations + 99) % 1500,
        strict=True,
    )
    return list(dict.fromkeys((f"e{h}", f"r{r}", f"e{t}") for h, r, t in rows))


def test_counting_answers_where_the_ends_of_triples_are_unrelated(train_kge, tmp_path):
    rows = unrelated_ends(9000)
    parts = {"train": rows[:-3000], "valid": rows[-3000:-600], "test": rows[-600:]}
    for name, part in parts.items():
        write(tmp_path / "data" / f"{name}.tsv", part)
    result = train_kge(tmp_path / "data", epochs=3)
    assert_answers_with(result, "counting")
    model, counts = load_model(result["model_path"]), Counter(x[1:] for x in parts["train"])
    subject, relation, _ = parts["train"][0]
    known = {t for h, r, t in parts["train"] if (h, r) == (subject, relation)}
    tails = sorted(
        (n for (r, t), n in counts.items() if r == relation and t not in known), reverse=True
    )
    question = {"subject": subject, "relation": relation, "known": "train"}
    found = model.query(**question)
    assert [x["score"] for x in found] == [counts[relation, x["id"]] for x in found] == tails[:10]
    head = Counter(h for h, r, _ in parts["train"] if r == relation).most_common(1)[0][0]
    assert model.query(object=subject, relation=relation)[0]["id"] == head
    model.predict(out := tmp_path / "out.parquet", pairs=write(tmp_path / "some.tsv", rows[:50]))
    assert pl.read_parquet(out)["score"].to_list() == [counts[x[1:]] for x in rows[:50]]
    with model.open() as live:
        assert live.query(**question).to_dicts() == found
        only = [found[5]["id"], found[0]["id"]]
        assert live.query(**question, candidates=only).to_dicts() == [found[0], found[5]]
    assert model.export(tmp_path / "embeddings.parquet") == result["dataset"]["entities"]

    for own in ({"blend": False}, {"model": "complex"}):
        alone = train_kge(tmp_path / "data", epochs=3, **own)
        assert_trained_model_answers(alone)
        assert not alone["promoted"]

    write(tmp_path / "data" / "train.tsv", [("new", "other", "newer"), *parts["train"][::-1]])
    scores = train_kge(tmp_path / "data", epochs=3)["promotion"]["scores"]
    assert scores["data@1"] == pytest.approx(next(iter(scores.values())), abs=1e-3)
