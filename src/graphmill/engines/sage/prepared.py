"""The artifacts that training and inference start from. Importing this loads no kernel."""

from dataclasses import dataclass

from graphmill.objectives.facts import LabelFacts, ObjectiveFacts
from graphmill.objectives.objective import Objective
from graphmill.sampling.facts import ProfileFacts, TraceFacts
from graphmill.sampling.plan import SamplerInputs
from graphmill.store.artifacts import Artifact
from graphmill.store.version_facts import TrainingFacts


@dataclass(frozen=True)
class Prepared:
    """A graph in the layout's order, with its features or their codes, and perhaps neighbor means."""

    layout: Artifact
    features: Artifact
    means: Artifact | None

    @property
    def by_role(self) -> dict[str, Artifact]:
        return {role: artifact for role, artifact in vars(self).items() if artifact}

    @property
    def artifacts(self) -> list[Artifact]:
        return list(self.by_role.values())


@dataclass(frozen=True)
class SageInputs:
    prepared: Prepared
    sampler: SamplerInputs
    labels: Artifact[LabelFacts]
    profile: Artifact[ProfileFacts]
    traces: Artifact[TraceFacts]
    objective: Objective
    parent: Artifact[ObjectiveFacts] | None
    head_start: Artifact[TrainingFacts] | None = None
    """Without a parent, training begins from these weights."""
