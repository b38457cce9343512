"""One graph, in each form that users have it."""

import bz2
import gzip
import json
import resource

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.sparse
from graphs import Sample, lists_of, neighbor_sets, planted
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import EDGES, NODES, assert_refused, ids_of, keys, labels_of, matrix_of, read, tables

from graphmill.graph.csr import Graph
from graphmill.store.store import Store
from graphmill.tables.parquet_file import bounded_batches
from graphmill.tables.table_file import BATCH_BYTES


def frames(sample, folder):
    sample.write_tables(folder, ".parquet")
    found = [pl.read_parquet(folder / f"{name}.parquet") for name in ("nodes", "edges")]
    for name in ("nodes", "edges"):
        (folder / f"{name}.parquet").unlink()
    return found


def as_xlsx(sample, folder):
    for name, frame in zip(("nodes", "edges"), frames(sample, folder), strict=True):
        frame.write_excel(folder / f"{name}.xlsx", position="A3")


def as_parts(sample, folder):
    for name, frame in zip(("nodes", "edges.parquet"), frames(sample, folder), strict=True):
        (folder / name).mkdir(), (folder / name / "_SUCCESS").touch()
        for i, part in enumerate((frame[:2], frame[2:])):
            part.write_parquet(folder / name / f"part-{i}.parquet")


def as_german_text(sample, folder):
    for name, frame in zip(("nodes", "edges"), frames(sample, folder), strict=True):
        text = "Übersicht\r\n" + frame.write_csv(
            separator=";", decimal_comma=True, line_terminator="\r\n"
        )
        (folder / f"{name}.csv").write_bytes(text.encode("utf-16"))
    return {"encoding": "utf-16"}


def as_vectors_and_edge_list(sample, folder):
    nodes, edges = frames(sample, folder)
    cells = pl.Series("vector", [str(row) for row in sample.x.tolist()])
    nodes.select("id", "label", "split", cells).write_csv(folder / "nodes.csv")
    lines = "".join(f"  {a} \t {b}\n" for a, b in edges.rows())
    (folder / "edges.txt.gz").write_bytes(
        gzip.compress(f"# A graph\n# FromNodeId\tToNodeId\n{lines}".encode())
    )


def as_sparse_matrix(sample, folder):
    nodes, edges = frames(sample, folder)
    (
        nodes.select("id", "label", "split").write_csv(folder / "nodes.csv"),
        edges.write_csv(folder / "edges.csv"),
    )
    scipy.sparse.save_npz(folder / "features.npz", scipy.sparse.csc_array(sample.x))


def as_ogb(sample, folder, binary=False):
    (folder / "raw").mkdir(parents=True), (folder / "split" / "time").mkdir(parents=True)
    y = np.where(sample.y < 0, np.nan, sample.y)[:, None]
    if binary:
        np.savez_compressed(folder / "raw/data.npz", node_feat=sample.x, edge_index=sample.edges.T)
        np.savez_compressed(folder / "raw/node-label.npz", node_label=y)
    else:
        for name, array in (
            ("node-feat", sample.x),
            ("edge", sample.edges),
            ("node-label", y),
            ("num-node-list", [len(y)]),
        ):
            np.savetxt(folder / f"raw/{name}.csv.gz", array, "%.9g", ",")
    for name in ("train", "valid", "test"):
        np.savetxt(folder / f"split/time/{name}.csv.gz", np.flatnonzero(sample.split == name), "%d")


FORMS = {
    "csv": lambda sample, folder: sample.write_tables(folder) and None,
    "arrays": lambda sample, folder: sample.write_arrays(folder) and None,
    "xlsx": as_xlsx,
    "parts": as_parts,
    "german": as_german_text,
    "vectors": as_vectors_and_edge_list,
    "sparse": as_sparse_matrix,
    "ogb": as_ogb,
    "binary ogb": lambda sample, folder: as_ogb(sample, folder, True),
}


@settings(max_examples=4)
@given(st.integers(0, 2**32 - 1), st.booleans(), st.sampled_from([1, 1e4]))
def test_a_random_graph_comes_through_every_form(tmp_path_factory, seed, directed, scale):
    rng, home = np.random.default_rng(seed), tmp_path_factory.mktemp("forms")
    nodes, store = int(rng.integers(12, 40)), Store(home / "store")
    x = (rng.standard_normal((nodes, rng.integers(2, 5))) * scale).astype(np.float32)
    split = np.array(["train", "valid", "test"])[np.arange(nodes) % 3]
    y = np.append(np.arange(9) // 3, rng.integers(-1, 3, nodes - 9))
    sample = Sample(x, y, rng.integers(nodes, size=(rng.integers(2, 60), 2)), split)
    first = read(store, sample.write_tables(home / "parquet", ".parquet"), directed=directed)
    assert lists_of(Graph(first.edges.path)) == [
        sorted(each) for each in neighbor_sets(sample.edges, nodes, directed)
    ]
    assert labels_of(first) == {i: label for i, label in enumerate(y) if label >= 0}
    np.testing.assert_allclose(
        matrix_of(first), x if scale == 1 else (x - x.mean(0)) / x.std(0), atol=0.03
    )
    for name, write in FORMS.items():
        options = write(sample, home / name) or {}
        found = read(store, home / name, directed=directed, **options)
        assert keys(found) | {"features": ""} == keys(first) | {"features": ""}, name
        np.testing.assert_array_equal(matrix_of(found), matrix_of(first), name)


@pytest.mark.parametrize(
    ("nodes", "edges", "options"),
    [
        ("Id,Label", "Source,Target", {}),
        ("personId:ID(Person),:LABEL", ":START_ID(Person),:END_ID(Person)", {}),
        ("~id,~label", "~from,~to", {}),
        ("_id,_labels", "_start,_end", {}),
        ("Node ID,Class", "SRC,DST", {}),
        ("user_id,y", "node_1,node_2", {}),
        ("id,label", "from_id,to_id", {}),
        ("who,fraud:string", "payer,payee", {"id_column": "who", "label_column": "fraud"}),
        ("id,label", "a,b", {"source_column": "a", "target_column": "b"}),
        ("id,label", "", {}),
    ],
)
def test_columns_are_known_by_their_usual_names_or_by_flag(store, tmp_path, nodes, edges, options):
    renamed = NODES.replace("id,label", nodes), EDGES.replace("source,target", edges)
    found = read(store, tables(tmp_path / "other", *renamed), directed=True, **options)
    assert keys(found) == keys(read(store, tables(tmp_path / "plain"), directed=True))


def test_files_without_headers_and_chosen_columns(store, tmp_path):
    plain = read(store, tables(tmp_path / "plain"), ignore_columns=("a",))
    bare = tables(tmp_path / "bare", *(each.partition("\n")[2] for each in (NODES, EDGES)))
    found = read(
        store, bare, header=False, label_column="2", split_column="3", feature_columns=("5",)
    )
    assert keys(found) == keys(plain)
    assert plain.shape.width == 1


def test_a_column_in_the_folders_names_is_read(store, tmp_path):
    plain = read(store, tables(tmp_path / "a", NODES.replace("x,,,", "x,,valid,")))
    frame, folder = pl.read_csv(tmp_path / "a/nodes.csv"), tables(tmp_path / "b")
    (folder / "nodes.csv").unlink()
    for (name,), part in frame.group_by("split"):
        part.drop("split").write_parquet(folder / f"nodes/split={name}/0.parquet", mkdir=True)
    found = read(store, folder)
    assert (ids_of(found), labels_of(found), found.split.facts) == (
        ids_of(plain),
        labels_of(plain),
        plain.split.facts,
    )
    assert keys(found)["split"] == keys(plain)["split"]


@pytest.mark.parametrize(
    ("nodes", "edges", "phrases"),
    [
        ("a_id,b_id,label\nu,v,1\n", EDGES, ["'a_id' or 'b_id'", "--id-column"]),
        ("id,class,target,a\nu,1,1,1\n", EDGES, ["'class' or 'target'", "--label-column"]),
        (
            NODES,
            "from,to,src,dst\nu,v,u,v\n",
            ["'from' and 'to' or 'src' and 'dst'", "--source-column"],
        ),
        (NODES, "payer,payee,sum\nu,v,3\n", ["Which hold an edge's ends?", "--source-column"]),
        (
            "id,label,mail\n1,a,u\n2,b,v\n3,a,w\n",
            EDGES,
            ["match column 'mail'", "--id-column mail"],
        ),
        ("id,label,a\n07,a,1\n007,b,2\n", "source,target\n7,07\n", ["'7'", "leading zeros"]),
        ("id;label;a\nu;a;1.234\nv;b;5\n", EDGES, ["line 2", "--decimal-comma"]),
        ('id,label,a\nu,a,"1,234"\nv,b,5\n', EDGES, ["line 2", "--decimal-comma"]),
        ("id,label,a\nu,a,01/02/2024\nv,b,03/04/2024\n", EDGES, ["'01/02/2024'", "--day-first"]),
        (
            "id,label,a\n" + "".join(f"{i},a,{i}.5\n" for i in range(30)) + "z,b,12kg\n",
            EDGES,
            ["line 32", "'12kg'"],
        ),
        (
            "Id,Label,a\n" + "".join(f"{i},Name {i},1\n" for i in range(99)),
            EDGES,
            ["its own label", "--label-column"],
        ),
        (NODES.replace("cat", "cat|dog"), EDGES, ["'cat|dog'", "--task multilabel"]),
        (NODES + "y" * 70_000 + ",,,1,1\n", EDGES, ["line 6", "65,536 bytes, the limit"]),
        (NODES + "y" * (3 << 20), EDGES, ["2MiB, the limit"]),
        ("id,label," + ",".join(map(str, range(60_000))), EDGES, ["limit is 50,000"]),
        (
            "id,label,a\n" + "".join(f"{i},c{i // 3},1\n" for i in range(31_000)),
            EDGES,
            ["10,000 different labels"],
        ),
    ],
    ids=lambda value: str(value)[:20],
)
def test_two_readings_and_limits_are_refused_with_the_remedy(
    store, tmp_path, nodes, edges, phrases
):
    assert_refused(store, tables(tmp_path / "data", nodes, edges), *phrases)


def test_columns_that_turn_to_text_late_and_one_long_id(store, tmp_path):
    rows = "".join(f"{i},{i % 2},{i % 3}\n" for i in range(300_000))
    nodes, before = (
        f"id,label,kind\n{rows}{'x' * 10_000},two,other\nNA,two,other\n",
        resource.getrusage(0).ru_maxrss,
    )
    dataset = read(store, tables(tmp_path, nodes, f"source,target\n7,NA\n{'x' * 10_000},7\n"))
    assert resource.getrusage(0).ru_maxrss - before < 500_000  # KiB; at one width the ids take 3 GB
    assert ids_of(dataset)[-3:] == ["299999", "x" * 10_000, "NA"]
    assert matrix_of(dataset)[[0, 4, -1]].tolist() == [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]]
    assert dataset.record.facts["summary"].items() >= {"classes": 3, "edges": 2}.items()


def test_an_accent_matches_however_it_is_composed(store, tmp_path):
    dataset = read(
        store, tables(tmp_path, NODES.replace("\nu,", "\ne\u0308,"), "source,target\n\u00eb,v\n")
    )
    assert (ids_of(dataset)[0], dataset.record.facts["summary"]["edges"]) == ("e\u0308", 1)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("edges.csv", b"node,node\nu,v\nv,w\n"),
        ("edges.csv", b"weight,user_id,user_id\n1,u,v\n1,v,w\n"),
        ("edges.sif.gz", gzip.compress(b"u pp v\nv pp w\n")),
        ("edges.jsonl", b'["u", "v", NaN]\n["v", "w", 2]\n'),
        ("edges.json", b'[["u", "v"], ["v", "w"]]'),
        ("edges.dat", b"u\tv\nv\tw\n"),
        ("edges.CSV.GZ", gzip.compress(EDGES.encode())),
        ("edges.tsv.bz2", bz2.compress(EDGES.encode())),
        (
            "edges.ndjson",
            b'\xef\xbb\xbf{"source":"u","target":"v","w":1}\r\n\r\n{"target":"w","source":"v","w":1}',
        ),
        ("edges.json", b'[\n {"from": "u", "to": "v"},\n {"from": "v", "to": "w"}\n]'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_edge_list_as_tools_write_it_equals_the_plain_one(store, tmp_path, name, content):
    (tables(tmp_path / "other") / "edges.csv").unlink()
    (tmp_path / "other" / name).write_bytes(content)
    found, plain = (read(store, tmp_path / "other", directed=True), tables(tmp_path / "plain"))
    assert keys(found) == keys(read(store, plain, directed=True))


def test_parquet_columns_of_one_name_are_an_edges_ends(store, tmp_path):
    (tables(tmp_path / "other") / "edges.csv").unlink()
    pq.write_table(
        pa.table([["u", "v"], ["v", "w"]], ["id", "id"]), tmp_path / "other/edges.parquet"
    )
    found = read(store, tmp_path / "other", directed=True)
    assert keys(found) == keys(read(store, tables(tmp_path / "plain"), directed=True))


def test_json_lines_may_nest_and_bring_a_key_late(store, tmp_path):
    rows = [{"id": i, "label": i % 2, "about": {"age": i % 9}} for i in range(50_000)]
    rows.append({"id": "last", "about": {"age": 2.5, "vector": [1, 2]}})
    (tmp_path / "nodes.jsonl").write_text("\n".join(map(json.dumps, rows)))
    (tmp_path / "edges.csv").write_text("source,target\n7,last\n")
    dataset = read(store, tmp_path, scale=False)
    assert matrix_of(dataset)[[3, -1]].tolist() == [[3, 0, 0, 1], [2.5, 1, 2, 0]]
    assert ids_of(dataset)[-2:] == ["49999", "last"]


@pytest.mark.parametrize(
    ("name", "text", "phrase"),
    [
        ("nodes.jsonl", '{"id": 1}\n\n{"id": 2\n{"id": 3}\n', "line 3: it is not valid JSON"),
        ("nodes.jsonl", '{"id": 1}\n[2]\n', "line 2: it is not an object"),
        ("nodes.jsonl", '{"id": 1, "a": Infinity}\n', "line 1: it is not valid JSON (Infinity"),
        ("nodes.json", '{"id": {"0": 1, "1": 2}}', "orient='records'"),
        ("nodes.json", '[{"id": 1}, {"id": ', "not valid JSON"),
    ],
)
def test_bad_json_is_refused_with_its_line(store, tmp_path, name, text, phrase):
    (tables(folder := tmp_path / "data") / "nodes.csv").unlink()
    (folder / name).write_text(text)
    assert_refused(store, folder, name, phrase)


@pytest.mark.parametrize(
    ("features", "expected"),
    [
        ({"v": [1, 2], "u": [0.5, 0], "w": []}, [[0.5, 0], [1, 2], [0, 0]]),
        ({"w": [10], "u": [2, 10], "v": [9]}, [[1, 0, 1], [0, 1, 0], [0, 0, 1]]),
        ({"u": ["a"], "v": ["b"], "w": None}, [[1, 0], [0, 1], [0, 0]]),
        ({"u": {"b": 2}, "v": {"a": 1, "b": 3}}, [[0, 2], [1, 3], [0, 0]]),
    ],
)
def test_features_by_id_are_matched_to_the_nodes(store, tmp_path, features, expected):
    (tables(tmp_path) / "features.json").write_text(json.dumps(features))
    assert (
        matrix_of(read(store, tmp_path, ignore_columns="a,b", scale=False))[:3].tolist() == expected
    )


@pytest.mark.parametrize("text", ["[[1, 2]]", '{"a": "age", "b": {"unit": "kg"}}'])
def test_a_features_json_about_something_else_changes_nothing(store, tmp_path, text):
    plain = read(store, tables(tmp_path))
    (tmp_path / "features.json").write_text(text)
    found = read(store, tmp_path)
    assert keys(found) == keys(plain) and "So it is not read." in found.record.facts["notes"][0]


def test_a_parquet_folders_other_files_are_named(store, tmp_path):
    as_parts(planted(), tmp_path)
    (tmp_path / "nodes" / "part-2.csv").touch()
    assert "'part-2.csv' (1 in all)" in read(store, tmp_path).record.facts["notes"][0]


def test_batches_of_long_text_are_short_even_where_the_file_stores_it_once(tmp_path):
    pq.write_table(pa.table({"text": ["x" * 4000] * 20_000}), tmp_path / "a.parquet")
    sizes = [each.nbytes for each in bounded_batches(pq.ParquetFile(tmp_path / "a.parquet"), 10**6)]
    assert sum(sizes) > 8e7 and max(sizes) < 1.1 * BATCH_BYTES
