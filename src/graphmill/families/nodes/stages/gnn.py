"""The stage that trains a built-in network, or the user's own."""

from dataclasses import replace

from graphmill.engines.gnn.plan import GnnInputs, GnnPlan
from graphmill.store.artifacts import Draft
from graphmill.store.store import Stage
from graphmill.store.version_facts import TrainingFacts
from graphmill.tasks.stage_task import Job, gpu_task, stage_task


@gpu_task
@stage_task
def train(job: Job, inputs: GnnInputs, plan: GnnPlan) -> Stage[TrainingFacts]:
    def build(draft: Draft) -> TrainingFacts:
        from graphmill.engines.gnn.trainer import GnnTrainer
        from graphmill.families.nodes.scoring.prepared_rows import open_rows

        with job.store.scratch() as scratch:
            rows, gpu = open_rows(inputs.layout, inputs.features), job.gpu("--gpu-memory")
            trainer = GnnTrainer(inputs, rows, plan, scratch, gpu)
            return trainer.train(job.store.work_area(stage), draft)

    network = replace(plan.blueprint, code=replace(plan.blueprint.code, build=None))
    batches = [plan.sampling, plan.piece_bytes] if inputs.samples else None
    seed = plan.sampling.seed
    settings = [network, plan.trimming, plan.learning, inputs.objective, seed, batches]
    stage = Stage("train", 1, inputs.decisive, ["gnn", *settings, *job.rounding], build)
    return stage
