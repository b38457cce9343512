"""Scoring given triples."""

import gzip
import json

import numpy as np
import polars as pl
import pytest
from triples import all_scores, ring, write

from graphmill import InputError, ReadOptions, TripleOptions, load_model
from graphmill.families.kge import name_lookup
from graphmill.tables import text_file

ROWS = [tuple(name.replace("e59", "=1+1") for name in row) for row in ring()]
ASKED = [ROWS[i] for i in np.random.default_rng(0).integers(0, len(ROWS), 600)]
ASKED = [(s, r, ASKED[i - 1][2]) for i, (s, r, _) in enumerate(ASKED)]
COLUMNS = ["source", "relation", "target"]


@pytest.fixture
def model(train_kge, tmp_path):
    return load_model(train_kge(write(tmp_path / "ring.tsv", ROWS), p=1, q=2)["model_path"])


def scored(model, pairs, **options):
    out = model.path.parents[3] / "scores.parquet"
    rows, found = model.predict(out, pairs=pairs, **options), pl.read_parquet(out)
    assert rows == len(found)
    return found


def test_each_row_gets_its_plain_score_in_order(model, tmp_path, monkeypatch):
    monkeypatch.setattr(text_file, "LONGEST_LINE", 512)
    monkeypatch.setattr(name_lookup, "LOOKUP_ROWS", 100)
    found = scored(model, write(tmp_path / "asked.tsv", ASKED))
    assert found.columns == [*COLUMNS, "score"] and found[COLUMNS].rows() == ASKED
    entities, relations = (
        pl.read_parquet(model.path / f"{each}.parquet")["id"].to_list()
        for each in ("entities", "relations")
    )
    s, r, o = np.array(
        [(entities.index(s), relations.index(r), entities.index(o)) for s, r, o in ASKED]
    ).T
    plain = all_scores(model.path, 1, s, 2 * r)[np.arange(len(o)), o]
    np.testing.assert_allclose(found["score"], plain, atol=1e-4)
    subject, relation, tail, score = found.row(0)
    answers = model.query(subject=subject, relation=relation, top=99)
    assert {each["id"]: each["score"] for each in answers}[tail] == pytest.approx(score, abs=1e-4)


def test_every_form_of_the_file_gives_the_same_scores(model, tmp_path):
    frame = pl.DataFrame(ASKED, COLUMNS, orient="row")
    frame.write_parquet(tmp_path / "a.parquet")
    (tmp_path / "b.parquet.gz").write_bytes(gzip.compress((tmp_path / "a.parquet").read_bytes()))
    frame.write_ndjson(tmp_path / "c.jsonl")
    frame.select(tail="target", label=1, head="source", rel="relation").write_csv(
        tmp_path / "d.csv"
    )
    write(tmp_path / "e.txt", ASKED, " ")
    expected = scored(model, frame)
    for name in ("a.parquet", "b.parquet.gz", "c.jsonl", "d.csv", "e.txt"):
        assert scored(model, tmp_path / name).equals(expected), name
    path = write(tmp_path / "f.csv", [("a", "relation", "b", "c"), *((*x, "") for x in ASKED)], ",")
    read = ReadOptions(source_column="a", target_column="b")
    assert scored(model, path, read=read).equals(expected)


def test_unknown_names_are_refused_or_skipped_and_counted(model, tmp_path, cli):
    rows = [
        COLUMNS,
        ("=1+1", "r0", "e1"),
        ("e1", "r9", "e2"),
        ("e2", "r0", "E3"),
        ("e3", "r1", "e4"),
    ]
    out = tmp_path / "out.csv"
    words = "predict", model.path, "--pairs", write(tmp_path / "a.csv", rows, ","), "--out", out
    status, text = cli(*words)
    assert (status, out.exists()) == (2, False)
    assert "a.csv, line 3: ring@1 has no relation 'r9'" in text and "2 of 4" in text
    status, text = cli(*words, "--skip-unknown", "--json")
    result = json.loads(text.splitlines()[0])
    assert (status, result["rows"]) == (0, 2) and "2 (unknown name)" in result["notes"][-1]
    assert pl.read_csv(out)[COLUMNS].rows() == [("'=1+1", "r0", "e1"), ("e3", "r1", "e4")]


def test_two_columns_do_for_one_relation_and_users_stay_apart_from_items(train_kge, tmp_path):
    pairs = [(str(u), "bought", str(i)) for u in range(30) for i in range(12) if (u + i) % 3 == 0]
    data = write(tmp_path / "bought.csv", [("user_id", "relation", "item_id"), *pairs], ",")
    write(tmp_path / "entities.csv", [("item_id", "title"), ("2", "Two")], ",")
    model = load_model(train_kge(data)["model_path"])
    scores = {each["id"]: each["score"] for each in model.query(subject=4, top=99)}
    assert scored(model, write(tmp_path / "a.csv", [("4", "4"), ("4", "Two")], ",")).rows() == [
        (4, "bought", item, pytest.approx(scores[str(item)], abs=1e-5)) for item in (4, 2)
    ]
    with pytest.raises(InputError, match="has no item '29'"):
        scored(model, write(tmp_path / "a.csv", [("4", "29")], ","))


@pytest.mark.parametrize(
    ("header", "read"),
    [
        (
            [("drug", "effect", "illness", "year")],
            {"subject_column": "drug", "relation_column": "effect", "object_column": "illness"},
        ),
        ([], {"time_column": "4"}),
    ],
)
def test_a_file_in_the_form_of_the_training_data_needs_no_flags(train_kge, tmp_path, header, read):
    data = write(tmp_path / "a.tsv", [*header, *((*x, str(i)) for i, x in enumerate(ROWS))])
    model = load_model(train_kge(data, read=TripleOptions(**read))["model_path"])
    assert scored(model, data)[COLUMNS].rows() == ROWS


def test_bad_requests_name_the_cause(model, tmp_path, cli):
    good = write(tmp_path / "good.csv", ASKED, ",")
    refused = {
        "3 relations": [write(tmp_path / "a.tsv", [("e1", "e2")])],
        "call those source, relation and target": [write(tmp_path / "b.tsv", [("e1",)])],
        "c.tsv has no rows": [write(tmp_path / "c.tsv", [COLUMNS])],
        "d.tsv, line 2: column 3 is empty": [
            write(tmp_path / "d.tsv", [ROWS[0], ("e1", "r0", "")])
        ],
        "there is no file": [tmp_path / "none.csv"],
        "Mend --source-column": [good, "--source-column", "drug"],
        "does not go with": [good, "--probabilities"],
        "Leave out the others": [good, "--label-column", "x"],
    }
    for message, words in refused.items():
        status, text = cli("predict", model.path, "--out", tmp_path / "out.csv", "--pairs", *words)
        assert (status, message in text) == (2, True), text
    with pytest.raises(InputError, match="is one of the input files"):
        model.predict(good, pairs=good)
    assert not (tmp_path / "out.csv").exists()
