"""Gathers the facts and the files of a new version of a database's model."""

from graphmill.engines.relational.facts import (
    EARLIER_LABELS,
    FORESTS,
    REFITTED_WEIGHTS,
    RefitFacts,
    forests_of,
)
from graphmill.families.relational import model_stages
from graphmill.families.relational.facts import MATCHING, RelationalModelFacts
from graphmill.families.relational.fitting import FittedModels, Scores
from graphmill.families.relational.history import KEPT_CELLS
from graphmill.families.relational.stages import Question
from graphmill.ingest.database.facts import KEYS
from graphmill.prediction.rereading import names_of
from graphmill.release.lineage import NewModel
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.version_facts import Version
from graphmill.tasks.stage_task import Job
from graphmill.training.loop import WEIGHTS


def _write_trees(question: Question, fitted: FittedModels, answering: str, draft: Draft) -> None:
    """Write the forests, and any earlier labels that they read, under the hashes of the entity's keys."""
    import numpy as np

    from graphmill.engines.relational.featurizer import EarlierLabels, reads_labels
    from graphmill.engines.relational.trees.forest import TreeModel

    if refits := fitted.models.refits:
        trees = TreeModel.read(refits / forests_of(answering))
        trees.write(draft / FORESTS)
        for name in refits.facts["baselines"]:
            draft.copy(refits, forests_of(name))
        if reads_labels(trees.features):
            rows, known, values = EarlierLabels.of(fitted.models.problem)
            np.savez(draft / EARLIER_LABELS, np.load(question.ids / KEYS)[rows], known, values)


def new_model(
    job: Job, parent: Version | None, question: Question, fitted: FittedModels, scores: Scores
) -> NewModel:
    """Refit the GNN too if it is kept, and hand over the version."""
    read, labelled, models = question.database.record.facts, question.labelled, fitted.models
    model, gnn = fitted.model_after(scores), None
    if models.gnn and model != "trees":
        gnn = model_stages.refit_gnn(job, models.problem, fitted.plan, models.gnn)
    refit: Artifact[RefitFacts] | None = gnn if model == "gnn" else models.refits
    valid = labelled.split.facts["valid"] + labelled.split.facts["promotion"]
    graph = question.snapshot.parts | question.database.keys
    graph |= {"ids": question.ids, KEPT_CELLS: question.checked.cells}
    graph |= {MATCHING: question.matches} if question.matches else {}
    linked = question.database.snapshot.parts | question.database.keys
    origins = {role: each for role, each in graph.items() if role not in linked}
    examples = question.examples.facts
    facts: RelationalModelFacts = {
        "engine": "relational",
        "settings": fitted.settings | {"model": model},
        **scores.facts,  # type: ignore[typeddict-item]
        "dataset": {
            **read["summary"],
            **examples["summary"],
            "valid": valid,
            **labelled.test.facts,
        },
        "database": {
            "schema": question.schema,
            "tables": read["tables"],
            "end": read["end"],
            "steps": read["steps"],
            "health": read["health"],
        },
        "view": models.problem.view,
        "hidden": examples["hidden"],
        "own_time": examples["own_time"],
        "learned_until": examples["learned_until"],
        "faults": question.checked.faults,
        "proved": question.checked.proved,
        "notes": question.notes,
        "empty": read["empty"],
        "graph": names_of(graph),
        "origins": names_of(origins | question.database.origins),
    }
    if refit and (until := refit.facts["until"]) is not None:
        facts["refit"] = {"until": until, "examples": refit.facts["examples"]}

    def write(draft: Draft) -> None:
        import shutil

        from graphmill.families.relational.realized import write_labelled
        from graphmill.release.trained_ids import write_trained

        if models.gnn:
            draft.copy(models.gnn, WEIGHTS)
        if gnn and gnn.facts["until"] is not None:
            shutil.copyfile(gnn / WEIGHTS, draft / REFITTED_WEIGHTS)
        _write_trees(question, fitted, fitted.answering(scores), draft)
        draft.copy(labelled.labels, "classes.json")
        write_trained(labelled.split, parent, draft)
        if not question.database.source.options.outcome:
            every = labelled.with_parts(job.store, examples["parts"])
            write_labelled(
                question.ids, every, examples["timed"] and not examples["own_time"], draft
            )

    return NewModel(facts, read["files"], write)
