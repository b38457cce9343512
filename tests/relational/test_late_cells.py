"""Cells that were filled in later are found, and no past example sees them."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from databases import day, read_database, save, schema_of, whole_snapshot
from exports import HONEST, LATE, Library, moments
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from graphmill import InputError, load_model
from graphmill.graph.snapshot import DAY
from graphmill.ingest.database.masks import masks_of
from graphmill.ingest.database.schema import late_columns
from graphmill.sampling.temporal.facts import columns_read
from graphmill.sampling.temporal.paths import fit_view
from graphmill.sampling.temporal.sampler import TemporalSampler
from graphmill.store.store import Store

START = int(np.datetime64(day(0), "ms").astype(np.int64))
EVERY = [*LATE["readers"], *LATE["loans"], "stamps"]


@pytest.mark.parametrize(
    ("library", "changes"),
    [
        (Library(1), {}),
        (Library(2, one_cohort=True), {}),
        (Library(3), {"readers": lambda table: table.drop("joined")}),
    ],
    ids=["timed", "one cohort", "readers without a time"],
)
def test_each_late_column_is_found_and_no_honest_one(store, tmp_path, library, changes):
    late = [each for each in EVERY if each not in ("seen", "touched")]
    facts = read_database(store, library.export(tmp_path / "db", 500, late, **changes)).record.facts
    schema = facts["schema"]
    for name in LATE:
        assert {*schema[name]["overwritten"]} == {*LATE[name]} & {*late}
        assert {*HONEST[name]} <= schema[name]["kinds"].keys()
    assert schema["loans"]["known_after"] == {"wear": "returned"}
    assert schema["stamps"]["overwritten"] == ["reader_id"] and not facts["faults"]
    assert any(each.startswith("loans.fate was filled in later") for each in facts["notes"])


def test_a_date_that_moves_is_never_a_tables_time(store, tmp_path):
    library, late = Library(4), ["seen", "touched"]
    first = library.export(
        tmp_path / "a",
        500,
        late,
        readers=lambda x: x.select("seen", pl.exclude("seen")).rename({"joined": "other"}),
    )
    only = library.export(tmp_path / "b", 500, late, readers=lambda x: x.drop("joined"))
    for folder, time in ((first, "other"), (only, None)):
        schema = read_database(store, folder).record.facts["schema"]
        assert (schema["readers"]["time"], schema["readers"]["overwritten"]) == (time, ["seen"])
        assert schema["loans"]["overwritten"] == ["touched"]


def test_a_state_that_only_new_rows_have_is_late(store, tmp_path):
    def with_state(loans):
        is_open = (pl.col("loan_id") % 7 + 1) * DAY > (
            day(500) - pl.col("time")
        ).dt.total_milliseconds()
        state = pl.when(is_open).then(0).otherwise(1 + pl.col("loan_id") % 3)
        return loans.select("reader_id", "time", step="s" + state.cast(pl.String)).gather_every(10)

    folder = Library(1).export(tmp_path / "db", 500, loans=with_state)
    assert read_database(store, folder).record.facts["schema"]["loans"]["overwritten"] == ["step"]


def test_a_link_to_a_rows_newest_child_is_not_followed(store, tmp_path):
    schema = "[tables.readers.links]\nnewest_loan = 'loans'"
    database = read_database(
        store, Library(5).export(tmp_path / "db", 500, ["newest_loan"], schema)
    )
    masks = masks_of(database.record.facts["schema"], False)
    view, _ = fit_view(database.snapshot, "readers", START + 300 * DAY, (), 3, (4, 2), masks)
    read = columns_read(view)
    assert "newest_loan" not in read["readers"] and "reader_id" in read["loans"]


def random_schema(random):
    """Return some late columns, changes that hide the names and vary the times, and a schema file."""
    late = [each for each in EVERY if each != "remark" and random.random() < 0.4]
    told = random.random() < 0.5
    late = [each for each in late if each != "fate"] + ["fate"] * told
    names = [*HONEST["readers"], *HONEST["loans"], *LATE["readers"], *LATE["loans"]]
    hidden = {name: f"f{i}" for i, name in enumerate(random.permutation(names))}
    is_timed, has_clock = random.random(2) < 0.7
    changes = {
        "readers": lambda x: x.drop([] if is_timed else "joined").rename(hidden, strict=False),
        "loans": lambda x: x.with_columns(
            [] if has_clock else pl.col(pl.Datetime).dt.date()
        ).rename(hidden, strict=False),
    }
    return late, changes, f"[tables.loans.known_after]\n{hidden['fate']} = '51d'" if told else None


@settings(max_examples=10)
@given(st.integers(0, 10**6), st.integers(200, 420))
def test_an_example_sees_in_a_later_export_what_it_saw_in_its_own_days(seed, cutoff):
    library, (late, changes, schema) = (
        Library(seed, 500),
        random_schema(np.random.default_rng(seed)),
    )
    rows, seen = np.flatnonzero(library.joined < cutoff).astype(np.int32), []
    with tempfile.TemporaryDirectory() as home:
        store, view = Store(Path(home, "store")), None
        for now in (520, cutoff):
            folder = library.export(Path(home, str(now)), now, late, schema, **changes)
            snapshot = whole_snapshot(store, database := read_database(store, folder))
            masks = masks_of(database.record.facts["schema"], False)
            view = (
                view or fit_view(snapshot, "readers", START + cutoff * DAY, (), 3, (8, 4), masks)[0]
            )
            times = np.full(len(rows), START + cutoff * DAY)
            seen.append(TemporalSampler(snapshot, view, 1 << 30).sample(rows, times))
    assert len(view["encoders"]["loans"]["numbers"]) >= 2 and view["encoders"]["loans"]["dates"]
    for later, own in zip(*(each.blocks + each.offsets for each in seen), strict=True):
        np.testing.assert_array_equal(later, own)


def test_the_reported_score_comes_true_whatever_the_export_holds(train_trees, store, tmp_path):
    library, out = Library(6), tmp_path / "out.parquet"
    clean = train_trees(library.export(tmp_path / "clean", 480))
    result = train_trees(library.export(tmp_path / "db", 480, EVERY))
    assert (
        result["metrics"] == clean["metrics"]
        and "seen" in result["schema"]["readers"]["overwritten"]
    )
    scores, labels = [], []
    for now in (419, 449):  # data that is only scored need not have the columns that were left out
        then = library.export(tmp_path / str(now), now, ["stamps"])
        load_model("db", store.root).predict(out, data=then, probabilities=True)
        found = pl.read_parquet(out)
        scores += found["probability_True"].to_list()
        labels += library.lapses(found["id"].to_numpy(), now).tolist()
    assert roc_auc_score(labels, scores) == pytest.approx(
        result["metrics"]["test"]["roc_auc"], abs=0.01
    )


def test_a_mended_version_neither_continues_from_nor_loses_to_one_that_reads_the_leak(
    train_trees, tmp_path
):
    library, trusting = Library(7), "[tables.readers]\nfixed = ['seen']"
    leaky = train_trees(library.export(tmp_path / "db", 480, ["seen"], trusting), warm_start=True)
    (tmp_path / "db" / "schema.toml").unlink()
    mended = train_trees(tmp_path / "db", warm_start=True)
    assert mended["metrics"]["test"]["roc_auc"] < leaky["metrics"]["test"]["roc_auc"] - 0.01
    assert mended["promoted"] and mended["parent"] is None and "readers.seen" in mended["verdict"]


def test_two_nights_prove_that_a_column_is_overwritten(train_trees, tmp_path):
    library, results = Library(8), []
    for now in (470, 480, 480, 481):

        def with_shelf(table, moves=int(now > 470)):
            shelf = (pl.col("reader_id") * 7 + moves * (pl.col("reader_id") % 50 == 0)) % 5
            return table.with_columns(
                shelf=shelf, age=pl.col("age") + moves * (pl.col("reader_id") == 3)
            )

        results.append(
            train_trees(library.export(tmp_path / "db", now, readers=with_shelf), warm_start=True)
        )
    found = [each["schema"]["readers"]["overwritten"] for each in results]
    assert found == [[], ["shelf"], ["shelf"], ["shelf"]] and results[2]["outcome"] == "unchanged"
    assert [each["parent"] for each in results] == [None, None, None, "db@2"] and results[1][
        "promoted"
    ]


@pytest.mark.parametrize("timed", [True, False])
def test_a_column_that_nearly_gives_its_own_rows_label_is_hidden_there(
    train_trees, tmp_path, timed
):
    random = np.random.default_rng(0)
    stars = random.integers(1, 6, 3000)
    reviews = pl.DataFrame(
        {"shop_id": random.integers(60, size=3000), "stars": stars, "bad": stars < 3}
    )
    reviews = reviews.with_columns([moments(random.uniform(0, 300, 3000)).alias("time")] * timed)
    tables = {"shops": {"id": range(60), "size": random.random(60)}, "reviews": reviews}
    result = train_trees(
        save(tmp_path / "db", tables), {"entity": "reviews", "label_column": "bad"}
    )
    schema = result["schema"]["reviews"]
    assert result["metrics"]["test"]["roc_auc"] < 0.6 and late_columns(schema) == ["stars"]
    assert schema["known_after"] == ({"stars": "0s"} if timed else {})


def test_a_gated_cell_looks_empty_until_strictly_after_its_gate(store, tmp_path):
    rows = {
        "id": range(40),
        "time": [day(i + 0.5) for i in range(40)],
        "landed": [day(i + 2.5) for i in range(40)],
    }
    cells = {
        "x": np.arange(40.0),
        "kind": ["a", "b"] * 20,
        "v": [[1.0, i] for i in range(40)],
        "y": np.arange(40.0),
    }
    gates = "[tables.trips]\nknown_after = { x = 'landed', kind = '0s', v = '1d' }"
    database = read_database(
        store, save(tmp_path / "db", {"trips": rows | cells}, gates, "parquet")
    )
    snapshot, masks = (
        whole_snapshot(store, database),
        masks_of(database.record.facts["schema"], False),
    )
    view, _ = fit_view(snapshot, "trips", START + 40 * DAY, (), 1, (2,), masks)
    sampler = TemporalSampler(snapshot, view, 1 << 30)
    delays = np.array([0, 1, DAY, DAY + 1, 2 * DAY, 2 * DAY + 1])
    block = sampler.sample(np.full(6, 30, np.int32), START + 30 * DAY + DAY // 2 + delays).blocks[0]
    starts = np.cumsum([0, *(each.width for each in sampler.blocks[0].spans)])
    first = {
        each.column: block[:, at] != 0
        for each, at in zip(sampler.blocks[0].spans, starts, strict=False)
    }
    kinds = block[:, starts[-3] : starts[-2]].any(axis=1)
    assert [int(x.sum()) for x in (first["y"], kinds, first["v"], first["x"])] == [6, 5, 3, 1]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[tables.loans]\noverwritten = ['fees']", "Mend overwritten"),
        ("[tables.loans]\ntime = 'time'\noverwritten = ['time']", "the table's time"),
        ("[tables.loans]\nknown_after = { wear = 'fee' }", "no column of dates"),
        ("[tables.loans]\nknown_after = { wear = '3 weeks' }", "a delay such as 60d"),
        ("[tables.loans]\nknown_after = ['wear']", "must be a table such as"),
        ("[tables.readers]\ntime = false\nknown_after = { age = '1d' }", "no time to count"),
        ("[tables.loans]\noverwritten = ['fee']\nfixed = ['fee']", "more than one"),
    ],
)
def test_a_mistake_in_the_schema_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        schema_of(Library(0, 60).export(tmp_path, 300, schema=text))


def test_the_printed_schema_names_the_late_columns_and_reads_back(cli, store, tmp_path, capsys):
    folder = Library(9).export(tmp_path / "db", 500, ["seen", "stamps"])
    status, printed = cli("schema", folder, "--store", store.root)
    text = printed[printed.index("# Edit this") : printed.rindex('size = "number"')]
    (folder / "schema.toml").write_text(text)
    schema = schema_of(folder)
    assert status == 0 and "seems to move" in text
    assert [late_columns(schema[x]) for x in ("readers", "loans", "stamps")] == [
        ["seen"],
        ["wear"],
        ["reader_id"],
    ]


def test_public_data_loses_its_late_columns_and_keeps_the_others(store, public_data):
    stack = read_database(store, public_data / "stackexchange-travel").record.facts
    users, posts = ({*late_columns(stack["schema"][name])} for name in ("Users", "Posts"))
    assert users == {"DownVotes", "LastAccessDate", "Reputation", "UpVotes", "Views"}
    assert posts >= {"AnswerCount", "CommentCount", "LastActivityDate", "LastEditorUserId", "Score"}
    assert not posts & {"PostTypeId", "Title", "OwnerUserId", "ParentId"} and not stack["faults"]
    races = read_database(store, public_data / "f1").record.facts
    assert not any(map(late_columns, races["schema"].values())) and not races["faults"]
