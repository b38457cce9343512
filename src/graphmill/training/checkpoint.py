"""A checkpoint: one safetensors file, replaced atomically, so it is its own commit record."""

import json
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import xxhash

from graphmill.runtime.progress import note
from graphmill.store.durable import write_bytes
from graphmill.training.adam import Tensors
from graphmill.training.loop import Epoch, best_epoch

CHECKPOINT_SECONDS = 2.0
"""Epochs shorter than this share a checkpoint."""


def _digest(tensors: Tensors, record: str) -> str:
    digest = xxhash.xxh3_128(record.encode())
    for name in sorted(tensors):
        digest.update(tensors[name].numpy().tobytes())
    return digest.hexdigest()


def save_checkpoint(path: Path, tensors: Tensors, record: Any) -> None:
    text = json.dumps(record)
    write_bytes(
        path, safetensors.torch.save(tensors, {"record": text, "xxh3": _digest(tensors, text)})
    )


def restore_checkpoint(path: Path, tensors: Tensors) -> Any:
    """Load a checkpoint into `tensors` and return its record, or None without a sound one."""
    if not path.exists():
        return None
    try:
        with safetensors.safe_open(path, "pt") as file:
            saved, extra = {name: file.get_tensor(name) for name in tensors}, file.metadata()
        sound = extra.get("xxh3") == _digest(saved, extra.get("record", ""))
    except safetensors.SafetensorError:
        sound = False
    if not sound:
        note(f"{path} is damaged, so training starts again.")
        return None
    for name, value in tensors.items():
        value.copy_(saved[name])
    return json.loads(extra["record"])


class TensorCheckpoints:
    """For a model whose `parameters` and optimizer state are trained in place."""

    def __init__(self, work: Path, parameters: Tensors, optimizer_state: Tensors) -> None:
        self._path, self._parameters = work / "checkpoint.safetensors", parameters
        self.best = {name: value.clone() for name, value in parameters.items()}
        groups = {"current": parameters, "best": self.best, "optimizer": optimizer_state}
        self._state = {
            f"{group}.{name}": value
            for group, each in groups.items()
            for name, value in each.items()
        }
        self._saved = time.perf_counter()

    def restore(self) -> list[Epoch]:
        return [Epoch(**record) for record in restore_checkpoint(self._path, self._state) or []]

    def save(self, epochs: list[Epoch]) -> None:
        if best_epoch(epochs) == len(epochs) - 1:
            for name, value in self._parameters.items():
                self.best[name].copy_(value)
        if time.perf_counter() - self._saved >= CHECKPOINT_SECONDS:
            save_checkpoint(self._path, self._state, [asdict(each) for each in epochs])
            self._saved = time.perf_counter()
