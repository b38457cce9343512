"""The interface of a family of models. The commands, the service and promotion use nothing else.

A family subclasses three classes. `TrainedModel` is a stored version, before any data is opened.
`OpenModel` is a version with the data that it scores. `Live` answers small requests quickly.
Importing a `TrainedModel` must load neither numpy nor a kernel, since `--help` imports them all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Protocol, TypeGuard, TypeVar

from graphmill.ingest.source import ReadOptions
from graphmill.objectives.facts import ChanceFacts
from graphmill.prediction.requests import (
    BatchRequest,
    PredictRequest,
    QueryRequest,
    RecommendRequest,
)
from graphmill.runtime.devices import Gpu
from graphmill.runtime.engines import engine_named
from graphmill.runtime.errors import FieldError, InputError
from graphmill.runtime.memory import READERS_BYTES, Budget
from graphmill.runtime.settings import flag
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version, VersionFacts
from graphmill.workers.placement import WorkerPlacement

if TYPE_CHECKING:
    from graphmill.prediction.answers import Truth
    from graphmill.tables.writing.result_file import Columns

F = TypeVar("F", bound=VersionFacts)
SCORE_PAIRS = "predict --pairs"


class Source(Protocol):
    """The files of a dataset, found but not yet opened."""

    @property
    def name(self) -> str: ...

    @property
    def files(self) -> dict[str, Path]: ...

    @property
    def options(self) -> Any: ...


@dataclass(frozen=True)
class Workspace:
    """The store, the memory and the device that an open model may use."""

    store: Store
    budget: Budget
    gpu: Gpu | None = None
    spread: WorkerPlacement | None = None
    """`predict` and `recommend` give ranges of their rows to these workers."""


def _is_given(value: object) -> bool:
    return not (value is None or value is False or (isinstance(value, list | dict) and not value))


class TrainedModel(ABC, Generic[F]):
    """A stored version, whose facts have the type F. Each family of models is one subclass."""

    purpose: ClassVar[str]
    """This follows a version's name in messages, as in "papers@1 predicts a label for each node"."""
    offers: ClassVar[Mapping[str, tuple[str, ...]]]
    """The family has these commands, each with those of its options that not every family takes."""
    learns_from: ClassVar[str] = "labels"
    why_unscored: ClassVar[str] = "the validation labels are all alike"
    """This is the cause if there is validation data, but it gives no score."""
    scores_newer_data: ClassVar[bool] = False
    """Whether `open` can take the data of another version of the same job."""
    holds_its_data: ClassVar[bool] = True
    """Whether a version's folder is enough to use it, with no store."""
    is_monitored: ClassVar[bool] = False
    """Whether its results go into the ledger, and `truth` can score them."""
    uses_gpu: ClassVar[bool] = False

    def __init__(self, version: Artifact[F]) -> None:
        self.version, self.facts, self.name = version, version.facts, reference(version)

    @classmethod
    def owns(cls, version: Version) -> TypeGuard[Artifact[F]]:
        """Return whether a version is of this family."""
        return isinstance(trained_model(version), cls)

    def lacks(self, command: str) -> InputError:
        *others, last = self.offers
        offered = f"{', '.join(others)} or {last}" if others else last
        return InputError(f"{self.name} {self.purpose}, so it has no {command}. Use {offered}.")

    def unsuited(self, option: str, spell: Callable[[str], str] = flag) -> InputError:
        text = f"{spell(option)} does not suit {self.name}, which {self.purpose}. Leave it out."
        return FieldError(option, text)

    def require(self, command: str, spell: Callable[[str], str] = flag, **options: object) -> None:
        """Refuse a command or an option that the family lacks. `spell` writes an option's name."""
        if command not in self.offers:
            raise self.lacks(command)
        for name, value in options.items():
            if _is_given(value) and name not in self.offers[command]:
                raise self.unsuited(name, spell)

    # Opening its data

    @property
    def library_bytes(self) -> int:
        """Return the memory of the libraries that running this version loads."""
        return READERS_BYTES

    @abstractmethod
    def open(self, workspace: Workspace, night: Artifact[F]) -> "OpenModel[F]":
        """Open the data of `night`, this version or another of its job. That may add to the store."""

    def locate(
        self, store: Store, data: Any, read: ReadOptions, labelled: bool = False
    ) -> AbstractContextManager[Any]:
        """Yield the `Source` that a user gives, to be read as in training, or None if they give none."""
        raise self.unsuited("data")

    def open_files(self, workspace: Workspace, source: Any) -> "OpenModel[F]":
        """Ingest what `locate` found into the store, and open it."""
        raise self.unsuited("data")

    def keep_readable(self, workspace: Workspace, night: Artifact[F]) -> None:
        """Store whatever `open` needs to take the data of `night` even once its files are gone."""
        return None

    def truth(self, workspace: Workspace, source: Any) -> "tuple[Truth, Sequence[str]]":
        """Ingest what `locate` found with its labels. Return those, and what looks broken in the data."""
        raise self.lacks("monitor")

    # What it predicts

    @property
    def question(self) -> str:
        """Say in a sentence what the version answers."""
        return f"It {self.purpose}."

    @property
    def classes(self) -> list[Any]:
        return []

    @property
    def id_kinds(self) -> Sequence[str] | None:
        """Return the two kinds of id, such as user and item, if each kind has ids of its own."""
        return None

    def convert(self, library: str) -> Any:
        """Return the network as a module of "PyG" or of "DGL"."""
        raise InputError(f"{self.name} {self.purpose}. Only GraphSAGE converts to {library}.")

    # What promotion asks

    @property
    @abstractmethod
    def metric(self) -> str:
        """Return the name of the metric that decides promotion."""

    @property
    def positive_label(self) -> str | int | bool | None:
        return None

    @property
    def chance(self) -> ChanceFacts | None:
        """Return the validation score beside that of guessing, if there is one."""
        return None

    @property
    def training_score(self) -> float | None:
        return None

    def recorded_score(self, today: "TrainedModel[Any]") -> float | None:
        """Return this version's own validation score by the metric of `today`. Higher is better."""
        return self.facts["metrics"]["valid"].get(today.metric)

    @property
    def data_end(self) -> int | None:
        """Return the time at which its data ends, if that is recorded."""
        return None

    @property
    def label_counts(self) -> dict[str, int]:
        """Return the number of labelled items, under the name that messages give them."""
        return {}

    @property
    def column_cells(self) -> dict[str, int]:
        """Return the number of cells in each column that it reads."""
        return {}

    @property
    def empty_shares(self) -> dict[str, float] | None:
        """Return the share of each column's cells that were empty, if that is recorded."""
        return None


def trained_model(version: Version) -> TrainedModel[Any]:
    """Return a version as its own family reads it."""
    family: type[TrainedModel[Any]] = engine_named(version.facts["engine"]).family
    return family(version)


class OpenModel(Generic[F]):
    """A version with the data that it scores. A family overrides what it `offers`.

    The methods of `graphmill.Model` that have the same names describe the arguments.
    """

    faults: Sequence[str] = ()
    """These say what looks broken in files that were read for this call."""

    def __init__(self, model: TrainedModel[F], workspace: Workspace) -> None:
        self.model, self.workspace = model, workspace
        self.origin = model.name
        """This names the version that was trained on the data, or else the place of the user's files."""

    @property
    def has_own_data(self) -> bool:
        return self.origin == self.model.name

    @property
    def artifacts(self) -> list[Artifact[Any]]:
        """Return the artifacts outside the version that hold the data."""
        return []

    def predict(self, request: BatchRequest) -> Iterable["Columns"]:
        raise self.model.lacks("predict")

    def score_pairs(self, file: Path, read: ReadOptions, skip_unknown: bool) -> Iterable["Columns"]:
        raise self.model.lacks(SCORE_PAIRS)

    def recommend(self, request: RecommendRequest) -> Iterable["Columns"]:
        raise self.model.lacks("recommend")

    def query(self, request: QueryRequest) -> "Columns":
        raise self.model.lacks("query")

    def query_file(self, queries: Path, request: QueryRequest) -> Iterable["Columns"]:
        raise self.model.lacks("query")

    def embeddings(self) -> Iterator["Columns"]:
        raise self.model.lacks("export")

    def features(self) -> Iterator["Columns"]:
        raise self.model.unsuited("features")

    def relation_embeddings(self) -> Iterable["Columns"]:
        raise self.model.unsuited("relations")

    def similar(self, name: str, top: int, kind: str | None) -> "Columns":
        raise self.model.lacks("similar")

    def explain(self, name: str, time: object, top: int) -> Facts:
        raise self.model.lacks("explain")

    def examples(self) -> dict[str, Facts]:
        """Return the body of a request, with real ids, for each of the service's routes that suits it."""
        return {name: {} for name in self.model.offers}

    def live(self) -> "Live":
        """Prepare for many small requests. This may add to `artifacts`."""
        raise InputError(f"{self.model.name} cannot be kept open.")


class Live:
    """Answers small requests from an open model. It is asked only for what the family `offers`."""

    lanes = 1
    """This many requests may run at once."""

    def warm_up(self) -> None:
        """Load or compile the kernels, so that the first request need not wait for them."""

    def predict(self, request: PredictRequest) -> "Columns":
        raise NotImplementedError

    def recommend(self, request: RecommendRequest) -> "Columns":
        raise NotImplementedError

    def query(self, request: QueryRequest) -> "Columns":
        raise NotImplementedError
