"""Epochs of GraphSAGE on the large generated graph, with default settings, from the same traces."""

import json
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import median

import numpy as np
import torch
from make_graph import CLASSES, make_graph
from torch.nn import functional

from graphmill import SageConfig
from graphmill.engines.sage.network import initial_weights, layers_of
from graphmill.engines.sage.plan import SagePlan, make_plan
from graphmill.engines.sage.prepared import Prepared, SageInputs
from graphmill.engines.sage.trainer import SageTrainer
from graphmill.graph import stages
from graphmill.graph.column_means import write_neighbor_means
from graphmill.graph.csr_build import build_graph
from graphmill.graph.defaults import DataSize
from graphmill.graph.facts import FEATURES
from graphmill.graph.features import DiskFeatures, Features, JoinedFeatures
from graphmill.graph.layout import write_feature_layout
from graphmill.objectives.facts import LabelFacts
from graphmill.objectives.objective import Objective
from graphmill.runtime.arrays import NO_NODES
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of
from graphmill.sampling.batch import Batch
from graphmill.sampling.neighbor_cache import write_neighbor_cache
from graphmill.sampling.plan import CacheRoom, SamplerInputs
from graphmill.sampling.profile import write_profile
from graphmill.sampling.traces import TraceSource, write_traces
from graphmill.store.artifacts import Draft
from graphmill.store.store import Store
from graphmill.workers.rank import WorkerRank
from on_gpu.timing import gap, made, wait

EPOCHS, WIDTH, MEMORY = 10, 256, 8 << 30


def prepare(store: Store, data: Path, nodes: int, plan: SagePlan) -> SageInputs:
    """A job's stages up to its traces, without its readers."""
    make_graph(data, nodes, WIDTH)
    x, y, pairs = (
        DiskFeatures(data / "x.npy"),
        np.load(data / "y.npy"),
        np.load(data / "edge_index.npy"),
    )

    def write_labels(draft: Draft) -> LabelFacts:
        for split in ("train", "valid"):
            np.save(draft / f"{split}_nodes.npy", rows := np.load(data / f"{split}_idx.npy"))
            np.save(draft / f"{split}_labels.npy", y[rows])
        return {"task": "classification", "classes": CLASSES}

    def write_edges(draft: Draft) -> None:
        build_graph([np.ascontiguousarray(pairs.T)], nodes, False, draft.path, data, MEMORY)

    labels, edges = made(store, "labels", write_labels), made(store, "edges", write_edges)
    parts = store.run(stages.partition_stage(edges, plan.parts))
    layout = store.run(stages.layout_stage(edges, parts, True, MEMORY))
    rows = made(store, "rows", partial(write_feature_layout, x, layout, "float16", memory=MEMORY))
    laid_out, rest = (DiskFeatures(rows / FEATURES), layout), {"memory": MEMORY, "scratch": data}
    means = made(store, "means", partial(write_neighbor_means, *laid_out, **rest))
    lists = made(store, "lists", partial(write_neighbor_cache, parts, layout, 8 * pairs.size))
    sampler = SamplerInputs(labels, parts, layout, lists, plan.sampling)
    profile = made(store, "profile", partial(write_profile, sampler, CacheRoom(0, 0, 1, 0)))
    traces = made(store, "traces", partial(write_traces, sampler, profile, EPOCHS, MEMORY))
    objective = Objective(outputs=CLASSES)
    return SageInputs(
        Prepared(layout, rows, means), sampler, labels, profile, traces, objective, None
    )


class PlainLoop:
    """The same rows and batches: gathered on the host into pinned memory, copied, and run under autograd."""

    def __init__(
        self, inputs: SageInputs, rows: Features, plan: SagePlan, device: torch.device
    ) -> None:
        self._rows, self._device = torch.empty(len(rows), rows.width, dtype=torch.float16), device
        rows.take(np.arange(len(rows)), self._rows.numpy())
        most, self._dropout = plan.sampling.most_rows(len(rows))[-1], plan.learning.dropout
        self._buffer = self._rows.new_empty(most, rows.width, pin_memory=device.type == "cuda")
        weights = initial_weights([WIDTH, *[plan.learning.hidden] * 2, CLASSES], 0)
        weights = {name: each.to(device).requires_grad_() for name, each in weights.items()}
        self._layers, learning = layers_of(weights), plan.learning
        self._optimizer = torch.optim.Adam(
            weights.values(), learning.learning_rate, weight_decay=learning.weight_decay, fused=True
        )
        self._labels = {s: np.load(inputs.labels / f"{s}_labels.npy") for s in ("train", "valid")}

    def _moved(self, array: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(array).to(self._device)

    def _logits(self, batch: Batch, split: str) -> tuple[torch.Tensor, torch.Tensor]:
        out = self._buffer[: len(batch.nodes)]
        torch.index_select(self._rows, 0, torch.from_numpy(batch.nodes), out=out)
        x = out.to(self._device, non_blocking=True).float()
        blocks = [tuple(map(self._moved, block)) for block in batch.blocks]
        labels = self._moved(self._labels[split][batch.examples])
        x = functional.linear(x, *self._layers[0])
        for layer, (offsets, neighbors) in zip(self._layers[1:], blocks, strict=True):
            x = functional.dropout(x.relu(), self._dropout, split == "train")
            means = functional.embedding_bag(neighbors, x, offsets, include_last_offset=True)
            x = functional.linear(torch.cat([x[: len(means)], means], 1), *layer)
        return x, labels

    def epoch(self, batches: list[Batch]) -> float:
        start = wait()
        for batch in batches:
            self._optimizer.zero_grad()
            functional.cross_entropy(*self._logits(batch, "train")).backward()
            self._optimizer.step()
        return wait() - start

    @torch.no_grad()
    def accuracy(self, batches: list[Batch]) -> float:
        found = (self._logits(batch, "valid") for batch in batches)
        return float(torch.cat([logits.argmax(1) == y for logits, y in found]).float().mean())


def run(gpu: Gpu, folder: Path, scale: float) -> Iterator[dict]:
    store, nodes = Store(folder / "store"), int(4_000_000 * scale)
    config = SageConfig(layers=3, epochs=EPOCHS, patience=0, staleness=0, feature_type="float16")
    plan = make_plan(config, DataSize(nodes, WIDTH, nodes // 100, CLASSES))
    inputs, found = prepare(store, folder / "graph", nodes, plan), {}
    rows = JoinedFeatures([DiskFeatures(each / FEATURES) for each in inputs.prepared.artifacts[1:]])
    sampling = inputs.traces.facts["epoch_seconds"]
    for name, share, precision in (
        ("a quarter on the GPU", 4, "tf32"),
        ("all on the GPU", 1, "tf32"),
        ("all on the GPU, bf16", 1, "bf16"),
    ):
        room = CacheRoom(4 * WIDTH * nodes, 4 * WIDTH, 1, 0, nodes // share)
        profile = made(store, f"profile-{share}", partial(write_profile, inputs.sampler, room))
        with store.scratch() as work, store.draft() as draft:
            own = replace(gpu, precision=precision)
            trainer = SageTrainer(
                replace(inputs, profile=profile), rows, plan, work, WorkerRank(gpu=own)
            )
            epochs = trainer.train(work, draft)["epochs"]
        seconds = [each["seconds"] - spent for each, spent in zip(epochs, sampling, strict=True)]
        found[f"graphmill, {name}"] = seconds, epochs[-1]["valid_score"]

    plain, source = (
        PlainLoop(inputs, rows, plan, device_of(gpu)),
        TraceSource(inputs.traces, None, NO_NODES, folder),
    )
    seconds = [plain.epoch([each.load() for each in source.epoch(i)]) for i in range(EPOCHS)]
    found["a plain loop"] = seconds, plain.accuracy([each.load() for each in source.validation()])
    (folder.parent / "gpu-sage.json").write_text(json.dumps(found | {"sampling": sampling}))
    first = median(next(iter(found.values()))[0][1:])
    for name, (seconds, accuracy) in found.items():
        gap(
            torch.tensor(accuracy),
            torch.tensor(found["a plain loop"][1]),
            0.03,
            f"The accuracy of {name}",
        )
        yield {
            "GraphSAGE": name,
            "ms an epoch": f"{1000 * median(seconds[1:]):.1f}",
            "ratio": f"{median(seconds[1:]) / first:.2f}",
            "with sampling": f"{1000 * (median(seconds[1:]) + median(sampling)):.0f}",
            "first epoch": f"{seconds[0]:.1f} s",
            "validation": f"{accuracy:.1%}",
        }
