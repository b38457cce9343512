"""Whole jobs on pairs in order: the split, what is learned and kept, warm starts, and live events."""

import numpy as np
import polars as pl
import pytest
from databases import day, save
from pairs import journeys, learned, recommended, stored_pairs, tastes

from graphmill import InputError, LinkOptions, load_model
from graphmill.engines.links.kernels import candidates, order
from graphmill.families.links.scoring import PairScoring
from graphmill.graph.pair_facts import EVERYTHING, SIDES
from graphmill.runtime.memory import GIB, Budget
from graphmill.store.registry import find_version

IN_ORDER = LinkOptions(order_column="position")


def opened(store, result):
    return PairScoring.of(find_version(store, result["model"]), Budget(2 * GIB, 0))


def dated(frame):
    """Give each user's steps the days that follow a start of their own."""
    days = pl.col("user").hash(0) % 100 + pl.col("position").cast(pl.UInt64)
    return frame.with_columns(time=day(0) + pl.duration(days=days)).drop("position")


def test_each_users_last_steps_are_held_out_and_what_comes_next_is_found(train_links):
    frame = journeys()
    result = train_links(frame.sample(fraction=1, shuffle=True, seed=0), read=IN_ORDER, epochs=None)
    splits = stored_pairs(result).group_by("split").agg(pl.col("time").unique().sort())
    assert dict(splits.rows()) == {"train": [*range(1, 8)], "valid": [8], "test": [9]}
    assert result["settings"]["sequence"] and result["settings"]["transitions"]
    own, rules = result["metrics"]["test"]["ndcg@10"], result["baselines"]
    assert own > 0.75 and own > rules["common_neighbors"]["test"]["ndcg@10"] + 0.1
    assert rules["transitions"]["test"]["ndcg@10"] > 0.65
    by_history, _, worst = result["errors"].values()
    assert [(x["earlier pairs"], x["users"]) for x in by_history] == [("5 to 9", 400)]
    assert worst[0]["ndcg@20"] < own and worst[0]["user"] in frame["user"]


@pytest.mark.parametrize("written", ["tenths", "dates", "text"])
def test_only_the_order_of_the_column_counts(train_links, tmp_path, written):
    frame, position = journeys(80), pl.col("position")
    other = {
        "tenths": position * position / 10 - 3,
        "dates": day(0) + pl.duration(hours=position + pl.col("user").str.len_chars()),
        "text": (position + 1_700_000_000_000).cast(pl.String),
    }[written]
    folder = save(tmp_path / "data", {"pairs": frame.with_columns(position=other)})
    assert learned(train_links(folder, read=IN_ORDER)) == learned(train_links(frame, read=IN_ORDER))


def test_a_users_last_steps_change_no_weight(train_links):
    frame, is_last = journeys(), pl.col("position") >= 7
    changed = frame.with_columns(
        item=pl.when(is_last).then(pl.col("item").reverse()).otherwise("item")
    )
    one, two = (train_links(each, read=IN_ORDER, sequence=True) for each in (frame, changed))
    assert learned(one) == learned(two) and one["metrics"] != two["metrics"]


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (pl.col("position").replace(3, None), {}, "gives the order, and has an empty cell"),
        (pl.col("position").cast(str).replace("3", "third"), {}, "third"),
        (pl.col("position"), {"horizon": "7d"}, "--horizon needs a clock"),
        (pl.col("position"), {"separate_ids": False}, "needs separate ids"),
        (pl.col("position"), {"order_column": "place"}, "Mend --order-column"),
    ],
)
def test_an_order_that_cannot_be_used_is_refused(train_links, change, options, cause):
    with pytest.raises(InputError, match=cause):
        read = LinkOptions(**{"order_column": "position"} | options)
        train_links(journeys(20).with_columns(change), read=read)


def test_no_sequence_model_is_tried_where_the_order_tells_nothing(train_links):
    result = train_links(tastes(1500, timed=True))
    stages = [each["name"] for each in result["stages"]]
    assert "order" in stages and "sequence" not in stages and not result["settings"]["sequence"]
    assert "transitions" in result["baselines"] and "By an item's age" in result["errors"]
    with pytest.raises(InputError, match="--sequence needs the pairs' order"):
        train_links(tastes(), sequence=True)


def test_a_backtest_equals_a_job_on_the_pairs_as_they_were_then(train_links):
    frame = journeys(each=14)
    result = train_links(frame, read=IN_ORDER, backtest=3)
    assert [each["time"] for each in result["backtest"]] == ["step -3", "step -2", "step -1"]
    assert result["backtest"][-1]["metrics"] == result["metrics"]["test"]
    assert result["metrics"] == train_links(frame, read=IN_ORDER)["metrics"]
    then = train_links(frame.filter(pl.col("position") < 12), read=IN_ORDER)
    first = result["backtest"][0]
    assert first["metrics"]["ndcg@20"] == then["metrics"]["test"]["ndcg@20"]
    assert first["baselines"]["transitions"] == then["baselines"]["transitions"]["test"]
    by_day = train_links(dated(frame), backtest=2)["backtest"]
    assert by_day[0]["time"] < by_day[1]["time"] and by_day[0]["metrics"] != by_day[1]["metrics"]
    with pytest.raises(InputError, match="--backtest needs pairs with times"):
        train_links(tastes(), backtest=2)


def test_a_warm_start_keeps_the_sequence_model(train_links, tmp_path):
    frame = journeys(each=10)
    nights = [
        train_links(
            save(tmp_path / "data", {"pairs": x}), read=IN_ORDER, warm_start=True, epochs=None
        )
        for x in (frame.filter(pl.col("position") < 9), frame)
    ]
    assert nights[1]["parent"] == "data@1" and nights[1]["settings"]["sequence"]
    assert nights[1]["evaluated"]["valid"]["users"] > 350
    assert nights[1]["metrics"]["test"]["ndcg@10"] > 0.75


@pytest.mark.parametrize("has_column", [False, True])
def test_live_events_count_as_if_they_were_stored(train_links, tmp_path, has_column):
    result = train_links(frame := journeys(), read=IN_ORDER, epochs=None)
    own = frame.filter(user="u5").with_columns(user=pl.lit("newcomer"))
    edges = own.reverse() if has_column else own.drop("position")
    with load_model(result["model_path"]).open() as live:
        stored, new = live.recommend(["u5"]), live.recommend(["newcomer"], edges=edges)
        moved = live.recommend(["u5"], edges=[{"user": "u5", "item": stored["item"][5]}])
    assert new.drop("id").equals(stored.drop("id"))
    assert stored.equals(recommended(result, tmp_path / "out.parquet", ids=["u5"]))
    assert int(moved["item"][0][1:]) - int(stored["item"][5][1:]) in (1, 2, 3, -149, -148)


def test_no_event_at_or_after_a_pairs_time_moves_what_its_user_is_known_by(train_links, store):
    frame = dated(journeys(items=30, each=14))
    model = opened(store, train_links(frame, sequence=True, exclude_known=False))
    pair_features, random = model.recommender().pair_features, np.random.default_rng(0)
    users = random.integers(400, size=200).astype(np.int32)
    whole = pair_features.pairs.take(users, EVERYTHING)
    times = whole.times[whole.offsets[:-1] + random.integers(14, size=200)]
    earlier = whole.where(whole.times < times[whole.owners])
    given = np.arange(201) * 30, np.tile(np.arange(30, dtype=np.int32), 200)
    found = pair_features.features(pair_features.users(users, times, EVERYTHING), given)
    expected, leaking = (
        pair_features.features(pair_features.users_with(users, x, times), given)
        for x in (earlier, whole)
    )
    np.testing.assert_array_equal(found, expected)
    rows = pair_features.rows
    assert all(
        (found[x] != leaking[x]).any() for x in (rows.transitions, rows.rhythm, rows.sequence)
    )


def test_transitions_and_rhythm_equal_loops_over_a_users_baskets(train_links, store):
    draws = np.random.default_rng(0).integers([60, 25, 8], size=(1500, 3))
    frame = pl.DataFrame(draws, ["user", "item", "position"]).unique(maintain_order=True)
    model = opened(store, train_links(frame, read=IN_ORDER))
    pair_features, statistics = model.recommender().pair_features, model.statistics
    users, rows = pair_features.users(np.arange(60, dtype=np.int32)), pair_features.rows
    found = pair_features.features(
        users, (np.arange(61) * 25, np.tile(np.arange(25, dtype="i"), 60))
    )
    table, expected = np.zeros((25, 26)), []
    np.put_along_axis(table, statistics.next_ids, statistics.next_weights, 1)
    numbers = (model.side(x).numbers(frame[:, at].cast(str)) for at, x in enumerate(SIDES))
    frame = frame.with_columns(**dict(zip(("user", "item"), numbers, strict=True)))
    for user in range(60):
        own = frame.filter(user=user).sort("position", "item")
        items, steps = own["item"].to_numpy(), own["position"].rank("dense").to_numpy().astype(int)
        backs = steps.max() - steps
        faded = (table[items] * order.FADING ** backs[:, None])[-order.STARTS :]
        for item, (share, gap) in enumerate(statistics.habits):
            back, last = backs[items == item], backs[-order.STARTS :] == 0
            age, lasted = (back[-1] + 1, back[0] - back[-1]) if len(back) else (0, 0)
            expected.append([
                faded[last, item].sum(), faded[:, item].sum(), faded[:, item].max(),
                *((rate**back).sum() for rate in (0.6, 0.9, 0.985)), 1 / age if age else 0,
                age * (len(back) - 1) / lasted if lasted else 0, age / 300 / gap, steps.max(), share,
            ])  # fmt: skip
    some = slice(rows.transitions, rows.cosine)
    logs = np.vectorize(candidates.fast_log)((expected + rows.floors[some]).astype("f"))
    np.testing.assert_allclose(found[some].T, logs, atol=2e-3)


def test_repeat_purchases_are_offered_when_they_are_due(train_links):
    """Each user buys each of six items in every second, third or fourth basket."""
    random = np.random.default_rng(0)
    rows = [
        (user, item, basket)
        for user in range(300)
        for item, gap in zip(random.choice(200, 6, replace=False), [2, 3, 4] * 2, strict=True)
        for basket in range(random.integers(gap), 24, gap)
    ]
    result = train_links(
        pl.DataFrame(rows, ["user", "item", "position"], orient="row"), read=IN_ORDER
    )
    rule = result["baselines"]["repeats"]["test"]["ndcg@10"]
    assert result["settings"]["rhythm"] and result["metrics"]["test"]["ndcg@10"] > rule + 0.08


def test_a_column_of_positions_is_the_order_unless_that_is_turned_off(train_links, tmp_path, hasty):
    folder = save(tmp_path / "data", {"pairs": journeys(80), "item_tags": {"item": ["i1"]}})
    blind = train_links(folder, read=LinkOptions(time_column="none"))
    found = train_links(folder)
    named = train_links(folder, read=IN_ORDER, store=tmp_path / "other")
    assert found["metrics"] == named["metrics"] != blind["metrics"]
    assert any("order is taken from 'position'" in each for each in found["notes"])
    assert any("item_tags" in each for each in found["notes"])
    assert found["promoted"] and "without the order of the pairs (position)" in found["verdict"]
    for version in (blind, found):
        model = load_model(version["model_path"], tmp_path / "store")
        assert len(model.recommend(data=folder, top=1))
