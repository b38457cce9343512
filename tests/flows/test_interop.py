import numpy as np
import polars as pl
import pytest
import torch
from graphs import planted
from triples import ring

import graphmill
from graphmill.families.nodes.dgl_library import import_dgl


@pytest.fixture(scope="module")
def dgl():
    try:
        return import_dgl()
    except graphmill.InputError:
        pytest.skip("needs the DGL extra")


def probabilities(result, path, **options):
    graphmill.load_model(result["model_path"]).predict(path, probabilities=True, **options)
    return pl.read_parquet(path)


def test_one_graph_in_any_form_gives_the_same_predictions(train, dgl, tmp_path):
    from torch_geometric.data import Data

    sample, out = planted(), tmp_path / "out.parquet"
    sample.x *= np.float32([1, 1e3, 1e-3, 1, 1, 1, 1, 1])
    x, y, edges = map(torch.from_numpy, (sample.x, sample.y, sample.edges.T.copy()))
    masks = {
        f"{name}_mask": torch.from_numpy(np.char.startswith(sample.split, name))
        for name in ("train", "val", "test")
    }
    graph = dgl.graph(tuple(edges), num_nodes=300)
    graph.ndata.update({"feat": x, "label": y} | masks)
    folder = sample.write_tables(tmp_path / "parquet", ".parquet")
    nodes, links = (pl.read_parquet(folder / f"{name}.parquet") for name in ("nodes", "edges"))
    first = train(folder)
    expected = probabilities(first, out)
    for data in (
        sample.write_tables(tmp_path / "csv"),
        sample.write_arrays(tmp_path / "arrays"),
        Data(x, edges, y=y, **masks),
        graph,
        (nodes, links),
        {"nodes": nodes.to_pandas().set_index("id"), "edges": links.to_pandas()},
    ):
        result = train(data)
        assert result["dataset"] == first["dataset"]
        assert probabilities(result, out).equals(expected)
        np.testing.assert_allclose(
            probabilities(first, out, data=data)[:, 2:], expected[:, 2:], atol=1e-5
        )


@pytest.mark.parametrize(("layers", "directed"), [(1, False), (3, True)])
def test_a_model_and_its_dataset_give_the_same_outputs_in_pyg_and_dgl(
    train, dgl, store, tmp_path, layers, directed
):
    sample, read = planted(), graphmill.ReadOptions(directed=directed)
    sample.x *= 100
    data = sample.write_tables(tmp_path / "data", ids=[f"n{i}" for i in range(300)])
    result = train(data, layers=layers, read=read, blend=False)
    model, expected = (
        graphmill.load_model("data", store.root),
        probabilities(result, tmp_path / "out.parquet"),
    )
    dataset = graphmill.load_dataset(
        data, like="data", read=read, resources=graphmill.Resources(store=store.root)
    )
    pyg, graph = dataset.to_pyg(), dataset.to_dgl()
    assert (dataset.ids, pyg.y.tolist()) == (expected["id"].to_list(), sample.y.tolist())
    assert graph.ndata["val_mask"].tolist() == (sample.split == "valid").tolist()
    for logits in (
        model.to_pyg()(pyg.x, pyg.edge_index),
        model.to_dgl()(graph, graph.ndata["feat"]),
    ):
        np.testing.assert_allclose(logits.softmax(1).detach(), expected[:, 3:], atol=1e-5)


@pytest.mark.server
def test_a_frame_of_triples_trains(train_kge):
    result = train_kge(pl.DataFrame(ring(), ["head", "relation", "tail"], orient="row"))
    assert (result["model"], result["dataset"]["triples"]) == ("graph@1", len(ring()))
