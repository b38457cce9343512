"""An engine: one kind of job. Its command, job-file kind, flow, form, summary and settings follow from it.

Importing an engine loads neither Prefect nor a kernel, since `--help` and `predict` import it too.
"""

from abc import ABC, abstractmethod
from dataclasses import fields, replace
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Generic

from graphmill.flows.request import Arguments, C, Request, S
from graphmill.ingest.database.wanted import wanted_tables
from graphmill.ingest.facts import SourceFacts
from graphmill.ingest.fetching.local import local, with_local_files
from graphmill.ingest.sources.text_encoder import ENCODER_BYTES, uses_sentences
from graphmill.runtime.resources import Resources
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.clean_up import check_records
from graphmill.store.registry import check_name
from graphmill.store.store import Store


class Engine(ABC, Generic[S, C]):
    name: ClassVar[str]
    """The command, the job file's `job`, and a version's `engine` all have this name."""
    title: ClassVar[str]
    """This heads its settings, in `--help` and in the manual."""
    purpose: ClassVar[str]
    """One sentence describes the command and the flow."""
    config: type[C]
    """Its settings are a frozen dataclass whose fields are made with `setting`."""
    read: ClassVar[type]
    arguments: ClassVar[tuple[str, ...]] = ()
    """It takes these of `Arguments`, beside the ones that every job takes."""
    help: ClassVar[dict[str, str]] = {}
    """This describes `data`, and any argument that means something else here than usual."""
    lone_frame: ClassVar[str] = "nodes"
    """A frame that is passed alone stands for the file of this name."""
    library_bytes: ClassVar[int] = 0
    """The libraries that only this engine loads take this much of the budget."""
    slow_imports: ClassVar[tuple[str, ...]] = ()
    """A small job loads these modules while it waits for its server."""

    @property
    def command(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def flow_name(self) -> str:
        """The flow has this name in `graphmill.flows`."""
        return "_".join(self.command)

    @property
    def run_title(self) -> str:
        """The flow has this name in Prefect."""
        return "-".join(self.command)

    def job_name(self, request: Request[S, C]) -> str:
        return f"{self.run_title} {request.name}"

    @property
    def flow(self) -> Any:
        return getattr(import_module("graphmill.flows"), self.flow_name)

    def flow_attribute(self, name: str) -> Any:
        """Serve as a module's `__getattr__`, for deployments that name the flow in that module."""
        if name != self.flow_name:
            raise AttributeError(name)
        return self.flow

    @property
    def parameters(self) -> dict[str, Any]:
        """The flow's parameters have these types, in this order."""
        taken = {
            "data",
            "config",
            "name",
            "workers",
            "ray",
            "credentials",
            "read",
            "gc",
            "resources",
            *self.arguments,
        }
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

    def request(self, given: Arguments) -> Request[S, C]:
        """Check all that is quick to check. This needs no server, and runs no stage."""
        store = Store.named((resources := given.resources or Resources()).store, resources.remote)
        read = with_local_files(store, given.read or self.read())
        data = local(store, given.data, wanted_tables(getattr(read, "schema", None), read))
        source = self.locate(data, read)
        name = source.name if given.name is None else check_name(given.name)
        job = given.job(self.needs_torch(source))
        encoder = ENCODER_BYTES * uses_sentences(getattr(source.options, "text_encoder", None))
        job = replace(job, budget=job.budget.holding(self.library_bytes + encoder))
        if given.gc:
            check_records(job.store, given.gc)
        return Request(job, name, source, given.config or self.config(), given)

    @abstractmethod
    def run(self, request: Request[S, C]) -> None:
        """Run the stages in their order."""

    def summarize(self, stages: list[Artifact[Any]]) -> Facts:
        """Return what the flow returns, and `--json` prints."""
        read: Artifact[SourceFacts] = stages[1] if stages[1].stage == "align" else stages[0]
        return {
            "outcome": "unchanged" if all(each.cached for each in stages) else "built",
            "dataset": read.facts["summary"],
            "notes": read.facts["notes"],
            "rows": read.facts["rows"],
            "rows_kept": read.facts.get("kept", {}),
            "columns": read.facts.get("columns", []),
            "stages": [each.as_stage() for each in stages],
        }

    def context(self, request: Request[S, C], summary: Facts) -> Facts:
        """Return the keys of the summary that come from the request or the store, and not from a stage."""
        return {}

    @abstractmethod
    def lines(self, result: Facts) -> dict[str, str]:
        """Return the lines that the command prints of a summary, by their labels."""
