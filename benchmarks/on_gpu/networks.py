"""A step of GCN, of a transformer and of a database's GNN, beside PyG's layers of the same sizes."""

from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional
from torch_geometric import nn as pyg

from graphmill import GnnConfig, TransformerConfig
from graphmill.engines.gnn import plan as gnn
from graphmill.engines.gnn.trainer import GnnTrainer
from graphmill.engines.relational.network import RelationalNetwork
from graphmill.engines.transformer import plan as transformer
from graphmill.engines.transformer.replica import Replica, TransformerInputs, start_optimizer
from graphmill.graph.features import all_rows
from graphmill.graph.stages import sequences_stage
from graphmill.rehearsal.databases import END, people_and_events
from graphmill.rehearsal.figures import Setting, copy_of
from graphmill.rehearsal.graphs import ArrayGraph, planted_edges, planted_graph
from graphmill.rehearsal.nodes import AMPLE
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of
from graphmill.sampling.temporal.sampler import TemporalSampler
from graphmill.store.store import Store
from graphmill.workers.rank import WorkerRank
from on_gpu.timing import beside

HIDDEN, HEADS = 64, 8


def stepping(
    model: nn.Module,
    logits: Callable[[], torch.Tensor],
    labels: torch.Tensor,
    validates: bool = True,
):
    """Return what takes one step and, as graphmill's epochs do, then runs the network for validation."""
    optimizer = torch.optim.Adam(model.parameters(), 0.01, fused=True)

    def step() -> None:
        model.train().zero_grad()
        functional.cross_entropy(logits(), labels).backward()
        optimizer.step()
        if validates:
            with torch.no_grad():
                model.eval(), logits().cpu()

    return step


def pyg_epoch(model: nn.Module, graph: ArrayGraph, device: torch.device):
    x = torch.from_numpy(all_rows(graph.features())).to(device)
    edges = torch.from_numpy(planted_edges(len(x))).to(device).T
    labels, both_ways = (
        torch.arange(len(x), device=device) % 3,
        torch.cat([edges, edges.flip(0)], 1),
    )
    return stepping(model.to(device), lambda: model(x, both_ways), labels)


class Attending(nn.Module):
    def __init__(self, inputs: int) -> None:
        super().__init__()
        self.first, self.last = nn.Linear(inputs, HIDDEN), nn.Linear(HIDDEN, 3)
        self.attentions = nn.ModuleList(
            pyg.TransformerConv(HIDDEN, HIDDEN // HEADS, HEADS) for _ in "ab"
        )
        self.feeds = nn.ModuleList(pyg.MLP([HIDDEN] * 3, norm="layer_norm") for _ in "ab")

    def forward(self, x: torch.Tensor, edges: torch.Tensor) -> torch.Tensor:
        x = self.first(x)
        for attend, feed in zip(self.attentions, self.feeds, strict=True):
            x = x + attend(functional.layer_norm(x, (HIDDEN,)), edges)
            x = x + feed(x)
        return self.last(x)


def gcn_row(graph: ArrayGraph, worker: WorkerRank) -> dict:
    config = GnnConfig(network="gcn", hidden=HIDDEN, epochs=99, batches="whole")
    plan = gnn.make_plan(config, graph.size, AMPLE, None, int, "the benchmark")
    inputs = gnn.GnnInputs(
        graph.layout, graph.rows, graph.labels, graph.labels, graph.objective, None, None
    )
    epochs = GnnTrainer(inputs, graph.features(), plan, worker.scratch, worker).epochs([], float)
    peer = pyg.GCN(graph.size.width, HIDDEN, 2, 3, dropout=0.5, cached=True)
    theirs = pyg_epoch(peer, graph, device_of(worker.gpu))

    def freely() -> None:
        """The open epochs keep torch deterministic, which a peer would not ask for."""
        mode = torch.get_deterministic_debug_mode()
        torch.set_deterministic_debug_mode(0), theirs(), torch.set_deterministic_debug_mode(mode)

    with closing(epochs):
        return beside("an epoch of GCN", partial(next, epochs), "PyG's GCN", freely)


def transformer_row(graph: ArrayGraph, worker: WorkerRank) -> dict:
    sizes = {"hidden": HIDDEN, "feed_forward": HIDDEN, "heads": HEADS, "layers": 2}
    config = TransformerConfig(
        **sizes, attention="sparse", consistency=0.0, sequence_length=graph.size.nodes
    )
    plan = transformer.make_plan(config, graph.size, 1, AMPLE)
    sequences = graph.store.run(sequences_stage(graph.edges, graph.parts, 1))
    inputs = TransformerInputs(
        sequences, graph.layout, graph.labels, graph.labels, graph.features, graph.objective
    )
    weights, adam = start_optimizer(plan, 1)
    ours = partial(
        Replica(worker, inputs, plan, 1).run_epoch, float, 0, None, copy_of(weights | adam.state)
    )
    theirs = pyg_epoch(Attending(graph.size.width), graph, device_of(worker.gpu))
    return beside("an epoch of a transformer", ours, "PyG's TransformerConv", theirs)


def relational_row(store: Store, count: int, device: torch.device) -> dict:
    sampler = TemporalSampler(*people_and_events(store, count), 1 << 30)
    sample = sampler.sample(np.arange(count, dtype=np.int32), np.full(count, END))
    labels = torch.arange(count, device=device) % 2
    network = RelationalNetwork(sampler.blocks, HIDDEN, 2).to(device)
    inputs = [nn.Linear(each.shape[1], HIDDEN) for each in sample.blocks]
    peer = nn.ModuleList(
        [*inputs, pyg.SAGEConv(HIDDEN, 2 * HIDDEN), pyg.MLP([2 * HIDDEN] * 2 + [2])]
    ).to(device)
    edges = torch.from_numpy(np.stack([np.arange(len(sample.blocks[1])), sample.examples()[1]]))

    def logits() -> torch.Tensor:
        people, events = (
            f(torch.from_numpy(x).to(device)).relu()
            for f, x in zip(inputs, sample.blocks, strict=True)
        )
        return peer[3](peer[2]((events, people), edges.to(device)).relu())

    ours, theirs = (
        stepping(network, partial(network, sample), labels, False),
        stepping(peer, logits, labels, False),
    )
    return beside(
        f"a step of a database's GNN on {count:,} examples", ours, "PyG's SAGEConv", theirs
    )


def run(gpu: Gpu, folder: Path, scale: float) -> Iterator[dict]:
    store = Store(folder / "store")
    graph, worker = (
        planted_graph(Setting(store, gpu, max(12, int(262_144 * scale)))),
        WorkerRank(gpu=gpu, scratch=folder),
    )
    yield gcn_row(graph, worker)
    yield transformer_row(graph, worker)
    yield relational_row(store, max(16, int(4096 * scale)), device_of(gpu))
