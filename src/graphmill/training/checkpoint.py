"""A checkpoint: one safetensors file, replaced atomically, so it is its own commit record."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import xxhash

from graphmill.runtime.progress import note
from graphmill.store.durable import write_bytes
from graphmill.training.adam import Tensors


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
