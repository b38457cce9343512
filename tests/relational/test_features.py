"""The feature engine against plain SQL, and against the future, on random databases."""

import numpy as np
import pytest
from markets import DAYS, HOUR, SIZES, START, Market, Reference

from graphmill.engines.relational.features import histories, planning
from graphmill.engines.relational.features.computing import FeatureEngine
from graphmill.engines.relational.features.facts import LABELS
from graphmill.engines.relational.featurizer import EarlierLabels, engine_for
from graphmill.graph.snapshot import DAY, RECORDS
from graphmill.sampling.temporal import mapped
from graphmill.sampling.temporal.overlay import NewRows

SPEND = {"entity": "customers", "outcome": "sum(x)", "events": "orders", "horizon": "7d"}
SHARE = SPEND | {
    "outcome": "count(*) FILTER (WHERE kind = 'a') > 1 OR avg(x) < 30",
    "horizon": "2d",
}
OWN_TIME = {"entity": "orders", "label": "x > 40"}
GIVEN = {"entity": "customers", "label_column": "x", "horizon": "7d"}
MEMORY = 1 << 30


def market_for(seed, question):
    market = Market(seed)
    if question is OWN_TIME:  # a job marks so the columns that --label reads
        market.gates["orders"]["x"] = "0s"
    return market


def random_labels(market, count=80):
    known = np.array([market.moment(6 * HOUR) for _ in range(count)])
    rows = market.random.integers(SIZES["customers"], size=count).astype(np.int32)
    return EarlierLabels(rows, known, market.random.integers(9, size=count).astype(np.float32))


def assert_same(features, found, expected, tolerance=0.0):
    agrees = np.isclose(found, expected, tolerance, 10 * tolerance, equal_nan=True)
    wrong = {
        features[column].name: (row, found[row, column], expected[row, column])
        for row, column in np.argwhere(~agrees)
    }
    assert not wrong, f"{len(wrong)} features differ, such as {[*wrong.items()][:8]}"


@pytest.mark.parametrize(
    ("seed", "question"), [(0, SPEND), (1, SHARE), (2, OWN_TIME), (3, GIVEN), (7, SPEND)]
)
def test_every_feature_equals_plain_sql(store, tmp_path, monkeypatch, seed, question):
    monkeypatch.setattr(planning, "LONG_LIST", 10 if seed % 2 else 1000)
    market, entity = market_for(seed, question), question["entity"]
    labels = random_labels(market) if question is GIVEN else None
    snapshot, view, features, _ = market.planned(store, tmp_path / "db", bool(labels), **question)
    asked = market.examples(entity, 40)
    found = engine_for(snapshot, view, features, MEMORY, labels).compute(*asked)
    assert_same(features, found, Reference(market, entity, *asked, labels).of(features), 1e-4)
    routes = {tuple(step.kind for step in each.history.route) for each in features}
    assert {("join",), ("list",), ("join", "list")} <= routes
    assert entity == "orders" or {("list", "list"), ("newest", "join", "list")} <= routes
    assert any(each.history.gate for each in features)
    assert np.mean([len(np.unique(column)) > 2 for column in found.T]) > 0.7


def test_hubs_that_are_longer_than_a_block_equal_plain_sql(store, tmp_path):
    market = Market(4)
    snapshot, view, whole, _ = market.planned(store, tmp_path / "db", **SPEND)
    features = [each._replace(history=each.history._replace(block=4)) for each in whole]
    asked = market.examples("customers", 40)
    found, uncut = (
        FeatureEngine(snapshot, view, x, MEMORY).compute(*asked) for x in (features, whole)
    )
    assert_same(features, found, Reference(market, "customers", *asked).of(features), 1e-4)
    assert not np.array_equal(found, uncut, equal_nan=True)


@pytest.mark.parametrize(
    "outcome",
    [
        "count(*)",
        "sum(x * 2 - 1) FILTER (WHERE kind IN ('a', 'c') AND x BETWEEN 5 AND 80)",
        "avg(CASE WHEN kind <> 'b' THEN x WHEN x IS NULL THEN 7 ELSE -x END)",
        "max(x) - min(abs(x))",
        "count(DISTINCT kind) + count(kind) / 2",
        "count(DISTINCT kind) FILTER (WHERE x > 30)",
        "coalesce(sum((x > 30)::INT), 0) / greatest(count(x), 1)",
        "bool_or(NOT kind = 'a' OR x <= 3)",
        "count_if(kind IS NULL) >= 1",
    ],
)
def test_the_outcome_of_the_last_window_equals_what_duckdb_gives(store, tmp_path, outcome):
    market = Market(len(outcome))
    snapshot, view, features, roles = market.planned(
        store, tmp_path / "db", **SPEND | {"outcome": outcome, "horizon": "14d"}
    )
    rows, times = market.examples("customers", 60)
    times -= times % DAY
    at = [each.name for each in features].index(roles.estimates[0])
    found = FeatureEngine(snapshot, view, features, MEMORY).compute(rows, times)[:, at]
    sql, expected = Reference(market, "customers", rows, times).sql, []
    for row, time in zip(rows.tolist(), times.tolist(), strict=True):
        is_there = (market.rows["customers"][row].get("t") or START) <= time
        events = f"customer = {row} AND {is_there} AND t >= {time - 14 * DAY} AND t < {time}"
        expected += sql.sql(f"SELECT ({outcome})::DOUBLE FROM orders WHERE {events}").fetchall()[0]
    expected = np.array(expected, float)
    if "sum(" in outcome or "count_if" in outcome:  # here the sum of no events is 0
        expected = np.nan_to_num(expected)
    np.testing.assert_allclose(found, expected, 1e-5)
    assert np.nanstd(expected) > 0


@pytest.mark.parametrize("seed", [0, 3])
def test_no_bit_depends_on_the_batch_or_the_memory(store, tmp_path, monkeypatch, seed):
    market = Market(seed)
    snapshot, view, features, _ = market.planned(store, tmp_path / "db", **SPEND)
    features += [
        each._replace(name=f"{each.name}, cut", history=each.history._replace(block=4))
        for each in features
    ]
    rows, times = market.examples("customers", 30)
    engine, mapping = FeatureEngine(snapshot, view, features, MEMORY), mapped.MappedFile
    whole = engine.compute(rows, times)
    alone = [engine.compute(rows[at : at + 1], times[at : at + 1]) for at in range(12)]
    assert_same(features, np.concatenate(alone), whole[:12])

    monkeypatch.setattr(mapped, "MappedFile", lambda path, _: mapping(path, 600))
    monkeypatch.setattr(histories, "PIECE_ROWS", 50)
    assert_same(features, FeatureEngine(snapshot, view, features, 0).compute(rows, times), whole)


@pytest.mark.parametrize("seed", [1, 2])
def test_rows_laid_over_a_snapshot_equal_stored_ones(store, tmp_path, seed):
    market = Market(seed)
    before, view, features, _ = market.planned(store, tmp_path / "before", **SPEND)
    added = "customers", "orders", "lines", "tags", "news", "reviews"
    for name in added:
        market.rows[name] += [market.row(name, 1000 + key) for key in range(12)]
    for name, link in (("orders", "customer"), ("lines", "sale"), ("tags", "customer")):
        for row in market.rows[name][-4:]:
            row[link] = 1011
    after = market.read(store, tmp_path / "after", **SPEND)[1]
    rows, times = market.examples("customers", 40)
    rows[::7] = len(market.rows["customers"]) - 1
    live = FeatureEngine(before, view, features, MEMORY)
    live.reader.new = NewRows({x: np.load(after.rows(x) / RECORDS)[SIZES[x] :] for x in added})
    stored = FeatureEngine(after, view, features, MEMORY).compute(rows, times)
    assert_same(features, live.compute(rows, times), stored)


@pytest.mark.parametrize(
    ("seed", "question"),
    list(enumerate([SPEND, SHARE, SPEND, GIVEN, OWN_TIME, OWN_TIME, OWN_TIME])),
)
def test_nothing_from_an_examples_time_on_changes_its_features(store, tmp_path, seed, question):
    market, entity, seen = market_for(seed, question), question["entity"], []
    rows, labels = market.rows[entity], random_labels(market) if question is GIVEN else None
    # The cutoff is the very time of an order, and of a customer's and a product's date.
    times = sorted(row["t"] for row in market.rows["orders"] if row["t"])
    cutoff = next(x for x in times[len(times) * 2 // 3 :] if x % DAY or seed % 2)
    for name in ("customers", "products"):
        market.rows[name][0] |= {"done": cutoff, "late": 1.0}
    own = [row["id"] for row in rows if row.get("t") == cutoff]
    keys = own if question is OWN_TIME else [x["id"] for x in rows if (x.get("t") or 0) <= cutoff]
    snapshot, view, features, _ = market.planned(store, tmp_path / "db", bool(labels), **question)
    assert bool(labels) == any(x.link.startswith(LABELS) for x in features)
    for export in ("as it was", "rewritten"):
        ids = [row["id"] for row in market.rows[entity]]
        if export == "rewritten":
            market.rewrite_future(cutoff, {(entity, key) for key in own})
            snapshot = market.read(store, tmp_path / export, **question)[1]
            earlier, ids = ids, [row["id"] for row in market.rows[entity]]
            if labels:
                moved = np.array([ids.index(x) if x in ids else 0 for x in earlier], np.int32)
                is_kept = np.isin(earlier, ids)[labels.rows]
                values = labels.values + (labels.known > cutoff)
                labels = EarlierLabels(
                    *(x[is_kept] for x in (moved[labels.rows], labels.known, values))
                )
        engine = engine_for(snapshot, view, features, MEMORY, labels)
        numbers = np.array([ids.index(key) for key in keys])
        moments = cutoff, START + DAYS * DAY
        seen.append([engine.compute(numbers, np.full(len(keys), x)) for x in moments])
    assert_same(features, seen[1][0], seen[0][0])
    assert not np.array_equal(seen[1][1], seen[0][1], equal_nan=True)
