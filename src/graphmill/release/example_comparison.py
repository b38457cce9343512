"""Scoring the versions of a database's model on today's validation examples."""

from dataclasses import replace

from graphmill.engines.relational.plan import Problem
from graphmill.graph.snapshot import ALWAYS
from graphmill.ingest.database.schema import read_given
from graphmill.ingest.database.source import DatabaseSource
from graphmill.model_facts import RelationalVersion, as_relational, is_relational
from graphmill.objectives.footprint import scoring_bytes
from graphmill.release.comparison import LogitsAt, compare_on_labels
from graphmill.release.promotion import Comparison
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.devices import Gpu
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.sampling.temporal.facts import Mask, columns_read, read_too_early
from graphmill.store.registry import reference
from graphmill.store.store import Store
from graphmill.store.version_facts import Version


def _ruled_out(rival: RelationalVersion, source: DatabaseSource) -> list[str]:
    """List the columns and tables that a rival reads, and that the user's schema now leaves out."""
    given = read_given(source.files["schema"]) if "schema" in source.files else {}
    sections, found = {name.lower(): table for name, table in given.items()}, list[str]()
    for name, columns in columns_read(rival.facts["view"]).items():
        table = sections.get(name.lower(), {})
        ignored = {each.strip().lower() for each in table.get("ignore", ())}
        found += (
            [name]
            if table.get("skip")
            else [f"{name}.{x}" for x in sorted(columns) if x.lower() in ignored]
        )
    return found


def compare_on_examples(
    store: Store,
    budget: Budget,
    source: DatabaseSource,
    problem: Problem,
    masks: dict[str, Mask],
    version: RelationalVersion,
    rivals: list[Version],
    gpu: Gpu | None,
) -> Comparison:
    """Compare on the windows that no version learned from, and with no rival that reads a leak."""
    from graphmill.engines.relational.feed import examples_of
    from graphmill.objectives.evaluation import logits_at
    from graphmill.prediction.database_outputs import open_database

    budget, outputs = budget.holding(scoring_bytes(problem.labelled)), problem.objective.outputs
    leaking, learned_until = dict[str, str](), ALWAYS
    for rival in map(as_relational, filter(is_relational, rivals)):
        if leaks := read_too_early(rival.facts["view"], masks) + _ruled_out(rival, source):
            leaking[reference(rival)] = ", ".join(leaks)
        elif version.facts["learned_until"] is not None:
            learned_until = max(learned_until, rival.facts.get("learned_until") or ALWAYS)

    def prepare(each: Version) -> LogitsAt:
        if (entity := each.facts["given"]["read"]["entity"]) != source.entity:
            raise InputError(f"it predicts for the rows of {entity}")
        opened = open_database(store, as_relational(each), source, budget, gpu, version)
        return lambda rows: logits_at(
            rows, lambda x: opened.logits(*examples_of(problem, x)), outputs
        )

    def are_later(numbers: NodeIds) -> Array:
        return examples_of(problem, numbers)[1] >= learned_until

    honest = [each for each in rivals if reference(each) not in leaking]
    found = compare_on_labels(store, problem.labelled, version, honest, prepare, are_later)
    return replace(found, leaking=leaking)
