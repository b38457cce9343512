"""Nodes and edges with times: who hears whom, the split, late columns and broken last days."""

import numpy as np
import polars as pl
import pytest
from graphs import lists_of
from payments import START, payments, save
from reading import assert_refused, keys, read, tables

from graphmill.graph.csr import Graph
from graphmill.objectives.label_files import labelled


def heard_by(dataset, node):
    return lists_of(Graph(dataset.edges.path))[node]


def rows_of(dataset, *splits):
    return sorted(np.concatenate([labelled(dataset, each)[0] for each in splits]).tolist())


def said(dataset):
    return " ".join(dataset.record.facts["notes"])


def chain(folder, times, edges, edge_time="at"):
    """Write a node for each time, and edges as (source, target) or (source, target, time)."""
    nodes = "".join(f"{i},{i % 2},{i % 7},{time}\n" for i, time in enumerate(times))
    header = ",".join(["source", "target", edge_time][: len(edges[0])])
    lines = [header, *(",".join(map(str, each)) for each in edges)]
    return tables(folder, "id,label,x,at\n" + nodes, "\n".join(lines) + "\n")


DAYS = [str(START + day) for day in range(40)]
CLOCKS = [f"{day} 09:00:00" for day in DAYS]


@pytest.mark.parametrize("edge_time", ["at", "timestamp", "c3"])
def test_a_node_with_a_clock_hears_no_edge_that_is_dated_only_by_its_day(
    store, tmp_path, edge_time
):
    edges = [(1, 20, DAYS[19]), (2, 20, DAYS[20]), (3, 20, DAYS[21]), (4, 21, DAYS[18])]
    dataset = read(store, chain(tmp_path / "data", CLOCKS, edges, edge_time), time_column="at")
    assert heard_by(dataset, 20) == [1]


def test_a_node_with_a_clock_hears_no_neighbor_that_is_dated_only_by_its_day(store, tmp_path):
    times = [*CLOCKS[:30], *DAYS[20:30]]
    dataset = read(store, chain(tmp_path / "data", times, [(30, 20), (30, 21)]), time_column="at")
    assert (heard_by(dataset, 20), heard_by(dataset, 21)) == ([], [30])


@pytest.mark.parametrize("none", ["", "1970-01-01", "9999-12-31"])
def test_what_has_no_time_reaches_no_timed_node_and_moves_no_split(store, tmp_path, none):
    edges = [(i, i + 1, DAYS[i + 1]) for i in range(39)]
    clean = read(store, chain(tmp_path / "a", DAYS, edges), time_column="at")
    edged = read(store, chain(tmp_path / "b", DAYS, [*edges, (0, 20, none)]), time_column="at")
    assert edged.edges.key == clean.edges.key
    noded = read(store, chain(tmp_path / "c", [*DAYS, none], [(40, 20)]), time_column="at")
    assert (heard_by(noded, 20), heard_by(noded, 40)) == ([], [20])
    assert rows_of(noded, "test") == rows_of(clean, "test") == list(range(32, 40))
    for each in (edged, noded):
        assert (f"1 of the times, such as {none}" if none else "without a time") in said(each)


def test_nodes_of_another_kind_need_no_time(store, tmp_path):
    rows = [f"{i},{i % 2},payment,{DAYS[i]}" for i in range(40)] + [
        f"{i},,card," for i in range(40, 60)
    ]
    folder = tables(tmp_path, "\n".join(["id,label,kind,at", *rows]), "source,target\n40,3\n")
    dataset = read(store, folder, time_column="at")
    assert (heard_by(dataset, 3), heard_by(dataset, 40)) == ([40], [])


@pytest.mark.parametrize(
    ("times", "valid_from", "test_from"),
    [
        (DAYS, DAYS[10], DAYS[30]),
        (range(1980, 2020), 1990, 2010),
        ([f"{2020 + i // 12}{i % 12 + 1:02}" for i in range(40)], "2020-11", 202207),
        (range(40), 10, 30),
    ],
)
def test_the_splits_start_where_the_user_says(store, tmp_path, times, valid_from, test_from):
    folder = chain(tmp_path / "data", times, [(0, 1)])
    dataset = read(store, folder, time_column="at", valid_from=valid_from, test_from=test_from)
    assert rows_of(dataset, "train") == list(range(10))
    assert rows_of(dataset, "test") == list(range(30, 40))


def test_times_that_cannot_be_compared_are_refused(store, tmp_path):
    folder = chain(tmp_path / "a", CLOCKS, [(0, 1, f"{DAYS[1]}T08:00:00Z")])
    assert_refused(store, folder, "edges.csv, line 2", "no zone", time_column="at")
    folder = chain(tmp_path / "b", DAYS, [(0, 1, 3)])
    assert_refused(store, folder, "edges.csv, line 2", "are dates", time_column="at")
    folder = chain(tmp_path / "c", DAYS, [(0, 1)])
    assert_refused(
        store, folder, "without labelled nodes", time_column="at", test_from="2030-01-01"
    )
    assert_refused(store, folder, "--time-column", test_from="2030-01-01")


NEWEST = pl.int_range(pl.len()) >= 2700
SOME = pl.int_range(pl.len()) % 5 == 0


@pytest.mark.parametrize(
    ("name", "unlabelled", "is_time"),
    [
        ("date", pl.lit(False), True),
        ("date", SOME, True),
        ("created_at", pl.lit(False), True),
        ("created_at", SOME, False),
        ("c7", NEWEST, True),
        ("c7", SOME, False),
    ],
)
def test_a_time_is_kept_to_unasked_unless_the_question_is_of_all_times(
    store, tmp_path, name, unlabelled, is_time
):
    nodes, edges = payments()
    nodes = nodes.rename({"date": name}).with_columns(label=pl.when(~unlabelled).then("label"))
    folder = save(tmp_path / "data", nodes, edges.drop("date"))
    found, asked = read(store, folder), read(store, folder, time_column=name if is_time else "none")
    assert keys(found) == keys(asked) and found.record.facts["timed"] == is_time


def test_unlabelled_nodes_of_another_kind_do_not_make_the_question_one_of_all_times(
    store, tmp_path
):
    nodes, edges = payments()
    nodes = nodes.rename({"date": "created_at"}).with_columns(
        label=pl.when(~SOME).then("label"), is_card=SOME
    )
    assert read(store, save(tmp_path / "data", nodes, edges)).record.facts["timed"]


def test_accounts_keep_the_edges_that_come_after_their_sign_up(store, tmp_path):
    nodes, edges = payments()
    nodes, later = nodes.rename({"date": "created_at"}), pl.col("date") + pl.duration(days=9)
    folder = save(tmp_path / "data", nodes, edges.with_columns(later))
    assert keys(read(store, folder)) == keys(read(store, folder, time_column="none"))


def test_a_given_split_keeps_to_time_only_if_it_goes_by_time(store, tmp_path):
    nodes, edges = payments()
    for is_test, is_time in ((NEWEST, True), (SOME, False)):
        split = pl.when(is_test).then(pl.lit("test")).otherwise(pl.lit("train"))
        dataset = read(store, save(tmp_path / "data", nodes.with_columns(split=split), edges))
        assert dataset.record.facts["timed"] == is_time
        assert is_time == (rows_of(dataset, "train")[-1] < rows_of(dataset, "valid")[0])


@pytest.mark.parametrize("timed", ["both", "nodes", "edges"])
def test_columns_that_hold_their_value_as_of_the_export_are_left_out(store, tmp_path, timed):
    nodes, edges = payments(late=True)
    nodes, edges = (
        nodes.drop(["date"] * (timed == "edges")),
        edges.drop(["date"] * (timed == "nodes")),
    )
    nodes = nodes.drop("due") if timed == "edges" else nodes
    folder = save(tmp_path / "data", nodes, edges)
    dataset = read(store, folder)
    assert set(dataset.record.facts["late"]) == {"c1", "c2"} and not dataset.record.facts["faults"]
    assert keys(dataset) == keys(read(store, folder, ignore_columns="c1,c2"))
    assert "'c1' of nodes.csv is left out" in said(dataset)
    assert set(read(store, folder, fixed_columns="c1").record.facts["late"]) == {"c2"}


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_a_column_that_nearly_gives_the_label_is_left_out_but_no_vector_is(store, tmp_path, task):
    nodes, edges = payments()
    noise = pl.Series(np.random.default_rng(1).random(len(nodes)))
    if task == "regression":
        nodes = nodes.with_columns(label=pl.col("label") + noise.reverse())
    nodes = nodes.drop("date", "due").with_columns(
        fee=pl.col("label") * 9 + noise,
        reason=pl.when((pl.col("label") == 1) & (noise > 0.02)).then(pl.lit("stolen")),
        vector=pl.format("[{}, 1]", "label"),
    )
    dataset = read(store, save(tmp_path / "data", nodes, edges.drop("date")))
    assert set(dataset.record.facts["late"]) == (
        {"fee"} if task == "regression" else {"fee", "reason"}
    )


def test_a_status_that_the_newest_nodes_do_not_have_yet_is_left_out(store, tmp_path):
    nodes, edges = payments()
    is_refunded = (pl.col("id") % 7 < 2) & (pl.col("date") < START + 285)
    nodes = nodes.with_columns(c5=pl.when(is_refunded).then(pl.lit("b")).otherwise(pl.lit("a")))
    assert set(read(store, save(tmp_path / "data", nodes, edges)).record.facts["late"]) == {"c5"}


LAST_WEEK = pl.col("date") >= START + 293


@pytest.mark.parametrize(
    ("of_nodes", "of_edges", "cause"),
    [
        (
            lambda x: x.with_columns(amount=pl.when(~LAST_WEEK).then("amount")),
            None,
            "amount are empty",
        ),
        (
            lambda x: x.with_columns(amount=pl.col("amount") * (1 + 99 * LAST_WEEK)),
            None,
            "as large",
        ),
        (None, lambda x: x.filter(~LAST_WEEK), "edges.csv has 0 rows"),
        (None, lambda x: x.filter(~LAST_WEEK).drop("date"), "edges.csv has"),
        (
            None,
            lambda x: x.with_columns(target=pl.col("target") + 9000 * LAST_WEEK),
            "lead nowhere",
        ),
    ],
)
def test_broken_last_days_are_faults(store, tmp_path, of_nodes, of_edges, cause):
    nodes, edges = payments()
    nodes, edges = of_nodes(nodes) if of_nodes else nodes, of_edges(edges) if of_edges else edges
    facts = read(store, save(tmp_path / "data", nodes, edges), unknown_nodes="drop").record.facts
    assert cause in " ".join(facts["faults"]) and not facts["late"]


@pytest.mark.parametrize(
    ("own", "other"), [("{}", "{}.0"), ("{}.0", "{}"), ("{:05}", "{}"), ("Ab{}", "aB{}")]
)
def test_ids_in_another_spelling_give_the_same_graph_and_split(store, tmp_path, own, other):
    def written(name, spelling):
        nodes = "".join(f"{own.format(i)}~{i % 2}~{i % 7}\n" for i in range(40))
        edges = "".join(f"{spelling.format(i)}~{spelling.format(i + 1)}\n" for i in range(39))
        folder = tables(tmp_path / name, "id~label~x\n" + nodes, edges)
        (folder / "test_ids.txt").write_text("".join(f"{spelling.format(i)}\n" for i in range(5)))
        return read(store, folder, separator="~")

    dataset = written("b", other)
    assert keys(dataset) == keys(written("a", own)) and rows_of(dataset, "test") == [*range(5)]
    assert dataset.record.facts["summary"]["edges"] == 39


def test_codes_among_numbers_lose_no_cell(store, tmp_path):
    rows = [f"{i},{i % 2},{'90+' if i % 25 == 0 else 20 + i // 2 % 60}" for i in range(500)]
    dataset = read(
        store, tables(tmp_path, "\n".join(["id,label,age", *rows]), "source,target\n0,1\n")
    )
    assert "90+" in dataset.record.facts["encoders"][0]["values"]
