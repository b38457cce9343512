"""Hashes: of what made an artifact, and of a file's content."""

import json
from pathlib import Path
from typing import Any

import xxhash


def key_of(*parts: Any) -> str:
    """A hash of JSON values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def checksum(path: Path) -> str:
    from graphmill.runtime.direct_io import open_direct, page_buffer

    digest, buffer = xxhash.xxh3_128(), page_buffer(8 << 20).data
    with open(path, "rb", buffering=0, opener=open_direct) as file:
        size = path.stat().st_size
        while file.tell() < size and (count := file.readinto(buffer)):
            digest.update(buffer[:count])
    return digest.hexdigest()
