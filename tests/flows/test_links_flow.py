from pathlib import Path

import numpy as np
import polars as pl
import pytest
from databases import day, save
from graphs import planted
from pairs import GROUPS, group_of, learned, recommended, stored_pairs, tastes

import graphmill
from graphmill import InputError, LinkOptions
from graphmill.engines.links import plan, stages

BOOKS = Path(__file__).parents[2] / "data" / "books"


def built(result):
    return [stage["name"] for stage in result["stages"] if not stage["cached"]]


def in_own_group(lists):
    return lists.select(group_of("id") == group_of("item")).to_series().mean()


@pytest.mark.server
def test_the_sample_beats_every_simple_rule(train_links, tmp_path):
    result = train_links(BOOKS, epochs=None, top=5, predictions=tmp_path / "out.csv")
    own, rules = result["metrics"]["test"], result["baselines"]
    assert set(rules) == {"popularity", "repeats", "common_neighbors", "transitions"}
    for name in ("recall@20", "ndcg@20", "map@5", "roc_auc", "new_items_recall@20"):
        assert own[name] > max(each["test"][name] for each in rules.values()), name
    assert result["promoted"] and own["coverage@20"] > rules["popularity"]["test"]["coverage@20"]
    assert pl.read_csv(tmp_path / "out.csv").shape == (500 * 5, 5)
    assert "common neighbors" in Path(result["report_path"]).read_text()


@pytest.mark.parametrize(
    "columns", [("user", "item"), ("source", "target"), ("source", "target", "time")]
)
def test_random_pairs_score_at_chance_and_are_not_promoted(train_links, columns):
    draws = np.random.default_rng(0).integers([800, 800, 10**6], size=(16_000, 3))
    result = train_links(
        pl.DataFrame(draws[:, : len(columns)], columns), read=LinkOptions(holdout=0.4)
    )
    for found in [result["metrics"], *result["baselines"].values()]:
        assert found["test"]["roc_auc"] == pytest.approx(0.5, abs=0.025)
        assert found["test"]["average_precision"] == pytest.approx(0.5, abs=0.025)
        assert found["test"]["recall@20"] < 1.4 * 20 / 800
        assert found["test"]["hits@100"] < 1.6 * 100 / result["evaluated"]["test"]["pairs"]
    assert result["metrics"]["test"]["recall@20"] > 0.6 * 20 / 800
    assert not result["promoted"] and "does not beat chance" in result["promotion"]["reason"]


@pytest.mark.parametrize("timed", [False, True])
@pytest.mark.parametrize("shared", [False, True])
def test_changing_held_out_pairs_changes_no_weight(train_links, tmp_path, timed, shared):
    names = {"user": "source", "item": "target"} if shared else {}
    frame, results = tastes(timed=timed), []
    for seed in (1, 2):  # each with other users and items, of whom some are new
        held = [tastes(200 + 60 * seed, 90 * seed, seed, seed + x, timed) for x in (0, 5)]
        if timed:
            held = [
                x.with_columns(pl.col("time") + (day(400 * n) - day(0)))
                for n, x in enumerate(held, seed)
            ]
        tables = dict(zip(("train", "valid", "test"), (frame, *held), strict=True))
        folder = save(tmp_path / f"data-{seed}", {x: y.rename(names) for x, y in tables.items()})
        results.append(train_links(folder))
    assert learned(results[0]) == learned(results[1])
    assert results[0]["metrics"]["test"] != results[1]["metrics"]["test"]


def test_a_test_pair_carries_no_message(train_links, tmp_path):
    """Each test pair joins two halves of the graph that nothing else does."""
    halves = [tastes(seed=seed).select(pl.all() + f"-{seed}") for seed in (0, 1)]
    across = pl.DataFrame({"user": halves[0]["user"], "item": halves[1]["item"].shuffle(0)})
    result = train_links(save(tmp_path / "data", {"train": pl.concat(halves), "test": across}))
    assert (
        result["metrics"]["test"]["recall@20"]
        < 0.05
        < 0.9
        < result["metrics"]["valid"]["recall@20"]
    )


def test_neither_threads_nor_the_order_of_rows_changes_the_model(
    train_links, tmp_path, monkeypatch
):
    frame, found = tastes(3000, timed=True), []
    for count in (1, 3):
        monkeypatch.setenv("OMP_NUM_THREADS", str(count))
        result = train_links(
            frame.sample(fraction=1, shuffle=True, seed=count), store=tmp_path / str(count)
        )
        found.append((learned(result), result["metrics"]))
    assert found[0] == found[1]


@pytest.mark.parametrize("timed", [False, True])
def test_a_nightly_job_continues_and_a_scrambled_night_is_refused(train_links, tmp_path, timed):
    frame, out = tastes(1500, 600, timed=timed), tmp_path / "out.parquet"
    frame = frame.sort("time") if timed else frame.sample(fraction=1, shuffle=True, seed=0)

    def night(pairs, **more):
        data, nightly = save(tmp_path / "data", {"pairs": pairs}), {"predictions": out, "top": 5}
        return train_links(data, epochs=None, warm_start=True, margin=0.03, **nightly, **more)

    one, two = night(frame[:14_000]), night(frame)
    assert (two["parent"], two["promoted"], list(two["promotion"]["scores"])) == (
        "data@1", True, ["data@2", "data@1"]
    )  # fmt: skip
    assert len(two["epoch_seconds"]) < len(one["epoch_seconds"]) and "ranker" not in built(two)
    assert built(night(frame)) == []
    newcomers = tastes(1520, 600, 4, timed=timed)[-80:]
    scrambled = pl.concat([frame.with_columns(pl.col("item").shuffle(0))[::3], newcomers])
    with pytest.raises(InputError, match="the pairs went from 15,000"):
        night(scrambled)
    bad = night(scrambled, accept_changes=True)
    assert (bad["promoted"], bad["predictions"]["model"]) == (False, "data@2")
    lists = pl.read_parquet(out).filter(pl.col("id").is_in(newcomers["user"].implode()))
    assert len(lists) == 20 * 5 and in_own_group(lists) > 0.7


def test_a_version_of_other_pairs_is_not_continued(train_links):
    train_links(tastes())
    assert train_links(tastes(timed=True), warm_start=True)["parent"] is None
    with pytest.raises(InputError, match="cannot be continued from: its pairs had no times"):
        train_links(tastes(seed=1, timed=True), warm_start="graph@1")


def test_features_and_text_place_a_user_and_an_item_without_history(train_links, tmp_path):
    words = ["red apple", "blue ocean", "green forest", "black night", "white snow", "golden sand"]
    users = {"user": [f"u{i}" for i in range(252)], "club": [f"c{i % GROUPS}" for i in range(252)]}
    blurbs = [f"A tale of the {words[i % GROUPS]}, told for the {i}th time" for i in range(132)]
    items = {"item": [f"i{i}" for i in range(132)], "blurb": blurbs}
    result = train_links(
        save(tmp_path / "data", {"pairs": tastes(), "users": users, "items": items})
    )
    out = tmp_path / "out.parquet"
    assert in_own_group(recommended(result, out, ids=users["user"][240:], top=5)) > 0.95
    assert in_own_group(recommended(result, out, candidates=items["item"][120:], top=2)) > 0.95


@pytest.mark.parametrize("columns", [["item"], ["item", "same"], ["item", "name"]])
def test_a_table_of_items_that_says_nothing_still_lists_them(train_links, tmp_path, columns):
    items = pl.DataFrame({"item": [f"i{i}" for i in range(130)], "same": 1})
    items = items.with_columns(name="n" + pl.col("item"))[columns]
    result = train_links({"pairs": tastes(), "items": items})
    assert len(recommended(result, tmp_path / "out.parquet", ids=["u0"], top=500)) == 130 - 10


def test_node_and_edge_tables_predict_links_among_nodes(train_links, tmp_path):
    result = train_links(
        planted(600).write_tables(tmp_path / "data"), read=LinkOptions(holdout=0.3)
    )
    rule = result["baselines"]["common_neighbors"]["test"]
    assert result["metrics"]["test"]["roc_auc"] > rule["roc_auc"] + 0.1
    lists, edges = recommended(result, tmp_path / "out.parquet"), stored_pairs(result)
    assert lists["id"].n_unique() == 600 and not (lists["id"] == lists["item"]).any()
    assert not {*lists.select("id", "item").cast(str).rows()} & {*edges[:, :2].cast(str).rows()}


def shop(folder):
    bought = pl.concat([tastes(each=3, seed=seed, timed=True) for seed in range(8)]).with_row_index(
        "id"
    )
    tables = {
        "customers": {"id": [f"u{i}" for i in range(240)], "age": np.arange(240) % 50},
        "products": {
            "id": [f"i{i}" for i in range(126)],
            "shelf": [f"s{i % GROUPS}" for i in range(126)],
        },
        "orders": bought.select("id", customer_id="user", placed_at="time"),
        "lines": bought.select(order_id="id", product_id="item"),
    }
    return save(folder, tables), bought


def test_a_database_says_what_each_customer_will_buy_in_the_next_week(train_links, tmp_path):
    folder, bought = shop(tmp_path / "shop")
    question = LinkOptions(entity="customers", item="products", events="lines", horizon="7d")
    result = train_links(folder, read=question)
    week = bought.filter(pl.col("time") > bought["time"].max() - (day(7) - day(0)))
    tested = stored_pairs(result).filter(split="test")
    assert sorted(tested[:, :2].rows()) == sorted(week.select("user", "item").rows())
    assert not result["settings"]["exclude_known"] and result["metrics"]["test"]["recall@20"] > 0.9
    assert result["baselines"]["repeats"]["test"]["recall@20"] > 0.5
    new = [f"i{i}" for i in range(120, 126)]
    assert in_own_group(recommended(result, tmp_path / "out.parquet", candidates=new, top=1)) > 0.9
    with pytest.raises(InputError, match="orders has no link that leads to products"):
        train_links(folder, read=LinkOptions(entity="customers", item="products", events="orders"))


def test_a_database_links_the_rows_of_one_table(train_links, tmp_path):
    sample = planted()
    follows = {"sender_id": sample.edges[:, 0], "receiver_id": sample.edges[:, 1]}
    schema = "[tables.follows]\nlinks = { sender_id = 'people', receiver_id = 'people' }"
    people = {"id": np.arange(300), "club": [f"c{each}" for each in sample.y]}
    folder = save(tmp_path / "club", {"people": people, "follows": follows}, schema)
    question = {"entity": "people", "item": "people", "events": "follows"}
    with pytest.raises(InputError, match="Name the links to the entity and to the item"):
        train_links(folder, read=LinkOptions(**question))
    ends = {"source_column": "sender_id", "target_column": "receiver_id"}
    lists = recommended(
        train_links(folder, read=LinkOptions(**question, **ends)), tmp_path / "o.parquet"
    )
    assert (sample.y[lists["id"]] == sample.y[lists["item"]]).mean() > 0.8


def test_a_large_catalogue_gets_a_cached_index_whose_recall_is_said(
    train_links, tmp_path, monkeypatch
):
    monkeypatch.setattr(stages, "INDEXED_FROM", 1000)
    frame = tastes(4000, 2400)
    result, exact = (
        train_links(frame, name="index"),
        train_links(frame, name="exact", search_recall=1),
    )
    assert exact["search"] is None and built(exact) == ["register", "promote"]
    assert result["search"]["probes"] > 0 and result["search"]["recall"] > 0.93
    lists = [recommended(each, tmp_path / "out.parquet") for each in (result, exact)]
    assert len(lists[0].join(lists[1], on=["id", "item"])) > 0.9 * len(lists[1])


def test_a_budget_is_refused_with_the_least_and_the_least_gives_a_good_model(
    train_links, tmp_path, monkeypatch
):
    monkeypatch.setattr(plan, "STREAM_BYTES", 3 << 30)
    frame = tastes(20_000, 600, 30)
    with pytest.raises(
        InputError, match=r"20,000 sources and 600 targets.*--memory (\S+)"
    ) as refusal:
        train_links(frame, memory="1GiB", epochs=1)
    least = next(x for x in str(refusal.value).replace(",", " ").split()[::-1] if x.endswith("iB"))
    result = train_links(frame, memory=least, epochs=1)
    assert (
        in_own_group(recommended(result, tmp_path / "out.parquet", ids=frame["user"][:3000])) > 0.95
    )


@pytest.mark.parametrize("rows", [1, 2, 12])
@pytest.mark.parametrize("timed", [False, True])
def test_a_few_pairs_give_a_model_or_a_clear_error(train_links, tmp_path, rows, timed):
    frame = tastes(4, 30, 3, timed=timed).sample(rows, seed=0)
    if rows == 1:
        with pytest.raises(InputError, match="has the same time" if timed else "--holdout 0"):
            train_links(frame)
        return
    lists = recommended(train_links(frame), tmp_path / "out.parquet", exclude_known=False)
    assert len(lists) == frame["user"].n_unique() * min(10, frame["item"].n_unique())


def test_a_node_model_takes_features_from_a_model_of_links(train_links, train, tmp_path):
    sample = planted(600)
    sample.x[:] = np.random.default_rng(0).standard_normal(sample.x.shape)
    data = sample.write_tables(tmp_path / "data")
    train_links(data / "edges.csv", name="edges", epochs=20, patience=0)
    alone, joined = (
        train(data, epochs=30, name=f"m{bool(x)}", features_from=x, blend=False)
        for x in (None, "edges")
    )
    assert joined["metrics"]["test"]["accuracy"] > alone["metrics"]["test"]["accuracy"] + 0.1


@pytest.mark.parametrize(
    ("name", "metric", "least"),
    [
        ("cora", "hits@100", 0.89),
        pytest.param("uci-messages", "average_precision", 0.94, marks=pytest.mark.slow),
    ],
)
def test_public_graphs_reach_the_published_scores(run_flow, public_data, name, metric, least):
    read = LinkOptions(holdout=0.3)
    result = run_flow("train_links", graphmill.LinkConfig, public_data / name, read=read)
    assert result["metrics"]["valid"][metric] > least
