"""One epoch of PyG's `LightGCN`, with its authors' settings: three layers, width 64, batches of 2,048.

The adjacency is sparse and normalized once, which is several times as fast as passing the edges.
"""

import json
import sys
import time
from pathlib import Path

import polars as pl
import torch
from torch_geometric.nn import LightGCN
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import to_torch_csr_tensor, to_undirected


def main() -> None:
    pairs = pl.read_parquet(Path(sys.argv[1]) / "train.parquet").to_torch().long().T.clone()
    users, items = (pairs.amax(dim=1) + 1).tolist()
    pairs[1] += users
    edges = gcn_norm(to_undirected(pairs), num_nodes=users + items, add_self_loops=False)
    adjacency = to_torch_csr_tensor(*edges, size=(users + items,) * 2)
    model = LightGCN(users + items, 64, 3, normalize=False)
    optimizer, start = torch.optim.Adam(model.parameters(), 0.001, fused=True), time.perf_counter()
    for batch in torch.randperm(pairs.shape[1]).split(2048):
        real = pairs[:, batch]
        drawn = torch.stack([real[0], users + torch.randint(items, (len(batch),))])
        both = torch.cat([real, drawn], dim=1)
        optimizer.zero_grad()
        model.recommendation_loss(*model(adjacency, both).chunk(2), both.unique()).backward()
        optimizer.step()
    print(json.dumps({"epoch_seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    main()
