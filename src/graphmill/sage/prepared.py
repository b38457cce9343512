"""The artifacts that training and inference start from. Importing this loads no kernel."""

from dataclasses import dataclass

from graphmill.sage.plan import Sampling
from graphmill.store.artifacts import Artifact
from graphmill.training.objective import Objective


@dataclass(frozen=True)
class Prepared:
    """A graph in the layout's order, with its features or their codes, and perhaps neighbor means."""

    layout: Artifact
    features: Artifact
    means: Artifact | None

    @property
    def by_role(self) -> dict[str, Artifact]:
        return {role: each for role, each in vars(self).items() if each}

    @property
    def artifacts(self) -> list[Artifact]:
        return list(self.by_role.values())


@dataclass(frozen=True)
class SamplerInputs:
    split: Artifact
    partition: Artifact
    layout: Artifact
    neighbor_cache: Artifact
    sampling: Sampling

    @property
    def decisive(self) -> list[Artifact]:
        """Those that change what is sampled. The neighbor cache changes only how fast."""
        return [self.split, self.partition, self.layout]


@dataclass(frozen=True)
class CacheRoom:
    """The bytes that the two caches share, and what an entry of each takes."""

    total: int
    row_bytes: int
    """0 where there is to be no feature cache."""
    embedding_bytes: int
    alpha: float | None
    gpu_rows: int = 0


@dataclass(frozen=True)
class TrainingInputs:
    prepared: Prepared
    sampler: SamplerInputs
    labels: Artifact
    profile: Artifact
    traces: Artifact
    objective: Objective
    parent: Artifact | None
