"""Every row of every file is used, or left out for a reason that is counted."""

import gzip
import json
from collections import Counter

import numpy as np
import polars as pl
import pytest
from graphs import lists_of, neighbor_sets, planted
from hypothesis import given, settings
from hypothesis import strategies as st
from reading import EDGES, NODES, assert_refused, ids_of, keys, read, tables

from graphmill import InputError, TripleOptions
from graphmill.graph.csr import Graph
from graphmill.ingest.triples.source import locate_triples
from graphmill.ingest.triples.stage import index_triples
from graphmill.runtime.memory import Budget
from graphmill.store.store import Store
from graphmill.tables.row_counts import row_count

IDS = ["u", "#v", "%w", "//x", "y", "z"]
DELIMITERS = {"csv": ",", "tsv": "\t", "txt": " ", "csv.gz": ";"}
FORMS = [*DELIMITERS, "parquet", "jsonl", "xlsx"]
NOISE = {"blank": lambda header: [""] * len(header), "repeated header": list, "comment": None}


def write_table(path, header, rows, rng):
    """Write the rows with as much noise between them as the form allows. Returns the noise by reason."""
    form, noise, lines = path.name.partition(".")[2], Counter(), []
    kinds = {"parquet": ["repeated header"], "jsonl": [], "txt": ["repeated header", "comment"]}
    kinds = kinds.get(form, [*NOISE][: 3 - (form == "xlsx")])
    for row in rows:
        if kinds and lines and rng.random() < 0.3:
            noise[kind := str(rng.choice(kinds))] += 1
            lines.append(NOISE[kind](header) if NOISE[kind] else ["# a remark of some length"])
        lines.append(list(row))
    if form in DELIMITERS:
        text = "".join(DELIMITERS[form].join(each) + "\n" for each in [header, *lines]).encode()
        path.write_bytes(gzip.compress(text) if form.endswith("gz") else text)
    else:
        frame = pl.DataFrame(lines, header, orient="row")
        write = {"parquet": frame.write_parquet, "jsonl": frame.write_ndjson}
        write.get(form, frame.write_excel)(path)
    return noise


def expected(name, used, left_out):
    reasons = {reason: count for reason, count in left_out.items() if count}
    return {"file": name, "read": used + sum(reasons.values()), "used": used, "left_out": reasons}


@pytest.mark.parametrize("form", FORMS)
@settings(max_examples=5)
@given(seed=st.integers(0, 2**32 - 1))
def test_node_and_edge_tables_account_for_each_row(tmp_path_factory, form, seed):
    rng, home = np.random.default_rng(seed), tmp_path_factory.mktemp("rows")
    nodes = [(name, str(i % 2), "train", str(i)) for i, name in enumerate(IDS)]
    edges = [("u", "y"), *rng.choice(IDS, (rng.integers(20, 40), 2)).tolist()]
    lost = [("y", "nobody")] * int(rng.integers(3))
    node_noise = write_table(home / f"nodes.{form}", ["id", "label", "split", "a"], nodes, rng)
    edge_noise = write_table(home / f"edges.{form}", ["source", "target"], edges + lost, rng)
    dataset = read(Store(home / "store"), home, unknown_nodes="drop")
    distinct = len(set(map(frozenset, edges)))
    dropped = {"unknown node": len(lost), "repeated": len(edges) - distinct}
    assert dataset.record.facts["rows"] == [
        expected(f"nodes.{form}", len(IDS), node_noise),
        expected(f"edges.{form}", distinct, {**edge_noise, **dropped}),
    ]
    numbers = [[IDS.index(each) for each in pair] for pair in edges]
    assert lists_of(Graph(dataset.edges.path)) == list(map(sorted, neighbor_sets(numbers, 6)))
    assert f"{len(edges) - distinct} (repeated)" in dataset.record.facts["notes"][-1]


@pytest.mark.parametrize("form", [*FORMS, "npy", "nt"])
@settings(max_examples=4)
@given(seed=st.integers(0, 2**32 - 1), limit=st.sampled_from([None, 15]))
def test_triples_account_for_each_row(tmp_path_factory, form, seed, limit):
    rng, home = np.random.default_rng(seed), tmp_path_factory.mktemp("rows")
    numbers, path, noise = rng.integers(3, size=(40, 3)), home / f"facts.{form}", {}
    rows = [(IDS[s], f"r{r}", IDS[o]) for s, r, o in numbers]
    if form == "npy":
        np.save(path, numbers)
    elif form == "nt":
        lines = "".join(f"<urn:{s}> <urn:{r}> <urn:{o}> .\n" for s, r, o in numbers)
        path.write_text('<urn:0> <urn:name> "zero" .\n' + lines)
        noise = {"literal object": 1}
    else:
        noise = write_table(path, ["subject", "relation", "object"], rows, rng)
    source = locate_triples(path, TripleOptions(holdout=0, limit=limit))
    (count,) = index_triples(Store(home / "store"), source, Budget(1 << 30, 0)).facts["rows"]
    taken = rows[:limit]
    beyond = 0 if form == "nt" else len(rows) - len(taken)  # RDF is read no further than the limit
    dropped = {"repeated": len(taken) - len(set(taken)), "beyond --limit": beyond}
    assert count == expected(path.name, len(set(taken)), {**noise, **dropped})


@settings(max_examples=5)
@given(seed=st.integers(0, 2**32 - 1))
def test_arrays_account_for_each_row(tmp_path_factory, seed):
    rng, home = np.random.default_rng(seed), tmp_path_factory.mktemp("rows")
    (sample := planted(30, seed=seed % 1000)).edges = rng.integers(33, size=(200, 2))
    sample.split = np.array(["train"] * 20 + ["valid", "test"] * 5)
    np.save(sample.write_arrays(home) / "train_idx.npy", [*range(20), 3, 3])
    known = sample.edges[(sample.edges < 30).all(axis=1)].tolist()
    distinct = len(set(map(frozenset, known)))
    train, _, _, edges = read(Store(home / "store"), home, unknown_nodes="drop").record.facts[
        "rows"
    ]
    assert train == expected("train_idx.npy", 20, {"repeated": 2})
    dropped = {"unknown node": 200 - len(known), "repeated": len(known) - distinct}
    assert edges == expected("edge_index.npy", distinct, dropped)


def test_a_row_that_is_lost_on_the_way_stops_the_job(tmp_path):
    with pytest.raises(RuntimeError, match="10 rows were read"):
        row_count(tmp_path / "edges.csv", 10, 8, {"blank": 1})


@pytest.mark.parametrize("rows", [0, 3, 4_800, 700_000])
@pytest.mark.parametrize("line", ['u,"v', '"u,v', '# a remark,"and more'])
def test_an_open_quote_is_refused_with_its_line(store, tmp_path, rows, line):
    edges = "source,target\n" + "u,v\n" * 9 + f"{line}\n" + "v,w\n" * rows
    folder = tables(tmp_path / "data", edges=edges)
    assert_refused(store, folder, "edges.csv, line 11", "quote", unknown_nodes="drop")


@pytest.mark.parametrize(
    ("edges", "line"),
    [
        (EDGES + 'u,"w\nw,x\nx,"u\nv,x\n', 4),
        (EDGES + 'u,"w\nw,x\nx,u"\nv,x\n', 4),
        ('source,"target\nu,v\nv,w\n', 1),
        ('"My export\n' + EDGES, 1),
    ],
)
def test_stray_quotes_swallow_no_lines(store, tmp_path, edges, line):
    folder = tables(tmp_path / "data", edges=edges)
    assert_refused(store, folder, f"edges.csv, line {line}: a quote", unknown_nodes="drop")


def test_an_open_quote_in_a_column_that_is_not_read_is_refused_too(store, tmp_path):
    edges = 'source,target,note\nu,v,a\nv,w,"5 inch\nw,x,b\n'
    assert_refused(store, tables(tmp_path / "data", edges=edges), "line 3: a quote")


def test_a_line_break_in_quotes_is_text_and_later_lines_keep_their_numbers(store, tmp_path):
    nodes = 'id,label,split,a,text\nu,a,train,1,"two\nlines, ""quoted"""\nv,b,train,2,x\nw,a,,3,y\n'
    dataset = read(store, tables(tmp_path / "good", nodes))
    assert ids_of(dataset) == ["u", "v", "w"]
    assert "line break inside a quoted cell: 1" in dataset.record.facts["notes"][0]
    with pytest.raises(InputError, match="line 9: column 'id' is empty"):
        read(store, tables(tmp_path / "bad", nodes + ",,,,\nID,label,split,a,text\n\n,a,,4,z\n"))


def test_in_an_edge_list_a_hashtag_is_an_id_and_a_remark_is_none(store, tmp_path):
    nodes = NODES.replace("\nu,", "\n#u,")
    plain = read(store, tables(tmp_path / "plain", nodes, "source,target\n#u,v\nv,w\nw,#u\n"))
    listed = read(
        store, tables(tmp_path / "list", nodes, "#u v\n#two words\nv w\n#w x\n# x w\nw #u\n")
    )
    assert keys(listed) == keys(plain)
    assert listed.record.facts["rows"][1] == expected("edges.csv", 3, {"comment": 3})


def test_a_broken_row_is_no_comment_where_ids_begin_with_a_hash(store, tmp_path):
    nodes = NODES.replace("\nu,", "\n#u,") + "#y,cat,train\n"
    assert_refused(store, tables(tmp_path / "data", nodes), "line 6: 3 cells")


def test_a_remark_that_fits_the_table_is_a_row_and_is_pointed_out(store, tmp_path):
    dataset = read(store, tables(tmp_path, NODES + "# the end,,,,\n"))
    assert dataset.shape.nodes == 5 and "begins '# the end'" in dataset.record.facts["notes"][0]


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_a_late_broken_row_in_another_encoding_prints_no_traceback(store, tmp_path, capfd):
    edges = (EDGES + "u,v\n" * 9000 + "u,\u00e9,v\n").encode("cp1252")
    assert_refused(store, tables(tmp_path / "data", edges=edges), "not UTF-8")
    assert not capfd.readouterr().err


def test_features_by_id_account_for_each_entry(store, tmp_path):
    (tables(tmp_path) / "features.json").write_text(json.dumps({"u": [1.5], "nobody": [2.5]}))
    record = read(store, tmp_path).record
    assert expected("features.json", 1, {"unknown node": 1}) in record.facts["rows"]
    assert "Nodes that are not in features.json, and so get zeros: 3." in record.facts["notes"]


def test_reading_text_keeps_a_hook_that_the_program_has_set(tmp_path, monkeypatch):
    import sys
    from types import SimpleNamespace

    from graphmill.tables.name_table import open_names

    seen, failure = [], SimpleNamespace(object=None, exc_value=ValueError())
    monkeypatch.setattr(sys, "unraisablehook", seen.append)
    (tmp_path / "names.csv").write_text("a,b\n1,2\n3,4\n")
    table = open_names(tmp_path / "names.csv")
    assert list(table.batches(table.columns))
    assert sys.unraisablehook != seen.append
    sys.unraisablehook(failure)
    assert seen == [failure]
