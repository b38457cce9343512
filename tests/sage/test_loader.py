import threading

import numpy as np
import pytest
from graphs import disk_graph, planted

from graphmill.graph import packing
from graphmill.graph.features import DiskFeatures
from graphmill.sampling import loader
from graphmill.sampling.gather import MeansGatherer, SampledGatherer
from graphmill.sampling.loader import Loader
from graphmill.sampling.neighbor_cache import NeighborLists
from graphmill.sampling.plan import Sampling
from graphmill.sampling.sampler import Sampler


def setting_up(tmp_path, means, dtype="float32", hot=100, pack=True, overlap=True):
    sample = planted(600)
    x, graph = sample.x.astype(dtype), disk_graph(tmp_path, sample.edges, 600)
    np.save(tmp_path / "x.npy", x)
    features, nodes = DiskFeatures(tmp_path / "x.npy"), np.arange(600, dtype=np.int32)
    sampler = Sampler(
        NeighborLists(graph, tmp_path, 1 << 30),
        nodes,
        Sampling((3, 3), means, 20, "random", True, 0, 0),
    )
    batches = [
        next(sampler.sample_all([(seeds, seeds, (i,))], None))
        for i, seeds in enumerate(nodes.reshape(20, 30).T.copy())
    ]
    hot = nodes[::-1][:hot][::-1].copy()
    gatherer = (
        MeansGatherer(features, hot, 600)
        if means
        else SampledGatherer(features, hot, 600, 3, slab_bytes=2000)
    )
    return x, batches, Loader(features, gatherer, tmp_path if pack else None, 900, overlap)


@pytest.mark.parametrize("means", [True, False])
@pytest.mark.parametrize(
    "options",
    [{}, {"hot": 0, "dtype": "float16"}, {"hot": 600}, {"pack": False}, {"overlap": False}],
)
def test_loaded_inputs_equal_plain_indexing(tmp_path, monkeypatch, means, options):
    monkeypatch.setattr(packing, "STRETCH_BYTES", 3000)
    monkeypatch.setattr(loader, "packing_pays", lambda *_: True)
    x, batches, source = setting_up(tmp_path, means, **options)
    for batch, loaded in zip(batches, source.load(iter(batches)), strict=True):
        expected = x[batch.nodes].astype(float)
        if not means:
            groups = np.split(batch.outer.neighbors, batch.outer.offsets[1:-1])
            expected = np.hstack(
                [expected, [x[each].astype(float).sum(0) / max(1, len(each)) for each in groups]]
            )
        np.testing.assert_allclose(loaded.inputs.table[loaded.inputs.rows], expected, atol=3e-7)
    assert (tmp_path / "pack-0.npy").exists() == options.get("pack", True)


def test_stopping_early_leaves_no_thread(tmp_path):
    _, batches, source = setting_up(tmp_path, True)
    stream = source.load(iter(batches))
    next(stream)
    assert [each for each in threading.enumerate() if "ahead" in each.name]
    stream.close()
    assert not [each for each in threading.enumerate() if "ahead" in each.name]


def test_packing_pays_for_scattered_rows_and_not_for_runs(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((20_000, 64), np.float32))
    features, rows = DiskFeatures(tmp_path / "x.npy"), np.arange(20_000, dtype=np.int32)
    assert packing.packing_pays(features, list(rows.reshape(-1, 20).T))
    assert not packing.packing_pays(features, list(rows.reshape(20, -1)))
