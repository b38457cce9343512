"""Free text, the edges' further columns, and time, in node tables and in databases."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from databases import save
from hypothesis import given
from hypothesis import strategies as st

from graphmill import (
    DatabaseOptions,
    InputError,
    QuantizeConfig,
    ReadOptions,
    RelationalConfig,
    load_model,
)
from graphmill.graph import message_means
from graphmill.graph.features import DiskFeatures
from graphmill.graph.snapshot import ALWAYS
from graphmill.ingest.splits.times import NodeTimes
from graphmill.ingest.text.ngrams import hashed_ngrams, is_prose
from graphmill.store.artifacts import open_artifact

MINI = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = [
    ["dog", "cat", "horse", "rabbit", "sheep", "goat", "puppy", "kitten", "pony", "lamb"],
    ["car", "truck", "bus", "van", "train", "tram", "lorry", "taxi", "scooter", "tractor"],
]


def stories(count=300, known=10):
    """Only training has the first `known` words of each topic, unless that is all ten."""
    random, rows = np.random.default_rng(0), np.arange(count)
    split = np.array(["train", "train", "valid", "test"])[rows // 2 % 4]
    words = [
        random.choice(TOPICS[i % 2][known % 10 :] if split[i] == "test" else TOPICS[i % 2][:known])
        for i in rows
    ]
    texts = [f"Report {i} is about one {word}" for i, word in enumerate(words)]
    nodes = pl.DataFrame({"id": rows, "story": texts, "label": rows % 2, "split": split})
    return {"nodes": nodes, "edges": {"source": rows, "target": random.permutation(count)}}


def accuracy(result):
    return result["metrics"]["test"]["accuracy"]


def test_text_is_read_by_default_and_again_from_new_data(train, store, tmp_path):
    folder = save(tmp_path / "data", stories())
    result = train(folder, epochs=60)
    assert (
        accuracy(result)
        > 0.8
        > 0.7
        > accuracy(train(folder, read=ReadOptions(text_encoder="none"), name="bare"))
    )
    assert {"file": "nodes.csv", "column": "story", "read as": "free text"} in result["columns"]
    assert accuracy(train(folder, epochs=60, quantize=QuantizeConfig(ratio=8), name="small")) > 0.75
    model, tables = load_model("data", store.root), stories()
    tables["nodes"] = tables["nodes"].reverse().drop("label")
    (
        model.predict(tmp_path / "old.csv"),
        model.predict(tmp_path / "new.csv", data=save(tmp_path / "new", tables)),
    )
    old, new = (pl.read_csv(tmp_path / f"{name}.csv").sort("id") for name in ("old", "new"))
    np.testing.assert_allclose(old["confidence"], new["confidence"], atol=0.01)


def test_hashed_ngrams_know_words_in_any_script_and_ignore_their_neighbors():
    texts = [
        "The red fox",
        "the  RED fox!",
        "fox red the",
        "",
        "東京の天気",
        "東京の電車",
        "a blue whale",
    ]
    rows = hashed_ngrams(pl.Series(texts), 1024)
    alike = rows @ rows.T
    assert alike[0, 1] == pytest.approx(1) and 0.8 < alike[0, 2] < 0.99 and not rows[3].any()
    assert alike[4, 5] > 0.5 > 0.1 > abs(alike[0, 6])
    assert np.array_equal(hashed_ngrams(pl.Series(texts[2:3]), 1024)[0], rows[2])
    assert is_prose(pl.Series(texts)) and not is_prose(
        pl.Series(["https://a.org/b-c-d", "Ada Lane", "1 2 3 4"])
    )


@pytest.fixture(scope="module")
def encoder():
    hub = pytest.importorskip("huggingface_hub")
    from graphmill.ingest.text.sentences import FILES

    try:
        return hub.snapshot_download(MINI, allow_patterns=FILES)
    except Exception as error:
        pytest.skip(f"needs {MINI} from the Hugging Face hub: {error}")


def encoded(result):
    return sum(
        open_artifact(Path(x["path"])).facts["encoded"]
        for x in result["stages"]
        if x["name"] == "embed" and not x["cached"]
    )


def test_a_sentence_encoder_knows_unseen_words_and_encodes_each_text_once(
    train, run_flow, encoder, tmp_path
):
    folder, read = save(tmp_path / "data", stories(known=6)), ReadOptions(text_encoder=MINI)
    first = train(folder, read=read, epochs=60)
    assert encoded(first) == 300 and accuracy(first) > 0.85 > 0.75 > accuracy(
        train(folder, epochs=60, name="hashed")
    )
    tables = stories(320, known=6)
    tables["nodes"] = tables["nodes"].reverse()
    assert encoded(train(save(folder, tables), read=read)) == 20
    question = DatabaseOptions(
        entity="nodes", label_column="label", text_encoder=MINI, vector_type="int8"
    )
    result = run_flow(
        "train_relational", RelationalConfig, folder, read=question, name="tables", links=1
    )
    assert encoded(result) == 0 and accuracy(result) > 0.85


def test_a_download_is_announced_and_a_folder_runs_no_code(
    command, encoder, tmp_path, monkeypatch, train
):
    from graphmill.ingest.text import sentences
    from graphmill.runtime.progress import collecting_notes

    def download(name, local_files_only=False, **_):
        if local_files_only:
            raise FileNotFoundError
        assert "Downloading the text encoder a/b" in notes[-1]
        return encoder

    monkeypatch.setattr("huggingface_hub.snapshot_download", download)
    with collecting_notes() as notes:
        assert str(sentences._folder("a/b")) == encoder

    own, folder = shutil.copytree(encoder, tmp_path / "own"), save(tmp_path / "data", stories(40))
    assert encoded(train(folder, read=ReadOptions(text_encoder=str(own)))) == 40
    (own / "extra.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Step: ...")
    (own / "modules.json").write_text(
        json.dumps([{"idx": 0, "name": "0", "path": "", "type": "extra.Step"}])
    )
    with pytest.raises(InputError, match=r"would run the code 'extra\.Step'"):
        train(folder, read=ReadOptions(text_encoder=str(own)))
    assert not os.path.exists(tmp_path / "ran")


def test_the_weights_and_columns_of_edges_are_used(train, store, tmp_path):
    random = np.random.default_rng(0)
    colour, sources = random.integers(2, size=900), random.integers(900, size=(900, 4))
    kinds = random.choice(["friend", "rival"], 900)
    edges = {"source": sources.ravel(), "target": np.repeat(np.arange(900), 4)}
    edges |= {"weight": np.tile([9, 1, 1, 1], 900), "kind": np.repeat(kinds, 4)}
    nodes = {
        "id": np.arange(900),
        "colour": colour,
        "label": colour[sources[:, 0]] + 2 * (kinds == "rival"),
    }
    folder = save(tmp_path / "data", {"nodes": nodes, "edges": edges})
    assert accuracy(train(folder, read=ReadOptions(directed=True), epochs=100)) > 0.95
    assert (
        accuracy(
            train(
                folder,
                read=ReadOptions(directed=True, edge_columns="none"),
                epochs=100,
                name="bare",
            )
        )
        < 0.5
    )
    del edges["kind"]
    with pytest.raises(InputError, match="no column 'kind'"):
        load_model("data", store.root).predict(
            tmp_path / "out.csv", data=save(folder, {"edges": edges})
        )


@pytest.mark.parametrize("memory", [1 << 20, 100])
def test_means_over_messages_equal_the_plain_ones(tmp_path, monkeypatch, memory):
    monkeypatch.setattr(message_means, "SOURCE_BYTES", 64)
    random = np.random.default_rng(0)
    ends, values = (
        random.integers(18, size=(70, 2), dtype=np.int32),
        random.standard_normal((70, 3), np.float32),
    )
    np.save(tmp_path / "messages.npy", np.hstack([ends.view(np.float32), values]))
    np.save(tmp_path / "x.npy", x := random.standard_normal((20, 4), np.float32))
    into = (ends[:, 1] == np.arange(20)[:, None]) * 1.0
    blocks = message_means.means_of_values([tmp_path / "messages.npy"], 20, memory)
    expected = into @ values[:, 1:] / into.sum(axis=1, keepdims=True).clip(1)
    np.testing.assert_allclose(np.vstack([each.copy() for each in blocks]), expected, atol=1e-5)
    blocks, into = (
        message_means.weighted_means(
            [tmp_path / "messages.npy"], DiskFeatures(tmp_path / "x.npy"), memory
        ),
        into * values[:, 0],
    )
    expected = into @ x[ends[:, 0]] / abs(into).sum(axis=1, keepdims=True).clip(1e-9)
    np.testing.assert_allclose(np.vstack([each.copy() for each in blocks]), expected, atol=1e-5)


@given(st.integers(0, 1000), st.booleans())
def test_no_path_of_messages_reaches_a_node_from_its_own_time_or_later(seed, directed):
    random = np.random.default_rng(seed)
    times = np.where(random.random(15) < 0.2, ALWAYS, random.integers(5, size=15))
    pairs, own = (
        random.integers(15, size=(60, 2), dtype=np.int32),
        random.integers(-1, 5, 60),
    )
    reach = np.eye(15)
    for source, target in np.concatenate(
        list(NodeTimes(times, "clock").as_seen([(pairs, own)], directed))
    ):
        reach[source, target] = 1
        assert (
            own[(np.sort(pairs) == sorted([source, target])).all(axis=1)] <= times[target]
        ).any()
    sources, targets = np.nonzero(np.linalg.matrix_power(reach, 15) * (1 - np.eye(15)))
    assert len(sources) and (times[sources] < times[targets]).all()


def test_a_lagged_column_leaks_nothing_under_a_time_column(train, store, tmp_path):
    label, rows = np.random.default_rng(0).integers(2, size=1200), np.arange(1200)
    nodes = {"id": rows, "day": rows, "last_label": np.roll(label, 1), "label": label}
    folder = save(
        tmp_path / "data", {"nodes": nodes, "edges": {"source": rows[1:], "target": rows[:-1]}}
    )
    assert accuracy(train(folder, read=ReadOptions(directed=True), epochs=60, name="leaky")) > 0.95
    assert accuracy(train(folder, read=ReadOptions(time_column="day"), epochs=60)) < 0.6
    model = load_model("data", store.root)
    model.predict(tmp_path / "old.csv"), model.predict(tmp_path / "new.csv", data=folder)
    np.testing.assert_allclose(
        *(pl.read_csv(tmp_path / f"{x}.csv")["confidence"] for x in ("old", "new")), atol=0.005
    )
