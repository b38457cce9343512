import json

import numpy as np
import polars as pl
import pytest
from databases import CHURN, day, save, store_tables
from graphs import planted
from pairs import GROUPS, group_of, recommended, stored_pairs, tastes
from triples import ring, write

from graphmill import DatabaseOptions, InputError, LinkOptions, RelationalConfig, load_model
from graphmill.prediction import similar


@pytest.fixture
def pairs():
    """Beside the usual pairs, one user has every item, and one item has one user."""
    items = [f"i{i}" for i in range(120)]
    return pl.concat([tastes(), pl.DataFrame({"user": "everything", "item": [*items, "rare"]})])


@pytest.fixture
def result(train_links, pairs):
    return train_links(pairs, name="shop")


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.parquet"


def scores_of(result, pairs, out, **options):
    load_model(result["model_path"]).predict(out, pairs=pairs, **options)
    return pl.read_parquet(out)


def test_every_user_gets_the_best_of_the_items_that_they_lack(result, pairs, out):
    lists = recommended(result, out, top=7)
    assert lists.columns == ["id", "rank", "item", "score"]
    assert sorted(lists.select("id", "rank").rows()) == sorted(
        (f"u{user}", rank) for user in range(240) for rank in range(1, 8)
    )
    every = pairs[["user"]].unique().join(pairs[["item"]].unique(), how="cross")
    scored = scores_of(result, every.join(pairs, on=["user", "item"], how="anti"), out)
    best = scored.sort("score", descending=True).group_by("source").head(7)
    both = lists.join(best, left_on=["id", "item"], right_on=["source", "target"])
    assert len(both) == len(lists) and np.allclose(both["score"], both["score_right"], atol=1e-5)
    assert lists.select(pl.col("score").diff().over("id").max()).item() <= 0


def test_the_reported_recall_is_that_of_the_lists_that_users_get(train_links, tmp_path, out):
    frame = tastes(items=600).sample(fraction=1, shuffle=True, seed=0)
    tables = {"train": frame[:2000], "test": frame[2000:]}
    result = train_links(save(tmp_path / "data", tables))
    lists = recommended(result, out, top=20).rename({"id": "user"})
    found = tables["test"].join(lists, on=["user", "item"], how="left")
    recall = found.group_by("user").agg(pl.col("rank").is_not_null().mean())["rank"].mean()
    assert 0.1 < recall == pytest.approx(result["metrics"]["test"]["recall@20"])


def test_lists_end_when_the_items_do_and_that_is_said(result, cli, store, tmp_path):
    (ids := tmp_path / "ids.txt").write_text("everything\nu3\nu3\n")
    line = (
        "recommend",
        "shop",
        "--store",
        store.root,
        "--ids",
        ids,
        "--top",
        10**9,
        "--out",
        tmp_path / "o.csv",
    )
    status, printed = cli(*line)
    assert status == 0 and "2 of 2 users get fewer than 1,000,000,000 items" in printed
    assert pl.read_csv(tmp_path / "o.csv")["id"].to_list() == ["u3"] * 111
    assert cli(*line, "--no-exclude-known")[0] == 0
    lists = pl.read_csv(tmp_path / "o.csv")
    assert lists["id"].to_list() == ["everything"] * 121 + ["u3"] * 121
    assert lists["score"].is_between(0, 1).all() and lists["item"].n_unique() == 121


def test_if_no_user_lacks_an_item_the_file_has_only_its_header(result, out):
    lists = recommended(result, out, ids=["everything"])
    assert (len(lists), lists.columns) == (0, ["id", "rank", "item", "score"])


def test_an_unknown_user_gets_a_list_and_a_note(result, cli, store, tmp_path):
    (ids := tmp_path / "ids.csv").write_text("name,user\nx,stranger\ny,u1\n")
    status, printed = cli(
        "recommend", "shop", "--store", store.root, "--ids", ids, "--out", tmp_path / "o.csv"
    )
    assert status == 0 and "does not know 1 of 2 ids, such as 'stranger'" in printed
    assert pl.read_csv(tmp_path / "o.csv")["id"].to_list() == ["stranger"] * 10 + ["u1"] * 10


def test_candidates_limit_the_items_and_change_no_score(result, out):
    whole, allowed = recommended(result, out, top=200), ["rare", "i0", "i1", "i7", "gone"]
    expected = (
        whole.filter(pl.col("item").is_in(allowed)).group_by("id", maintain_order=True).head(2)
    )
    assert (
        recommended(result, out, top=2, candidates=allowed)
        .drop("rank")
        .equals(expected.drop("rank"))
    )
    with pytest.raises(InputError, match="knows none of the items"):
        recommended(result, out, candidates=["gone"])


def test_integer_ids_stay_integers_and_a_user_is_not_the_item_of_that_number(train_links, out):
    frame = tastes().select(pl.all().str.slice(1).cast(int))
    lists = recommended(train_links(frame), out)
    assert lists.dtypes[::2] == [pl.Int64, pl.Int64] and (lists["id"] == lists["item"]).any()
    assert ((lists["id"] - lists["item"]) % GROUPS == 0).mean() > 0.95


def test_given_pairs_are_scored_in_order_and_an_unknown_end_is_said(result, cli, store, tmp_path):
    (asked := tmp_path / "asked.csv").write_text("item,user\ni1,u0\nnew,u0\ni0,u6\ni1,u0\n")
    line = "predict", "shop", "--store", store.root, "--pairs", asked, "--out", tmp_path / "o.csv"
    status, printed = cli(*line)
    assert status == 0 and "line 3: shop@1 has no item 'new'" in printed
    scored = pl.read_csv(tmp_path / "o.csv")
    assert scored[:, :2].rows() == [("u0", "i1"), ("u0", "new"), ("u6", "i0"), ("u0", "i1")]
    assert scored["score"][0] == scored["score"][3] < scored["score"][2]
    assert cli(*line, "--skip-unknown")[0] == 0 and len(pl.read_csv(tmp_path / "o.csv")) == 3
    asked.write_text("user,item\ni1,u0\n")
    assert "the right columns, in this order?" in cli(*line)[1]


def test_an_undirected_pair_has_one_score(train_links, tmp_path, out):
    result = train_links(planted().write_tables(tmp_path / "data"))
    asked = pl.DataFrame({"source": [1, 2, 5, 9], "target": [2, 1, 9, 5]})
    first, second, third, fourth = scores_of(result, asked, out)["score"]
    assert first == pytest.approx(second) != third == pytest.approx(fourth)


def test_a_pair_with_a_time_sees_only_what_came_before_it(train_links, out):
    once = tastes(timed=True)
    again = once[::2].with_columns(pl.col("time") + (day(1) - day(0)))
    result = train_links(pl.concat([once, again]))
    before, after = (
        scores_of(result, once[:300].with_columns(pl.col("time") + (day(x) - day(0))), out)["score"]
        for x in (0, 1)
    )
    assert (after > before).mean() > 0.95


def test_bad_options_of_recommend_and_similar_are_refused(result, train, tmp_path, out):
    links = load_model(result["model_path"])
    nodes = load_model(train(planted().write_tables(tmp_path / "data"))["model_path"])
    refusals = {
        "must be at least 1": lambda: links.recommend(out, top=0),
        "there is no file": lambda: links.recommend(out, ids=tmp_path / "none.csv"),
        "no item 'u1'.*--kind user": lambda: links.similar("u1"),
        "--kind does not suit data@1": lambda: nodes.similar(1, kind="user"),
    }
    for message, call in refusals.items():
        with pytest.raises(InputError, match=message):
            call()
    assert not out.exists()


@pytest.mark.parametrize("kind", ["items", "users", "shared", "sage", "kge", "relational"])
def test_similar_gives_the_largest_cosines_among_the_exported_embeddings(
    request, run_flow, train_links, tmp_path, out, kind
):
    nodes = planted().write_tables(tmp_path / "data")
    trained = {
        "shared": lambda: train_links(nodes),
        "sage": lambda: request.getfixturevalue("train")(nodes),
        "kge": lambda: request.getfixturevalue("train_kge")(write(tmp_path / "a.tsv", ring())),
        "relational": lambda: run_flow(
            "train_relational", RelationalConfig, save(tmp_path / "shop", store_tables()),
            read=DatabaseOptions(**CHURN), epochs=2, hidden=16,
        ),
    }.get(kind, lambda: train_links(tastes()))()  # fmt: skip
    (model := load_model(trained["model_path"])).export(out)
    rows = pl.read_parquet(out)
    rows = rows.filter(kind=kind[:-1]) if "kind" in rows.columns else rows
    vectors, ids = rows["embedding"].to_numpy(), rows["id"].cast(str).to_list()
    cosines = vectors @ vectors[3] / np.linalg.norm(vectors, axis=1) / np.linalg.norm(vectors[3])
    found = model.similar(rows["id"][3], top=5, kind="user" if kind == "users" else None)
    scores = [each["score"] for each in found]
    np.testing.assert_allclose(scores, np.sort(np.delete(cosines, 3))[:-6:-1], atol=1e-5)
    np.testing.assert_allclose(
        scores, [cosines[ids.index(each["id"])] for each in found], atol=1e-5
    )
    assert (
        len(model.similar(ids[3], top=10**6, kind="user" if kind == "users" else None))
        == len(ids) - 1
    )


def test_similar_builds_an_index_once_and_says_its_recall(train_links, cli, store, monkeypatch):
    train_links(tastes(4000, 2400), name="shop")
    line = "similar", "shop", "--id", "i7", "--store", store.root
    exact = json.loads(cli(*line, "--json")[1].splitlines()[0])["results"]
    assert pl.DataFrame(exact).select(group_of("id")).to_series().to_list() == [1] * 10
    monkeypatch.setattr(similar, "ALONE_INDEXED_FROM", 1000)
    for _ in range(2):
        status, printed = cli(*line)
        assert status == 0 and "of the exact top 20" in printed
        assert len({each["id"] for each in exact} & {*printed.split()}) >= 8
    assert len(list(store.root.glob("artifacts/search-index-*"))) == 1


def test_the_users_own_test_pairs_never_become_history(train_links, tmp_path, out):
    frame = tastes()
    result = train_links(
        save(tmp_path / "data", {"train": frame[1:], "test": frame[:1]}), read=LinkOptions()
    )
    assert stored_pairs(result).filter(split="test")[:, :2].rows() == frame[:1].rows()
    assert frame["item"][0] in recommended(result, out, ids=["u0"], top=20)["item"]
