"""Quantization's stages as tasks. Only `decode` writes outside the store, to the user's file."""

from pathlib import Path

from graphmill.engines.quantize import stages
from graphmill.engines.quantize.config import QuantizeConfig, Scheme
from graphmill.engines.quantize.facts import Codes, RangeFacts, SchemeFacts
from graphmill.families.nodes.facts import NodeVersion
from graphmill.ingest.dataset import Dataset
from graphmill.store.artifacts import Artifact
from graphmill.store.store import Stage
from graphmill.tables.writing.bucket_outputs import delivering
from graphmill.tasks.stage_task import Job, gpu_task, stage_task


@stage_task
def scheme(
    job: Job, dataset: Dataset, config: QuantizeConfig, parent: NodeVersion | None
) -> Stage[SchemeFacts]:
    if parent and (carried := parent.facts["quantization"]):
        return stages.carried_stage(parent, carried)
    return stages.scheme_stage(dataset.rows, config)


@gpu_task
@stage_task
def codebook(job: Job, dataset: Dataset, chosen: Artifact[SchemeFacts]) -> Stage:
    used = Scheme(**chosen.facts["scheme"])
    return stages.codebook_stage(dataset.rows, used, job.gpu("--centroids"))


@gpu_task
@stage_task
def encode(
    job: Job,
    dataset: Dataset,
    chosen: Artifact[SchemeFacts],
    books: Artifact | None,
    rows: tuple[int, int],
) -> Stage[RangeFacts]:
    used = Scheme(**chosen.facts["scheme"])
    return stages.encode_stage(dataset.rows, used, books, rows, job.gpu("--batch-size"))


def decode(job: Job, merged: Codes, out: Path) -> None:
    from graphmill.engines.quantize.code_features import write_decoded

    with delivering(job.store, out, []) as path:
        write_decoded(merged, path)
