"""Reading tables that go on from an earlier reading gives what reading them afresh gives."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from graphs import lists_of
from histories import FORMS, GrowingGraph
from payments import START, payments, save
from reading import classes_of, ids_of, labels_of, matrix_of, read

from graphmill import InputError, ReadOptions
from graphmill.graph.csr import Graph
from graphmill.ingest.nodes.extras import extras_stage
from graphmill.ingest.nodes.stage import ingest
from graphmill.ingest.source import locate
from graphmill.ingest.text.stages import embed_here
from graphmill.runtime.memory import Budget
from graphmill.store.store import Store
from graphmill.tables.parquet_file import ParquetFile

BUDGET = Budget(1 << 30, 0)


class Nights:
    """Reads a folder again and again as a warm start does, with the first reading's encoders."""

    def __init__(self, store, folder, **options):
        self.store, self.source = store, locate(folder, ReadOptions(**options))
        facts = self.read().record.facts
        self.source = replace(
            self.source, encoders=facts["encoders"], extras=facts["extras"], time=facts.get("time")
        )

    def _read(self, store):
        dataset = ingest(store, self.source, BUDGET)
        stage = extras_stage(store, dataset, None, BUDGET, embed_here(store, None))
        return dataset.with_features(store.run(stage)) if stage else dataset

    def read(self):
        dataset = self._read(self.store)
        used = dataset.record.path.name, dataset.features.path.name
        self.store = replace(self.store, last_run=used)
        return dataset

    def check(self):
        """Read what has changed, and compare it by id with a reading of everything."""
        grown, fresh = self.read(), self._read(Store(self.store.root.with_name("fresh")))
        (a, rows_a), (b, rows_b) = by_id(grown), by_id(fresh)
        assert a == b
        np.testing.assert_allclose(rows_a, rows_b, atol=1e-5 * ("messages" in grown.parts), rtol=0)
        for fact in ("summary", "rows", "notes", "empty"):
            assert grown.record.facts[fact] == fresh.record.facts[fact]
        assert grown.ids.facts == fresh.ids.facts
        return grown


def by_id(dataset):
    ids, classes, labels = ids_of(dataset), classes_of(dataset), labels_of(dataset)
    lists = lists_of(Graph(dataset.edges.path))
    assert all(each == sorted(set(each)) for each in lists)
    train = set(np.load(dataset.split / "train_nodes.npy").tolist())
    nodes = {
        name: (row in labels and classes[labels[row]], row in train, {ids[x] for x in lists[row]})
        for row, name in enumerate(ids)
    }
    return nodes, matrix_of(dataset)[np.argsort(ids)]


@pytest.mark.parametrize("seed", range(12))
def test_any_history_gives_what_a_fresh_reading_does(store, tmp_path, seed):
    extras = {"texts": seed in (3, 4, 8), "weights": seed in (6, 7, 8)}
    ids = "{}" if seed % 4 == 1 else "n{}"
    graph = GrowingGraph(tmp_path / "data", FORMS[seed % 3], seed, ids=ids, **extras)
    options = {"directed": seed % 5 == 0, "time_column": "day" if seed in (7, 9, 10) else None}
    nights = Nights(store, graph.folder, text_columns=("about",) * extras["texts"], **options)
    before = ids_of(nights.read())
    for _ in range(6):
        changes = graph.rng.choice(graph.CHANGES, graph.rng.integers(1, 3), p=[0.4, *[0.12] * 5])
        for change in changes:
            getattr(graph, change)()
        now = ids_of(nights.check())
        assert "remove" in changes or now[: len(before)] == before
        before = now


def test_only_new_and_changed_parts_are_opened(store, tmp_path, monkeypatch):
    graph = GrowingGraph(tmp_path / "data", "parts")
    nights, opened, read = Nights(store, graph.folder), [], ParquetFile._batches_of
    first = nights.read()

    def watched(table, piece, columns, rows):
        opened.extend([piece.name] * (rows != 1024))  # the first rows of a table show its columns
        return read(table, piece, columns, rows)

    monkeypatch.setattr(ParquetFile, "_batches_of", watched)
    graph.grow()
    graph.nodes.change(lambda frame: frame.with_columns(label=pl.lit("a")), 1)
    grown = nights.read()
    assert opened == [graph.nodes.names[1], graph.nodes.names[3], graph.edges.names[3]]
    assert grown.record.facts["kept"] == {"nodes.parquet": 600, "edges.parquet": 1802}
    for part, name in (("features", "features.npy"), ("ids", "ids.parquet")):
        assert (grown.parts[part] / name).samefile(first.parts[part] / name)
    assert np.load(grown.features / "patched_rows.npy").tolist() == list(range(900, 908))


ROW = "m{0},a,1,2,3,4,30,x,5"


@pytest.mark.parametrize(
    ("before", "added", "is_kept"),
    [
        ("", ROW.format(1), True),
        ("", "\n\n", True),
        ("", f"id,label,f0,f1,f2,f3,age,kind,day\r\n{ROW.format(1)}\r\n,,,,,,,,\r\n", True),
        ("", f"# a remark\n{ROW.format(1)}\nTotal,,,,,,,,\n", True),
        ("", 'm1,a,1,2,3,4,,"new\nkind",5\n', True),
        ("", f"\ufeff{ROW.format(1)}\n", False),
        (ROW.format(1), f"5\n{ROW.format(2)}\n", False),
        ("Total,,,,,,,,\n", f"{ROW.format(1)}\n", False),
    ],
)
def test_lines_added_to_a_text_file_are_read_alone_where_that_is_safe(
    store, tmp_path, before, added, is_kept
):
    graph = GrowingGraph(tmp_path / "data", "csv")
    graph.nodes.path.write_text("Exported on Monday\n" + graph.nodes.path.read_text() + before)
    nights = Nights(store, graph.folder)
    with graph.nodes.path.open("a", newline="") as file:
        file.write(added)
    assert ("nodes.csv" in nights.check().record.facts["kept"]) == is_kept


@pytest.mark.parametrize("form", FORMS[:2])
def test_a_fault_among_new_rows_is_named_at_its_place(store, tmp_path, form):
    graph = GrowingGraph(tmp_path / "data", form)
    nights = Nights(store, graph.folder)
    graph.nodes.append(graph.nodes.batches[1][4:6].with_columns(id=pl.Series(["m", "n305"])))
    place = f"{graph.nodes.names[3]}, row 2" if form == "parts" else "nodes.csv, line 903"
    with pytest.raises(InputError, match=f"{place}: id 'n305' is repeated"):
        nights.read()
    graph.nodes.change(lambda frame: frame[:1], 3)
    assert nights.check().shape.nodes == 901


def test_an_edge_that_was_dropped_returns_with_its_node(store, tmp_path):
    graph = GrowingGraph(tmp_path / "data", "parts")
    graph.edges.append(
        pl.DataFrame({"source": ["n0", "n1", "n2"], "target": ["n910", "nobody", "n3"]})
    )
    nights = Nights(store, graph.folder, unknown_nodes="drop")
    for is_kept, unknown in ((True, 2), (False, 1), (True, 1)):
        graph.grow()
        facts = nights.check().record.facts
        assert ("edges.parquet" in facts["kept"]) == is_kept
        assert facts["rows"][1]["left_out"]["unknown node"] == unknown


def test_row_numbers_as_ids_may_go_on_as_other_ids(store, tmp_path):
    graph = GrowingGraph(tmp_path / "data", "csv", ids="{}")
    nights = Nights(store, graph.folder)
    for name, kind in (("900", "rows"), ("5000", "integer"), ("last", "text")):
        graph.nodes.append(graph.nodes.batches[0][:1].with_columns(id=pl.lit(name)))
        grown = nights.check()
        assert (grown.ids.facts["kind"], "nodes.csv" in grown.record.facts["kept"]) == (kind, True)


def test_a_table_without_features_grows_and_leaves_the_earlier_one_whole(store, tmp_path):
    graph = GrowingGraph(tmp_path / "data", "csv")
    nights = Nights(store, graph.folder, ignore_columns=("f*", "age", "kind", "day"))
    rows = matrix_of(first := nights.read()).copy()
    graph.grow()
    assert nights.check().record.facts["kept"]
    assert np.array_equal(matrix_of(first), rows)


def test_a_patch_that_grows_large_is_written_whole(store, tmp_path):
    graph = GrowingGraph(tmp_path / "data", "parts")
    nights, patched = Nights(store, graph.folder), []
    for _ in range(4):
        graph.grow(120)
        patched.append("patch.npy" in nights.check().features.files)
    assert patched == [True, True, False, True]


def test_only_the_new_texts_are_turned_into_vectors(store, tmp_path, monkeypatch):
    from graphmill.ingest.text import ngrams

    graph = GrowingGraph(tmp_path / "data", "parts", texts=True)
    nights = Nights(store, graph.folder, text_columns=("about",))
    counts, hashed = [], ngrams.hashed_ngrams
    monkeypatch.setattr(ngrams, "hashed_ngrams", lambda x, n: counts.append(len(x)) or hashed(x, n))
    graph.grow()
    nights.read()
    assert counts == [8]


def test_timed_edges_that_are_added_give_the_checks_what_a_fresh_reading_does(store, tmp_path):
    def night(days):
        nodes, edges = payments(days)
        edges = edges.with_columns(weight=pl.col("source") % 3)
        kept = edges.filter((pl.col("date") < START + 102) | (pl.col("target") % 9 == 0))
        return save(tmp_path / "data", nodes, pl.concat([edges[:2], kept]))

    nights = Nights(store, night(100))
    for days, is_broken in ((101, False), (110, True)):
        night(days)
        grown, fresh = nights.check(), read(Store(tmp_path / str(days)), tmp_path / "data")
        assert set(grown.record.facts["kept"]) == {"nodes.csv", "edges.csv"}
        assert grown.record.facts["faults"] == fresh.record.facts["faults"]
        assert bool(grown.record.facts["faults"]) == is_broken
