"""The graph transformer job."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from graphmill.engines.quantize.facts import is_codes
from graphmill.engines.transformer.config import TransformerConfig
from graphmill.engines.transformer.plan import Architecture, Plan, fitting_length, make_plan
from graphmill.flows.node_engine import Needs, NodeData, NodeEngine
from graphmill.flows.training import Training, epoch_counts
from graphmill.graph import stages as graph_stages
from graphmill.graph.defaults import DataSize, default_parts, feature_type
from graphmill.graph.facts import SequenceFacts
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.source import NodeSource
from graphmill.model_facts import FittedFacts, Roles
from graphmill.runtime.settings import when, without_effect
from graphmill.store.artifacts import Artifact, Facts
from graphmill.tasks import graph, transformer
from graphmill.tasks.node_model import Fitted
from graphmill.tasks.stage_task import Job
from graphmill.training.loop import WEIGHTS

if TYPE_CHECKING:
    from graphmill.graph.neighborhood import LocalNetwork, Neighborhood, Slopes
    from graphmill.prediction.node_outputs import Scoring
    from graphmill.runtime.arrays import NodeIds, Rows


class TransformerFacts(FittedFacts):
    architecture: Facts


def _architecture(model: Artifact[Any]) -> Architecture:
    facts: TransformerFacts = model.facts
    return Architecture(**facts["architecture"])


def _cut_like(scoring: "Scoring", dataset: Dataset, shape: Architecture) -> Roles:
    """Cut a new graph into sequences. A model that saw its whole graph at once gets as much as fits."""
    settings, run, budget = scoring.version.facts["settings"], scoring.store.run, scoring.budget
    edges, nodes, memory = dataset.edges, dataset.shape.nodes, dataset.shape.block_bytes(budget)
    named = settings["sequence_length"] if settings["sequences"] > 1 else None
    length = fitting_length(shape, nodes, edges.facts["entries"] / nodes, budget, 1, False, named)
    parts = run(graph_stages.partition_stage(edges, default_parts(nodes)))
    cut: Roles = {
        "sequences": run(graph_stages.sequences_stage(edges, parts, -(-nodes // length))),
        "layout": run(graph_stages.layout_stage(edges, parts, True, memory)),
    }
    if not is_codes(scoring.graph["features"]):
        dtype = feature_type(
            "auto", DataSize(nodes, 0, largest_feature=dataset.features.facts["largest"])
        )
        cut["features"] = run(
            graph_stages.feature_layout_stage(
                scoring.store, dataset.rows, cut["layout"], dtype, memory
            )
        )
    return cut


class Transformer(NodeEngine[TransformerConfig, Plan]):
    name, title, config = "transformer", "Transformers", TransformerConfig
    purpose = "Train Graphormer or GT to classify nodes."
    help = NodeEngine.help | {"workers": "Processes that share each sequence. One uses all cores."}
    shape = ("model", "layers", "hidden", "heads", "feed_forward", "global_tokens", "residual")

    def plan(self, job: Job, config: TransformerConfig, needs: Needs) -> Plan:
        size, workers = needs.size, needs.workers
        # Each worker sorts its own copy of the tags, which takes no more than evaluating them does.
        labels = size.scoring_bytes if size.tag_bytes else 0
        left = job.beside_workers(workers).holding(workers * (needs.code_bytes + labels))
        plan = make_plan(config, size, workers, left, job.gpus.share(workers) if job.gpus else None)
        job.budget.require(needs.least_bytes, needs.describe())
        return plan

    def idle_settings(
        self, training: Training[NodeSource, TransformerConfig, NodeData]
    ) -> list[str]:
        config = training.request.config
        reforms = self.plan_for(training, self.config_for(training)).learning.reform
        causes = {
            "switch_freq": when(config.attention != "hybrid", "the attention is not hybrid"),
            "reform": when(
                not reforms,
                "it saves time only on one sequence with many edges. To reform anyway, add --beta 1",
            ),
        }
        return super().idle_settings(training) + without_effect(config, causes)

    def train(self, job: Job, data: NodeData, plan: Plan) -> Fitted:
        dataset = data.dataset
        parts = graph.partition(job, dataset, plan.parts)
        sequences = transformer.sequences(job, dataset, parts, plan)
        layout = graph.layout(job, dataset, parts if plan.reorder else sequences, True, True)
        features = data.codes or graph.feature_layout(job, dataset, layout, plan.feature_type)
        prepared: Roles = {"sequences": sequences, "layout": layout, "features": features}

        trained = transformer.train(job, dataset, prepared, plan, data.objective, data.parent)
        settings = asdict(plan.shape) | asdict(plan.learning)
        settings |= {"sequences": plan.sequences, "sequence_length": sequences.facts["longest"]}
        settings |= {"reorder": plan.reorder, "feature_type": plan.feature_type}
        facts: TransformerFacts = {"architecture": asdict(plan.shape), "settings": settings}
        return Fitted(prepared, trained, facts, gpu_remedy="--sequence-length")

    def held_bytes(self, version: Artifact) -> int:
        """The length of a sequence is fitted to the budget with the weights counted."""
        return 0

    def prepare(self, scoring: "Scoring") -> "Scoring":
        shape, cut = _architecture(scoring.version), scoring.graph
        if scoring.dataset:
            cut = cut | _cut_like(scoring, scoring.dataset, shape)
        runs: SequenceFacts = cut["sequences"].facts
        nodes, length = runs["starts"][-1], runs["longest"]
        degree = runs["most_edges"] / length
        fitting_length(shape, nodes, degree, scoring.budget, 1, False, length)
        return replace(scoring, graph=cut)

    def slopes(self, scoring: "Scoring", around: "Neighborhood") -> "Slopes":
        from graphmill.engines.transformer.local import slopes_of

        return slopes_of(_architecture(scoring.version), scoring.version / WEIGHTS, around)

    def local(self, scoring: "Scoring") -> "LocalNetwork":
        from graphmill.engines.transformer.local import local_network

        return local_network(
            _architecture(scoring.version),
            scoring.version / WEIGHTS,
            scoring.version.facts["settings"]["sequences"] == 1,
        )

    def outputs(
        self, scoring: "Scoring", targets: "NodeIds | None", embeddings: bool
    ) -> Iterator["Rows"]:
        from graphmill.engines.transformer.inference import infer
        from graphmill.prediction.prepared_rows import open_rows

        version, sequences, layout = (
            scoring.version,
            scoring.graph["sequences"],
            scoring.graph["layout"],
        )
        shape, rows = _architecture(version), open_rows(layout, scoring.graph["features"])
        return infer(
            shape, version / WEIGHTS, sequences, layout, rows, targets, embeddings, scoring.gpu
        )

    def details(self, stages: dict[str, Artifact[Any]]) -> Facts:
        counts = epoch_counts(stages["register"])
        runs: SequenceFacts = stages["sequences"].facts
        return super().details(stages) | {
            "steps": counts["steps"],
            "dense_steps": counts["dense_steps"],
            "edges_kept": {
                "sequences": runs["edges_kept"],
                "reformation": counts["edges_kept"] / counts["edges"] if counts["edges"] else 1.0,
            },
        }

    def work_lines(self, result: Facts) -> dict[str, str]:
        settings, kept = result["settings"], result["edges_kept"]
        lines = {
            "sequences": f"{settings['sequences']:,} of up to {settings['sequence_length']:,} nodes, "
            f"with {kept['sequences']:.1%} of the edges",
            "steps": f"{result['steps']:,}, of which {result['dense_steps']:,} were dense",
        }
        if settings["reform"]:
            lines["reformation"] = f"kept {kept['reformation']:.1%} of the sequences' edges"
        return lines


ENGINE = Transformer()
__getattr__ = ENGINE.flow_attribute
