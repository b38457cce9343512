"""Saves and restores the checkpoints of a model that is small enough to copy, in one file."""

import time
from dataclasses import asdict
from pathlib import Path

import safetensors.torch
import torch

from graphmill.runtime.progress import note
from graphmill.store.artifacts import Draft
from graphmill.store.checkpoint_file import CHECKPOINT, read_checkpoint, write_checkpoint
from graphmill.training.adam import Tensors
from graphmill.training.loop import WEIGHTS, Epoch, best_epoch

CHECKPOINT_SECONDS = 2.0
"""Epochs shorter than this share a checkpoint."""


class TensorCheckpoints:
    """Saves `parameters` and the optimizer's state in `work`. `restore` overwrites both in place."""

    def __init__(self, work: Path, parameters: Tensors, optimizer_state: Tensors) -> None:
        self._path, self._parameters = work / CHECKPOINT, parameters
        self.best = {name: value.clone() for name, value in parameters.items()}
        groups = {"current": parameters, "best": self.best, "optimizer": optimizer_state}
        self._state = {
            f"{group}.{name}": value
            for group, tensors in groups.items()
            for name, value in tensors.items()
        }
        self._saved = time.perf_counter()

    def restore(self) -> list[Epoch]:
        saved = read_checkpoint(self._path)
        if not saved:
            if self._path.exists():
                note(f"{self._path} is damaged, so training starts again.")
            return []
        arrays, records = saved
        for name, value in self._state.items():
            value.copy_(torch.from_numpy(arrays[name]))
        return [Epoch(**record) for record in records]

    def write_best(self, draft: Draft) -> None:
        (draft / WEIGHTS).write_bytes(safetensors.torch.save(self.best))

    def save(self, epochs: list[Epoch]) -> None:
        if best_epoch(epochs) == len(epochs) - 1:
            for name, value in self._parameters.items():
                self.best[name].copy_(value)
        if time.perf_counter() - self._saved >= CHECKPOINT_SECONDS:
            arrays = {name: value.cpu().numpy() for name, value in self._state.items()}
            write_checkpoint(self._path, arrays, [asdict(each) for each in epochs])
            self._saved = time.perf_counter()
