"""The engine of `quantize`: it stores features as product-quantized codes, and writes any `--decode` file."""

from dataclasses import replace
from pathlib import Path
from typing import ClassVar, TypedDict

from graphmill.engines.quantize import footprint
from graphmill.engines.quantize.config import QuantizeConfig, Scheme
from graphmill.engines.quantize.facts import Codes
from graphmill.engines.quantize.stages import merge_stage
from graphmill.families.nodes.facts import NodeVersion
from graphmill.families.nodes.stages import graph, quantize
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.nodes.stage import survey
from graphmill.ingest.source import NodeSource, ReadOptions, locate_features
from graphmill.jobs.engine import Engine
from graphmill.jobs.request import Arguments, FinishedRun, Request
from graphmill.report.pages import as_markdown
from graphmill.report.sections import job_sections
from graphmill.report.summary import JobSummary
from graphmill.runtime.memory import format_size
from graphmill.store.artifacts import Facts
from graphmill.tables.writing.destination import destination
from graphmill.tasks.named_tasks import run_stage
from graphmill.tasks.stage_task import Job, map_on_cluster


def code_stages(
    job: Job,
    dataset: Dataset,
    config: QuantizeConfig,
    workers: int,
    parent: NodeVersion | None = None,
) -> Codes:
    """Choose a scheme (block size, centroids), fit codebooks, encode the rows, and return the codes."""
    chosen = quantize.scheme(job, dataset, config, parent)
    scheme, codebooks = Scheme(**chosen.facts["scheme"]), None
    if scheme.codebook != "chunk":
        # With a parent, the stage `scheme` has copied that parent's codebooks into its own artifact.
        codebooks = chosen if parent else quantize.codebook(job, dataset, chosen)
    at_once = 1 if job.gpus and not job.on_ray else workers  # a GPU is faster than the disk
    ranges = scheme.ranges(dataset.shape.nodes)
    parts = map_on_cluster(quantize.encode, job, at_once, (dataset, chosen, codebooks), ranges)
    return run_stage(job, merge_stage(parts, codebooks))


class CodeSummary(TypedDict):
    codes_path: str
    metrics: dict[str, float]
    bytes: dict[str, int]
    settings: Facts


class QuantizeSummary(JobSummary, CodeSummary): ...


def describe_codes(codes: Codes) -> CodeSummary:
    facts = codes.facts
    dense = 4 * facts["rows"] * Scheme(**facts["scheme"]).width
    stored = sum(each.stat().st_size for each in codes.path.iterdir())
    return {
        "codes_path": str(codes.path),
        "metrics": {"compression_ratio": dense / stored, "relative_error": facts["relative_error"]},
        "bytes": {
            "dense": dense,
            "codes": stored,
            "lossless_sparse": facts["lossless_sparse_bytes"],
        },
        "settings": facts["scheme"] | {"sparse": facts["sparse"]},
    }


def code_lines(codes: CodeSummary) -> dict[str, str]:
    scheme, metrics = codes["settings"], codes["metrics"]
    size = {name: format_size(value) for name, value in codes["bytes"].items()}
    form = ", reduced" if scheme["reduced"] else ""
    form += ", stored sparse" if scheme["sparse"] else ""
    return {
        "scheme": f"blocks of {scheme['block_size']}, up to {scheme['centroids']} centroids, "
        f"{scheme['codebook']} codebook{form}",
        "on disk": f"{size['codes']}, against {size['dense']} dense or {size['lossless_sparse']} sparse",
        "ratio": f"{metrics['compression_ratio']:.1f}, with relative error {metrics['relative_error']:.4f}",
    }


class Quantization(Engine[NodeSource, QuantizeConfig]):
    name, title, config, read = "quantize", "Quantization", QuantizeConfig, ReadOptions
    purpose = "Compress node features by product quantization."
    works_in_step = False
    help: ClassVar[dict[str, str]] = {
        "workers": "Ranges of rows quantized at once. All cores are used in any case.",
        "data": "A dataset's folder, a node table, or a .npy matrix.",
        "name": "The job's name. Default: the data's file or folder's.",
    }
    arguments = ("decode",)

    def locate(self, data: Path | str | None, read: ReadOptions) -> NodeSource:
        return locate_features(data, read)

    def needs_torch(self, source: NodeSource) -> bool:
        return source.needs_torch

    def request(self, given: Arguments) -> Request[NodeSource, QuantizeConfig]:
        request, workers = super().request(given), 1 if given.ray else given.workers
        job, files = request.job, request.source.files.values()
        shape = survey(job.store, request.source, job.budget)
        needed = footprint.working_bytes(request.config, shape.nodes, shape.width, workers)
        remedy = ", or fewer --workers" if given.workers > 1 else ""
        job.budget.require(max(needed, shape.least_bytes), f"quantizing {shape.describe()}", remedy)
        if given.decode is None:
            return request
        out = destination(given.decode, "--decode", (".npy",), files, [job.store])
        return replace(request, out=out)

    def run(self, request: Request[NodeSource, QuantizeConfig]) -> None:
        dataset = graph.ingest(request.job, request.source)
        codes = code_stages(request.job, dataset, request.config, request.given.workers)
        if request.out:
            quantize.decode(request.job, codes, request.out)

    def summarize(self, run: FinishedRun[NodeSource, QuantizeConfig]) -> QuantizeSummary:
        return {**describe_codes(run["codes"]), **super().summarize(run)}

    def report(self, request: Request[NodeSource, QuantizeConfig], summary: QuantizeSummary) -> str:
        sections = job_sections(summary, summary["metrics"], summary["settings"])
        return as_markdown(request.name, sections)

    def lines(self, summary: QuantizeSummary) -> dict[str, str]:
        peak = format_size(summary["peak_memory_bytes"])
        return code_lines(summary) | {"peak memory": peak, "codes": summary["codes_path"]}


ENGINE = Quantization()
