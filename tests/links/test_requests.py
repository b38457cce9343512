"""What people ask of a recommender: filters, caps, reasons and explanations, and embeddings alone."""

from collections import Counter

import numpy as np
import polars as pl
import pytest
from databases import save
from pairs import GROUPS, group_of, journeys, recommended, tastes

import graphmill
from graphmill import InputError, LinkOptions, load_model
from graphmill.engines.links import pair_features
from graphmill.runtime.progress import collecting_notes

USERS = [f"u{each}" for each in range(12)]
ITEMS = pl.DataFrame({"item": [f"i{x}" for x in range(119, 4, -1)]}).with_columns(
    Price=pl.int_range(115) * 37 % 50 + 0.5,
    brand=pl.Series([None, "a", "b", "O'Neil", "d"] * 23),
)
FILTERS = {
    "price < 20": pl.col("Price") < 20,
    "brand = 'O''Neil' OR PRICE > 45": (pl.col("brand") == "O'Neil") | (pl.col("Price") > 45),
    "brand IS NULL": pl.col("brand").is_null(),
    "item LIKE '%1'": pl.col("item").str.ends_with("1"),
}


@pytest.fixture
def shop(train_links, tmp_path):
    return train_links(save(tmp_path / "data", {"pairs": tastes(), "items": ITEMS}))


def with_columns(lists):
    return lists.join(ITEMS, "item", "left", maintain_order="left")


def test_a_filtered_or_capped_list_is_the_exact_list_without_those_items(shop, tmp_path):
    out, random = tmp_path / "out.parquet", np.random.default_rng(0)
    whole = with_columns(recommended(shop, out, ids=USERS, top=120))
    with load_model(shop["model_path"]).open() as live:
        for where, most in [(x, y) for x in [None, *FILTERS] for y in (None, 1, 3)]:
            top, kept = int(random.integers(1, 30)), whole.filter(FILTERS.get(where, True))
            if most:
                turn = pl.int_range(pl.len()).over("id", "brand")
                kept = kept.filter((turn < most) | pl.col("brand").is_null())
            asked = {"top": top, "where": where, "max_per": most and f"Brand={most}"}
            found = recommended(shop, out, ids=USERS, **asked)
            expected = kept.group_by("id", maintain_order=True).head(top)
            assert found["id", "item", "score"].equals(expected["id", "item", "score"]), asked
            assert live.recommend(USERS, **asked).equals(found)


def test_a_large_catalogue_is_searched_among_the_allowed_items(shop, tmp_path, monkeypatch):
    monkeypatch.setattr(pair_features, "FEW_ITEMS", 0)
    out, asked = tmp_path / "out.parquet", {"where": "price < 40", "max_per": "brand=2", "top": 8}
    for ids in (USERS, [f"u{each}" for each in range(300)]):
        found = with_columns(recommended(shop, out, ids=ids, **asked))
        assert len(found) == 8 * len(ids) and found["Price"].max() < 40
        assert max(Counter(found.drop_nulls()["id", "brand"].rows()).values()) == 2


@pytest.mark.parametrize(("where", "left"), [("price > 49", 2), ("price < 0", 0)])
def test_a_filter_that_leaves_few_items_gives_shorter_lists_and_a_count(
    shop, tmp_path, where, left
):
    with collecting_notes() as notes:
        found = recommended(
            shop, tmp_path / "out.parquet", where=where, exclude_known=False, reasons=1
        )
    assert len(found) == 240 * left == 240 * len(ITEMS.filter(pl.sql_expr(where.title())))
    assert f"240 of 240 users get fewer than 10 items: --where leaves {left} items" in notes[-1]


@pytest.mark.parametrize(
    ("asked", "cause"),
    [
        ({"where": "colour = 'red'"}, "have no column 'colour'"),
        ({"where": "price"}, "neither true nor false"),
        ({"where": "item IN (SELECT * FROM 'items.csv')"}, "a subquery"),
        ({"where": "users.age > 3"}, "names a table"),
        ({"where": "getenv('HOME') = 'x'"}, "is not one condition"),
        ({"where": "true; SELECT 1"}, "more than one expression"),
        ({"where": "random() < 0.5"}, "depends on more than the rows"),
        ({"max_per": "brand"}, "a column and a number"),
        ({"max_per": "brand=0"}, "a column and a number"),
        ({"max_per": "colour=1"}, "have no column 'colour'"),
        ({"reasons": 0}, "from 1 to 10"),
    ],
)
def test_a_request_that_cannot_be_met_is_refused_with_its_cause(shop, tmp_path, asked, cause):
    with pytest.raises(InputError, match=cause):
        recommended(shop, tmp_path / "out.parquet", **asked)
    assert not (tmp_path / "out.parquet").exists()


def test_a_databases_items_are_filtered_by_their_table(train_links, tmp_path):
    folder = graphmill.__path__[0] + "/data/shop"
    read = LinkOptions(entity="customers", item="products", events="orders")
    found = recommended(
        train_links(folder, read=read), tmp_path / "out.parquet", where="material = 'oak'"
    )
    oak = pl.read_csv(f"{folder}/products.csv").filter(material="oak")["product_id"]
    assert set(found["item"]) <= set(oak) and len(found) == 10 * found["id"].n_unique()


def test_the_first_reason_is_the_item_that_leads_to_the_next(train_links, tmp_path):
    frame = journeys(each=24)
    result = train_links(frame, read=LinkOptions(order_column="position"), epochs=None)
    found = recommended(result, tmp_path / "out.parquet", top=1, reasons=3)
    own = frame.group_by(id="user").agg(own="item").join(found, "id")
    named = pl.col("reasons").str.split("; ")
    assert own.select(
        named.list.set_difference("own").list.len().sum(), named.list.len().max().alias("most")
    ).row(0) == (0, 3)
    assert own.select((named.list.first() == pl.col("own").list.last()).mean()).item() > 0.9
    model, row = load_model(result["model_path"]), found.row(0, named=True)
    explained = model.explain(row["id"], top=3)
    assert (explained["prediction"], explained["score"]) == (row["item"], row["score"])
    assert "; ".join(each["id"] for each in explained["neighbors"]) == row["reasons"]
    assert explained["features"][0]["direction"] == "for"
    with model.open() as live:
        assert live.recommend([row["id"], "nobody"], top=1, reasons=3)["reasons"].to_list() == [
            row["reasons"],
            "",
        ]
    with pytest.raises(InputError, match="has no user 'nobody'"):
        model.explain("nobody")


def test_embed_puts_a_graphs_communities_together_and_trains_no_ranker(run_flow, tmp_path):
    edges, out = tastes().rename({"user": "source", "item": "target"}), tmp_path / "nodes.parquet"
    result = run_flow("embed", graphmill.VectorConfig, edges, out=out, width=64)
    assert not {"ranker", "evaluate"} & {each["name"] for each in result["stages"]}
    found = pl.read_parquet(out)
    rows, groups = (
        found["embedding"].to_numpy(),
        found.select(group_of("id")).to_series().to_numpy(),
    )
    nearest = (rows @ rows.T - 9 * np.eye(360)).argmax(axis=1)
    assert (
        rows.shape == (360, 64) and len({*groups}) == GROUPS and (groups[nearest] == groups).all()
    )
    out.unlink()
    again = run_flow("embed", graphmill.VectorConfig, edges, out=out, width=64)
    assert again["outcome"] == "unchanged" and pl.read_parquet(out).equals(found)
    with pytest.raises(InputError, match="needs --out"):
        run_flow("embed", graphmill.VectorConfig, edges)


def test_embed_does_not_read_the_nodes_labels(run_flow, tmp_path):
    edges, found = tastes().rename({"user": "source", "item": "target"}), []
    ids = pl.concat([edges["source"], edges["target"]]).unique().sort()
    for seed in (0, 1):
        nodes = {
            "id": ids,
            "size": ids.str.len_chars(),
            "label": np.random.default_rng(seed).integers(3, size=360),
        }
        folder, out = (
            save(tmp_path / f"{seed}", {"edges": edges, "nodes": nodes}),
            tmp_path / "out.parquet",
        )
        result = run_flow("embed", graphmill.VectorConfig, folder, out=out, width=64)
        found.append(pl.read_parquet(out))
    assert found[0].equals(found[1]) and any("do not read 'label'" in x for x in result["notes"])
