"""Trains gradient-boosted trees on the summaries of each example's history, and writes them."""

import numpy as np

from graphmill.blending.trees import Trees, train_trees
from graphmill.engines.relational.facts import TREES, TreeFacts
from graphmill.objectives.label_files import load_labels
from graphmill.objectives.task import BlendedTask
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.durable import write_json

MOST_ROUNDS, MANY_EXAMPLES = 500, 20_000


def write_trees(summaries: Artifact, task: BlendedTask, seed: int, draft: Draft) -> TreeFacts:
    train, valid = (
        (np.load(summaries / f"{split}.npy"), load_labels(summaries, split, task.outputs))
        for split in ("train", "valid")
    )
    examples, width = train[0].shape
    many = examples >= MANY_EXAMPLES
    settings = {
        "learning_rate": 0.1 if many else 0.03,
        "num_leaves": 31 if many else 16,
        "extra_trees": not many,
        "min_data_in_leaf": min(100, max(3, examples // 40)),
        "feature_fraction": min(1, max(0.3 if many else 0.2, 20 / width)),
        "early_stopping_round": 10 if many else 40,
        "seed": seed % 2**31,
    }
    boosters = train_trees(task, train, valid, MOST_ROUNDS, settings)
    write_json(draft / TREES, Trees(boosters, task.outputs).as_text())
    return {"rounds": max(each.current_iteration() for each in boosters)}
