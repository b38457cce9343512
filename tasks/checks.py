"""What a job checks before it starts. Nothing here writes, or needs a server."""

from pathlib import Path

from graphmill.ingest.dataset import Dataset, Shape, survey
from graphmill.ingest.source import NodeSource, ReadOptions, locate
from graphmill.runtime.memory import PREFECT_BYTES, READERS_BYTES, Budget, torch_bytes
from graphmill.runtime.resources import Resources, budget_of, store_folder
from graphmill.sage.config import SageConfig
from graphmill.sage.plan import DataSize, Plan, make_plan
from graphmill.store.registry import check_name
from graphmill.store.store import Store
from graphmill.tasks.stage_task import Job


def _require(budget: Budget, shape: Shape, plan: Plan) -> None:
    remedy = ", or lower --batch-size or --fanouts" * (plan.training_bytes > shape.least_bytes)
    needed = max(plan.training_bytes, shape.least_bytes)
    budget.require(needed, f"training on {shape.describe()}", remedy)


def check_sage_job(
    data: Path | str | None = None,
    config: SageConfig | None = None,
    *,
    name: str | None = None,
    read: ReadOptions | None = None,
    resources: Resources | None = None,
) -> tuple[Job, NodeSource, str]:
    """Find the files, check their headers and the budget, and name the model."""
    resources, source = resources or Resources(), locate(data, read or ReadOptions())
    name = source.name if name is None else check_name(name)
    budget = budget_of(resources, READERS_BYTES + PREFECT_BYTES + torch_bytes())
    store = Store(store_folder(resources.store))
    shape = survey(store, source, budget)
    _require(budget, shape, make_plan(config or SageConfig(), DataSize(shape.nodes, shape.width)))
    return Job(store, budget), source, name


def plan_sage_job(job: Job, dataset: Dataset, config: SageConfig | None) -> Plan:
    shape, train, classes = dataset.shape, dataset["split"]["train"], dataset["labels"]["classes"]
    size = DataSize(shape.nodes, shape.width, train, classes, dataset["features"]["largest"])
    plan = make_plan(config or SageConfig(), size)
    _require(job.budget, shape, plan)
    return plan
