"""On generated data with a planted cause, `explain` ranks that first."""

import json
from functools import partial

import numpy as np
import polars as pl
import pytest
from databases import day, save
from graphs import planted

import graphmill
from graphmill import InputError

pytestmark = pytest.mark.unabridged
NODES = 1200


def flagged_neighbors(folder):
    """A node is bad if a neighbor of its own has `fraud rate` high. All other columns are noise."""
    random = np.random.default_rng(0)
    guilty = random.random(NODES) < 0.06
    edges = np.unique(np.sort(random.integers(NODES, size=(2 * NODES, 2))), axis=0)
    edges = edges[edges[:, 0] != edges[:, 1]]
    causes = [set() for _ in range(NODES)]
    for one, other in np.vstack([edges, edges[:, ::-1]]):
        causes[one] |= {f"a{other}"} if guilty[other] else set()
    nodes = {
        "id": [f"a{i}" for i in range(NODES)],
        "age": random.normal(40, 10, NODES),
        "country": random.choice(["fr", "de", "uk"], NODES),
        "fraud rate": 50 * guilty + random.random(NODES),
        "visits": random.poisson(9, NODES),
        "label": ["bad" if each else "good" for each in causes],
    }
    links = {"source": [f"a{i}" for i in edges[:, 0]], "target": [f"a{i}" for i in edges[:, 1]]}
    return save(folder, {"nodes": nodes, "edges": links}), causes


@pytest.mark.parametrize(
    ("flow", "config"),
    [
        ("train_sage", partial(graphmill.SageConfig, epochs=60)),
        ("train_gnn", partial(graphmill.GnnConfig, epochs=60, network="gin")),
        (
            "train_transformer",
            partial(graphmill.TransformerConfig, input_dropout=0.1, residual=1.0),
        ),
    ],
)
def test_the_planted_column_and_neighbor_come_first(run_flow, tmp_path, flow, config):
    data, causes = flagged_neighbors(tmp_path / "data")
    result = run_flow(flow, config, data)
    model, bad = (
        graphmill.load_model(result["model_path"]),
        [i for i in range(NODES) if causes[i]][:20],
    )
    found = [model.explain(f"a{i}") for i in bad]
    assert sum(each["features"][0]["name"] == "fraud rate" for each in found) >= 18
    assert sum(x["neighbors"][0]["id"] in causes[i] for x, i in zip(found, bad, strict=True)) >= 18
    assert result["importance"]["columns"][0]["name"] == "fraud rate"
    assert result["importance"]["links"][0]["name"] == "its neighbors' columns"
    model.predict(tmp_path / "out.csv")
    written = pl.read_csv(tmp_path / "out.csv")[bad]
    assert [each["prediction"] for each in found] == written["prediction"].to_list()
    assert [each["confidence"] for each in found] == pytest.approx(
        written["confidence"].to_list(), abs=1e-4
    )


def test_the_weights_add_up_to_the_change_from_a_graph_of_usual_nodes(train, tmp_path):
    sample = planted(200)
    sample.y %= 2
    result = train(sample.write_arrays(tmp_path / "data"), epochs=20, blend=False)
    model, usual = graphmill.load_model(result["model_path"]), planted(200)
    usual.x[:] = sample.x.mean(axis=0)
    odds = []
    for name, data in (("a", None), ("b", usual.write_arrays(tmp_path / "usual"))):
        model.predict(tmp_path / f"{name}.csv", data=data, probabilities=True)
        frame = pl.read_csv(tmp_path / f"{name}.csv")
        odds.append(np.log(frame["probability_1"] / frame["probability_0"]).to_numpy())
    for node in range(5):
        found = model.explain(node, top=100)
        total = sum(x["weight"] * (1 if x["direction"] == "for" else -1) for x in found["features"])
        sign = 1 if found["prediction"] else -1
        assert total == pytest.approx(sign * (odds[0] - odds[1])[node], rel=0.05, abs=0.02)


def test_text_edges_and_another_models_embeddings_have_their_names(train, tmp_path):
    sample, random = planted(400), np.random.default_rng(0)
    data = sample.write_tables(tmp_path / "data")
    train(data, name="other")
    words = np.array(
        ["red apples and ripe pears", "deep blue cold sea water", "tall green forest trees"]
    )
    texts = [f"{words[y]} number {i} of the lot" for i, y in enumerate(sample.y)]
    pl.read_csv(data / "nodes.csv").with_columns(story=pl.Series(texts)).write_csv(
        data / "nodes.csv"
    )
    edges = pl.read_csv(data / "edges.csv")
    edges.with_columns(weight=random.random(len(edges)), cost=random.random(len(edges))).write_csv(
        data / "edges.csv"
    )
    result = train(
        data, features_from="other", blend=False, read=graphmill.ReadOptions(text_columns="story")
    )
    names = {
        x["name"] for x in graphmill.load_model(result["model_path"]).explain(7, top=99)["features"]
    }
    assert names == {
        "story",
        "edges' weight",
        "edges' cost",
        "embedding in other@1",
        *(f"f{i}" for i in range(8)),
    }


@pytest.mark.parametrize("model", ["gnn", "trees"])
def test_the_planted_row_of_a_database_comes_first(run_flow, cli, store, tmp_path, model):
    random, count = np.random.default_rng(0), 900
    owners, angry = np.repeat(np.arange(count), 4), np.zeros((count, 4), bool)
    left = random.random(count) < 0.3
    angry[left, random.integers(4, size=left.sum())] = True
    tickets = pl.DataFrame(
        {
            "ticket_id": [f"t{i}" for i in range(4 * count)],
            "customer_id": owners,
            "opened_at": [day(each) for each in random.integers(100, size=4 * count)],
            "minutes": random.normal(30, 5, 4 * count),
            "anger": 9 * angry.ravel() + random.random(4 * count),
        }
    ).sample(fraction=1, shuffle=True, seed=0)
    customers = {"customer_id": np.arange(count), "age": random.normal(40, 9, count), "left": left}
    data = save(tmp_path / "data", {"customers": customers, "tickets": tickets})
    read = graphmill.DatabaseOptions(entity="customers", label_column="left")
    result = run_flow(
        "train_relational", graphmill.RelationalConfig, data, read=read, model=model, epochs=15
    )
    opened, gone = graphmill.load_model(result["model_path"]), np.flatnonzero(left)[:20]
    found = [opened.explain(each) for each in gone]
    assert sum(each["features"][0]["name"] == "tickets.anger" for each in found) >= 18
    rows = [f"t{4 * each + angry[each].argmax()}" for each in gone]
    assert sum(x["neighbors"][0]["id"] == y for x, y in zip(found, rows, strict=True)) >= 18
    assert result["importance"]["links"][0]["name"] == "tickets.customer_id"

    asked = "explain", "data", "--store", store.root, "--id", gone[0]
    early = json.loads(cli(*asked, "--time", "2024-02-15", "--json")[1].splitlines()[0])
    assert early["time"] == "2024-02-15" and all(
        x["time"] < "2024-02-15" for x in early["neighbors"]
    )
    status, text = cli(*asked, "--time", "soon")
    assert status and "--time 'soon'" in text and "asked.parquet" not in text
    (data / "tickets.csv").unlink()
    status, text = cli(*asked)
    assert not status and "tickets has moved or changed" in text and "tickets.anger" in text
    with pytest.raises(InputError, match=r"--id '9999': '9999' is no key of customers"):
        opened.explain(9999)


def test_a_released_model_is_explained_and_what_cannot_be_is_refused(released, cli, tmp_path):
    name = next(x.name for x in (released / "models").iterdir() if (x / "1/trained.npy").exists())
    model = graphmill.load_model(name, released)
    model.predict(tmp_path / "out.csv")
    first = pl.read_csv(tmp_path / "out.csv").row(0, named=True)
    status, text = cli("explain", name, "--store", released, "--id", first["id"])
    assert not status and f"predicts {first['prediction']!r}" in text and "direction" in text
    with pytest.raises(InputError, match="'nobody' is not a node"):
        model.explain("nobody")
    with pytest.raises(InputError, match="--time does not suit"):
        model.explain(first["id"], time="2024-01-01")
