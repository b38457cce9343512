"""Registering a model that classifies nodes, whichever engine trained it."""

import shutil
import time
from dataclasses import replace

from graphmill.ingest.dataset import Dataset
from graphmill.ingest.source import NodeSource
from graphmill.quantize.config import CODEBOOK_FILES
from graphmill.store import registry
from graphmill.store.artifacts import Artifact, Draft, Facts
from graphmill.store.keys import key_of
from graphmill.tasks.stage_task import CachedTask, Job
from graphmill.training.loop import WEIGHTS


@CachedTask
def register(
    job: Job,
    name: str,
    source: NodeSource,
    dataset: Dataset,
    graph: dict[str, Artifact],
    trained: Artifact,
    scores: Artifact,
    described: Facts,
) -> Artifact:
    """`graph` is what `predict` needs, by role. `described` has the engine and its settings."""
    start, options, features = time.perf_counter(), source.options, graph["features"]
    facts = described | {
        "dataset": dataset.record["summary"],
        "metrics": scores["metrics"],
        "read": {
            "id_column": options.id_column,
            "label_column": options.label_column,
            "directed": options.directed,
            "feature_columns": dataset.record["feature_columns"],
        },
        "quantization": features.facts.get("scheme"),
        "graph": {role: each.path.name for role, each in ({"ids": dataset["ids"]} | graph).items()},
    }

    def fill(draft: Draft) -> None:
        shutil.copyfile(trained / WEIGHTS, draft / WEIGHTS)
        shutil.copyfile(dataset["labels"] / "classes.json", draft / "classes.json")
        for file in CODEBOOK_FILES if facts["quantization"] else ():
            shutil.copyfile(features / file, draft / file)
        draft.facts |= facts | trained.facts

    version = registry.register(job.store, name, key_of(scores.key, facts), fill)
    return replace(version, seconds=time.perf_counter() - start)
