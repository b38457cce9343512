"""An epoch of each of the recommender's models, on lists of heavy-tailed lengths over 100,000 items.

The peers hold all lists on the GPU, and draw as many negatives. Our sequence model trains on the CPU.
"""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.nn import functional

from graphmill.engines.links import gpu_steps
from graphmill.engines.links.kernels.softmax import CONTEXT
from graphmill.engines.links.plan import SEQUENCE_WIDTH, TowerLearning
from graphmill.engines.links.sequence import SequenceEpochs, fresh_sequence
from graphmill.engines.links.towers import TowerEpochs, Towers
from graphmill.graph.pair_facts import TRAINING
from graphmill.rehearsal.pairs import problem_of
from graphmill.runtime.devices import Gpu, interpreted
from graphmill.runtime.gpu import device_of
from graphmill.store.store import Store
from graphmill.workers.rank import WorkerRank
from on_gpu.timing import beside

NEGATIVES, BATCH = 128, 1024


class Padded(nn.Module):
    """Predicts each next item of a padded list, by SASRec's one block or from the sum of those before."""

    def __init__(self, items: int, attends: bool) -> None:
        super().__init__()
        self.items, width = nn.Embedding(items + 1, SEQUENCE_WIDTH, padding_idx=0), SEQUENCE_WIDTH
        self.places = nn.Parameter(torch.zeros(CONTEXT, width))
        self.block = attends and nn.TransformerEncoderLayer(width, 1, width, 0.2, batch_first=True)

    def forward(self, lists: torch.Tensor) -> torch.Tensor:
        rows, device = self.items(lists), lists.device
        if self.block:
            mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, device)
            users = self.block(rows[:, :-1] + self.places, mask, is_causal=True)
        else:
            users = functional.normalize(rows[:, :-1].cumsum(1), dim=2)
        drawn = self.items(torch.randint(1, self.items.num_embeddings, (NEGATIVES,), device=device))
        logits = torch.cat([(users * rows[:, 1:]).sum(2, keepdim=True), users @ drawn.T], 2)
        return -(logits.log_softmax(2)[..., 0] * (lists[:, 1:] > 0)).sum()


def peer_epoch(model: Padded, optimizer: torch.optim.Optimizer, lists: torch.Tensor) -> None:
    for batch in lists[torch.randperm(len(lists), device=lists.device)].split(BATCH):
        optimizer.zero_grad()
        model(batch).backward()
        optimizer.step()


def run(gpu: Gpu, folder: Path, scale: float) -> Iterator[dict]:
    if interpreted():  # It takes as long for a small program as for a large one.
        gpu_steps.CELLS = 1 << 16
    random, device = np.random.default_rng(0), device_of(gpu)
    users, count = max(20, int(1e6 * scale)), max(20, int(1e5 * scale))
    lengths = np.minimum(3 + 6 * random.pareto(1.5, users), CONTEXT + 1).astype(int)
    items = random.zipf(1.1, lengths.sum()) % count
    problem, lists = (
        problem_of(Store(folder), lengths, items, count),
        np.zeros((users, CONTEXT + 1), int),
    )
    lists[np.arange(CONTEXT + 1) < lengths[:, None]] = items + 1
    plan = TowerLearning(SEQUENCE_WIDTH, 1, 0, 0.1, NEGATIVES, temperature=0.2, seed=0)
    for work, kind, fresh, peer in (
        ("the items' vectors", TowerEpochs, Towers.fresh, "plain torch"),
        ("the sequence model", SequenceEpochs, fresh_sequence, "a padded SASRec"),
    ):
        ours = kind(problem, TRAINING, plan, fresh(problem, plan), WorkerRank(gpu=gpu))
        model = Padded(count, kind is SequenceEpochs).to(device)
        optimizer = torch.optim.Adam(model.parameters(), 0.005, fused=True)
        theirs = partial(peer_epoch, model, optimizer, torch.from_numpy(lists).to(device))
        yield beside(f"{work}, {len(items):,} pairs", partial(ours.run, 0), peer, theirs)
