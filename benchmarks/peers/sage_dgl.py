"""GraphSAGE in DGL, with the graph and the features in memory."""

import ctypes

import dgl
import torch
from dgl.nn import SAGEConv
from sage_peer import BATCH_SIZE, DROPOUT, FANOUTS, HIDDEN, arguments, load, train
from torch import nn


class Sage(nn.Module):
    """Three layers. With `means`, the input rows are [x, mean of x] and the first layer is linear."""

    def __init__(self, width: int, classes: int, means: bool) -> None:
        super().__init__()
        self.means = means
        self.first = nn.Linear(width, HIDDEN) if means else SAGEConv(width, HIDDEN, "mean")
        self.rest = nn.ModuleList(SAGEConv(HIDDEN, out, "mean") for out in (HIDDEN, classes))
        self.dropout = nn.Dropout(DROPOUT)
        # SAGEConv's own starting weights are so large that the first epochs stay at chance.
        for module in self.modules():
            if isinstance(module, nn.Linear):
                module.reset_parameters()

    def forward(self, blocks: list, rows: torch.Tensor) -> torch.Tensor:
        hidden = self.first(rows) if self.means else self.first(blocks[0], rows)
        for layer, block in zip(self.rest, blocks[-2:], strict=True):
            hidden = layer(block, self.dropout(hidden.relu_()))
        return hidden


def give_head_start(
    model: Sage, rows: torch.Tensor, labels: torch.Tensor, steps: int = 240
) -> None:
    """Train the layers as a perceptron on the training nodes' rows, then give neighbors half of each.

    The steps, the decay and the half are those that graphmill chooses on the signed graph.
    """
    first = model.first if model.means else nn.Linear(rows.shape[1], HIDDEN)
    own = [layer.fc_self for layer in model.rest]
    perceptron = nn.Sequential(first, nn.ReLU(), own[0], nn.ReLU(), own[1])
    for layer in perceptron[::2]:
        layer.weight.data *= 2**0.5
    optimizer = torch.optim.Adam(perceptron.parameters(), weight_decay=3e-3)
    order = torch.cat(
        [torch.randperm(len(rows)) for _ in range(-(-steps * BATCH_SIZE // len(rows)))]
    )
    for step, some in enumerate(order.split(BATCH_SIZE)[:steps]):
        optimizer.param_groups[0]["lr"] = 0.01 * min(8 * (step + 1), steps - step) / steps
        optimizer.zero_grad()
        nn.functional.cross_entropy(perceptron(rows[some]), labels[some]).backward()
        optimizer.step()
    with torch.no_grad():
        for layer in model.rest:
            layer.fc_neigh.weight.copy_(layer.fc_self.weight.mul_(0.5))
        if not model.means:
            halves = model.first.fc_self, model.first.fc_neigh
            for half, weight in zip(halves, first.weight.chunk(2, 1), strict=True):
                half.weight.copy_(weight)
            model.first.fc_self.bias.copy_(first.bias)


def with_means(graph: dgl.DGLGraph, x: torch.Tensor, nodes: torch.Tensor) -> torch.Tensor:
    """Return some nodes' rows, each beside the mean of all its neighbors'."""
    inputs, _, (block,) = dgl.dataloading.NeighborSampler([-1]).sample_blocks(graph, nodes)
    return torch.cat([x[nodes], dgl.ops.copy_u_mean(block, x[inputs])], dim=1)


def main() -> None:
    parser = arguments()
    parser.add_argument("--means", action="store_true", help="precompute the first layer's means")
    parser.add_argument("--head-start", action="store_true", help="start as graphmill does")
    args = parser.parse_args()
    torch.manual_seed(0)
    dgl.seed(0)
    x, y = load(args.data, "x"), load(args.data, "y")
    source, target = load(args.data, "edge_index").long()
    graph = dgl.to_bidirected(dgl.graph((source, target), num_nodes=len(x)))
    del source, target
    graph = graph.formats("csc")
    if args.means:
        ctypes.CDLL(None).malloc_trim(0)  # or the memory kept from loading leaves too little
        x = torch.cat([x, dgl.ops.copy_u_mean(graph, x)], dim=1)
        ctypes.CDLL(None).malloc_trim(0)
    sampler = dgl.dataloading.NeighborSampler(FANOUTS[1:] if args.means else FANOUTS)

    def batches(model, seeds, shuffle):
        loader = dgl.dataloading.DataLoader(
            graph, seeds, sampler, batch_size=BATCH_SIZE, shuffle=shuffle, num_workers=args.workers
        )
        for inputs, outputs, blocks in loader:
            yield model(blocks, x.index_select(0, inputs)), y[outputs]

    def make():
        model = Sage(x.shape[1], int(y.max()) + 1, args.means)
        if args.head_start:
            nodes = load(args.data, "train_idx")
            give_head_start(
                model, x[nodes] if args.means else with_means(graph, x, nodes), y[nodes]
            )
        return model

    train(make, batches, args)


if __name__ == "__main__":
    main()
