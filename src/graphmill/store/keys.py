"""Computes the hashes that identify an artifact by what made it, and a file by its content."""

import json
from dataclasses import fields
from pathlib import Path
from typing import Any

import xxhash


def _declared(settings: Any) -> dict[str, Any]:
    """Return a dataclass's fields, apart from those that are declared to stay out of keys."""
    kept = (each.name for each in fields(settings) if not each.metadata.get("speed_only"))
    return {name: getattr(settings, name) for name in kept}


def key_of(*parts: Any) -> str:
    """Return a hash of JSON values, and of dataclasses of settings."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True, default=_declared).encode())


def checksum(path: Path, size: int | None = None) -> str:
    """Return the hash of a file, or of its first `size` bytes."""
    from graphmill.runtime.direct_io import open_direct, page_buffer

    digest, buffer = xxhash.xxh3_128(), page_buffer(8 << 20).data
    with open(path, "rb", buffering=0, opener=open_direct) as file:
        size = path.stat().st_size if size is None else size
        while (left := size - file.tell()) > 0 and (count := file.readinto(buffer)):
            digest.update(buffer[: min(count, left)])
    return digest.hexdigest()
