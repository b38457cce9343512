"""Open models of databases, links and triples answer as their commands do."""

from functools import partial

import numpy as np
import polars as pl
import pytest
from databases import CHURN, day, save, store_tables
from pairs import group_of, recommended, tastes
from polars.testing import assert_frame_equal

from graphmill import DatabaseOptions, InputError, LinkOptions, RelationalConfig, load_model
from graphmill.runtime.progress import keeping_notes

assert_close = partial(assert_frame_equal, abs_tol=1e-5)


def shop():
    """Items take their time through a link, and tags have none."""
    tables, rng = store_tables(60, 900), np.random.default_rng(1)
    tables["customers"] = tables["customers"].with_columns(tier=pl.Series(["a", "b"] * 30))
    tables["orders"] = tables["orders"].sort("placed_at").with_columns(order_id=np.arange(900))
    tables["products"] = pl.DataFrame(
        {
            "id": [f"p{i}" for i in range(30)],
            "about": [f"a fine thing of sort{i}" for i in range(30)],
        }
    )
    products = [f"p{i}" for i in [*rng.integers(28, size=1740), *rng.integers(30, size=60)]]
    tables["items"] = pl.DataFrame(
        {
            "order_id": np.arange(1800) // 2,
            "product_id": products,
            "count": rng.integers(9, size=1800),
        }
    )
    owners = [f"c{i}" for i in rng.integers(4, size=300)]
    tables["tags"] = pl.DataFrame({"customer_id": owners, "strength": rng.random(300)})
    return tables


@pytest.mark.parametrize(
    "question", [CHURN, {"entity": "customers", "label_column": "tier"}], ids=["churn", "column"]
)
def test_new_rows_give_what_the_merged_database_does(run_flow, tmp_path, question):
    tables, out = shop(), tmp_path / "batch.parquet"
    ends = {"customers": 60, "orders": 870, "products": 28, "items": 1740, "tags": 280}
    new = {name: tables[name][end:] for name, end in ends.items()}
    new["customers"] = pl.DataFrame({"id": ["fresh"], "age": [33]})
    new["customers"] = new["customers"].with_columns(
        [] if "label_column" in question else [pl.lit("a").alias("tier")]
    )
    new["orders"] = new["orders"].with_columns(
        new["orders"]["customer_id"].scatter([0, 5], "fresh"),
        new["orders"]["placed_at"].scatter(1, day(200)),
    )
    stored = {name: tables[name][:end] for name, end in ends.items()}
    merged = {name: pl.concat([each, new[name]], how="diagonal") for name, each in stored.items()}
    read = DatabaseOptions(**question)
    result = run_flow(
        "train_relational",
        RelationalConfig,
        save(tmp_path / "a", stored),
        read=read,
        epochs=2,
        model="blend",
    )
    model, ids = load_model(result["model_path"]), merged["customers"]["id"]
    pl.DataFrame({"id": ids, "time": day(295)}).write_csv(asked := tmp_path / "ids.csv")
    with model.open() as live:
        alone = live.predict(ids[:-1], probabilities=True)
        model.predict(out, data=save(tmp_path / "b", merged), probabilities=True)
        assert_close(found := live.predict(ids, rows=new, probabilities=True), pl.read_parquet(out))
        again = {name: pl.concat([stored[name][-20:], new[name]], how="diagonal") for name in new}
        again["orders"] = pl.concat([again["orders"], new["orders"][-3:]])
        again["orders"] = again["orders"].with_columns(
            pl.col("customer_id").str.replace("c1", "C1")
        )
        assert_close(live.predict(ids, rows=again, probabilities=True), found)
        model.predict(out, data=tmp_path / "b", ids=asked)
        assert_close(live.predict(ids, rows=new, time=str(day(295))), pl.read_parquet(out))
        assert live.predict(rows=new)["id"].to_list() == ["fresh"]
        assert not np.allclose(found["confidence"][:-1], alone["confidence"])

        order = new["orders"].row(2, named=True)
        for rows, message in [
            ({"order": [order]}, "no table.*Did you mean 'orders'"),
            ({"orders": [order | {"amount": "much"}]}, "amount is 'much', which is no number"),
            ({"orders": [order | {"placed_at": "soon"}]}, r"rows.orders\[0\]: column 'placed_at'"),
            ({"orders": [order | {"placed_at": 3}]}, "like the stored times"),
            ({"orders": [order | {"order_id": 4}]}, "has a row with the key '4' already"),
            ({"orders": [{"order_id": 5000}]}, "rows.orders has no column"),
        ]:
            with pytest.raises(InputError, match=message):
                live.predict(["c1"], rows=rows)
        with keeping_notes() as notes:
            live.predict(["c1"], rows={"orders": [order | {"customer_id": "nobody"}]})
        assert notes == ["In 1 new rows of orders, customer_id is no key of customers."]
        assert_close(live.predict(ids[:-1], probabilities=True), alone)


@pytest.mark.parametrize("timed", [False, True])
def test_new_pairs_count_as_a_users_own(train_links, tmp_path, timed):
    pairs = tastes(timed=timed).with_columns(rating=pl.int_range(pl.len()) % 5 + 1)
    result, out = train_links(pairs, read=LinkOptions(min_weight=2)), tmp_path / "out.parquet"
    twin = pairs.filter(user="u7").with_columns(user=pl.lit("new"))
    with load_model(result["model_path"]).open() as live:
        own = live.recommend(["u7", "u3"], top=5)
        found = live.recommend(["new", "u3"], edges=twin, top=5)
        assert_close(found.drop("id"), own.drop("id"))
        assert found.filter(id="new").select((group_of("item") == 1).all()).item()
        taken = [{"user": "u7", "item": own["item"][0]}, {"user": "u7", "item": "unheard of"}]
        with keeping_notes() as notes:
            later = live.recommend(["u7"], edges=taken, exclude_known=True)
        assert own["item"][0] not in later["item"] and "1 new pairs are left out" in notes[0]
        some = {"candidates": ["i1", "i2", "i3"], "exclude_known": False}
        assert_close(live.recommend(["u7"], **some), recommended(result, out, ids=["u7"], **some))
        load_model(result["model_path"]).predict(out, pairs=pairs[:20])
        assert_close(live.predict(pairs=pairs[:20]), pl.read_parquet(out))


@pytest.mark.parametrize("has_kinds", [False, True])
def test_open_embeddings_answer_as_query_does(train_kge, tmp_path, has_kinds):
    pairs = tastes()
    triples = (
        pairs
        if has_kinds
        else pairs.select(subject="user", relation=pl.lit("likes"), object="item")
    )
    model, out = load_model(train_kge(triples)["model_path"]), tmp_path / "out.parquet"
    model.predict(out, pairs=triples[:9])
    with model.open() as live:
        for asked in ({"subject": "u1", "exclude_known": True}, {"object": "i5", "top": 3}):
            assert live.query(**asked).to_dicts() == model.query(**asked)
        assert {*live.query(subject="u1", candidates=["i1", "i2"])["id"]} == {"i1", "i2"}
        assert_close(live.predict(pairs=triples[:9]), pl.read_parquet(out))
        with pytest.raises(InputError, match=r"subject: .* has no .* 'u1x'. Did you mean 'u1'"):
            live.query(subject="u1x")
