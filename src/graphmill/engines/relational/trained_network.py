"""Loads a trained relational GNN, and runs it on samples."""

from pathlib import Path

import safetensors.torch
import torch

from graphmill.engines.relational.network import RelationalNetwork
from graphmill.runtime.arrays import Rows
from graphmill.runtime.devices import Gpu
from graphmill.runtime.gpu import device_of, using
from graphmill.sampling.temporal.facts import ViewFacts, blocks_of
from graphmill.sampling.temporal.sampler import TemporalSample


class TrainedNetwork:
    def __init__(self, view: ViewFacts, file: Path, gpu: Gpu | None) -> None:
        weights, self._gpu = safetensors.torch.load_file(file), gpu
        outputs, width = weights["head.weight"].shape
        with torch.random.fork_rng([]):
            self._network = RelationalNetwork(blocks_of(view), width // 2, outputs).eval()
        self._network.load_state_dict(weights)
        self._network.to(device_of(gpu)).requires_grad_(False)

    def logits(self, sample: TemporalSample) -> Rows:
        with using(self._gpu, exact=True):
            return self._network.forward(sample).cpu().numpy()

    def embeddings(self, sample: TemporalSample) -> Rows:
        with using(self._gpu, exact=True):
            return self._network.embed(sample).cpu().numpy()

    def usual_rows(self) -> list[Rows]:
        """Return the mean training row of each block."""
        buffers = self._network.named_buffers()
        return [value.cpu().numpy() for name, value in buffers if name.endswith("center")]

    def input_gradients(self, sample: TemporalSample, direction: Rows) -> list[Rows]:
        """Return the gradient of the logits, weighted by `direction`, in each block."""
        leaves = [torch.from_numpy(block).requires_grad_() for block in sample.blocks]
        with using(self._gpu, exact=True):
            logits = self._network.head(self._network.embed(sample, leaves))
            found = torch.autograd.grad(logits, leaves, torch.from_numpy(direction).to(logits))
        return [block.cpu().numpy() for block in found]
