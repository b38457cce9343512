"""The stages that train GraphSAGE: an optional head start, and the epochs."""

from graphmill.engines.sage.plan import HeadStart, SagePlan
from graphmill.engines.sage.prepared import SageInputs
from graphmill.sampling.stages import batch_settings
from graphmill.store.artifacts import Draft
from graphmill.store.store import Stage
from graphmill.store.version_facts import TrainingFacts
from graphmill.tasks.stage_task import Job, gpu_task, stage_task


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


@gpu_task
@stage_task
def train(job: Job, inputs: SageInputs, plan: SagePlan) -> Stage[TrainingFacts]:
    """Run the epochs, and store the best one's weights, or the head start's if no epoch beats it.

    Checkpoints go to the stage's work area, which outlives a crash. The key holds the artifacts that
    change what is sampled (`decisive`), and the precision unless it is tf32 (`job.rounding`).
    """

    def build(draft: Draft) -> TrainingFacts:
        from graphmill.engines.sage.trainer import SageTrainer
        from graphmill.families.nodes.scoring.prepared_rows import first_layer_rows
        from graphmill.runtime.gpu import using

        gpu = job.gpu("--gpu-memory, --batch-size or --fanouts")
        with job.store.scratch() as scratch, using(gpu):
            rows = first_layer_rows(inputs.prepared.by_role)
            trainer = SageTrainer(inputs, rows, plan, scratch, gpu)
            return trainer.train(job.store.work_area(stage), draft)

    # The traces and the caches are left out, since they change only how fast the same batches come.
    sources = [*inputs.prepared.artifacts, *inputs.sampler.decisive, inputs.labels]
    sources += filter(None, [inputs.parent, inputs.head_start])
    batches = batch_settings(inputs.sampler, inputs.profile)
    settings = [*batches, plan.learning, inputs.objective, plan.shared_masks]
    stage = Stage("train", 4, sources, settings + job.rounding, build)
    return stage
