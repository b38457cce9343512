"""The stage that trains a built-in network, or the user's own."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from graphmill.engines.gnn.plan import GnnInputs, GnnPlan
from graphmill.families.nodes.stages.sampling import worker_batches
from graphmill.sampling.plan import Share
from graphmill.store.artifacts import Draft
from graphmill.store.store import Stage
from graphmill.store.version_facts import TrainingFacts
from graphmill.tasks.stage_task import Job, gpu_task, stage_task
from graphmill.workers.rank import WorkerRank

if TYPE_CHECKING:
    from graphmill.engines.gnn.trainer import GnnTrainer


def _trainer(inputs: GnnInputs, plan: GnnPlan, worker: WorkerRank) -> "GnnTrainer":
    from graphmill.engines.gnn.trainer import GnnTrainer
    from graphmill.families.nodes.scoring.prepared_rows import open_rows

    assert worker.scratch
    rows = open_rows(inputs.layout, inputs.features)
    return GnnTrainer(inputs, rows, plan, worker.scratch, worker)


def _replica(job: Job, inputs: GnnInputs, plan: GnnPlan, worker: WorkerRank) -> "GnnTrainer":
    """Make a worker's trainer, with its own traces and cache. Its weights come from the job's process."""
    plan, samples = plan.within(job.budget), inputs.samples
    if samples:
        share, epochs = Share(worker, samples.sampler.partition), plan.learning.epochs
        samples = worker_batches(
            job, samples.sampler, share, plan.cache, epochs, plan.config.trace_disk
        )
    return _trainer(replace(inputs, samples=samples, parent=None), plan, worker)


@gpu_task
@stage_task
def train(job: Job, inputs: GnnInputs, plan: GnnPlan) -> Stage[TrainingFacts]:
    def build(draft: Draft) -> TrainingFacts:
        from graphmill.training.data_parallel import Team, require_examples

        place = job.spread("--gpu-memory")
        team = Team.on(place, partial(_replica, job, inputs, plan))
        require_examples(job.workers, inputs.split.facts["train"], plan.sampling.batch_size)
        with job.store.scratch() as scratch:
            own = WorkerRank(gpu=None if team else job.gpu("--gpu-memory"), scratch=scratch)
            return _trainer(inputs, plan, own).train(job.store.work_area(stage), draft, team)

    network = replace(plan.blueprint, code=replace(plan.blueprint.code, build=None))
    batches = [plan.sampling, plan.piece_bytes] if inputs.samples else None
    seed = plan.sampling.seed
    settings = [network, plan.trimming, plan.learning, inputs.objective, seed, batches]
    stage = Stage("train", 1, inputs.decisive, ["gnn", *settings, *job.rounding], build)
    return stage
