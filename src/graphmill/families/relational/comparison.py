"""Scoring the versions of a database's model on today's validation examples."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from graphmill.engines.relational.plan import RelationalProblem
from graphmill.families.relational.facts import RelationalVersion
from graphmill.graph.snapshot import ALWAYS
from graphmill.ingest.database.facts import KEYS
from graphmill.ingest.database.schema import read_given
from graphmill.ingest.database.source import DatabaseSource
from graphmill.objectives.footprint import scoring_bytes
from graphmill.prediction.family import Workspace
from graphmill.release.comparison import LogitsAt, compare_on_labels
from graphmill.release.promotion import Comparison
from graphmill.runtime.arrays import Array, NodeIds, Rows
from graphmill.runtime.errors import InputError
from graphmill.sampling.temporal.facts import Mask, columns_read, read_too_early, subjects_of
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
    """Compare the versions as they were before their refits, on windows that none of them had learned.

    A rival that reads a leak is left out.
    """
    from graphmill.engines.relational.feed import examples_of
    from graphmill.families.relational.scoring import scoring_beside
    from graphmill.ingest.database.linking import index_keys
    from graphmill.objectives.evaluation import logits_at

    budget = workspace.budget.holding(scoring_bytes(problem.labelled))
    workspace, outputs = replace(workspace, budget=budget), problem.objective.outputs
    leaking, learned_until = dict[str, str](), ALWAYS
    for rival in rivals:
        if leaks := read_too_early(rival.facts["view"], masks) + _ruled_out(rival, source):
            leaking[reference(rival)] = ", ".join(leaks)
        elif version.facts["learned_until"] is not None:
            learned_until = max(learned_until, rival.facts["learned_until"] or ALWAYS)

    ids = workspace.store.require(version.facts["graph"]["ids"])

    def prepare(each: RelationalVersion) -> LogitsAt:
        if (entity := each.facts["given"]["read"]["entity"]) != source.entity:
            raise InputError(f"it predicts for the rows of {entity}")
        if (periods := each.facts["view"].get("periods")) != source.options.periods:
            raise InputError(f"it forecasts {periods or 1} periods")
        opened, count = scoring_beside(workspace, each, version, source), periods or 1
        own_rows = None  # a table of ids that draws on other columns has its rows in another order
        if opened.ids.key != ids.key:
            own_rows = index_keys([opened.ids], opened.ids.facts["nodes"]).rows(np.load(ids / KEYS))

        def logits_of(numbers: NodeIds) -> Iterator[Rows]:
            subjects, times = examples_of(problem, numbers)
            if own_rows is not None:
                subjects = subjects_of(problem.view, own_rows[subjects // count], subjects % count)
            return opened.logits(subjects, times, held_out=True)

        return lambda rows: logits_at(rows, logits_of, outputs)

    def are_later(numbers: NodeIds) -> Array:
        return examples_of(problem, numbers)[1] >= learned_until

    sound = [each for each in rivals if reference(each) not in leaking]
    found = compare_on_labels(workspace.store, problem.labelled, version, sound, prepare, are_later)
    return replace(found, leaking=leaking)
