"""GraphSAGE in PyTorch Geometric with pyg-lib's sampler and per-layer trimming, all in memory."""

import torch
from sage_peer import BATCH_SIZE, DROPOUT, FANOUTS, HIDDEN, arguments, load, train
from torch_geometric.data import Data
from torch_geometric.loader import NeighborLoader
from torch_geometric.nn import SAGEConv
from torch_geometric.utils import to_undirected


class Sage(torch.nn.Module):
    """Each layer computes only the nodes that the next one reads."""

    def __init__(self, width: int, classes: int) -> None:
        super().__init__()
        sizes = [(width, HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, classes)]
        self.layers = torch.nn.ModuleList(SAGEConv(*size) for size in sizes)
        self.dropout = torch.nn.Dropout(DROPOUT)

    def forward(self, batch: Data) -> torch.Tensor:
        hidden = batch.x
        for depth, layer in enumerate(self.layers):
            hops = len(self.layers) - depth
            targets = sum(batch.num_sampled_nodes[:hops])
            source, target = batch.edge_index[:, : sum(batch.num_sampled_edges[:hops])]
            # A sparse matrix lets SAGEConv aggregate without a row per edge.
            offsets = torch.searchsorted(target.contiguous(), torch.arange(targets + 1))
            adjacency = torch.sparse_csr_tensor(
                offsets, source.contiguous(), torch.ones(len(source)), (targets, len(hidden))
            )
            if depth:
                hidden = self.dropout(hidden.relu_())
            hidden = layer((hidden, hidden[:targets]), adjacency)
        return hidden


def main() -> None:
    args = arguments().parse_args()
    torch.manual_seed(0)
    x, y = load(args.data, "x"), load(args.data, "y")
    edges = to_undirected(load(args.data, "edge_index").long())
    data = Data(x=x, y=y, edge_index=edges)
    loaders = {}

    def batches(model, seeds, shuffle):
        for batch in loaders[shuffle]:
            yield model(batch), batch.y[: batch.batch_size]

    sampler = None
    for shuffle, split in ((True, "train_idx"), (False, "valid_idx")):
        loaders[shuffle] = NeighborLoader(
            data,
            FANOUTS,
            input_nodes=load(args.data, split),
            batch_size=BATCH_SIZE,
            shuffle=shuffle,
            num_workers=args.workers,
            neighbor_sampler=sampler,
        )
        sampler = loaders[shuffle].node_sampler
    train(lambda: Sage(x.shape[1], int(y.max()) + 1), batches, args)


if __name__ == "__main__":
    main()
