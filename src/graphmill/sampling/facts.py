"""The types of the facts that the sampling stages record in their manifests."""

from typing import NotRequired, TypedDict


class NeighborCacheFacts(TypedDict):
    bytes: int


class ProfileFacts(TypedDict):
    alpha: float
    cached_rows: int
    cached_embeddings: int
    spare_bytes: int
    members_xxh3: str
    gpu_rows: NotRequired[int]


class TraceFacts(TypedDict):
    valid_batches: int
    epoch_seconds: list[float]
    neighbor_hits: int
    neighbor_requests: int
