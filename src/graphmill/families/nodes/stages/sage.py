"""The stages that train GraphSAGE: an optional head start, and the epochs."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from graphmill.engines.sage.plan import HeadStart, SagePlan
from graphmill.engines.sage.prepared import SageInputs
from graphmill.families.nodes.stages.sampling import worker_batches
from graphmill.graph.facts import Partition
from graphmill.sampling.plan import Share
from graphmill.sampling.stages import batch_settings
from graphmill.store.artifacts import Draft
from graphmill.store.store import Stage
from graphmill.store.version_facts import TrainingFacts
from graphmill.tasks.stage_task import Job, gpu_task, stage_task
from graphmill.workers.rank import WorkerRank

if TYPE_CHECKING:
    from graphmill.engines.sage.trainer import SageTrainer

GPU_REMEDY = "--gpu-memory, --batch-size or --fanouts"


@stage_task
def head_start(
    job: Job, inputs: SageInputs, plan: SagePlan, settings: HeadStart
) -> Stage[TrainingFacts]:
    """Learn and store first weights without sampling, as an MLP on [x, mean of x]. This is MLPInit."""

    def build(draft: Draft) -> TrainingFacts:
        from graphmill.engines.sage.head_start import write_head_start
        from graphmill.families.nodes.scoring.prepared_rows import first_layer_rows

        with job.store.scratch() as scratch:
            rows = first_layer_rows(inputs.prepared.by_role)
            memory = plan.cache_bytes(job.budget)
            return write_head_start(inputs, rows, plan, settings, memory, scratch, draft)

    sources = [*inputs.prepared.artifacts, *inputs.sampler.decisive, inputs.labels]
    decisive = [plan.sampling, settings, inputs.objective, plan.shared_masks]
    return Stage("head-start", 2, sources, decisive, build)


def _replica(
    job: Job, inputs: SageInputs, plan: SagePlan, owners: Partition, worker: WorkerRank
) -> "SageTrainer":
    """Make a worker's trainer, with its own traces and caches."""
    from graphmill.engines.sage.trainer import SageTrainer
    from graphmill.families.nodes.scoring.prepared_rows import first_layer_rows, width_of_rows

    job.budget.require(plan.training_bytes, "each worker's training", ", or lower --workers")
    cache = plan.cache_room(width_of_rows(inputs.prepared.features), job.budget, None)
    if worker.gpu and cache.row_bytes:
        cache = replace(cache, gpu_rows=worker.gpu.memory // cache.row_bytes)
    ahead = plan.learning.epochs if plan.learning.stop_at is None else 1
    share, disk = Share(worker, owners), plan.config.trace_disk
    own = worker_batches(job, inputs.sampler, share, cache, ahead, disk)
    # Its weights come from the job's process.
    inputs = replace(inputs, **vars(own), parent=None, head_start=None)
    assert worker.scratch
    return SageTrainer(
        inputs, first_layer_rows(inputs.prepared.by_role), plan, worker.scratch, worker
    )


@gpu_task
@stage_task
def train(job: Job, inputs: SageInputs, plan: SagePlan, owners: Partition) -> Stage[TrainingFacts]:
    """Run the epochs, and store the best one's weights, or the head start's if no epoch beats it.

    Checkpoints go to the stage's work area, which outlives a crash. The key holds the artifacts that
    change what is sampled (`decisive`), and the precision unless it is tf32 (`job.rounding`).
    """

    def build(draft: Draft) -> TrainingFacts:
        from graphmill.engines.sage.trainer import SageTrainer
        from graphmill.families.nodes.scoring.prepared_rows import first_layer_rows
        from graphmill.runtime.gpu import using
        from graphmill.training.data_parallel import Team, require_examples

        place = job.spread(GPU_REMEDY)
        team = Team.on(place, partial(_replica, job, inputs, plan, owners))
        gpu = None if team else job.gpu(GPU_REMEDY)
        require_examples(job.workers, inputs.sampler.split.facts["train"], plan.sampling.batch_size)
        with job.store.scratch() as scratch, using(gpu):
            rows = first_layer_rows(inputs.prepared.by_role)
            trainer = SageTrainer(inputs, rows, plan, scratch, WorkerRank(gpu=gpu))
            return trainer.train(job.store.work_area(stage), draft, team)

    # The traces and the caches are left out, since they change only how fast the same batches come.
    sources = [*inputs.prepared.artifacts, *inputs.sampler.decisive, inputs.labels]
    sources += filter(None, [inputs.parent, inputs.head_start])
    batches = batch_settings(inputs.sampler, inputs.profile)
    settings = [*batches, plan.learning, inputs.objective, plan.shared_masks]
    stage = Stage("train", 4, sources, settings + job.rounding, build)
    return stage
