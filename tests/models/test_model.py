import csv
import json
import shutil

import numpy as np
import polars as pl
import pytest
import safetensors.torch
from graphs import calibrated, full_graph_outputs, planted, pyg_layers

from graphmill import InputError, ReadOptions, load_model
from graphmill.cli.main import main
from graphmill.engines.sage import inference


def names(count):
    return [f"user {7 * i % count}" for i in range(count)]


def reference(model, sample, directed):
    layers = pyg_layers(safetensors.torch.load_file(model.path / "weights.safetensors"))
    *_, hidden, logits = full_graph_outputs(layers, sample.x, sample.edges, directed)
    return hidden.detach().numpy(), calibrated(logits, model).numpy()


@pytest.mark.parametrize(("directed", "means"), [(False, True), (True, True), (False, False)])
def test_results_are_the_full_graphs_under_the_users_ids(
    train, store, tmp_path, monkeypatch, directed, means
):
    monkeypatch.setattr(inference, "chunk_rows", lambda width: 64)
    old, new, out = planted(300), planted(360, seed=1), tmp_path / "out.parquet"
    folder = old.write_tables(tmp_path / "old", ids=names(300))
    result = train(folder, read=ReadOptions(directed=directed), neighbor_means=means, blend=False)
    model = load_model("old", store.root)
    newer = new.write_tables(tmp_path / "new", ".parquet", names(360))
    shuffled = pl.read_parquet(newer / "nodes.parquet").drop("label", "split")
    shuffled.select(reversed(shuffled.columns)).write_parquet(newer / "nodes.parquet")

    for sample, data in ((new, newer), (old, None)):
        hidden, odds = reference(model, sample, directed)
        assert model.export(out, data=data) == len(sample.x)
        np.testing.assert_allclose(pl.read_parquet(out)["embedding"].to_numpy(), hidden, atol=1e-5)
        model.predict(out, data=data, probabilities=True)
        table = pl.read_parquet(out)
        assert table.columns == [
            "id",
            "prediction",
            "confidence",
            *(f"probability_{i}" for i in range(3)),
        ]
        assert table["id"].to_list() == names(len(sample.x))
        assert table["prediction"].to_list() == odds.argmax(1).tolist()
        np.testing.assert_allclose(table[:, 2:], np.column_stack([odds.max(1), odds]), atol=1e-5)
    right = table["prediction"].to_numpy() == old.y
    assert right[old.split == "test"].mean() == result["metrics"]["test"]["accuracy"]


def test_text_stays_text_in_a_csv(train, store, tmp_path):
    nodes = 'id,label,split,f\n@a,=1+1,train,1\n-5,=1+1,train,2\n"b,""c",other,test,3\n'
    (tmp_path / "nodes.csv").write_text(nodes)
    (tmp_path / "edges.csv").write_text("source,target\n@a,-5\n")
    model = load_model(train(tmp_path)["model"], store.root)
    model.predict(tmp_path / "out.csv")
    rows = list(csv.reader((tmp_path / "out.csv").read_text().splitlines()))
    assert [row[:2] for row in rows[1:]] == [["'@a", "'=1+1"], ["-5", "'=1+1"], ['b,"c', "'=1+1"]]
    model.export(tmp_path / "out.csv")
    assert len(json.loads(pl.read_csv(tmp_path / "out.csv")["embedding"][0])) == 16


def test_mistakes_with_a_copied_folder_are_named(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = planted().write_tables(tmp_path / "data")
    model = load_model(shutil.copytree(train(data)["model_path"], tmp_path / "copy"))
    assert model.predict("new/folder/out.csv", data=data) == 300
    for out, source, message in (
        ("out.xlsx", data, r"\.parquet or \.csv"),
        (data / "nodes.csv", data, "one of the input files"),
        ("out.csv", planted(width=5).write_arrays(tmp_path / "a"), "has 5 features"),
        ("out.csv", planted(width=5).write_tables(tmp_path / "b"), "no column 'f5'"),
    ):
        with pytest.raises(InputError, match=message):
            model.predict(out, data=source)
    assert not (tmp_path / "out.csv").exists()


def test_predict_says_when_new_data_has_lost_a_column(train, store, tmp_path, capsys, caplog):
    data = planted().write_tables(tmp_path / "data")
    train(data)
    pl.read_csv(data / "nodes.csv").with_columns(f3=None).write_csv(data / "nodes.csv")
    out = tmp_path / "out.csv"
    flags = ["--data", str(data), "--out", str(out), "--store", str(store.root), "--json"]
    assert main(["predict", "data", *flags]) == 0
    assert "'f3' (all 300 rows)" in json.loads(capsys.readouterr().out)["notes"][0]
    caplog.clear()
    load_model("data", store.root).predict(out, data=data)
    assert "'f3' (all 300 rows)" in caplog.text
