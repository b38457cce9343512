"""Reading new data as a version's training data was read."""

from dataclasses import replace

from graphmill.families.nodes.facts import NodeVersion
from graphmill.ingest.dataset import Shape
from graphmill.ingest.nodes.stage import survey
from graphmill.ingest.source import NodeSource
from graphmill.objectives.objective import Objective
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.store.registry import reference
from graphmill.store.store import Store


def as_trained(version: NodeVersion, source: NodeSource) -> NodeSource:
    task = Objective(**version.facts["objective"]).task
    read, encoder = version.facts["read"], version.facts["given"]["read"].get("text_encoder")
    source = replace(source, options=replace(source.options, text_encoder=encoder), task=task)
    time, late = read.get("time"), version.facts.get("late", {}) if source.labelled else {}
    return replace(source, encoders=read["encoders"], extras=read["extras"], time=time, late=late)


def survey_as_trained(
    store: Store, version: NodeVersion, source: NodeSource, budget: Budget
) -> Shape:
    """Return the shape of new data. Refuse data that lacks the version's features."""
    shape = survey(store, as_trained(version, source), budget)
    expected = version.facts["dataset"]["features"]
    if shape.width != expected:
        raise InputError(
            f"{next(iter(source.files.values()))} has {shape.width:,} features, but "
            f"{reference(version)} was trained on {expected:,}. Give it the same features."
        )
    return shape
