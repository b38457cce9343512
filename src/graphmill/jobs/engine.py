"""An engine defines one kind of job. Its command, job file, flow and summary all follow from it.

Importing an engine loads neither Prefect nor a kernel, since `--help` and `predict` import it too.
"""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Generic

from graphmill.ingest.database.wanted import wanted_tables
from graphmill.ingest.facts import SourceFacts
from graphmill.ingest.text_encoder import ENCODER_BYTES, uses_sentences
from graphmill.jobs.request import Arguments, C, FinishedRun, Request, S
from graphmill.report.summary import JobSummary
from graphmill.runtime.resources import Resources
from graphmill.store.clean_up import check_records
from graphmill.store.registry import check_name
from graphmill.store.store import Store
from graphmill.tables.fetching.local import local, with_local_files
from graphmill.workers.cluster import joined


class Engine(ABC, Generic[S, C]):
    """One kind of job. S is the type of its located files (a `Source`), and C that of its settings."""

    name: ClassVar[str]
    """The command, the job file's `job`, and a version's `engine` all have this name."""
    title: ClassVar[str]
    """The heading of its settings, in `--help` and in the manual."""
    purpose: ClassVar[str]
    """One sentence describes the command and the flow."""
    config: type[C]
    """Its settings are a frozen dataclass whose fields are made with `setting`."""
    read: ClassVar[type]
    """The dataclass of its options for reading data, such as `ReadOptions`."""
    arguments: ClassVar[tuple[str, ...]] = ()
    """The names of the `Arguments` that it takes, beside those that every job takes."""
    help: ClassVar[dict[str, str]] = {}
    """This describes `data`, and any argument that means something else here than usual."""
    lone_frame: ClassVar[str] = "nodes"
    """A single data frame that is passed as the data is taken for the file of this name."""
    library_bytes: ClassVar[int] = 0
    """The libraries that only this engine loads take this much of the budget."""
    libraries: ClassVar[tuple[str, ...]] = ()
    """Its stages need these modules, which are slow to import."""
    works_in_step: ClassVar[bool] = True
    """Whether all its workers must run at once, so that a cluster needs a core for each."""
    may_be_apart: ClassVar[bool] = True
    """Whether its workers can do without seeing the store, given a bucket."""

    @property
    def command(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def flow_name(self) -> str:
        """Return the flow's name in `graphmill.flows`."""
        return "_".join(self.command)

    @property
    def run_title(self) -> str:
        """Return the flow's name in Prefect."""
        return "-".join(self.command)

    def job_name(self, request: Request[S, C]) -> str:
        return f"{self.run_title} {request.name}"

    @property
    def parameters(self) -> dict[str, Any]:
        """Return the type of each of the flow's parameters, in their order."""
        common = "data", "config", "name", "workers", "ray", "credentials", "read", "gc"
        taken = {*common, "resources", *self.arguments}
        types = {each.name: each.type for each in fields(Arguments) if each.name in taken}
        return types | {"config": self.config | None, "read": self.read | None}

    @property
    def argument_help(self) -> dict[str, str]:
        usual = {each.name: each.metadata["help"] for each in fields(Arguments) if each.metadata}
        return {name: text for name, text in (usual | self.help).items() if name in self.parameters}

    @abstractmethod
    def locate(self, data: Path | str | None, read: Any) -> S:
        """Find the files, without opening them."""

    def needs_torch(self, source: S) -> bool:
        return True

    def load_libraries(self, source: S) -> None:
        """Load the libraries that are slow to import. A small job does so while it waits for its server."""
        if self.needs_torch(source):
            import_module("torch")
        for name in self.libraries:
            import_module(name)

    def request(self, given: Arguments) -> Request[S, C]:
        """Copy any remote data into the store, find the files, and check what is quick. No stage runs."""
        resources = given.resources or Resources()
        store = Store.named(resources.store, resources.remote)
        read = with_local_files(store, given.read or self.read())
        data = local(store, given.data, wanted_tables(getattr(read, "schema", None), read))
        source = self.locate(data, read)
        name = source.name if given.name is None else check_name(given.name)
        job = given.job(self.needs_torch(source))
        has_encoder = uses_sentences(getattr(source.options, "text_encoder", None))
        encoder = ENCODER_BYTES if has_encoder else 0
        job = replace(job, budget=job.budget.holding(self.library_bytes + encoder))
        if given.gc:
            check_records(job.store, given.gc)
        return Request(job, name, source, given.config or self.config(), given)

    def on_cluster(self, request: Request[S, C]) -> AbstractContextManager[None]:
        """Join any Ray cluster, and refuse one that cannot run the job."""
        job, given = request.job, request.given
        workers = given.workers if self.works_in_step else 1
        return joined(given.ray, job.store, workers, bool(job.gpus), self.may_be_apart)

    @abstractmethod
    def run(self, request: Request[S, C]) -> None:
        """Run the stages in their order."""

    def readings(self, run: FinishedRun[S, C]) -> list[SourceFacts]:
        """Return what the stages that read the user's files recorded. The first describes the dataset."""
        return [run.stages[0].facts]

    def summarize(self, run: FinishedRun[S, C]) -> JobSummary:
        """Return what the flow returns, and `--json` prints. A subclass adds its own keys."""
        readings = self.readings(run)
        return {
            "outcome": "unchanged" if all(each.cached for each in run.stages) else "built",
            "dataset": readings[0]["summary"],
            "notes": [text for each in readings for text in each["notes"]] + run.request.notes,
            "rows": [row for each in readings for row in each["rows"]],
            "rows_kept": dict(pair for each in readings for pair in each.get("kept", {}).items()),
            "columns": [row for each in readings for row in each.get("columns", [])],
            "stages": [each.as_stage() for each in run.stages],
            "device": "cuda" if run.request.job.gpus else "cpu",
            "peak_memory_bytes": run.peak_memory_bytes,
            "seconds": run.seconds,
        }

    # These take what the engine's own `summarize` returns, and a subclass gives it that type.

    @abstractmethod
    def lines(self, summary: Any) -> dict[str, str]:
        """Return the lines that the command prints, by their labels."""

    @abstractmethod
    def report(self, request: Request[S, C], summary: Any) -> str:
        """Return the report as Markdown, and write any page that is kept of it."""
