"""A job's arguments, as the user gives them and once they are checked."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from graphmill.engines.quantize.config import QuantizeConfig
from graphmill.prediction.family import Source
from graphmill.release.retraining import Retraining
from graphmill.runtime.addresses import require_extra
from graphmill.runtime.devices import find_gpus
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import GPU_BYTES, PREFECT_BYTES, RAY_BYTES, READERS_BYTES, torch_bytes
from graphmill.runtime.resources import Resources, budget_of
from graphmill.runtime.settings import setting
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.clean_up import CleanUp
from graphmill.store.store import Store
from graphmill.store.version_facts import Version
from graphmill.tasks.stage_task import Job

C = TypeVar("C")  # an engine's settings
S = TypeVar("S", bound=Source)  # its located files


@dataclass(frozen=True, kw_only=True)
class Arguments:
    """Every argument that a flow can have. An engine picks some, and types `config` and `read`.

    The flow's signature and form, the command's flags and the job file's keys all come from here.
    """

    data: Path | str | None = None
    config: Any = setting(None, "The settings of this kind of job. Each has a default.")
    name: str | None = setting(None, "The model's name. Default: the data's file or folder's.")
    quantize: QuantizeConfig | None = setting(
        None, "Train on product-quantized features, with these settings."
    )
    features_from: str | None = setting(
        None, "Add another model's embeddings to the features, matched by id."
    )
    blend: bool = setting(
        True,
        "Let a baseline answer if it clearly beats the model on validation. For nodes, also blend the "
        "network with trees, a linear model and nearby training labels, where validation gains.",
    )
    threshold: str | None = setting(
        None,
        "When to flag the positive class or a tag: from a probability such as 0.3, or so as to reach "
        "precision=0.8, recall=0.9 or share=0.02 on validation. Default: as suits --metric.",
    )
    tune: int | None = setting(
        None, "Try this many settings, and keep the best on validation. The first is the defaults."
    )
    decode: Path | str | None = setting(None, "Also write the reconstruction to this .npy file.")
    out: Path | str | None = setting(None, "The .parquet or .csv file to write.")
    workers: int = setting(
        1, "Processes that train together, here or on --ray. One uses all cores."
    )
    ray: str | None = setting(None, "Run the workers on the Ray cluster at HOST:PORT, or auto.")
    credentials: str | None = setting(
        None,
        "A Prefect Secret block with the variables that buckets and databases need, as a JSON object.",
    )
    read: Any = setting(None, "How the data is read, where its usual names and forms do not say.")
    retrain: Retraining | None = setting(
        None, "How a new version follows the earlier ones: warm starts, promotion and predictions."
    )
    gc: CleanUp | None = setting(None, "Clean the store up after the run, by these rules.")
    resources: Resources | None = setting(None, "The store, the memory budget and the device.")

    def job(self, needs_torch: bool) -> Job:
        """Check the arguments that every job has, and settle its store, budget and devices."""
        if self.workers < 1:
            raise InputError(f"--workers is {self.workers}, but must be at least 1.")
        if self.tune is not None and self.tune < 1:
            raise InputError(f"--tune is {self.tune}, but must be at least 1.")
        if self.ray:
            require_extra("ray", "ray", "--ray")
        resources, on_ray = self.resources or Resources(), bool(self.ray)
        gpus = find_gpus(resources, on_ray, self.workers)
        held = READERS_BYTES + PREFECT_BYTES + (RAY_BYTES if on_ray else 0)
        if gpus or needs_torch:
            held += torch_bytes() + (GPU_BYTES if gpus else 0)
        budget = budget_of(resources, held)
        store = Store.named(resources.store, resources.remote, shares=True)
        return Job(store, budget, on_ray, gpus, resources.precision, self.workers)


@dataclass(frozen=True)
class Request(Generic[S, C]):
    """A job that is ready to run: its files are found, and its defaults are filled in."""

    job: Job
    name: str
    source: S
    config: C
    given: Arguments
    retrain: Retraining = Retraining()
    features_from: Version | None = None
    out: Path | None = None
    """A job that trains no model may write this file, each time that it runs."""
    tuned: Facts | None = None
    """These are the settings that `--tune` chose, once it has."""
    superseded: tuple[str, ...] = ()
    """A warm start names here the artifacts of its job's last run, and removes those that it replaces."""
    ingested: dict[str, Artifact[Any]] = field(default_factory=dict)
    """A run keeps here the data that it read to see whether a parent fits, by that parent's key."""
    notes: list[str] = field(default_factory=list)
    """A run adds what it has to say about the settings, and its summary repeats that."""

    def with_job(self, **changes: Any) -> "Request[S, C]":
        return replace(self, job=replace(self.job, **changes))


@dataclass(frozen=True)
class FinishedRun(Generic[S, C]):
    """A job whose stages have all run, from which its summary is made."""

    request: Request[S, C]
    stages: list[Artifact[Any]]
    seconds: float
    peak_memory_bytes: int

    def find(self, stage: str) -> Artifact[Any] | None:
        """Return the last artifact of the stage with this name, if the job ran it."""
        return next((each for each in reversed(self.stages) if each.stage == stage), None)

    def __getitem__(self, stage: str) -> Artifact[Any]:
        found = self.find(stage)
        assert found, f"the job ran no stage {stage}"
        return found
