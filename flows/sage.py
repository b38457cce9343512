"""The GraphSAGE job."""

from pathlib import Path
from typing import Any

from graphmill.flows.job_flow import job_flow
from graphmill.flows.quantization import code_stages
from graphmill.ingest.source import ReadOptions
from graphmill.quantize.config import QuantizeConfig
from graphmill.runtime.memory import watch_memory
from graphmill.runtime.resources import Resources
from graphmill.sage.config import SageConfig
from graphmill.sage.prepared import Prepared, SamplerInputs, TrainingInputs
from graphmill.tasks import graph, sage
from graphmill.tasks.checks import check_sage_job, plan_sage_job
from graphmill.tasks.node_model import register
from graphmill.tasks.summary import summarize_sage


@job_flow("train-sage", check_sage_job)
def train_sage(
    data: Path | str | None = None,
    config: SageConfig | None = None,
    *,
    name: str | None = None,
    quantize: QuantizeConfig | None = None,
    workers: int = 1,
    read: ReadOptions | None = None,
    resources: Resources | None = None,
) -> dict[str, Any]:
    """Train GraphSAGE on the graph in the folder `data`, and register it as `name`."""
    job, source, name = check_sage_job(
        data, config, name=name, quantize=quantize, workers=workers, read=read, resources=resources
    )
    with watch_memory() as peak:
        dataset = graph.ingest(job, source)
        coding = code_stages(job, dataset, quantize, workers) if quantize else []
        codes = coding[-1] if coding else None
        job, plan = plan_sage_job(job, dataset, config, codes)

        parts = graph.partition(job, dataset, plan.parts)
        layout = graph.layout(job, dataset, parts, plan.config.layout)
        features = codes or graph.feature_layout(job, dataset, layout, plan.feature_type)
        means = (
            graph.neighbor_means(job, dataset, layout, plan.feature_type)
            if plan.config.neighbor_means
            else None
        )
        prepared = Prepared(layout, features, means)

        lists = sage.neighbor_cache(job, dataset, parts, layout, plan)
        sampler = SamplerInputs(dataset["split"], parts, layout, lists, plan.sampling)
        caches = sage.profile(job, dataset, sampler, plan)
        traces = sage.traces(job, sampler, caches, plan)

        inputs = TrainingInputs(prepared, sampler, dataset["labels"], caches, traces)
        trained = sage.train(job, inputs, plan)
        scores = sage.evaluate(job, dataset, prepared, trained)
        version = register(
            job, name, source, dataset, prepared.by_role, trained, scores, sage.describe(plan)
        )

        preparing = [dataset.record, *coding, parts, *([layout] if codes else prepared.artifacts)]
        return summarize_sage(
            [*preparing, lists, caches, traces, trained, scores, version], peak.sample()
        )
