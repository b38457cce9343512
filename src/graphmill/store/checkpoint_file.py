"""Writes and reads a checkpoint as one safetensors file, which is replaced atomically."""

import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy
import xxhash

from graphmill.runtime.arrays import Array
from graphmill.store.durable import write_bytes

CHECKPOINT = "checkpoint.safetensors"


def _digest(arrays: dict[str, Array], record: str) -> str:
    digest = xxhash.xxh3_128(record.encode())
    for name in sorted(arrays):
        digest.update(name.encode() + arrays[name].tobytes())
    return digest.hexdigest()


def write_checkpoint(path: Path, arrays: dict[str, Array], record: Any) -> None:
    text = json.dumps(record)
    metadata = {"record": text, "xxh3": _digest(arrays, text)}
    write_bytes(path, safetensors.numpy.save(arrays, metadata))


def read_checkpoint(path: Path) -> tuple[dict[str, Array], Any] | None:
    """Return a checkpoint's arrays and record, or None if it is missing or damaged."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            names, extra = file.keys(), file.metadata() or {}
            arrays = {name: file.get_tensor(name) for name in names}
    except (safetensors.SafetensorError, FileNotFoundError):
        return None
    sound = extra.get("xxh3") == _digest(arrays, extra.get("record", ""))
    return (arrays, json.loads(extra["record"])) if sound else None
