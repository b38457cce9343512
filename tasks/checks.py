"""What a job checks before it starts. Nothing here writes to the store, or needs a server."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from graphmill.graph.defaults import DataSize
from graphmill.ingest.dataset import Dataset, Shape, survey
from graphmill.ingest.source import NodeSource, ReadOptions, locate, locate_features
from graphmill.ingest.triple_dataset import survey_triples
from graphmill.ingest.triple_source import TripleOptions, TripleSource, locate_triples
from graphmill.kge import plan as kge_plan
from graphmill.kge.config import KgeConfig
from graphmill.models.destination import destination
from graphmill.quantize import footprint
from graphmill.quantize.config import QuantizeConfig
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import PREFECT_BYTES, READERS_BYTES, WORKER_BYTES, Budget, torch_bytes
from graphmill.runtime.resources import Resources, budget_of, store_folder
from graphmill.sage.config import SageConfig
from graphmill.sage.plan import Plan, make_plan
from graphmill.store.artifacts import Artifact
from graphmill.store.registry import check_name
from graphmill.store.store import Store
from graphmill.tasks.stage_task import Job
from graphmill.transformer import plan as transformer_plan
from graphmill.transformer.config import TransformerConfig


def _job(resources: Resources | None, workers: int, libraries: int) -> Job:
    if workers < 1:
        raise InputError(f"--workers is {workers}, but must be at least 1.")
    resources = resources or Resources()
    budget = budget_of(resources, READERS_BYTES + PREFECT_BYTES + libraries)
    return Job(Store(store_folder(resources.store)), budget)


def _with_workers(budget: Budget, workers: int) -> Budget:
    return budget.holding(workers * (WORKER_BYTES + torch_bytes()) * (workers > 1))


def _size(dataset: Dataset) -> DataSize:
    shape, train, classes = dataset.shape, dataset["split"]["train"], dataset["labels"]["classes"]
    return DataSize(shape.nodes, shape.width, train, classes, dataset["features"]["largest"])


def _plan(
    budget: Budget,
    shape: Shape,
    size: DataSize,
    config: SageConfig | None,
    quantized: bool,
    least: int = 0,
) -> Plan:
    config = config or SageConfig()
    if quantized:  # means would be a dense matrix, and codes need no cache
        config = replace(
            config, neighbor_means=False, feature_cache=False, packing=False, feature_type="float32"
        )
    plan, least = make_plan(config, size), max(least, shape.least_bytes)
    remedy = ", or lower --batch-size or --fanouts" * (plan.training_bytes > least)
    budget.require(max(plan.training_bytes, least), f"training on {shape.describe()}", remedy)
    return plan


def _check_node_job(
    data: Path | str | None,
    name: str | None,
    quantize: QuantizeConfig | None,
    workers: int,
    read: ReadOptions | None,
    resources: Resources | None,
    try_plan: Callable[[Budget, Shape, int, int], object],
) -> tuple[Job, NodeSource, str]:
    """Find the files, check their headers, and name the model.

    `try_plan` gets the budget, the shape, the codes' bytes, and the most that another stage needs.
    """
    job, source = _job(resources, workers, torch_bytes()), locate(data, read or ReadOptions())
    name = source.name if name is None else check_name(name)
    shape = survey(job.store, source, job.budget)
    held = footprint.resident_bytes(quantize, shape.nodes, shape.width) if quantize else 0
    least = footprint.working_bytes(quantize, shape.nodes, shape.width, workers) if quantize else 0
    try_plan(job.budget, shape, held, max(least, shape.least_bytes))
    return job, source, name


def check_sage_job(
    data: Path | str | None = None,
    config: SageConfig | None = None,
    *,
    name: str | None = None,
    quantize: QuantizeConfig | None = None,
    workers: int = 1,
    read: ReadOptions | None = None,
    resources: Resources | None = None,
) -> tuple[Job, NodeSource, str]:
    def try_plan(budget: Budget, shape: Shape, held: int, least: int) -> None:
        _plan(
            budget.holding(held),
            shape,
            DataSize(shape.nodes, shape.width),
            config,
            bool(quantize),
            least,
        )

    return _check_node_job(data, name, quantize, workers, read, resources, try_plan)


def plan_sage_job(
    job: Job, dataset: Dataset, config: SageConfig | None, codes: Artifact | None
) -> tuple[Job, Plan]:
    """The plan, and the job with any codes' memory set aside."""
    budget = job.budget.holding(codes["resident_bytes"] if codes else 0)
    return Job(job.store, budget), _plan(budget, dataset.shape, _size(dataset), config, bool(codes))


def check_quantize_job(
    data: Path | str | None = None,
    config: QuantizeConfig | None = None,
    *,
    decode: Path | str | None = None,
    workers: int = 1,
    read: ReadOptions | None = None,
    resources: Resources | None = None,
) -> tuple[Job, NodeSource, Path | None]:
    job, source = _job(resources, workers, 0), locate_features(data, read or ReadOptions())
    shape = survey(job.store, source, job.budget)
    needed = footprint.working_bytes(config or QuantizeConfig(), shape.nodes, shape.width, workers)
    remedy = ", or fewer --workers" * (workers > 1)
    job.budget.require(max(needed, shape.least_bytes), f"quantizing {shape.describe()}", remedy)
    return (
        job,
        source,
        None
        if decode is None
        else destination(decode, "--decode", (".npy",), source.files.values()),
    )


def plan_kge_job(
    job: Job, sizes: dict[str, int], config: KgeConfig | None, workers: int
) -> kge_plan.Plan:
    counts = sizes["entities"], sizes["relations"], sizes["train"]
    return kge_plan.make_plan(
        config or KgeConfig(), *counts, workers, _with_workers(job.budget, workers)
    )


def check_kge_job(
    data: Path | str,
    config: KgeConfig | None = None,
    *,
    name: str | None = None,
    workers: int = 1,
    read: TripleOptions | None = None,
    resources: Resources | None = None,
) -> tuple[Job, TripleSource, str]:
    """Triples that are not indexed yet have an unknown size, so the least one stands in for it."""
    job, source = _job(resources, workers, 0), locate_triples(data, read or TripleOptions())
    name = source.name if name is None else check_name(name)
    index = survey_triples(job.store, source, job.budget)
    least = {"entities": 1, "relations": 1, "train": 1}
    plan_kge_job(job, index["summary"] if index else least, config, workers)
    return job, source, name


def check_transformer_job(
    data: Path | str | None = None,
    config: TransformerConfig | None = None,
    *,
    name: str | None = None,
    quantize: QuantizeConfig | None = None,
    workers: int = 1,
    read: ReadOptions | None = None,
    resources: Resources | None = None,
) -> tuple[Job, NodeSource, str]:
    def try_plan(budget: Budget, shape: Shape, held: int, least: int) -> None:
        size = DataSize(shape.nodes, shape.width)
        left = _with_workers(budget, workers).holding(workers * held)
        transformer_plan.make_plan(config or TransformerConfig(), size, 0, workers, left)
        budget.require(least, shape.describe())

    return _check_node_job(data, name, quantize, workers, read, resources, try_plan)


def plan_transformer_job(
    job: Job,
    dataset: Dataset,
    config: TransformerConfig | None,
    codes: Artifact | None,
    workers: int,
) -> transformer_plan.Plan:
    budget = _with_workers(job.budget, workers).holding(
        workers * codes["resident_bytes"] if codes else 0
    )
    degree = dataset["edges"]["entries"] / dataset.shape.nodes
    return transformer_plan.make_plan(
        config or TransformerConfig(), _size(dataset), degree, workers, budget
    )
