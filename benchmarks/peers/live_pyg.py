"""PyG scoring one node at a time, with the whole graph in memory and pyg-lib's sampler.

A new edge would have PyG sort all the edges again, so it is given stored nodes that have ten.
"""

import json
import time

import numpy as np
import torch
from gnn_network import Sage
from sage_peer import FANOUTS, arguments, load
from torch_geometric.data import Data
from torch_geometric.sampler import NeighborSampler, NodeSamplerInput
from torch_geometric.utils import degree, to_undirected


@torch.inference_mode()
def milliseconds(model: Sage, data: Data, sampler: NeighborSampler, node: torch.Tensor) -> float:
    start = time.perf_counter()
    found = sampler.sample_from_nodes(NodeSamplerInput(None, node))
    model(
        data.x[found.node],
        torch.stack([found.row, found.col]),
        num_sampled_nodes_per_hop=found.num_sampled_nodes,
        num_sampled_edges_per_hop=found.num_sampled_edges,
    )[0].softmax(0)
    return 1000 * (time.perf_counter() - start)


def main() -> None:
    folder = arguments().parse_args().data
    data = Data(x=load(folder, "x"), edge_index=to_undirected(load(folder, "edge_index").long()))
    model, report = Sage(data.num_features, int(load(folder, "y").max()) + 1).eval(), {}
    nodes = (degree(data.edge_index[1]) == 10).nonzero()
    sampler = NeighborSampler(data, FANOUTS)
    for name, fanouts, count in (("sampled", FANOUTS, 1000), ("exact", [-1] * len(FANOUTS), 100)):
        sampler.num_neighbors = fanouts
        times = [milliseconds(model, data, sampler, each) for each in nodes[: count + 10]][10:]
        report[name] = np.percentile(times, [50, 99]).tolist()
    print(json.dumps(report))


if __name__ == "__main__":
    main()
