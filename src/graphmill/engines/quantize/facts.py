"""What each stage of quantization records in its artifact's manifest."""

from typing import TypedDict, TypeGuard

from graphmill.store.artifacts import Artifact, Facts


class SchemeFacts(TypedDict):
    scheme: Facts
    """These are the fields of a `Scheme`."""


class RangeFacts(SchemeFacts):
    rows: int
    squared_error: float
    squared_norm: float
    nonzero_values: float
    nonzero_codes: float


class CodeFacts(SchemeFacts):
    rows: int
    sparse: bool
    relative_error: float
    lossless_sparse_bytes: int
    resident_bytes: int


CodedRange = Artifact[RangeFacts]
Codes = Artifact[CodeFacts]


def is_codes(features: Artifact) -> TypeGuard[Codes]:
    return features.stage == "codes"
