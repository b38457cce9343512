"""The engine of `train gnn`: it trains and runs GCN, GAT, GIN or a user's network, whose code it imports."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from graphmill.engines.gnn.blueprint import blueprint_of
from graphmill.engines.gnn.config import BUILT_IN, GnnConfig
from graphmill.engines.gnn.plan import GnnInputs, GnnPlan, make_plan
from graphmill.engines.gnn.user_code import import_network, naming
from graphmill.families.nodes.stages import gnn, graph, sampling
from graphmill.families.nodes.stages.node_model import Fitted
from graphmill.families.nodes.training.engine import (
    Needs,
    NodeData,
    NodeEngine,
    NodeRequest,
    NodeSummary,
    NodeTraining,
    warm_rate,
)
from graphmill.ingest.source import NodeSource
from graphmill.jobs.request import FinishedRun
from graphmill.jobs.training import OwnVersion, epoch_counts
from graphmill.release.lineage import Recipe
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import PYG_BYTES
from graphmill.runtime.progress import note
from graphmill.runtime.settings import when, without_effect
from graphmill.sampling.plan import SampledBatches, SamplerInputs
from graphmill.sampling.stages import profile_stage
from graphmill.store.artifacts import Facts
from graphmill.store.registry import reference
from graphmill.store.version_facts import Version
from graphmill.tasks.named_tasks import run_stage
from graphmill.tasks.stage_task import Job
from graphmill.training.loop import WEIGHTS

if TYPE_CHECKING:
    from graphmill.families.nodes.scoring.outputs import Scoring
    from graphmill.graph.features import Features
    from graphmill.graph.neighborhood import InputGradients, LocalNetwork, Neighborhood
    from graphmill.runtime.arrays import NodeIds, Rows
    from graphmill.workers.pool import WorkerPool


class GnnSummary(NodeSummary):
    bytes_read: int
    rows_per_epoch: int


class Gnn(NodeEngine[GnnConfig, GnnPlan]):
    name, title, config = "gnn", "GCN, GAT, GIN and your own network", GnnConfig
    purpose = "Train GCN, GAT, GIN or your own network to classify nodes."
    shape = ("network", "layers", "hidden")
    library_bytes = PYG_BYTES
    libraries = (*NodeEngine.libraries, "torch_geometric")

    def run(self, request: NodeRequest[GnnConfig]) -> None:
        with naming(import_network(request.config.network)):
            super().run(request)

    def recipe(self, request: NodeRequest[GnnConfig]) -> Recipe:
        recipe, code = super().recipe(request), import_network(request.config.network)
        return replace(recipe, settings=recipe.settings | {"network_xxh3": code.checksum})

    def plan(self, job: Job, config: GnnConfig, needs: Needs) -> GnnPlan:
        if needs.code_bytes:  # codes lie in memory, so they need no cache
            config = replace(config, feature_cache=False, feature_type="float32")
        budget, what = job.budget.holding(needs.code_bytes), f"training on {needs.describe()}"
        return make_plan(config, needs.size, budget, job.gpus, needs.least_with, what)

    def idle_settings(self, training: NodeTraining[GnnConfig]) -> list[str]:
        batches = self.plan_for(training, self.config_for(training)).sampling.batches
        whole = when(batches == "whole", "the whole graph is trained on at once")
        causes = dict.fromkeys(("feature_cache", "trace_disk"), whole)
        notes = without_effect(training.request.config, causes)
        if whole and training.request.job.workers > 1:
            notes.append(f"--workers saves no time, since {whole}. To sample, pass --batch-size.")
        return super().idle_settings(training) + notes

    def train(self, job: Job, data: NodeData, plan: GnnPlan) -> Fitted:
        dataset, codes, samples = data.dataset, data.codes, None
        job = replace(job, budget=job.budget.holding(data.code_bytes))

        parts = graph.partition(job, dataset, plan.parts)
        layout = graph.layout(job, dataset, parts, True)
        features = codes or graph.feature_layout(job, dataset, layout, plan.feature_type)

        if plan.sampling.batches != "whole":
            lists = sampling.neighbor_cache(job, dataset, parts, layout, True)
            sampler = SamplerInputs(dataset.split, parts, layout, lists, plan.sampling)
            caches = run_stage(job, profile_stage(sampler, plan.cache))
            epochs, disk = plan.learning.epochs, plan.config.trace_disk
            traces = sampling.traces(job, dataset, sampler, caches, epochs, disk)
            samples = SampledBatches(sampler, caches, traces)

        labelled = dataset.split, dataset.labels
        inputs = GnnInputs(layout, features, *labelled, data.objective, data.parent, samples)
        prepared = {"layout": layout, "features": features}
        return Fitted(prepared, gnn.train(job, inputs, plan), plan.facts(), "--gpu-memory")

    def prepare(self, scoring: "Scoring") -> "Scoring":
        """Refuse a model whose network was not named or no longer fits, and say if it was edited."""
        from graphmill.engines.gnn.weights import mismatch

        version = scoring.version
        blueprint = blueprint_of(version)
        if cause := mismatch(blueprint, version / WEIGHTS):
            raise InputError(
                f"The weights of {reference(version)} do not fit the network: {cause}. "
                "Use the code that it was trained with, or train again."
            )
        if blueprint.code.checksum not in (None, version.facts["network"]["xxh3"]):
            note(
                f"The code of {blueprint.code.name} has changed since {reference(version)} was "
                "trained. Its weights still fit, but its results may differ."
            )
        return scoring

    def input_gradients(self, scoring: "Scoring", around: "Neighborhood") -> "InputGradients":
        from graphmill.engines.gnn.input_gradients import input_gradients

        return input_gradients(scoring.version, around)

    def local(self, scoring: "Scoring") -> "LocalNetwork":
        from graphmill.engines.gnn.local import local_network

        return local_network(scoring.version)

    def outputs(
        self, scoring: "Scoring", targets: "NodeIds | None", embeddings: bool
    ) -> "Iterator[Rows]":
        from graphmill.engines.gnn.inference import GnnInference

        with scoring.opened() as (edges, rows):
            memory, order = scoring.block_bytes(), scoring.graph.get("layout")
            inference = GnnInference(scoring.version, edges, rows, order, memory, scoring.gpu)
            yield from inference.run(targets, embeddings)

    def outputs_by_ranges(
        self, scoring: "Scoring", pool: "WorkerPool"
    ) -> "Features | Iterable[Rows]":
        if scoring.version.facts["settings"]["batches"] == "whole":  # Each range would take it all.
            return self.outputs(scoring, None, False)
        return super().outputs_by_ranges(scoring, pool)

    def tunes(self, config: GnnConfig, setting: str) -> bool:
        return config.network in BUILT_IN or setting not in ("hidden", "dropout")

    def wanted_shape(self, config: GnnConfig) -> Facts:
        return super().wanted_shape(config) | {"layers": config.hops}

    def incompatibility(self, request: NodeRequest[GnnConfig], parent: OwnVersion) -> str | None:
        from graphmill.engines.gnn.weights import mismatch

        cause = super().incompatibility(request, parent)
        return cause or mismatch(blueprint_of(parent), parent / WEIGHTS)

    def warmed(self, config: GnnConfig, parent: Version) -> GnnConfig:
        rate = warm_rate(config.learning_rate, parent)
        return replace(super().warmed(config, parent), learning_rate=rate)

    def summarize(self, run: FinishedRun[NodeSource, GnnConfig]) -> GnnSummary:
        counts, epochs = epoch_counts(run["register"]), len(run["register"].facts["epochs"])
        return {
            **super().summarize(run),
            "bytes_read": counts["bytes_read"],
            "rows_per_epoch": counts["rows"] // epochs,
        }

    def work_lines(self, summary: GnnSummary) -> dict[str, str]:
        settings = summary["settings"]
        fanouts = ",".join(map(str, settings["fanouts"]))
        sampled = f"on {settings['batches']} batches with fan-outs {fanouts}"
        how = "on the whole graph" if settings["batches"] == "whole" else sampled
        return {"network": f"{settings['network']}, {how}"}


ENGINE = Gnn()
