"""Rehearses the embeddings of a knowledge graph."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from graphmill.engines.kge.buckets import write_buckets
from graphmill.engines.kge.config import KgeConfig
from graphmill.engines.kge.evaluation import filtered_ranks
from graphmill.engines.kge.plan import RANKING_BYTES, make_plan
from graphmill.engines.kge.tables import EmbeddingTables, state_files, weight_files
from graphmill.engines.kge.trainer import train
from graphmill.rehearsal.figures import Figures, Setting, made, saved
from graphmill.rehearsal.graphs import planted_edges
from graphmill.runtime.memory import GIB, Budget
from graphmill.store.artifacts import Facts
from graphmill.workers.placement import WorkerPlacement


def kge(setting: Setting, is_pinned: bool = False, **settings: Any) -> Figures:
    """Train for an epoch of six steps or more, whose weights move further than they started from zero."""
    store, count, gpu = setting.store, setting.size, setting.gpu
    heads, tails = planted_edges(count).T
    triples = np.column_stack([heads, heads % 2, tails]).astype(np.int32)
    held, learned = triples[: count // 4], triples[count // 4 :]
    index = saved(store, "index", train=learned, valid=held, stopping=held)
    group = max(4, len(learned) // 12)
    sizes: Facts = {"width": 16, "epochs": 1, "batch_size": 2 * group, "group_size": group}
    config = KgeConfig(**sizes | settings, initial_scale=0.1, learning_rate=0.1)
    plan = make_plan(config, count, 2, len(learned), 1, Budget(64 * GIB, 0))
    buckets = made(store, "buckets", partial(write_buckets, index, plan.layout.partitions))
    gpus = [replace(gpu, memory=0) if is_pinned else gpu] if gpu else []
    with store.scratch() as work:
        place = WorkerPlacement(store, gpus=gpus)
        trained = made(store, "train", partial(train, index, buckets, plan, None, work, place))
    tables = EmbeddingTables(trained.path, plan.layout)
    ranks = filtered_ranks(tables, held, [index / "valid.npy"], RANKING_BYTES, gpu=gpu)
    sums, weights = (
        [np.load(trained / name) for name in files(plan.layout)]
        for files in (state_files, weight_files)
    )
    return Figures([np.array([trained.facts["epochs"][0]["loss"]])], sums, weights, [ranks])
