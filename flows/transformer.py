"""The graph transformer job."""

from pathlib import Path
from typing import Any

from graphmill.flows.job_flow import job_flow
from graphmill.flows.quantization import code_stages
from graphmill.ingest.source import ReadOptions
from graphmill.quantize.config import QuantizeConfig
from graphmill.runtime.memory import watch_memory
from graphmill.runtime.resources import Resources
from graphmill.tasks import graph, transformer
from graphmill.tasks.checks import check_transformer_job, plan_transformer_job
from graphmill.tasks.node_model import register
from graphmill.tasks.summary import summarize_transformer
from graphmill.transformer.config import TransformerConfig


@job_flow("train-transformer", check_transformer_job)
def train_transformer(
    data: Path | str | None = None,
    config: TransformerConfig | None = None,
    *,
    name: str | None = None,
    quantize: QuantizeConfig | None = None,
    workers: int = 1,
    read: ReadOptions | None = None,
    resources: Resources | None = None,
) -> dict[str, Any]:
    """Train a graph transformer on the graph in the folder `data`, and register it as `name`."""
    job, source, name = check_transformer_job(
        data, config, name=name, quantize=quantize, workers=workers, read=read, resources=resources
    )
    with watch_memory() as peak:
        dataset = graph.ingest(job, source)
        coding = code_stages(job, dataset, quantize, workers) if quantize else []
        codes = coding[-1] if coding else None
        plan = plan_transformer_job(job, dataset, config, codes, workers)

        parts = graph.partition(job, dataset, plan.parts)
        sequences = transformer.sequences(job, dataset, parts, plan, source.options.directed)
        layout = graph.layout(job, dataset, parts if plan.reorder else sequences, True)
        features = codes or graph.feature_layout(job, dataset, layout, plan.feature_type)

        trained = transformer.train(job, dataset, sequences, layout, features, plan)
        scores = transformer.evaluate(job, dataset, sequences, layout, features, trained, plan)
        kept = {"sequences": sequences, "layout": layout, "features": features}
        version = register(
            job, name, source, dataset, kept, trained, scores, transformer.describe(plan, sequences)
        )

        preparing = [
            dataset.record,
            *coding,
            parts,
            sequences,
            layout,
            *([] if codes else [features]),
        ]
        return summarize_transformer([*preparing, trained, scores, version], peak.sample())
