import json
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from graphs import planted
from triples import all_scores, ring, write

from graphmill import InputError, TripleOptions, load_model
from graphmill.cli.main import main
from graphmill.families.kge import embeddings as links
from graphmill.ingest.ids import numbering
from graphmill.tables import text_file

ROWS = [
    tuple(name.replace("e59", "=1+1").replace("e58", "http://x.org/Ada_Lovelace") for name in row)
    for row in ring()
]


@pytest.fixture
def model(train_kge, store, tmp_path, monkeypatch):
    """A copy of its folder, away from its store, with its names in several row groups."""
    monkeypatch.setattr(numbering, "GROUP_ROWS", 7)
    monkeypatch.setattr(text_file, "LONGEST_LINE", 1024)
    result = train_kge(write(tmp_path / "ring.tsv", ROWS), p=1, q=2)
    shutil.copytree(result["model_path"], tmp_path / "copy")
    shutil.rmtree(store.root)
    return load_model(tmp_path / "copy")


def plain(model, source, relation, heads=False, leave_out=()):
    names, relations = (
        pl.read_parquet(model.path / f"{each}.parquet")["id"].to_list()
        for each in ("entities", "relations")
    )
    (scores,) = all_scores(
        model.path, 1, [names.index(source)], [2 * relations.index(relation) + heads]
    ).tolist()
    ranked = sorted(zip(scores, names, strict=True), reverse=True)
    return [
        {"id": name, "score": pytest.approx(score, abs=1e-4)}
        for score, name in ranked
        if name not in leave_out
    ]


def test_answers_equal_the_plain_scores_in_both_directions(model):
    assert model.query(subject="e3", relation="r1") == plain(model, "e3", "r1")[:10]
    assert model.query(object="=1+1", relation="r2", top=999) == plain(model, "=1+1", "r2", True)
    heads = {s for s, r, o in ROWS if (r, o) == ("r0", "e5")}
    assert model.query(object="e5", relation="r0", top=99, exclude_known=True) == plain(
        model, "e5", "r0", True, heads
    )


def test_a_file_of_queries_equals_each_alone(model, tmp_path, monkeypatch):
    monkeypatch.setattr(links, "ANSWER_BYTES", 1 << 25)  # a few queries for each pass
    queries = [(f"e{i % 50}", f"r{i % 3}") for i in range(23)]
    candidates = write(
        tmp_path / "items.csv", [("item_id",), *((f"e{i}",) for i in (9, *range(4, 12)))]
    )
    options = {"top": 6, "exclude_known": True, "candidates": candidates}
    rows = model.query_file(write(tmp_path / "q.tsv", queries), tmp_path / "out.parquet", **options)
    expected = [
        {"subject": s, "relation": r, "rank": rank, **answer}
        for s, r in queries
        for rank, answer in enumerate(model.query(subject=s, relation=r, **options), 1)
    ]
    assert pl.read_parquet(tmp_path / "out.parquet").to_dicts() == expected
    assert rows == len(expected) < 6 * len(queries)
    assert {row["id"] for row in expected} == {f"e{i}" for i in range(4, 12)}
    assert not {(row["subject"], row["relation"], row["id"]) for row in expected} & set(ROWS)


def test_a_column_of_objects_asks_for_heads_and_a_csv_keeps_text_as_text(model, tmp_path):
    model.query_file(
        write(tmp_path / "q.csv", [("object",), ("=1+1",)]),
        tmp_path / "out.csv",
        relation="r0",
        top=1,
    )
    ((name, _, _, _, score),) = (
        pl.read_csv(tmp_path / "out.csv").select("object", "relation", "rank", "id", "score").rows()
    )
    assert (name, score) == ("'=1+1", plain(model, "=1+1", "r0", True)[0]["score"])


def test_unknown_names_get_a_hint_or_are_skipped(model, tmp_path):
    for typed in ("ada_lovelace", "http://x.org/Ada_Lovlace"):
        with pytest.raises(
            InputError, match=r"no entity.*Did you mean 'http://x.org/Ada_Lovelace'\?"
        ):
            model.query(subject=typed, relation="r0")
    with pytest.raises(InputError, match=r"no relation 'R1'. Did you mean 'r1'"):
        model.query(subject="e1", relation="R1")
    assert model.query(subject="E1", relation="r1") == model.query(subject="e1", relation="r1")
    queries = write(
        tmp_path / "q.csv", [("subject", "relation"), ("e1", "r0"), ("nobody", "r0")], ","
    )
    with pytest.raises(InputError, match=r"(?s)q.csv, line 3.*'nobody'.*1 of 2.*--skip-unknown"):
        model.query_file(queries, tmp_path / "out.csv")
    assert not (tmp_path / "out.csv").exists()
    assert model.query_file(queries, tmp_path / "out.csv", skip_unknown=True) == 10


def test_the_commands(model, tmp_path, capsys):
    def run(*words):
        status = main([words[0], str(model.path), *map(str, words[1:])])
        return status, "".join(capsys.readouterr())

    status, text = run("query", "--subject", "e3", "--relation", "r1", "--top", 2, "--json")
    assert (status, json.loads(text)) == (0, {"results": plain(model, "e3", "r1")[:2]})
    assert (
        run("export", "--out", tmp_path / "e.parquet", "--relations", tmp_path / "r.parquet")[0]
        == 0
    )
    entities, relations = (pl.read_parquet(tmp_path / name) for name in ("e.parquet", "r.parquet"))
    assert entities["id"].to_list() == list(
        dict.fromkeys(name for row in ROWS for name in row[::2])
    )
    assert (entities["embedding"].to_numpy() == np.load(model.path / "entities.npy")).all()
    assert (
        relations["inverse_embedding"].to_numpy() == np.load(model.path / "relations.npy")[1::2]
    ).all()
    refused = {
        "Use query": ("predict", "--out", tmp_path / "p.csv"),
        "--relation": ("query", "--subject", "e3"),
        "--subject": ("query", "--relation", "r0"),
        "go together": ("query", "--queries", tmp_path / "ring.tsv"),
        "input files": ("export", "--out", model.path / "entities.parquet"),
    }
    for message, words in refused.items():
        status, text = run(*words)
        assert (status, message in text) == (2, True), text


def test_only_the_splits_that_are_named_count_as_known(model):
    names = pl.read_parquet(model.path / "entities.parquet")["id"]
    relations = pl.read_parquet(model.path / "relations.parquet")["id"]
    subject, relation, answer = np.load(model.path / "test.npy")[0].tolist()
    trained = {
        names[o]
        for s, r, o in np.load(model.path / "train.npy").tolist()
        if (s, r) == (subject, relation)
    }
    asked = {"subject": names[subject], "relation": relations[relation], "top": 99}
    assert model.query(**asked, known="train") == plain(
        model, names[subject], relations[relation], False, trained
    )
    assert names[answer] in [each["id"] for each in model.query(**asked, known=["train", "val"])]
    assert model.query(**asked, known="train,valid,test") == model.query(
        **asked, exclude_known=True
    )
    with pytest.raises(InputError, match="--known 'trian' is not a split"):
        model.query(**asked, known="trian")


def test_users_and_items_with_the_same_ids_stay_apart_in_every_result(train_kge, train, tmp_path):
    pairs = [
        (str(user), str(item)) for user in range(30) for item in range(12) if (user + item) % 3 == 0
    ]
    result = train_kge(
        write(tmp_path / "bought.csv", [("user_id", "item_id"), *pairs], ","),
        epochs=30,
        read=TripleOptions(holdout=0),
    )
    model, out = load_model(result["model_path"]), tmp_path / "out.parquet"
    items = [int(each["id"]) for each in model.query(subject=4, top=99)]
    assert (sorted(items), sorted(items[:4])) == (list(range(12)), [2, 5, 8, 11])
    assert len(model.query(object=4, top=99)) == 30
    with pytest.raises(InputError, match="has no item '29'"):
        model.query(object=29)
    candidates = write(tmp_path / "items.txt", [("2",), ("3",)])
    model.query_file(
        write(tmp_path / "users.csv", [("user_id",), ("4",)]), out, candidates=candidates
    )
    assert pl.read_parquet(out).select("subject", "id").rows() == [(4, 2), (4, 3)]
    model.export(out)
    assert sorted(pl.read_parquet(out).select("kind", "id").rows()) == [
        *(("item", i) for i in range(12)),
        *(("user", i) for i in range(30)),
    ]
    nodes = planted(40).write_tables(tmp_path / "people", ids=[*map(str, range(39)), "item:3"])
    joined = next(
        each for each in train(nodes, features_from="bought")["stages"] if each["name"] == "join"
    )
    assert json.loads(Path(joined["path"], "manifest.json").read_text())["facts"]["matched"] == 31


def test_a_name_is_found_however_its_accents_are_composed(train_kge, tmp_path):
    rows = [tuple(name.replace("e7", "e\u0308") for name in row) for row in ring()]
    model = load_model(train_kge(write(tmp_path / "a.tsv", rows))["model_path"])
    assert model.query(subject="\u00eb", relation="r0") == model.query(
        subject="e\u0308", relation="r0"
    )
