"""PyG's own GraphSAGE through its NeighborLoader, with pyg-lib and layer trimming, all in memory.

It trains for one epoch, or for as many steps as start within `--seconds`, and then validates.
"""

import json
import time

import torch
from gnn_network import Sage
from sage_peer import BATCH_SIZE, FANOUTS, RATE, arguments, load
from torch.nn import functional
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.utils import to_undirected


def logits_and_labels(model: Sage, batch: Data) -> tuple[torch.Tensor, torch.Tensor]:
    logits = model(
        batch.x,
        batch.edge_index,
        num_sampled_nodes_per_hop=batch.num_sampled_nodes,
        num_sampled_edges_per_hop=batch.num_sampled_edges,
    )
    return logits[: batch.batch_size], batch.y[: batch.batch_size]


def main() -> None:
    parser = arguments()
    parser.add_argument("--seconds", type=float, required=True)
    args = parser.parse_args()
    torch.manual_seed(0)
    edges = to_undirected(load(args.data, "edge_index").long())
    data = Data(x=load(args.data, "x"), y=load(args.data, "y"), edge_index=edges)
    model = Sage(data.num_features, int(data.y.max()) + 1)
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE)
    same = {"num_neighbors": FANOUTS, "batch_size": BATCH_SIZE, "num_workers": args.workers}
    train = NeighborLoader(data, input_nodes=load(args.data, "train_idx"), shuffle=True, **same)
    valid_nodes = load(args.data, "valid_idx")
    valid = NeighborLoader(
        data, input_nodes=valid_nodes, neighbor_sampler=train.node_sampler, **same
    )

    start, ends, rows = time.perf_counter(), [], 0
    for batch in train:
        optimizer.zero_grad()
        functional.cross_entropy(*logits_and_labels(model, batch)).backward()
        optimizer.step()
        rows += batch.num_nodes
        ends.append(time.perf_counter() - start)
        if ends[-1] > args.seconds and len(ends) > 1:
            break
    # The steps that were not run are reckoned without the first, which has to grow the heap.
    later = (ends[-1] - ends[0]) / max(1, len(ends) - 1)
    model.eval()
    with torch.no_grad():
        pairs = (logits_and_labels(model, batch) for batch in valid)
        right = sum(int((logits.argmax(1) == y).sum()) for logits, y in pairs)
    report = {
        "epoch_seconds": [ends[-1] + later * (len(train) - len(ends))],
        "steps": f"{len(ends)} of {len(train)}",
        "rows_per_epoch": rows * len(train) // len(ends),
        "valid_by_epoch": [right / len(valid_nodes)],
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
