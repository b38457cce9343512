"""What the families that predict a label share: classes, an objective, and a score by chance."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, TypedDict, TypeVar

from graphmill.blending.facts import ScoredFacts
from graphmill.ingest.text_encoder import ENCODER_BYTES, uses_sentences
from graphmill.objectives.facts import ChanceFacts
from graphmill.objectives.objective import Objective
from graphmill.prediction.family import TrainedModel
from graphmill.runtime.engines import engine_named
from graphmill.runtime.errors import FieldError
from graphmill.runtime.memory import READERS_BYTES, torch_bytes
from graphmill.runtime.settings import flag
from graphmill.store.durable import read_json
from graphmill.store.version_facts import VersionFacts


class EmptyCellFacts(TypedDict):
    empty: dict[str, float] | None
    """This has the share of each column's cells that are empty, or is None if that is unknown."""


class LabelVersionFacts(VersionFacts, EmptyCellFacts, ScoredFacts): ...


F = TypeVar("F", bound=LabelVersionFacts)


class LabelModel(TrainedModel[F]):
    scores_newer_data, holds_its_data, uses_gpu = True, False, True
    is_monitored = True
    labelled: ClassVar[str]
    """Messages give this name to the items that have a label."""

    @property
    def objective(self) -> Objective:
        return Objective(**self.facts["objective"])

    def require(self, command: str, spell: Callable[[str], str] = flag, **options: object) -> None:
        super().require(command, spell, **options)
        level = options.get("interval")
        if level is not None and (problem := self._interval_problem(level)):
            raise FieldError("interval", f"{spell('interval')} {problem}")

    def _interval_problem(self, level: object) -> str | None:
        """Say why this version has no ranges at a level, in words that follow the option's name."""
        if self.objective.task != "regression":
            return (
                f"is for amounts, and {self.name} is a {self.objective.task} model. Leave it out."
            )
        if not (isinstance(level, int | float) and 0 < level < 1):
            return f"must be a number above 0 and below 1, such as 0.8, and not {level!r}."
        if "ranges" not in self.facts["objective"]:
            return f"needs ranges, and {self.name} was stored before they existed. Train it again."
        if not self.objective.ranges:
            return (
                f"needs ranges, and {self.name} had too few held-out {self.labelled} to "
                "fit them. Train it again with more."
            )
        return None

    @property
    def library_bytes(self) -> int:
        has_encoder = uses_sentences(self.facts["given"]["read"].get("text_encoder"))
        own: int = engine_named(self.facts["engine"]).library_bytes
        return READERS_BYTES + torch_bytes() + own + (ENCODER_BYTES if has_encoder else 0)

    @property
    def classes(self) -> list[Any]:
        return list(read_json(self.version / "classes.json"))

    @property
    def metric(self) -> str:
        return self.objective.metric

    @property
    def positive_label(self) -> str | int | bool | None:
        return self.facts["positive_label"]

    @property
    def chance(self) -> ChanceFacts | None:
        return self.facts["chance"]

    @property
    def training_score(self) -> float | None:
        return self.facts["training_score"]

    def recorded_score(self, today: TrainedModel[Any]) -> float | None:
        from graphmill.objectives.task import task_of

        if not isinstance(today, LabelModel):
            return super().recorded_score(today)
        then, now = self.objective, today.objective
        is_other_class = then.positive != now.positive and now.positive_label is not None
        if now.metric == "average_precision" and is_other_class:
            return None
        return task_of(replace(then, metric=now.metric)).score(self.facts["metrics"]["valid"])

    @property
    def label_counts(self) -> dict[str, int]:
        sizes = self.facts["dataset"]
        return {self.labelled: sizes["train"] + sizes["valid"] + sizes["test"]}

    @property
    def empty_shares(self) -> dict[str, float] | None:
        return self.facts["empty"]
