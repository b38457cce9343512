"""GraphSAGE on a whole small graph at once, in PyG or DGL. It prints each setting's learning curve.

A curve has the seconds since the imports ended, and the validation score, after each epoch.
"""

import argparse
import json
import time
from itertools import product
from pathlib import Path

import torch
from sage_peer import DROPOUT, load
from torch.nn import functional

SETTINGS = list(product((64, 128), ((0.01, 5e-4), (0.03, 0.0), (0.003, 0.0))))
"""Each has a width, and then a learning rate with its weight decay."""


def pyg_parts():
    from torch_geometric.nn import SAGEConv
    from torch_geometric.utils import to_torch_csr_tensor, to_undirected

    def graph_of(edges, nodes):
        return to_torch_csr_tensor(to_undirected(edges), size=(nodes, nodes))

    return graph_of, SAGEConv, lambda layer, graph, rows: layer(rows, graph)


def dgl_parts():
    import dgl
    from dgl.nn import SAGEConv

    def graph_of(edges, nodes):
        return dgl.to_bidirected(dgl.graph(tuple(edges), num_nodes=nodes))

    def make(inputs, outputs):
        return SAGEConv(inputs, outputs, "mean")

    return graph_of, make, lambda layer, graph, rows: layer(graph, rows)


def roc_auc(logits: torch.Tensor, labels: torch.Tensor) -> float:
    ranks, positives = (logits[:, 1] - logits[:, 0]).argsort().argsort(), int(labels.sum())
    above = int(ranks[labels == 1].sum()) - positives * (positives - 1) / 2
    return above / positives / (len(labels) - positives)


def accuracy(logits: torch.Tensor, labels: torch.Tensor) -> float:
    return float((logits.argmax(1) == labels).float().mean())


def curve(args, parts, width: int, rate: float, decay: float) -> list[tuple[float, float]]:
    (graph_of, make, apply), start, points = parts, time.perf_counter(), []
    torch.manual_seed(0)
    x, y, train = (load(args.data, name) for name in ("x", "y", "train_idx"))
    valid, score = load(args.valid.parent, args.valid.stem), globals()[args.metric]
    graph = graph_of(load(args.data, "edge_index").long(), len(x))
    layers = torch.nn.ModuleList([make(x.shape[1], width), make(width, int(y.max()) + 1)])
    for module in layers.modules():  # DGL's own starting weights learn more slowly
        if isinstance(module, torch.nn.Linear):
            module.reset_parameters()
    optimizer = torch.optim.Adam(layers.parameters(), lr=rate, weight_decay=decay)

    def logits(training: bool) -> torch.Tensor:
        hidden = functional.dropout(apply(layers[0], graph, x).relu_(), DROPOUT, training)
        return apply(layers[1], graph, hidden)

    while len(points) < 400 and time.perf_counter() - start < args.seconds:
        optimizer.zero_grad()
        functional.cross_entropy(logits(True)[train], y[train]).backward()
        optimizer.step()
        with torch.no_grad():
            found = score(logits(False)[valid], y[valid])
        points.append((time.perf_counter() - start, found))
    return points


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("library", choices=("pyg", "dgl"))
    parser.add_argument("data", type=Path)
    parser.add_argument("valid", type=Path, help="the nodes that graphmill validates on")
    parser.add_argument("metric", choices=("accuracy", "roc_auc"))
    parser.add_argument("--seconds", type=float, default=6, help="for each setting")
    args = parser.parse_args()
    parts = pyg_parts() if args.library == "pyg" else dgl_parts()
    torch.optim.Adam([torch.zeros(1)]).zero_grad()  # which imports more of torch
    print(json.dumps({"curves": [curve(args, parts, w, *rest) for w, rest in SETTINGS]}))


if __name__ == "__main__":
    main()
