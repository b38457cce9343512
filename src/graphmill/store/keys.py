"""Hashes: of what made an artifact, and of a file's content."""

import json
from pathlib import Path
from typing import Any

import xxhash


def key_of(*parts: Any) -> str:
    """A hash of JSON values."""
    return xxhash.xxh3_128_hexdigest(json.dumps(parts, sort_keys=True).encode())


def checksum(path: Path) -> str:
    digest, buffer = xxhash.xxh3_128(), memoryview(bytearray(4 << 20))
    with path.open("rb", buffering=0) as file:
        while count := file.readinto(buffer):
            digest.update(buffer[:count])
    return digest.hexdigest()
