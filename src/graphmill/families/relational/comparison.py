"""Scoring the versions of a database's model on today's validation examples."""

from dataclasses import replace

from graphmill.engines.relational.plan import RelationalProblem
from graphmill.families.relational.facts import RelationalVersion
from graphmill.graph.snapshot import ALWAYS
from graphmill.ingest.database.schema import read_given
from graphmill.ingest.database.source import DatabaseSource
from graphmill.objectives.footprint import scoring_bytes
from graphmill.prediction.family import Workspace
from graphmill.release.comparison import LogitsAt, compare_on_labels
from graphmill.release.promotion import Comparison
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.sampling.temporal.facts import Mask, columns_read, read_too_early
from graphmill.store.registry import reference


def _ruled_out(rival: RelationalVersion, source: DatabaseSource) -> list[str]:
    """List the columns and tables that a rival reads, and that the user's schema now leaves out."""
    given = read_given(source.files["schema"]) if "schema" in source.files else {}
    sections, found = {name.lower(): table for name, table in given.items()}, list[str]()
    for name, columns in columns_read(rival.facts["view"]).items():
        table = sections.get(name.lower(), {})
        ignored = {each.strip().lower() for each in table.get("ignore", ())}
        if table.get("skip"):
            found.append(name)
        else:
            found += [f"{name}.{x}" for x in sorted(columns) if x.lower() in ignored]
    return found


def compare_on_examples(
    workspace: Workspace,
    source: DatabaseSource,
    problem: RelationalProblem,
    masks: dict[str, Mask],
    version: RelationalVersion,
    rivals: list[RelationalVersion],
) -> Comparison:
    """Compare on the windows that no version learned from, and with no rival that reads a leak."""
    from graphmill.engines.relational.feed import examples_of
    from graphmill.families.relational.scoring import scoring_beside
    from graphmill.objectives.evaluation import logits_at

    budget = workspace.budget.holding(scoring_bytes(problem.labelled))
    workspace, outputs = replace(workspace, budget=budget), problem.objective.outputs
    leaking, learned_until = dict[str, str](), ALWAYS
    for rival in rivals:
        if leaks := read_too_early(rival.facts["view"], masks) + _ruled_out(rival, source):
            leaking[reference(rival)] = ", ".join(leaks)
        elif version.facts["learned_until"] is not None:
            learned_until = max(learned_until, rival.facts["learned_until"] or ALWAYS)

    def prepare(each: RelationalVersion) -> LogitsAt:
        if (entity := each.facts["given"]["read"]["entity"]) != source.entity:
            raise InputError(f"it predicts for the rows of {entity}")
        opened = scoring_beside(workspace, each, version, source)
        return lambda rows: logits_at(
            rows, lambda x: opened.logits(*examples_of(problem, x)), outputs
        )

    def are_later(numbers: NodeIds) -> Array:
        return examples_of(problem, numbers)[1] >= learned_until

    sound = [each for each in rivals if reference(each) not in leaking]
    found = compare_on_labels(workspace.store, problem.labelled, version, sound, prepare, are_later)
    return replace(found, leaking=leaking)
