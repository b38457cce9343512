"""The stages of a model of nodes that are the same whichever engine trains it."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING

from graphmill.blending.facts import MODEL, ComponentFacts, Components, ScoredFacts
from graphmill.engines.quantize.config import CODEBOOK_FILES
from graphmill.engines.quantize.facts import is_codes
from graphmill.families.nodes.facts import (
    FittedFacts,
    InputFacts,
    NodeModelFacts,
    PredictorFacts,
    Roles,
)
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.source import NodeSource
from graphmill.objectives.footprint import scoring_bytes
from graphmill.objectives.objective import Objective
from graphmill.objectives.threshold import Threshold
from graphmill.prediction.explanation_facts import ImportanceFacts
from graphmill.prediction.family import Workspace
from graphmill.release.drift import PROFILE
from graphmill.release.lineage import NewModel
from graphmill.runtime.devices import Gpu
from graphmill.store import registry
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.durable import write_json
from graphmill.store.store import Stage
from graphmill.store.version_facts import Trained, Version
from graphmill.tasks.assessment import Baselines, sizes_of
from graphmill.tasks.stage_task import Job, gpu_task, stage_task
from graphmill.training.loop import WEIGHTS

if TYPE_CHECKING:
    from graphmill.families.nodes.scoring.outputs import NetworkRunner, Scoring


@dataclass(frozen=True)
class Fitted:
    """A trained model of nodes, before it is evaluated and registered."""

    graph: Roles
    """Predicting on the training graph needs these artifacts, by role: `layout`, `features` and others."""
    trained: Trained
    """It holds the weights, and the history of the epochs."""
    facts: FittedFacts
    """The version records these: its `settings`, and whatever else the engine's `outputs` reads."""
    gpu_remedy: str = "--hidden"
    """Lowering this setting helps if evaluation runs out of a GPU's memory."""


@dataclass(frozen=True)
class TrainedNetwork:
    """A fitted network with its engine and its data, which every stage after training needs."""

    engine: "NetworkRunner"
    dataset: Dataset
    fitted: Fitted
    objective: Objective

    def scoring(self, job: Job, gpu: Gpu | None = None) -> "Scoring":
        """Open the unblended network on its training graph, as if it were a stored version."""
        from graphmill.families.nodes.scoring.outputs import Scoring

        fitted, objective = self.fitted, asdict(self.objective)
        facts: PredictorFacts = {**fitted.facts, "objective": objective, "blend": None}
        model = Artifact("train", fitted.trained.key, fitted.trained.path, facts)
        workspace = Workspace(job.store, job.budget.holding(scoring_bytes(self.dataset)), gpu)
        return Scoring.of(self.engine, workspace, model, fitted.graph | {"ids": self.dataset.ids})


@stage_task
def simple_models(
    job: Job, network: TrainedNetwork, has_room_for_trees: bool
) -> Stage[ComponentFacts]:
    """Train the simple models that may be blended with the network. They do not depend on its weights."""
    dataset, graph, objective = network.dataset, network.fitted.graph, network.objective
    sizes = sizes_of(dataset)
    offered = sizes.offered(has_room_for_trees)

    def build(draft: Draft) -> ComponentFacts:
        from graphmill.blending.components import write_components
        from graphmill.objectives.task import BlendedTask, task_of

        if not (offered and isinstance(task := task_of(objective), BlendedTask)):
            return {"offered": [], "hops": 0}
        scoring = network.scoring(job)
        with scoring.surroundings(sizes.hops) as around:
            write_components(task, around, dataset, scoring.positions, sizes, offered, draft.path)
        return {"offered": offered, "hops": sizes.hops}

    inputs = [graph["layout"], graph["features"], dataset.split, dataset.labels]
    return Stage("simple-models", 2, inputs, [objective, offered], build)


@gpu_task
@stage_task
def evaluate(
    job: Job,
    network: TrainedNetwork,
    others: Components | None,
    rules: Baselines | None,
    threshold: Threshold | None,
) -> Stage[ScoredFacts]:
    """Score every split, and store the held-out samples' logits and the files of the blend.

    `others` are the simple models that may be blended in. `rules` are the baselines, one of which
    answers in the model's place if it is clearly better.
    """
    dataset, fitted = network.dataset, network.fitted

    def build(draft: Draft) -> ScoredFacts:
        from graphmill.families.nodes.scoring.evaluation import evaluate_nodes

        scoring = network.scoring(job, job.gpu(fitted.gpu_remedy))
        with job.store.scratch() as scratch:
            return evaluate_nodes(scoring, dataset, others, rules, threshold, scratch, draft)

    inputs = [fitted.trained, dataset.test, *filter(None, [others, rules])]
    settings = {"engine": network.engine.name, "threshold": threshold, **fitted.facts}
    return Stage("evaluate", 7, inputs, settings, build)


@stage_task
def importance(
    job: Job, network: TrainedNetwork, scores: Artifact[ScoredFacts], read: InputFacts
) -> Stage[ImportanceFacts]:
    """Rank the feature columns on some validation nodes, and profile them. It stores facts, and no files.

    `read` is what `describe` returns.
    """

    def build(_: Draft) -> ImportanceFacts:
        from graphmill.families.nodes.explain.explanation import rank_columns

        return rank_columns(network.scoring(job), network.dataset, scores, read)

    other = read["features_from"] and read["features_from"]["model"]
    return Stage("importance", 1, [scores], [read["read"], other], build)


def describe(source: NodeSource, dataset: Dataset, width: int, other: Version | None) -> InputFacts:
    """Return what a version records of how its data was read, so that it can read new data alike."""
    read = dataset.record.facts
    facts: InputFacts = {
        "empty": read["empty"],
        "features_from": registry.link_to(other) if other else None,
        "read": {
            "directed": source.options.directed,
            "encoders": read["encoders"],
            "extras": read["extras"],
            "width": width,
        },
    }
    if late := read.get("late"):
        facts["late"] = late
    if "edge_time" in read:
        facts["edge_time"] = read["edge_time"]
    if "time" in read:
        facts["read"]["time"], facts["cells"] = read["time"], read["parts"]["cells"]
    return facts


def new_model(
    network: TrainedNetwork,
    parent: Version | None,
    scores: Artifact[ScoredFacts],
    described: InputFacts,
    ranked: Artifact[ImportanceFacts],
) -> NewModel:
    """Gather the stages' results into a version to be registered. Nothing is written until then.

    Its `write` then fills the version's folder with the weights, the classes, any codebooks, the files of
    `scores` but for the model's sampled logits, the features' profile, and the hashes of the nodes that
    it or its `parent` trained on. The graph's artifacts are only named, and are not copied.
    """
    dataset, fitted = network.dataset, network.fitted
    graph = {"ids": dataset.ids} | fitted.graph
    graph |= {role: dataset.parts[role] for role in ("times", "messages") if role in dataset.parts}
    features, split = graph["features"], dataset.split
    valid = split.facts["valid"] + split.facts["promotion"]
    facts: NodeModelFacts = {
        "engine": network.engine.name,
        **fitted.facts,
        **described,
        **scores.facts,
        "dataset": {**dataset.record.facts["summary"], "valid": valid, **dataset.test.facts},
        "quantization": features.facts["scheme"] if is_codes(features) else None,
        "graph": {role: each.path.name for role, each in graph.items()},
    }

    def write(draft: Draft) -> None:
        import numpy as np

        from graphmill.families.nodes.scoring.known_labels import write_known
        from graphmill.objectives.label_files import labelled_hashes
        from graphmill.prediction.label_answers import LABELLED
        from graphmill.release.trained_ids import TRAINED, write_trained

        write_known(dataset, draft)
        draft.copy(fitted.trained, WEIGHTS)
        draft.copy(dataset.labels, "classes.json")
        for file in CODEBOOK_FILES if facts["quantization"] else ():
            draft.copy(features, file)
        for file in (each for each in scores.files if not each.startswith(MODEL)):
            draft.copy(scores, file)
        write_json(draft / PROFILE, ranked.facts["profile"])
        write_trained(split, parent, draft)
        np.save(draft / LABELLED, np.union1d(labelled_hashes(dataset), np.load(draft / TRAINED)))

    model = NewModel(facts, dataset.record.facts["files"], write)
    # `cells` changes with how the files are saved. `features_from` holds a path, and is in the scores' key.
    model.identity = [{x: y for x, y in facts.items() if x != "cells"} | {"features_from": None}]
    return model
