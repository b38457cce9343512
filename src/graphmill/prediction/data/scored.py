"""Opening the data that a version is to score. Broken data is refused here, for every command."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from graphmill.graph.pair_facts import FOLDS, TRAINING, end_of
from graphmill.ingest.database.source import DatabaseSource
from graphmill.ingest.fetching.local import fetching
from graphmill.ingest.pairs.source import LinkSource
from graphmill.ingest.text.stages import embed_here
from graphmill.model_facts import (
    LinkVersion,
    as_link_model,
    as_node_model,
    as_relational,
    is_kge,
    is_link_model,
    is_relational,
)
from graphmill.prediction.data.choice import Choice, refuse_broken
from graphmill.prediction.data.given import Source
from graphmill.prediction.data.rereading import database_of_night, graph_of_night
from graphmill.prediction.database_outputs import open_database
from graphmill.runtime.devices import Gpu
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget, BudgetError
from graphmill.runtime.progress import note
from graphmill.store.artifacts import Artifact
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version

if TYPE_CHECKING:
    from graphmill.engines.links.problem import Problem


@dataclass(frozen=True)
class Scored:
    """A version, with the data that it scores."""

    store: Store
    version: Version
    budget: Budget
    opened: Any
    """This is a `Scoring`, an `OpenDatabase` or an `OpenLinks`. A knowledge graph needs none."""
    origin: str
    """This names the version that was trained on the data, or else the place of the user's files."""
    files: dict[str, dict[str, str]] = field(default_factory=dict)
    """The data was read from these files, which have a path and a checksum as a version's do."""

    @property
    def is_own(self) -> bool:
        return self.origin == reference(self.version)

    @property
    def artifacts(self) -> list[Artifact[Any]]:
        """Return all that holds the data."""
        if is_link_model(self.version):
            return [*self.opened.problem.inputs, *self.opened.built]
        if is_relational(self.version):
            return [*self.opened.snapshot.parts.values(), self.opened.ids]
        if not self.opened:
            return []
        edges = [self.opened.dataset.edges] if self.opened.dataset else []
        return [*self.opened.graph.values(), *edges]

    def embeddings(self) -> Iterator[dict[str, Any]]:
        arguments = [None] if is_relational(self.version) else []
        return self.opened.embeddings(*arguments)  # type: ignore[no-any-return]


def _open_night(
    store: Store, version: Version, night: Version, budget: Budget, gpu: Gpu | None
) -> Any:
    """Open the data that `night` was trained on, which may be the version's own."""
    if is_kge(version):
        return None
    if any(
        is_kind(version) != is_kind(night) for is_kind in (is_link_model, is_relational, is_kge)
    ):
        raise InputError("that is another kind of data")
    if is_link_model(version):
        from graphmill.prediction.pairs.opened import OpenLinks

        return OpenLinks.on_night(store, version, as_link_model(night), budget)
    if is_relational(version):
        return database_of_night(store, version, night, budget, gpu)
    return graph_of_night(store, as_node_model(version), night, budget, gpu)


def _stored(store: Store, choice: Choice, budget: Budget, gpu: Gpu | None) -> Scored:
    version, night = choice.version, choice.version if is_kge(choice.version) else choice.night
    if night != version:
        name, data = reference(version), f"its job's newest sound data, that of {reference(night)}"
        try:
            opened = _open_night(store, version, night, budget, gpu)
        except BudgetError:
            raise
        except InputError as error:
            cause = str(error).splitlines()[0].rstrip(".")
            note(f"{name} scores the data that it was trained on. It cannot score {data}: {cause}.")
        else:
            note(f"{name} scores {data}, from {night.facts['created']}.")
            return Scored(store, version, budget, opened, reference(night), night.facts["data"])
    if choice.remark and not is_kge(version):
        note(choice.remark)
    opened = _open_night(store, version, version, budget, gpu)
    return Scored(store, version, budget, opened, reference(version), version.facts["data"])


def _lost_history(version: LinkVersion, problem: "Problem") -> list[str]:
    """Say if some pairs lack much of what a version learned. It would recommend what users have."""
    from graphmill.ingest.times.parsing import shown_time

    then, now, name = version.facts["shape"], problem.shape, reference(version)
    learned, given = sum(then["pairs"][:FOLDS]), sum(now["pairs"])
    ends = max(now["ends"]), end_of(then, TRAINING)
    if then["timed"] and ends[0] < ends[1]:
        last, needed = (shown_time(each // 1000 * 1000, then["steps"]) for each in ends)
        return [f"its pairs end at {last}, and {name} learned from pairs up to {needed}"]
    if 2 * given < learned:
        return [f"it has {given:,} pairs, and {name} learned from {learned:,}"]
    return []


def _read_pairs(
    store: Store, version: LinkVersion, source: LinkSource, budget: Budget, accept_changes: bool
) -> Any:
    from graphmill.prediction.data.pairs import PairReader
    from graphmill.prediction.pairs.opened import OpenLinks

    data = PairReader(store, budget, source, embed_here(store, None)).read()
    if cause := data.problem.mismatch(version.facts["shape"], version.facts["content"]):
        raise InputError(
            f"{reference(version)} cannot score --data, since {cause}. Give it the same columns and "
            "tables as in training."
        )
    if not accept_changes:
        refuse_broken(data.faults + _lost_history(version, data.problem))
    problem = replace(data.problem, walk_entries=version.facts["walk_entries"])
    return OpenLinks.on_pairs(store, version, problem, budget)


def _read(
    store: Store,
    version: Version,
    source: Source,
    budget: Budget,
    gpu: Gpu | None,
    accept_changes: bool,
) -> Any:
    if isinstance(source, LinkSource):
        return _read_pairs(store, as_link_model(version), source, budget, accept_changes)
    if isinstance(source, DatabaseSource):
        database = open_database(store, as_relational(version), source, budget, gpu)
        refuse_broken(() if accept_changes else database.faults)
        return database
    from graphmill.prediction.node_outputs import scoring_on

    scoring = scoring_on(store, as_node_model(version), source, budget, gpu)
    assert scoring.dataset
    refuse_broken(() if accept_changes else scoring.dataset.record.facts.get("faults", ()))
    return scoring


def open_scored(
    store: Store,
    choice: Choice,
    source: Source | None,
    budget: Budget,
    gpu: Gpu | None = None,
    accept_changes: bool = False,
) -> Scored:
    """Open the files in `source`, or else the stored data of `choice`, and say which that is."""
    if source is None:
        refuse_broken(() if accept_changes else choice.faults)
        return _stored(store, choice, budget, gpu)
    opened = _read(store, choice.version, source, budget, gpu, accept_changes)
    files = {
        role: {"path": str(path), "xxh3": store.inputs.identify(path).checksum}
        for role, path in (source.files if isinstance(source, DatabaseSource) else {}).items()
    }
    place = os.path.commonpath([each.resolve() for each in source.files.values()])
    with fetching() as fetched:
        return Scored(store, choice.version, budget, opened, fetched.in_own_words(place), files)
