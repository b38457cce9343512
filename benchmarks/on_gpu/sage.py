"""GraphSAGE on the signed graph, from its files to 85% on validation, with three layers.

PyG holds the whole graph and its features on the GPU, and samples there with torch's own operations,
since its loaders need a compiled extension. Its best of three rates counts. Each side's kernels are
compiled first, on a small graph.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from make_graph import CLASSES, make_graph
from torch.nn import functional
from torch_geometric.nn import SAGEConv

from graphmill import SageConfig
from graphmill.engines.sage.head_start import write_head_start
from graphmill.engines.sage.plan import make_plan
from graphmill.engines.sage.prepared import Prepared, SageInputs
from graphmill.engines.sage.trainer import SageTrainer
from graphmill.graph.facts import FEATURES
from graphmill.graph.features import DiskFeatures, JoinedFeatures
from graphmill.rehearsal.figures import made
from graphmill.rehearsal.graphs import ArrayGraph
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of
from graphmill.sampling.plan import CacheRoom
from graphmill.store.store import Store
from graphmill.workers.rank import WorkerRank
from on_gpu.timing import wait

GOAL, HIDDEN, FANOUT, BATCH, MEMORY = 0.85, 256, 10, 1000, 8 << 30
SPLITS = "train", "valid"


def ours(data: Path, epochs: int, gpu: Gpu, share: float = 1.0) -> tuple[int, float]:
    """Run a job's stages, without its readers. A `share` of the rows lie on the GPU."""
    with Store(data / "store").scratch() as scratch:
        store, x = Store(scratch / "store"), DiskFeatures(data / "x.npy")
        splits = {name: np.load(data / f"{name}_idx.npy") for name in SPLITS}
        edges, y = np.load(data / "edge_index.npy").T, np.load(data / "y.npy")
        graph = ArrayGraph(store, x, edges, y, splits, dtype="float16", memory=MEMORY)
        config = SageConfig(layers=3, epochs=epochs, stop_at=GOAL, feature_type="float16")
        plan, means = make_plan(config, graph.size), graph.means
        row = plan.row_bytes(x.width)
        samples = graph.samples(
            plan.sampling, CacheRoom(row * len(x), row, gpu_rows=int(share * len(x))), 1
        )
        prepared = Prepared(graph.layout, graph.rows, means), samples.sampler, graph.labels
        inputs = SageInputs(*prepared, samples.profile, samples.traces, graph.objective, None)
        rows = JoinedFeatures([graph.features(), DiskFeatures(means / FEATURES)])
        if plan.head_start:
            start = partial(write_head_start, inputs, rows, plan, plan.head_start, MEMORY, scratch)
            inputs = replace(inputs, head_start=made(store, "start", start))
        trainer = SageTrainer(inputs, rows, plan, scratch, WorkerRank(gpu=gpu))
        done = made(store, "train", partial(trainer.train, scratch)).facts["epochs"]
    return len(done), done[-1]["valid_score"]


class WithPyg(torch.nn.Module):
    def __init__(self, data: Path, device: torch.device) -> None:
        super().__init__()
        names = "x", "y", "edge_index", "train_idx", "valid_idx"
        self.x, self.y, edges, *self.splits = (
            torch.from_numpy(np.load(data / f"{x}.npy")).to(device) for x in names
        )
        targets, order = edges.flatten().sort()
        self.neighbors = edges.flip(0).flatten()[order].long()
        self.degrees = targets.bincount(minlength=len(self.x))
        self.starts = self.degrees.cumsum(0) - self.degrees
        widths = (self.x.shape[1], HIDDEN), (HIDDEN, HIDDEN), (HIDDEN, CLASSES)
        self.layers = torch.nn.ModuleList(SAGEConv(*each) for each in widths).to(device)

    def forward(self, nodes: torch.Tensor, depth: int = 3) -> torch.Tensor:
        if not depth:
            return self.x[nodes]
        places = torch.rand(len(nodes), FANOUT, device=nodes.device) * self.degrees[nodes, None]
        drawn = self.neighbors[self.starts[nodes, None] + places.long()].flatten()
        needed, numbers = torch.cat([nodes, drawn]).unique(return_inverse=True)
        rows, targets = (
            self(needed, depth - 1),
            torch.arange(len(drawn), device=nodes.device) // FANOUT,
        )
        if depth > 1:
            rows = functional.dropout(rows.relu(), 0.5, self.training)
        edges = torch.stack([numbers[len(nodes) :], targets])
        return self.layers[depth - 1]((rows, rows[numbers[: len(nodes)]]), edges)


def theirs(data: Path, epochs: int, gpu: Gpu, rate: float) -> tuple[int, float]:
    model, done, score = WithPyg(data, device_of(gpu)), 0, 0.0
    optimizer, (train, valid) = torch.optim.Adam(model.parameters(), rate, fused=True), model.splits
    while done < epochs and score < GOAL:
        for nodes in train[torch.randperm(len(train))].split(BATCH):
            model.train().zero_grad()
            functional.cross_entropy(model(nodes), model.y[nodes]).backward()
            optimizer.step()
        with torch.no_grad():
            guesses = torch.cat([model.eval()(nodes).argmax(1) for nodes in valid.split(BATCH)])
        done, score = done + 1, float((guesses == model.y[valid]).float().mean())
    return done, score


def run(gpu: Gpu, folder: Path, scale: float) -> Iterator[dict]:
    nodes, is_small = max(80, int(4e6 * scale)), scale < 0.001
    width, share, epochs = (8, 0.2, 1) if is_small else (256, 0.01, 40)
    make_graph(data := folder / "graph", nodes, width, share, signed=True)
    make_graph(small := folder / "small", min(nodes, 120_000), width, share, signed=True)
    sides = {
        f"PyG, at a rate of {x}": partial(theirs, gpu=gpu, rate=x) for x in (0.001, 0.003, 0.01)
    }
    sides["graphmill"] = partial(ours, gpu=gpu)
    if not is_small:
        sides["graphmill, bf16"] = partial(ours, gpu=replace(gpu, precision="bf16"))
        sides["graphmill, a quarter of the rows on the GPU"] = partial(ours, gpu=gpu, share=0.25)
    reached = []
    for name, side in sides.items():
        side(small, 1)
        start, (done, score), end = wait(), side(data, epochs), wait()
        reached += [end - start] if score >= GOAL and name.startswith("PyG") else []
        is_compared = reached and score >= GOAL and name.startswith("graphmill")
        yield {
            f"GraphSAGE on {nodes:,} nodes": name,
            "seconds": f"{end - start:.1f}",
            "epochs": str(done),
            "validation": f"{score:.1%}",
            "times as fast as PyG's best": f"{min(reached) / (end - start):.1f}"
            if is_compared
            else "",
        }
