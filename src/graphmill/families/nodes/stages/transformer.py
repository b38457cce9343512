"""The stage that trains a graph transformer and stores its weights. Checkpoints go to its work area."""

from functools import partial

from graphmill.engines.transformer.plan import TransformerPlan
from graphmill.families.nodes.facts import NodeVersion, Roles
from graphmill.ingest.dataset import Dataset
from graphmill.objectives.objective import Objective
from graphmill.store.artifacts import Draft
from graphmill.store.store import Stage
from graphmill.store.version_facts import TrainingFacts
from graphmill.tasks.stage_task import Job, gpu_task, stage_task


@gpu_task
@stage_task
def train(
    job: Job,
    dataset: Dataset,
    graph: Roles,
    plan: TransformerPlan,
    objective: Objective,
    parent: NodeVersion | None,
) -> Stage[TrainingFacts]:
    runs, layout, features = graph.values()
    labelled = dataset.split, dataset.labels

    def build(draft: Draft) -> TrainingFacts:
        from graphmill.engines.transformer import trainer
        from graphmill.engines.transformer.replica import TransformerInputs
        from graphmill.families.nodes.scoring.prepared_rows import open_rows

        rows = partial(open_rows, layout, features)
        inputs = TransformerInputs(runs, layout, *labelled, rows, objective, parent)
        place = job.place(plan.workers, "--sequence-length")
        return trainer.train(inputs, plan, job.store.work_area(stage), place, draft)

    sources = [*graph.values(), *labelled, *filter(None, [parent])]
    stage = Stage("train", 3, sources, [plan, objective, *job.rounding], build)
    return stage
