"""Trains the embeddings on bucketed triples, and keeps the epoch with the best validation MRR.

It starts the workers, which write each epoch's tables to `work`. The best epoch's shards go to `draft`.
"""

import math
import time
from collections.abc import Generator
from pathlib import Path

from graphmill.engines.kge.evaluation import evaluate, rank_metrics
from graphmill.engines.kge.inheritance import Inheritance
from graphmill.engines.kge.plan import RANKING_BYTES, KgePlan
from graphmill.engines.kge.shard import Shard
from graphmill.engines.kge.tables import EmbeddingTables, state_files, weight_files
from graphmill.runtime.disk import require_disk
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Artifact, Draft
from graphmill.store.version_facts import TrainingFacts
from graphmill.training.generations import Generations
from graphmill.training.loop import Epoch, fit, history
from graphmill.workers.group import start_workers
from graphmill.workers.placement import WorkerPlacement


def train(
    index: Artifact,
    buckets: Artifact,
    plan: KgePlan,
    parent: Artifact | None,
    work: Path,
    place: WorkerPlacement,
    draft: Draft,
) -> TrainingFacts:
    layout, learning, generations = plan.layout, plan.learning, Generations(work)
    known = [index / "train.npy", index / "valid.npy"]  # the test split has no say in the choice
    gpu = place.gpu_of(0)
    inherited = parent and Inheritance(parent.path, index.path)

    def run_epochs(done: list[Epoch], bar: Bar) -> Generator[Epoch]:
        # Each epoch writes the tables beside the last one's.
        copies = 1 if done else min(2, learning.epochs)
        require_disk(work, copies * plan.row_bytes * layout.entities, "Training")
        arguments = buckets.path, layout, learning, inherited
        with start_workers(place, Shard, *arguments) as workers:
            for epoch in range(len(done), learning.epochs):
                old = generations.folder(epoch) if epoch else None
                new = generations.begin(epoch + 1)
                steps = sum(each.counts["steps"] for each in done)
                results = workers.call("run_epoch", bar.advance, epoch, steps, old, new.path)
                losses, counts, sums = zip(*results, strict=True)
                if not math.isfinite(losses[0]):
                    yield Epoch(losses[0], None, None)
                for each in sums:
                    new.checksums |= each
                start, tables = time.perf_counter(), EmbeddingTables(new.path, layout)
                sample = index / "stopping.npy", learning.valid_triples
                score = rank_metrics(evaluate(tables, *sample, known, RANKING_BYTES, gpu)[0])["mrr"]
                totals = counts[0] | {"bytes_read": sum(each["bytes_read"] for each in counts)}
                yield Epoch(losses[0], score, None, time.perf_counter() - start, totals)

    epochs = fit(run_epochs, generations, learning.epochs, learning.patience)
    best = generations.best(epochs)
    if best is None:
        raise OSError(f"The checkpoint in {work} was changed during training. Run the job again.")
    states = state_files(layout) if learning.optimizer == "adagrad" else []
    for name in weight_files(layout) + states:
        draft.adopt(best, name)
    return history(epochs, place)
