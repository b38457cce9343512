"""The pairs and ids in a request to an open model of links."""

import polars as pl
import pytest
from databases import day
from pairs import tastes
from polars.testing import assert_frame_equal

from graphmill import load_model
from graphmill.runtime.progress import keeping_notes


@pytest.mark.parametrize("ends", [("user", "item"), ("source", "target")])
@pytest.mark.parametrize("timed", [False, True])
def test_a_pair_that_is_sent_again_counts_once(train_links, timed, ends):
    pairs = tastes(timed=timed).with_columns(rating=pl.int_range(pl.len()) % 5 + 1)
    stored, new = (
        pairs.filter(user="u7"),
        pairs.filter(user="u8")[:3].with_columns(user=pl.lit("u7")),
    )
    new = new.with_columns(time=day(301)) if timed else new
    names = dict(zip(("user", "item"), ends, strict=True))
    with load_model(train_links(pairs.rename(names), epochs=2)["model_path"]).open() as live:

        def lists(*edges):
            return live.recommend(["u7"], edges=pl.concat(edges).rename(names) if edges else None)

        with keeping_notes() as notes:
            assert_frame_equal(lists(stored), lists())
            assert_frame_equal(lists(new, stored[:4], new), lists(new))
        assert [text.split(" new pairs are stored")[0] for text in notes] == ["10", "7"]
        assert not lists(new).equals(lists())
        if timed:
            assert_frame_equal(lists(stored.drop("time")), lists())
            assert not lists(new, new.with_columns(time=day(302))).equals(lists(new))


def test_an_id_in_another_spelling_is_the_same_user(train_links, tmp_path):
    model, out = load_model(train_links(tastes(), epochs=2)["model_path"]), tmp_path / "out.parquet"
    with model.open() as live, keeping_notes() as notes:
        exact = live.recommend(["u7"], edges=[{"user": "u7", "item": "i2"}])
        loose = live.recommend(["U7"], edges=[{"user": "u7", "item": "I2"}])
        assert_frame_equal(loose, exact)
        assert len(notes) == 2 and "letter case" in notes[0]
        assert len(live.recommend(["new"], edges=[{"user": "new", "item": "unheard of"}])) == 10
        model.recommend(out, ids=["U7"])
        assert pl.read_parquet(out)[:, :3].equals(live.recommend(["u7"])[:, :3])
        model.predict(out, pairs=pl.DataFrame({"user": ["U7", "u7"], "item": ["I2", "i2"]}))
        assert pl.read_parquet(out).n_unique() == 1
