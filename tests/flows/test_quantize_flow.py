import json
import shutil
from dataclasses import fields
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import safetensors.torch
from graphs import calibrated, full_graph_outputs, planted, pyg_layers

from graphmill import InputError, QuantizeConfig, load_model
from graphmill.engines.quantize import config, encoding


@pytest.fixture
def matrix(tmp_path, monkeypatch):
    """Five ranges of 1,024 rows, the last with one row."""
    monkeypatch.setattr(config, "RANGE_BYTES", 4 * 13 * 1024)
    np.save(tmp_path / "m.npy", np.random.default_rng(0).standard_normal((4097, 13), np.float32))
    return tmp_path / "m.npy"


def files(result):
    return {each.name: each.read_bytes() for each in Path(result["codes_path"]).glob("*.npy")}


def encoded_again(result):
    return [not stage["cached"] for stage in result["stages"] if stage["name"] == "encode"]


@pytest.mark.parametrize("codebook", ["shared", "chunk"])
@pytest.mark.server
def test_workers_and_threads_change_no_byte(quantize, matrix, tmp_path, monkeypatch, codebook):
    one = quantize(matrix, codebook=codebook, decode=tmp_path / "out.npy")
    monkeypatch.setenv("OMP_NUM_THREADS", "3")
    four = quantize(matrix, codebook=codebook, workers=4, store=tmp_path / "other")
    assert files(one) == files(four)
    assert one["metrics"]["relative_error"] == four["metrics"]["relative_error"]
    x = np.load(matrix)
    stored = sum(each.stat().st_size for each in Path(one["codes_path"]).iterdir())
    error = np.linalg.norm(np.load(tmp_path / "out.npy") - x) / np.linalg.norm(x)
    assert one["metrics"] == pytest.approx(
        {"relative_error": error, "compression_ratio": x.nbytes / stored}, rel=1e-4
    )


@pytest.mark.server
def test_a_failed_run_repeats_only_unfinished_ranges(quantize, matrix, monkeypatch):
    encode = encoding.encode_range

    def failing(features, start, *rest):
        if start == 2048:
            raise RuntimeError("lost worker")
        return encode(features, start, *rest)

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="lost worker"):
        patch.setattr(encoding, "encode_range", failing)
        quantize(matrix)
    assert encoded_again(quantize(matrix, workers=2)) == [False, False, True, True, True]
    assert all(stage["cached"] for stage in quantize(matrix)["stages"])


def test_every_setting_reaches_the_codes(quantize, matrix):
    others = {
        "ratio": 4,
        "block_size": 3,
        "centroids": 7,
        "codebook": "position",
        "batch_size": 500,
    }
    others |= {"reduced": True, "rounds": 2, "seed": 1}
    assert set(others) == {each.name for each in fields(QuantizeConfig)}
    base = quantize(matrix)
    for name, value in others.items():
        changed = quantize(matrix, **{name: value})
        assert changed["codes_path"] != base["codes_path"]
        assert files(changed) != files(base)


@pytest.mark.parametrize("value", [np.nan, -np.inf])
def test_a_value_that_is_not_finite_is_refused_with_its_place(quantize, matrix, value):
    x = np.load(matrix)
    x[3000, 11] = value
    np.save(matrix, x)
    with pytest.raises(InputError, match=r"m\.npy, row 3000, column 11"):
        quantize(matrix)


@pytest.mark.parametrize("codebook", ["shared", "position", "chunk"])
def test_a_model_trained_on_codes_predicts_from_the_decoded_features(
    train, quantize, store, tmp_path, codebook
):
    sample = planted(900, width=20)
    settings = {"block_size": 3, "centroids": 16, "codebook": codebook}
    data, out = sample.write_arrays(tmp_path / "data"), tmp_path / "out.parquet"
    quantize(data, decode=tmp_path / "decoded.npy", **settings)
    result = train(data, quantize=QuantizeConfig(**settings), epochs=30, blend=False)
    assert encoded_again(result) == [False]
    assert result["metrics"]["test"]["accuracy"] > 0.85
    assert result["bytes_read"] == 0
    assert not list(store.root.glob("artifacts/*/features.npy"))

    model = load_model(result["model"], store.root)
    layers = pyg_layers(safetensors.torch.load_file(model.path / "weights.safetensors"))
    logits = full_graph_outputs(layers, np.load(tmp_path / "decoded.npy"), sample.edges)[-1]
    expected = calibrated(logits, model)
    model.predict(out, probabilities=True)
    np.testing.assert_allclose(pl.read_parquet(out)[:, 3:], expected, atol=1e-5)

    shutil.rmtree(store.root / "artifacts")
    if codebook != "chunk":  # new nodes, which would change a codebook that was fitted again
        sample.x = np.vstack([sample.x, planted(100, width=20, seed=1).x + 3])
    model.predict(out, data=sample.write_arrays(tmp_path / "newer"), probabilities=True)
    np.testing.assert_allclose(pl.read_parquet(out)[:900, 3:], expected, atol=1e-5)


def test_the_commands(command, server, tmp_path):
    data = planted(900, width=20).write_tables(tmp_path / "data")
    shown = command(
        "quantize", data, "--block-size", 4, "--workers", 2, "--decode", "x.npy", url=server
    )
    assert "relative error" in shown.stdout, shown.stderr
    assert np.load(tmp_path / "x.npy").shape == (900, 20)
    trained = json.loads(
        command(
            "train",
            "sage",
            data,
            "--quantize",
            "--block-size",
            4,
            "--epochs",
            1,
            "--json",
            url=server,
        ).stdout
    )
    assert trained["quantization"]["settings"]["block_size"] == 4
    assert encoded_again(trained) == [False]
    refused = command("quantize", "x.npy", "--decode", "x.npy")
    assert (refused.returncode, "one of the input files" in refused.stderr) == (2, True)
