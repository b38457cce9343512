"""The knowledge-graph embedding job."""

from pathlib import Path
from typing import Any

from graphmill.flows.job_flow import job_flow
from graphmill.ingest.triple_source import TripleOptions
from graphmill.kge.config import KgeConfig
from graphmill.runtime.memory import watch_memory
from graphmill.runtime.resources import Resources
from graphmill.tasks import kge
from graphmill.tasks.checks import check_kge_job, plan_kge_job
from graphmill.tasks.summary import summarize_kge


@job_flow("train-kge", check_kge_job)
def train_kge(
    data: Path | str,
    config: KgeConfig | None = None,
    *,
    name: str | None = None,
    workers: int = 1,
    read: TripleOptions | None = None,
    resources: Resources | None = None,
) -> dict[str, Any]:
    """Train embeddings on the triples in the file or folder `data`, and register them as `name`."""
    job, source, name = check_kge_job(
        data, config, name=name, workers=workers, read=read, resources=resources
    )
    with watch_memory() as peak:
        index = kge.index(job, source)
        plan = plan_kge_job(job, index["summary"], config, workers)
        buckets = kge.bucket(job, index, plan.layout.partitions)
        shards = kge.train(job, index, buckets, plan)
        merged = kge.merge(job, shards, plan)
        scores = kge.evaluate(job, index, merged, plan)
        version = kge.register(job, name, index, shards, merged, scores, plan)
        return summarize_kge([index, buckets, shards, merged, scores, version], peak.sample())
