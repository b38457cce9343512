import gzip
import io
import tarfile

import numpy as np
import polars as pl
import pyoxigraph as ox
import pytest
from hypothesis import given
from hypothesis import strategies as st
from triples import named, ring, write

from graphmill import InputError, TripleOptions
from graphmill.ingest.ids.name_index import hash_names
from graphmill.ingest.ids.numbering import Numbering
from graphmill.ingest.triples import split as triple_split
from graphmill.ingest.triples.files import TripleFile
from graphmill.ingest.triples.source import locate_triples
from graphmill.ingest.triples.stage import index_triples
from graphmill.runtime.kernels.jit import mix
from graphmill.runtime.memory import GIB, Budget

BUDGET = Budget(GIB, 0)
ROWS = ring()
IRIS = [tuple(f"urn:{name}" for name in row) for row in ROWS]


@pytest.fixture
def index(store):
    return lambda data, **options: index_triples(
        store, locate_triples(data, TripleOptions(**options)), BUDGET
    )


def splits(artifact):
    return [named(artifact, split) for split in ("train", "valid", "test")]


def text(rows, delimiter="\t", end="\n", form="{}"):
    return "".join(delimiter.join(map(form.format, row)) + end for row in rows).encode()


def parquet(rows, names=("subject", "relation", "object")):
    pl.DataFrame(rows, names, orient="row").write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


FORMS = {
    "a.tsv": text([("head", "relation", "tail"), *IRIS]),
    "b.txt": text(IRIS, end="\r\n"),
    "c.csv": text(IRIS, ","),
    "d.csv": b"\xef\xbb\xbf"
    + text([("Subject", "Predicate", "Object"), *IRIS], ";", "\r\n")
    + b";;\r\n",
    "e.csv": text(
        [("object", "weight", "relation", "subject"), *((o, "1", r, s) for s, r, o in IRIS)], ","
    ),
    "f.tsv": text(IRIS, form='"{}"'),
    "g.tsv": b"\n" + text(IRIS + IRIS[:9], form=" {} ", end="\n\n")[:-2],
    "m.tsv": text(IRIS, end="\t\n"),
    "h.parquet": parquet(IRIS),
    "i.parquet": parquet(IRIS, ("a", "b", "c")),
    "j.nt": text(IRIS, " ", " .\n", "<{}>") + b'<urn:e1> <urn:name> "one"@en .\n',
    "k.ttl": b"\xef\xbb\xbf@prefix u: <urn:> .\n" + text(ROWS, " ", " .\n", "u:{}"),
    "l.csv": text([("", "s", "p", "o"), *((str(i), *row) for i, row in enumerate(IRIS))], ","),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", FORMS)
def test_every_form_equals_the_clean_file(index, tmp_path, name, packed):
    path = tmp_path / (name + ".gz" * packed)
    path.write_bytes(gzip.compress(FORMS[name]) if packed else FORMS[name])
    assert splits(index(path)) == splits(index(write(tmp_path / "clean.tsv", IRIS)))


def test_an_array_equals_its_numbers_as_text(index, tmp_path):
    numbers = np.array([[int(name[1:]) for name in row] for row in ROWS])
    np.save(tmp_path / "a.npy", np.asfortranarray(numbers, ">u2"))
    indexed = index(tmp_path / "a.npy")
    assert splits(indexed) == splits(index(write(tmp_path / "a.tsv", numbers.astype(str))))
    assert indexed.facts["integer_names"]["entities"]


def test_names_are_text(index, tmp_path):
    names = [
        "nan",
        "NA",
        "null",
        "007",
        "7",
        "7.5",
        "New York",
        '"Heroes',
        'a "b" c',
        "#1",
        "a,b",
        "é",
        "=1+1",
    ]
    rows = [(a, "NA", b) for a in names for b in names]
    indexed = index(write(tmp_path / "a.tsv", rows), holdout=0)
    assert sorted(named(indexed, "train")) == sorted(rows)
    assert pl.read_parquet(indexed / "entities.parquet")["id"].to_list() == names


@pytest.mark.parametrize("header", [[], [("user_id", "item_id")], [("userId", "movieId")]])
def test_two_columns_are_one_relation(index, tmp_path, header):
    pairs = [(s, o) for s, _, o in ROWS]
    indexed = index(write(tmp_path / "a.csv", header + pairs, ","), holdout=0, separate_ids=False)
    assert sorted(named(indexed, "train")) == sorted((s, "related_to", o) for s, o in pairs)


def test_an_unusual_header_is_pointed_out_and_flags_settle_it(index, tmp_path):
    path = write(tmp_path / "a.csv", [("wer", "wie", "was"), *ROWS], ",")
    assert "--header" in index(path).facts["notes"][0]
    clean = splits(index(write(tmp_path / "b.tsv", ROWS)))
    assert splits(index(path, header=True)) == clean
    assert (
        splits(index(path, subject_column="wer", relation_column="wie", object_column="was"))
        == clean
    )


@pytest.mark.parametrize("name", ["a.tsv", "h.parquet", "j.nt"])
def test_a_limit_takes_the_first_triples(index, tmp_path, name):
    (tmp_path / name).write_bytes(FORMS[name])
    assert sorted(named(index(tmp_path / name, limit=50, holdout=0), "train")) == sorted(IRIS[:50])


def test_literals_are_counted_and_anonymous_nodes_repeat(index, tmp_path):
    (path := tmp_path / "a.ttl").write_text('<urn:a> <urn:r> [ <urn:r> <urn:b> ], _:x, "text", 3 .')
    indexed = index(path, holdout=0)
    assert indexed.facts["literals"] == 2
    assert {row[2] for row in named(indexed, "train")} == {"urn:b", "_:x", "_:a.ttl[1]"}


@pytest.mark.parametrize("seed", range(4))
def test_a_lone_file_is_split_so_that_training_covers_everything(
    index, tmp_path, seed, monkeypatch
):
    monkeypatch.setattr(triple_split, "PILE", 100)
    numbers = np.random.default_rng(seed).zipf(1.3, (30 * 4**seed, 3)) % 500
    rows = set(map(tuple, numbers.astype(str).tolist()))
    train, valid, test = splits(index(write(tmp_path / "a.tsv", numbers.astype(str))))
    assert sorted(train + valid + test) == sorted(rows)
    assert min(len(valid), len(test)) > 0
    assert {row[i] for row in train for i in (0, 2)} == {row[i] for row in rows for i in (0, 2)}
    assert {row[1] for row in train} == {row[1] for row in rows}


def test_a_triple_stays_in_its_split_as_the_file_grows(index, tmp_path):
    before = splits(index(write(tmp_path / "a.tsv", ROWS)))
    after = splits(index(write(tmp_path / "b.tsv", ring(relations=5)[::-1])))
    assert all(set(old) <= set(new) for old, new in zip(before, after, strict=True))
    assert len(before[1]) == pytest.approx(0.05 * len(ROWS), rel=0.4)


def test_given_splits_are_kept_with_their_leaks_and_new_entities_noted(index, tmp_path):
    write(tmp_path / "d" / "train.tsv", ROWS)
    write(tmp_path / "d" / "test.csv", given := [ROWS[0], ("e1", "r0", "new")], ",")
    indexed = index(tmp_path / "d")
    assert sorted(named(indexed, "test")) == given
    assert indexed.facts["valid"] > 0
    assert [note[:10] for note in indexed.facts["notes"]] == ["1 test tri", "1 entities"]


def test_held_out_triples_that_training_has_too_are_not_scored(index, tmp_path):
    write(tmp_path / "train.tsv", ROWS[50:]), write(tmp_path / "valid.tsv", ROWS[:25])
    write(tmp_path / "test.tsv", ROWS[25:90])
    indexed = index(tmp_path)
    assert [set(named(indexed, x)) for x in ("train", "test")] == [{*ROWS[50:]}, {*ROWS[25:50]}]
    assert indexed.facts["rows"][2]["left_out"] == {"repeated": 40}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.tsv", b"", "is empty"),
        ("a.tsv", b"\n \n", "is empty"),
        ("a.csv", b"subject,relation,object", "no triples"),
        ("a.tsv", text(ROWS[:5]) + b"e1\tr1\n" + text(ROWS), "line 6: 2 cells"),
        ("a.tsv", text(ROWS[:5]) + b"e1\t\te2\n", "line 6: column 2 is empty"),
        ("a.tsv", text(ROWS, " "), "(?s)1 column.*tabs or commas"),
        ("a.tsv", "é\tb\tc\n".encode("latin-1"), "UTF-8"),
        (
            "a.tsv",
            text([("hub", "r", f"leaf{i}") for i in range(99)]),
            "cannot be split.*each entity",
        ),
        ("a.tsv", b"a\tb\tc", "cannot be split"),
        ("a.nt", b'<urn:a> <urn:b> "c" .\n', "only 1 whose object is a literal"),
        ("a.nt", b"<urn:a> <urn:b> <urn:c> .\n<urn:a> <urn:b> .\n", "line 2"),
        ("a.nt.gz", gzip.compress(FORMS["j.nt"])[:-40], "N-Triples"),
        ("a.parquet.gz", b"not gzip", "cannot be read"),
        ("a.parquet", parquet([("a", None, "c")]), "row 1: column relation is empty"),
        ("a.npy", b"text", "not a whole .npy"),
        ("a.json", b"{}", "is empty"),
        ("a.graphml", b"<graph/>", "cannot be read as triples"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_names_the_file_and_the_cause(index, store, tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message) as refusal:
        index(tmp_path / name)
    assert name in str(refusal.value)
    assert not list(store.root.glob("artifacts/*"))


def test_the_w3c_suite_passes(public_data, tmp_path):
    with tarfile.open(public_data / "w3c-ntriples.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    (manifest,) = tmp_path.rglob("manifest.ttl")
    quads = list(ox.parse(path=manifest, base_iri="file:///"))
    kinds = {
        each.subject: each.object.value for each in quads if each.predicate.value.endswith("#type")
    }
    outcomes = []
    for each in (each for each in quads if each.predicate.value.endswith("#action")):
        path = manifest.with_name(each.object.value.rpartition("/")[2])
        try:
            list(TripleFile(path, TripleOptions()).batches(tmp_path))
            outcomes.append(True)
        except InputError:
            outcomes.append(False)
        assert outcomes[-1] == ("Positive" in kinds[each.subject]), path.name
    assert (outcomes.count(True), outcomes.count(False)) == (41, 29)


@given(
    st.lists(
        st.lists(
            st.tuples(st.text("abé", max_size=3), st.text("abé", max_size=3)),
            min_size=1,
            max_size=30,
        ),
        min_size=1,
    )
)
def test_names_are_numbered_as_they_first_appear_in_any_batches(tmp_path_factory, batches):
    path, seen = tmp_path_factory.mktemp("names") / "a.parquet", {}
    with Numbering(path, "names", BUDGET) as numbering:
        for rows in batches:
            numbers, _ = numbering.add(*map(pl.Series, zip(*rows, strict=True)))
            assert numbers.tolist() == [
                [seen.setdefault(name, len(seen)) for name in row] for row in rows
            ]
    assert pl.read_parquet(path)["id"].to_list() == list(seen)


@given(st.lists(st.text(min_size=1, max_size=30), min_size=1))
def test_a_names_hash_is_its_words_mixed_in_turn(names):
    for name, found in zip(names, hash_names(pl.Series(names)).tolist(), strict=True):
        data = name.encode()
        state = mix(np.uint64(len(data) ^ mix(0)))
        for at in range(0, len(data), 8):
            state = mix(np.uint64(state ^ int.from_bytes(data[at : at + 8])))
        assert found == state


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.sif.gz", gzip.compress(text(ROWS))),
        ("a.sif", text(ROWS, " ")),
        ("a.txt", text(ROWS, "|")),
        ("a.csv", text([("entity", "relation", "entity"), *ROWS], ",")),
        ("a.tsv", text([("head", "tail", "rel"), *((s, o, r) for s, r, o in ROWS)])),
        ("a.jsonl", pl.DataFrame(ROWS, [*"spo"], orient="row").write_ndjson().encode()),
        ("a.ttl", text(ROWS, " ", " .\n", "<{}>")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_less_usual_forms_equal_the_clean_file(index, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert splits(index(tmp_path / name)) == splits(index(write(tmp_path / "clean.tsv", ROWS)))


@pytest.mark.parametrize("order", [(0, 2, 1), (1, 0, 2)])
@pytest.mark.parametrize("numbered", [False, True])
def test_a_relation_that_is_not_in_the_middle_is_refused_until_it_is_named(
    index, tmp_path, order, numbered
):
    rows = [tuple(name[numbered:] for name in row) for row in ROWS]
    path, at = (
        write(tmp_path / "a.tsv", [[row[i] for i in order] for row in rows]),
        order.index(1) + 1,
    )
    with pytest.raises(InputError, match=f"--relation-column {at}, or --relation-column 2"):
        index(path)
    clean = index(write(tmp_path / "clean.tsv", rows))
    assert splits(index(path, relation_column=str(at))) == splits(clean)


@pytest.mark.parametrize("name", ["umls", "kinship", "wn18rr", "codex-s"])
def test_public_graphs_pass_the_check_of_their_columns(index, public_data, name):
    assert index(public_data / name).facts["summary"]["relations"] < 50


def test_users_and_items_are_told_apart_only_where_their_ids_overlap(index, tmp_path):
    pairs = [(str(user), str(user % 7)) for user in range(30)]
    numbered = index(write(tmp_path / "a.csv", [("user_id", "item_id"), *pairs], ","), holdout=0)
    assert (numbered.facts["summary"]["entities"], numbered.facts["kinds"]) == (
        37,
        ["user", "item"],
    )
    assert numbered.facts["integer_names"]["entities"]
    prefixed = [("user", "item"), *((f"u{user}", f"i{item}") for user, item in pairs)]
    assert ("u3", "related_to", "i3") in named(
        index(write(tmp_path / "b.csv", prefixed, ","), holdout=0), "train"
    )
    people = write(tmp_path / "c.csv", [("source", "target"), *pairs], ",")
    assert index(people, holdout=0).facts["summary"]["entities"] == 30
    assert index(people, holdout=0, separate_ids=True).facts["summary"]["entities"] == 37


def test_a_column_or_files_of_any_usual_name_give_the_split(index, tmp_path):
    given = [sorted(ROWS[:600]), sorted(ROWS[600:650]), sorted(ROWS[650:])]
    names = "training", "dev", "testing"
    rows = [(*row, name) for name, part in zip(names, given, strict=True) for row in part]
    one = write(tmp_path / "a.tsv", [("head", "relation", "tail", "split"), *rows])
    for name, part in zip(names, given, strict=True):
        write(tmp_path / "d" / f"{name}_triples.tsv", part)
    for data in (one, tmp_path / "d"):
        assert list(map(sorted, splits(index(data)))) == given
    assert "dev_triples.tsv" in index(tmp_path / "d" / "training_triples.tsv").facts["notes"][-1]


def test_an_accent_is_one_entity_in_the_spelling_that_came_first(index, tmp_path):
    path = write(tmp_path / "a.tsv", [("e\u0308", "r", "b"), ("b", "r", "\u00eb")])
    assert {row[0] for row in named(index(path, holdout=0), "train")} == {"e\u0308", "b"}
    assert index(path, holdout=0).facts["summary"]["entities"] == 2


def test_held_out_files_may_spell_names_otherwise(index, tmp_path):
    rows, held = (
        [(f"{i:04}", "Likes", f"{i + 1:04}") for i in range(30)],
        [("0003", "Likes", "0009")],
    )
    (
        write(tmp_path / "train.txt", rows, "~"),
        write(tmp_path / "valid.txt", [("3", "likes", "9.0")], "~"),
    )
    found = index(tmp_path, separator="~")
    assert named(found, "valid") == held and found.facts["summary"]["entities"] == 31
    assert "leading zeros" in str(found.facts["notes"])
