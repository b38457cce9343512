"""Scoring the versions of a database's model on today's validation examples."""

from graphmill.engines.relational.plan import Problem
from graphmill.ingest.database.source import DatabaseSource
from graphmill.model_facts import RelationalVersion, as_relational
from graphmill.objectives.footprint import scoring_bytes
from graphmill.release.comparison import LogitsAt, compare_on_labels
from graphmill.release.promotion import Comparison
from graphmill.runtime.devices import Gpu
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.store.store import Store
from graphmill.store.version_facts import Version


def compare_on_examples(
    store: Store,
    budget: Budget,
    source: DatabaseSource,
    problem: Problem,
    version: RelationalVersion,
    rivals: list[Version],
    gpu: Gpu | None,
) -> Comparison:
    from graphmill.engines.relational.feed import examples_of
    from graphmill.objectives.evaluation import logits_at
    from graphmill.prediction.database_outputs import open_database

    budget, outputs = budget.holding(scoring_bytes(problem.labelled)), problem.objective.outputs

    def prepare(each: Version) -> LogitsAt:
        if (entity := each.facts["given"]["read"]["entity"]) != source.entity:
            raise InputError(f"it predicts for the rows of {entity}")
        opened = open_database(store, as_relational(each), source, budget, gpu, version)
        return lambda rows: logits_at(
            rows, lambda x: opened.logits(*examples_of(problem, x)), outputs
        )

    return compare_on_labels(store, problem.labelled, version, rivals, prepare)
