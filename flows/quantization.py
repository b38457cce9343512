"""The quantization job, whose stages a training job can chain too."""

from pathlib import Path
from typing import Any

from graphmill.flows.job_flow import job_flow
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.source import ReadOptions
from graphmill.quantize.config import QuantizeConfig, Scheme
from graphmill.runtime.memory import watch_memory
from graphmill.runtime.resources import Resources
from graphmill.store.artifacts import Artifact
from graphmill.tasks import graph
from graphmill.tasks import quantize as tasks
from graphmill.tasks.checks import check_quantize_job
from graphmill.tasks.stage_task import Job
from graphmill.tasks.summary import summarize_codes


def code_stages(job: Job, dataset: Dataset, config: QuantizeConfig, workers: int) -> list[Artifact]:
    """Every stage's artifact. The merged codes are last."""
    chosen = tasks.scheme(job, dataset, config)
    scheme = Scheme(**chosen["scheme"])
    books = None if scheme.codebook == "chunk" else tasks.codebook(job, dataset, chosen)
    parts = tasks.encode.map(
        workers, (job, dataset, chosen, books), scheme.ranges(dataset.shape.nodes)
    )
    return [each for each in (chosen, books, *parts, tasks.codes(job, parts, books)) if each]


@job_flow("quantize", check_quantize_job)
def quantize(
    data: Path | str | None = None,
    config: QuantizeConfig | None = None,
    *,
    decode: Path | str | None = None,
    workers: int = 1,
    read: ReadOptions | None = None,
    resources: Resources | None = None,
) -> dict[str, Any]:
    """Compress the node features in the folder or `.npy` file `data`, a range of rows per task."""
    job, source, out = check_quantize_job(
        data, config, decode=decode, workers=workers, read=read, resources=resources
    )
    with watch_memory() as peak:
        dataset = graph.ingest(job, source)
        stages = code_stages(job, dataset, config or QuantizeConfig(), workers)
        if out:
            tasks.decode(stages[-1], out)
        return summarize_codes([dataset.record, *stages], peak.sample())
