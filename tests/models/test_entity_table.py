"""Entities' names and kinds, from the user's table to the answers."""

import json
import shutil

import polars as pl
import pytest
from triples import ring, write

from graphmill import InputError, TripleOptions, load_model
from graphmill.ingest.ids import numbering
from graphmill.ingest.triples import entity_table
from graphmill.tables import text_file

KINDS = ("Gene", "Compound", "Disease")
NAMES = {f"e{i}": f"Thing {i}" for i in range(59)}
NAMES |= {"e1": "=SUM(A1)", "e2": "Twin", "e3": "Twin", "e4": "e5", "e6": "Zoë, Jr."}
TABLE = [(entity, name, KINDS[int(entity[1:]) % 3]) for entity, name in reversed(NAMES.items())]
DETAILS = {entity: {"name": name, "kind": kind} for entity, name, kind in TABLE}
DETAILS["e59"] = {"name": None, "kind": None}
HEADER = ("id", "name", "kind")
ASKED = {"subject": "e9", "relation": "r1"}


@pytest.fixture
def data(tmp_path):
    return write(tmp_path / "ring" / "train.tsv", ring()).parent


@pytest.fixture
def model(train_kge, data, store, tmp_path, monkeypatch):
    """A copy of its folder, without its store or its data, whose names took several passes to order."""
    for module in (numbering, entity_table):
        monkeypatch.setattr(module, "GROUP_ROWS", 7)
    monkeypatch.setattr(entity_table, "SORTED_BYTES", 700)
    monkeypatch.setattr(text_file, "LONGEST_LINE", 256)
    write(data / "entities.tsv", [HEADER, *TABLE])
    shutil.copytree(train_kge(data)["model_path"], tmp_path / "copy")
    shutil.rmtree(store.root)
    shutil.rmtree(data)
    return load_model(tmp_path / "copy")


def details(result, tmp_path):
    load_model(result["model_path"]).export(tmp_path / "exported.parquet")
    rows = pl.read_parquet(tmp_path / "exported.parquet").drop("embedding").to_dicts()
    return {row.pop("id"): row for row in rows}


def built(result):
    return " ".join(each["name"] for each in result["stages"] if not each["cached"])


def test_answers_are_those_without_a_table_and_carry_names_and_kinds(model, train_kge, tmp_path):
    plain = load_model(train_kge(write(tmp_path / "plain.tsv", ring()))["model_path"])
    answers = plain.query(**ASKED, top=99)
    assert answers[0].keys() == {"id", "score"}
    assert model.query(**ASKED, top=99) == [each | DETAILS[each["id"]] for each in answers]
    with pytest.raises(InputError, match=r"plain@1 has no kinds.*--entities"):
        plain.query(**ASKED, kind="Gene")


@pytest.mark.parametrize(
    "asked", [ASKED, {"object": "e9", "relation": "r0", "exclude_known": True}]
)
def test_a_kind_gives_a_full_top_of_only_that_kind(model, asked):
    wanted = [each for each in model.query(**asked, top=99) if each["kind"] == "Compound"]
    for top in (12, 99):
        found = model.query(**asked, top=top, kind="Compound")
        assert found == [each | {"score": pytest.approx(each["score"])} for each in wanted[:top]]
    assert len(wanted) > 12


def test_an_unknown_kind_lists_the_kinds(model):
    with pytest.raises(InputError, match=r"'Compound', 'Disease', 'Gene'. Did you mean 'Gene'"):
        model.query(**ASKED, kind="genes")


def test_a_kind_narrows_the_candidates(model, tmp_path, caplog):
    candidates = write(tmp_path / "some.txt", [("e0",), ("Thing 12",), ("e7",)])
    found = model.query(**ASKED, candidates=candidates, kind="Gene")
    assert {each["id"] for each in found} == {"e0", "e12"}
    assert "not of the kind 'Gene': 1." in caplog.text
    with pytest.raises(InputError, match=r"No entity in .*some.txt is of the kind 'Disease'"):
        model.query(**ASKED, candidates=candidates, kind="Disease")


def test_a_name_stands_for_its_entity_unless_it_is_an_id_or_is_shared(model):
    def ask(subject):
        return model.query(subject=subject, relation="r0")

    assert ask("Thing 9") == ask("e9") and ask("Zoe\u0308, Jr.") == ask("e6")
    assert ask("e5") == ask("Thing 5") != ask("e4")
    with pytest.raises(InputError, match=r"2 entities called 'Twin': 'e\d', 'e\d'. Give the id"):
        ask("Twin")
    with pytest.raises(InputError, match="Did you mean 'Zoë, Jr"):
        ask("zoë jr")


def test_a_file_of_queries_takes_names_and_a_kind_and_keeps_names_as_text(model, tmp_path, caplog):
    queries, out = write(tmp_path / "q.tsv", [("Thing 9",), ("Twin",), ("e0",)]), tmp_path / "a.csv"
    options = {"relation": "r1", "kind": "Compound", "top": 20}
    with pytest.raises(InputError, match=r"(?s)line 2.*'Twin'.*an ambiguous name: 1 of 3"):
        model.query_file(queries, out, **options)
    assert model.query_file(queries, out, skip_unknown=True, **options) == 40
    assert "Left out: 1 (ambiguous name)" in caplog.text
    found = pl.read_csv(out)
    assert found.columns == ["subject", "relation", "rank", "id", "name", "kind", "score"]
    assert found["id"][:20].to_list() == [x["id"] for x in model.query(subject="e9", **options)]
    assert found.filter(id="e1").select("subject", "name").rows() == [
        ("e9", "'=SUM(A1)"),
        ("e0", "'=SUM(A1)"),
    ]


def test_the_command_prints_names_and_kinds(model, cli):
    words = "query", model.path, "--subject", "Thing 9", "--relation", "r1", "--kind", "Disease"
    answers = model.query(**ASKED, kind="Disease")
    assert json.loads(cli(*words, "--json")[1]) == {"results": answers}
    assert [line.split()[1:] for line in cli(*words)[1].splitlines()] == [
        [each["id"], *each["name"].split(), "Disease"] for each in answers
    ]


@pytest.mark.parametrize(
    ("file", "header"),
    [
        ("entities.csv", ("ID", "Label", "Type")),
        ("entities.parquet", ("node_id", "node_name", "node_type")),
        ("entities.jsonl", ("entity", "title", "category")),
        ("entities.csv", ("drugId", "name", ":LABEL")),
    ],
)
def test_a_table_is_found_in_any_format_under_usual_names(train_kge, data, tmp_path, file, header):
    frame = pl.DataFrame(TABLE, header, orient="row").select(*header[::-1], more=1)
    form = file.partition(".")[2].replace("jsonl", "ndjson")
    getattr(frame, f"write_{form}")(data / file)
    assert details(train_kge(data), tmp_path) == DETAILS
    assert details(train_kge(data / "train.tsv"), tmp_path) == DETAILS


@pytest.mark.parametrize("column", ["name", "kind"])
def test_results_have_only_the_columns_of_the_table(train_kge, data, tmp_path, column):
    frames = {
        "train": pl.DataFrame(ring(), ("head", "relation", "tail"), orient="row"),
        "entities": pl.DataFrame(TABLE, HEADER, orient="row").select("id", column),
    }
    expected = {entity: {column: each[column]} for entity, each in DETAILS.items()}
    assert details(train_kge(frames), tmp_path) == expected


def test_rows_that_fit_no_entity_are_counted(train_kge, data, tmp_path):
    odd = [("x", "X", "Gene"), ("y", "Y", "Planet"), ("e7", "Again", "Gene"), ("", "Z", "Gene")]
    table = write(tmp_path / "nodes.tsv", [HEADER, *TABLE, *odd])
    result = train_kge(data, read=TripleOptions(entities=table))
    counts = {"described": 59, "without_row": 1, "in_no_triple": 2, "repeated": 1}
    assert result["entity_table"] == counts
    assert result["rows"][-1]["left_out"] == {"no id": 1, "in no triple": 2, "repeated id": 1}
    assert "without a row in nodes.tsv: 1 of 60, such as 'e59'" in str(result["notes"])
    assert details(result, tmp_path) == DETAILS
    model = load_model(result["model_path"])
    with pytest.raises(InputError, match="no kind 'Planet'"):
        model.query(**ASKED, kind="Planet")
    with pytest.raises(InputError, match="was trained on"):
        model.export(shutil.copy(table, tmp_path / "nodes.csv"))


def test_kinds_that_are_spelled_almost_alike_are_pointed_out(train_kge, data):
    kinds = ("Side effect", "Gene", "side_effect", "")
    write(data / "entities.tsv", [("id", "type"), *((f"e{i}", x) for i, x in enumerate(kinds))])
    notes = train_kge(data)["notes"]
    assert notes[-1].endswith("stay apart: 'Side effect', 'side_effect'.")
    assert "Entities whose kind is empty in entities.tsv: 1." in notes


@pytest.mark.parametrize("warm_start", [False, True])
def test_editing_a_name_retrains_nothing_and_is_promoted(train_kge, data, store, warm_start):
    train_kge(data)
    write(data / "train.tsv", ring()[:-1])
    train_kge(data, warm_start=warm_start, margin=1.0)
    for name in ("Old", "New"):
        write(data / "entities.tsv", [HEADER, ("e9", name, "Gene")])
        result = train_kge(data, warm_start=warm_start)
        assert (built(result), result["outcome"]) == ("entities register promote", "promoted")
    assert load_model("ring", store.root).query(**ASKED, kind="Gene")[0]["name"] == "New"
    assert built(train_kge(data, warm_start=warm_start)) == ""


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([("e0",), ("e1",)], "needs a header with id"),
        ([("0", "e0"), ("1", "e1")], "needs a header with id"),
        ([("id", "name"), ("0", "e0")], "ids such as '0', and the triples have ids such as 'e0'"),
        ([("id", "name"), ("e0", "")], "names and kinds are empty"),
        ([HEADER], "no row with an id"),
    ],
)
def test_a_table_of_no_use_is_refused_if_named_and_noted_if_found(train_kge, data, rows, message):
    train_kge(data)
    table = write(data / "entities.tsv", rows)
    result = train_kge(data)
    assert result["model"] == "ring@1" and message in result["notes"][-1]
    with pytest.raises(InputError, match=f"entities.tsv.*{message}"):
        train_kge(data, read=TripleOptions(entities=table))


def test_a_dictionary_of_numbers_and_an_export_are_not_taken_for_the_table(train_kge, data):
    first = train_kge(data)
    write(data / "entities.dict", [(str(i), f"e{i}") for i in range(60)])
    again = train_kge(data)
    assert (built(again), again["notes"]) == ("", first["notes"])
    table = write(data / "names.tsv", [HEADER, *TABLE])
    named = train_kge(data, read=TripleOptions(entities=table))
    load_model(named["model_path"]).export(data / "entities.parquet")
    assert train_kge(data)["model"] == "ring@1"


def test_a_missing_table_is_refused_and_predictions_do_not_replace_one(train_kge, data, store):
    with pytest.raises(InputError, match="--entities: there is no file"):
        train_kge(data, read=TripleOptions(entities=data / "none.csv"))
    table = write(data / "entities.csv", [HEADER, ("e1", "One", "Gene")], ",")
    with pytest.raises(InputError, match="is one of the input files"):
        train_kge(data, predictions=table)
    assert not list(store.root.glob("artifacts/*"))


@pytest.mark.parametrize(
    "rows",
    [
        [("item_id", "title"), ("2", "Two"), ("5", "Five")],
        [("id", "title"), ("item:2", "Two"), ("item:5", "Five"), ("7", "Either"), ("20", "Two")],
        [
            ("id", "title", "kind"),
            ("2", "Two", "Item"),
            ("5", "Five", "Item"),
            ("2", "Two", "User"),
        ],
    ],
)
def test_users_and_items_with_the_same_ids_get_their_own_names(train_kge, tmp_path, rows):
    pairs = [(str(u), str(i)) for u in range(30) for i in range(12) if (u + i) % 3 == 0]
    write(tmp_path / "entities.csv", rows, ",")
    result = train_kge(write(tmp_path / "bought.csv", [("user_id", "item_id"), *pairs], ","))
    model = load_model(result["model_path"])
    items = {each["id"]: each["name"] for each in model.query(subject=4, top=99) if each["name"]}
    assert items == {"2": "Two", "5": "Five"}
    assert model.query(object="Two") == model.query(object=2)
    model.export(tmp_path / "out.parquet")
    exported = pl.read_parquet(tmp_path / "out.parquet")
    assert exported.filter(name="Five").select("id", "kind").rows() == [(5, "item")]


def test_ingest_takes_the_table_and_the_times(cli, store, tmp_path):
    rows = [(*row, str(2000 + i % 20)) for i, row in enumerate(ring())]
    data = write(tmp_path / "a.tsv", [("head", "relation", "tail", "year"), *rows])
    flags = "--entities", write(tmp_path / "b.tsv", [HEADER, *TABLE]), "--time-column", "year"
    status, text = cli("ingest", data, *flags, "--store", store.root)
    assert status == 0 and "36 test triples from 2019" in text and "b.tsv: 59 of 59 rows" in text
