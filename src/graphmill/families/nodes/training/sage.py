"""The engine of `train sage`: it plans and trains GraphSAGE, and runs the trained network."""

from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from graphmill.engines.sage.config import SageConfig
from graphmill.engines.sage.plan import SagePlan, idle_settings, make_plan
from graphmill.engines.sage.prepared import Prepared, SageInputs
from graphmill.families.nodes.stages import graph, sage, sampling
from graphmill.families.nodes.stages.node_model import Fitted
from graphmill.families.nodes.training.engine import (
    Needs,
    NodeData,
    NodeEngine,
    NodeSummary,
    NodeTraining,
    warm_rate,
)
from graphmill.ingest.source import NodeSource
from graphmill.jobs.request import FinishedRun
from graphmill.jobs.training import epoch_counts
from graphmill.objectives.footprint import weight_bytes
from graphmill.runtime.memory import COMPILING_BYTES, format_size
from graphmill.sampling.facts import ProfileFacts, TraceFacts
from graphmill.sampling.plan import SamplerInputs
from graphmill.sampling.stages import profile_stage
from graphmill.store.artifacts import Facts
from graphmill.store.version_facts import Version
from graphmill.tasks.named_tasks import run_stage
from graphmill.tasks.stage_task import Job
from graphmill.training.loop import WEIGHTS, epochs_of, reaches

if TYPE_CHECKING:
    from graphmill.families.nodes.scoring.outputs import Scoring
    from graphmill.graph.features import Features
    from graphmill.graph.neighborhood import InputGradients, LocalNetwork, Neighborhood
    from graphmill.runtime.arrays import NodeIds
    from graphmill.workers.pool import WorkerPool


class SageSummary(NodeSummary):
    hit_rates: dict[str, float]
    bytes_read: int
    rows_per_epoch: int
    alpha: float
    """This share of the caches' memory went to embeddings, and the rest to features."""
    head_start: Facts | None


class GraphSage(NodeEngine[SageConfig, SagePlan]):
    name, title, config = "sage", "GraphSAGE", SageConfig
    purpose = "Train GraphSAGE to classify nodes."
    library_bytes = COMPILING_BYTES
    shape = ("layers", "hidden")

    def plan(self, job: Job, config: SageConfig, needs: Needs) -> SagePlan:
        if needs.code_bytes:  # means would be a dense matrix, and codes need no cache
            config = replace(
                config,
                neighbor_means=False,
                feature_cache=False,
                packing=False,
                feature_type="float32",
            )
        plan = make_plan(config, needs.size)
        least = needs.least_with(weight_bytes(4 * plan.weight_count(needs.size)))
        remedy = ", or lower --batch-size or --fanouts" if plan.training_bytes > least else ""
        job.budget.holding(needs.code_bytes).require(
            max(plan.training_bytes, least), f"training on {needs.describe()}", remedy
        )
        return plan

    def idle_settings(self, training: NodeTraining[SageConfig]) -> list[str]:
        config, plan = training.request.config, self.plan_for(training, self.config_for(training))
        own = idle_settings(config, plan, bool(training.data.codes), bool(training.parent))
        return super().idle_settings(training) + own

    def train(self, job: Job, data: NodeData, plan: SagePlan) -> Fitted:
        """Store the layout and samples, and train. No epoch runs if the head start reaches `stop_at`."""
        dataset, codes = data.dataset, data.codes
        job = replace(job, budget=job.budget.holding(data.code_bytes))

        parts = graph.partition(job, dataset, plan.parts)
        layout = graph.layout(job, dataset, parts, plan.layout)
        features = codes or graph.feature_layout(job, dataset, layout, plan.feature_type)
        means = None
        if plan.config.neighbor_means:
            means = graph.neighbor_means(job, dataset, layout, features)
        prepared = Prepared(layout, features, means)

        config, room = plan.config, plan.cache_room(dataset.shape.width, job.budget, job.gpus)
        lists = sampling.neighbor_cache(job, dataset, parts, layout, config.neighbor_cache)
        sampler = SamplerInputs(dataset.split, parts, layout, lists, plan.sampling)
        caches = run_stage(job, profile_stage(sampler, room))
        ahead = plan.learning.epochs if config.stop_at is None else 1
        traces = sampling.traces(job, dataset, sampler, caches, ahead, config.trace_disk)

        inputs = SageInputs(
            prepared, sampler, dataset.labels, caches, traces, data.objective, data.parent
        )
        settings = asdict(plan.sampling) | asdict(plan.learning)
        settings |= {"layers": plan.sampling.layers, "feature_type": plan.feature_type}
        settings |= {"head_start": plan.head_start.steps if plan.head_start else 0}
        if plan.head_start:
            start = sage.head_start(job, inputs, plan, plan.head_start)
            if reaches(epochs_of(start.facts), config.stop_at):
                return Fitted(prepared.by_role, start, {"settings": settings})
            inputs = replace(inputs, head_start=start)
        trained = sage.train(job, inputs, plan, sampling.owners_of(job, dataset, parts))
        return Fitted(prepared.by_role, trained, {"settings": settings})

    def input_gradients(self, scoring: "Scoring", around: "Neighborhood") -> "InputGradients":
        from graphmill.engines.sage.input_gradients import input_gradients

        return input_gradients(scoring.version / WEIGHTS, around)

    def local(self, scoring: "Scoring") -> "LocalNetwork":
        from graphmill.engines.sage.local import local_network

        is_half = scoring.version.facts["settings"].get("feature_type") == "float16"
        return local_network(scoring.version / WEIGHTS, is_half)

    def outputs(
        self, scoring: "Scoring", targets: "NodeIds | None", embeddings: bool
    ) -> "Features":
        from graphmill.families.nodes.scoring.sage_layers import sage_inference

        with sage_inference(scoring) as inference:
            return inference.run(targets, embeddings)

    def outputs_by_ranges(self, scoring: "Scoring", pool: "WorkerPool") -> "Features":
        from graphmill.families.nodes.scoring.sage_layers import logits_by_ranges

        return logits_by_ranges(scoring, pool)

    def tunes(self, config: SageConfig, setting: str) -> bool:
        return setting != "layers" or len(config.fanouts or ()) < 2

    def wanted_shape(self, config: SageConfig) -> Facts:
        counted = len(config.fanouts) if config.fanouts and len(config.fanouts) > 1 else None
        return {"layers": counted or config.layers, "hidden": config.hidden}

    def warmed(self, config: SageConfig, parent: Version) -> SageConfig:
        rate = warm_rate(config.learning_rate, parent)
        return replace(super().warmed(config, parent), learning_rate=rate, head_start=0)

    def summarize(self, run: FinishedRun[NodeSource, SageConfig]) -> SageSummary:
        version: Version = run["register"]
        traces: TraceFacts = run["traces"].facts
        profile: ProfileFacts = run["profile"].facts
        counts, start = epoch_counts(version), run.find("head-start")
        counts["neighbor_hits"] += traces["neighbor_hits"]
        counts["neighbor_requests"] += traces["neighbor_requests"]
        return {
            **super().summarize(run),
            "hit_rates": {
                cache: counts[f"{cache}_hits"] / max(1, counts[f"{cache}_requests"])
                for cache in ("neighbor", "feature", "embedding")
            },
            "bytes_read": counts["bytes_read"],
            "alpha": profile["alpha"],
            "head_start": {"seconds": start.seconds, "valid": epochs_of(start.facts)[0].valid_score}
            if start
            else None,
            "rows_per_epoch": counts["first_layer_rows"] // len(version.facts["epochs"]),
        }

    def work_lines(self, summary: SageSummary) -> dict[str, str]:
        rates = ", ".join(f"{cache} {rate:.0%}" for cache, rate in summary["hit_rates"].items())
        read = f"{format_size(summary['bytes_read'])} of features in training"
        return {"cache hits": rates, "read": read}


ENGINE = GraphSage()
