"""The engine of `train transformer`: it plans and trains a graph transformer, and runs it."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Any

from graphmill.engines.transformer.config import TransformerConfig
from graphmill.engines.transformer.plan import (
    LEAST_TOKENS,
    Architecture,
    TransformerPlan,
    fitting_length,
    gpu_bytes,
    gpu_length,
    make_plan,
)
from graphmill.families.nodes.facts import FittedFacts, Roles
from graphmill.families.nodes.stages import graph, transformer
from graphmill.families.nodes.stages.node_model import Fitted
from graphmill.families.nodes.training.engine import (
    Needs,
    NodeData,
    NodeEngine,
    NodeSummary,
    NodeTraining,
)
from graphmill.graph.defaults import DataSize
from graphmill.graph.facts import SequenceFacts
from graphmill.graph.stages import sequences_stage
from graphmill.ingest.dataset import Dataset
from graphmill.ingest.source import NodeSource
from graphmill.jobs.request import FinishedRun
from graphmill.jobs.training import epoch_counts
from graphmill.runtime.memory import COMPILING_BYTES, GPU_BYTES, Budget, BudgetError, format_size
from graphmill.runtime.settings import when, without_effect
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.durable import read_json, write_json
from graphmill.store.keys import key_of
from graphmill.store.ownership import SEQUENCE_COUNT
from graphmill.tasks.named_tasks import run_stage
from graphmill.tasks.stage_task import Job
from graphmill.training.loop import WEIGHTS

if TYPE_CHECKING:
    from graphmill.families.nodes.scoring.outputs import Scoring
    from graphmill.graph.neighborhood import InputGradients, LocalNetwork, Neighborhood
    from graphmill.runtime.arrays import NodeIds, Rows


class TransformerFacts(FittedFacts):
    architecture: Facts


def _architecture(model: Artifact[Any]) -> Architecture:
    facts: TransformerFacts = model.facts
    return Architecture(**facts["architecture"])


def _cut_new_graph(scoring: "Scoring", dataset: Dataset, shape: Architecture) -> Roles:
    """Store a new graph's layout and sequences. A model that saw all its graph at once gets all that fits."""
    from graphmill.families.nodes.scoring.preparing import lay_out

    settings, budget = scoring.version.facts["settings"], scoring.budget
    edges, nodes = dataset.edges, dataset.shape.nodes
    named = settings["sequence_length"] if settings["sequences"] > 1 else None
    degree, room = edges.facts["entries"] / nodes, scoring.gpu.memory if scoring.gpu else None
    length = fitting_length(shape, nodes, degree, budget, 1, False, named, gpu_memory=room)
    if room:
        length = min(length, max(LEAST_TOKENS, gpu_length(shape, nodes, degree, 1, room)))
    parts, roles = lay_out(scoring, dataset)
    sequences = scoring.store.run(sequences_stage(edges, parts, -(-nodes // length)))
    return roles | {"sequences": sequences}


def _plan_for_any_device(
    job: Job, config: TransformerConfig, size: DataSize, workers: int, budget: Budget
) -> TransformerPlan:
    """Plan as for the CPU. If a GPU needs more sequences, write their count into the store's `work`."""
    gpus, processes = job.gpus, 1 + job.processes_for(workers)
    room = gpus.share(workers) if gpus else None
    if config.sequence_length:
        return make_plan(config, size, workers, budget, room)
    without_gpu = budget.holding(-processes * GPU_BYTES) if gpus else budget
    usual = make_plan(config, size, workers, without_gpu)
    record = job.store.root / "work" / f"sequence-count-{key_of(usual, size)}"
    earlier = read_json(record / SEQUENCE_COUNT) or 1
    least = max(usual.sequences, 1 if gpus and gpus.is_named else earlier)
    plan = make_plan(config, size, workers, budget, room, least)
    if gpus and plan.sequences != max(usual.sequences, earlier):
        (job.store.folder("work") / record.name).mkdir(exist_ok=True)
        write_json(record / SEQUENCE_COUNT, plan.sequences)
    return plan


class TransformerSummary(NodeSummary):
    steps: int
    dense_steps: int
    edges_kept: dict[str, float]


class Transformer(NodeEngine[TransformerConfig, TransformerPlan]):
    name, title, config = "transformer", "Transformers", TransformerConfig
    purpose = "Train Graphormer or GT to classify nodes."
    library_bytes = COMPILING_BYTES
    help = NodeEngine.help | {"workers": "Processes that share each sequence. One uses all cores."}
    shape = ("model", "layers", "hidden", "heads", "feed_forward", "global_tokens", "residual")

    def plan(self, job: Job, config: TransformerConfig, needs: Needs) -> TransformerPlan:
        size, workers = needs.size, needs.workers
        # Each worker sorts its own copy of the tags, which takes no more than evaluating them does.
        labels = size.scoring_bytes if size.tag_bytes else 0
        left = job.beside_workers(workers).holding(workers * (needs.code_bytes + labels))
        plan = _plan_for_any_device(job, config, size, workers, left)
        job.budget.require(needs.least_bytes, needs.describe())
        return plan

    def idle_settings(self, training: NodeTraining[TransformerConfig]) -> list[str]:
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

    def train(self, job: Job, data: NodeData, plan: TransformerPlan) -> Fitted:
        dataset = data.dataset
        parts = graph.partition(job, dataset, plan.parts)
        sequences = run_stage(job, sequences_stage(dataset.edges, parts, plan.sequences))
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
        """Set nothing aside, since the length of a sequence is fitted with the weights counted."""
        return 0

    def prepare(self, scoring: "Scoring") -> "Scoring":
        shape, cut = _architecture(scoring.version), scoring.graph
        if scoring.dataset:
            cut = cut | _cut_new_graph(scoring, scoring.dataset, shape)
        runs: SequenceFacts = cut["sequences"].facts
        nodes, length = runs["starts"][-1], runs["longest"]
        degree = runs["most_edges"] / length
        room = scoring.gpu.memory if scoring.gpu else None
        fitting_length(shape, nodes, degree, scoring.budget, 1, False, length, gpu_memory=room)
        needed = gpu_bytes(shape, length, runs["most_edges"], 1, training=False)
        if room and not scoring.dataset and length > LEAST_TOKENS and needed > room:
            raise BudgetError(
                f"--gpu-memory is too small for the model's sequences of {length:,} nodes, "
                f"which need {format_size(needed)}."
            )
        return replace(scoring, graph=cut)

    def input_gradients(self, scoring: "Scoring", around: "Neighborhood") -> "InputGradients":
        from graphmill.engines.transformer.local import input_gradients

        return input_gradients(_architecture(scoring.version), scoring.version / WEIGHTS, around)

    def local(self, scoring: "Scoring") -> "LocalNetwork":
        from graphmill.engines.transformer.local import local_network

        version, sequences = scoring.version, scoring.version.facts["settings"]["sequences"]
        return local_network(_architecture(version), version / WEIGHTS, sequences == 1)

    def outputs(
        self, scoring: "Scoring", targets: "NodeIds | None", embeddings: bool
    ) -> Iterator["Rows"]:
        from graphmill.engines.transformer.inference import infer
        from graphmill.families.nodes.scoring.prepared_rows import open_rows

        shape, weights = _architecture(scoring.version), scoring.version / WEIGHTS
        sequences, layout = scoring.graph["sequences"], scoring.graph["layout"]
        rows = open_rows(layout, scoring.graph["features"])
        return infer(shape, weights, sequences, layout, rows, targets, embeddings, scoring.gpu)

    def summarize(self, run: FinishedRun[NodeSource, TransformerConfig]) -> TransformerSummary:
        counts = epoch_counts(run["register"])
        runs: SequenceFacts = run["sequences"].facts
        return {
            **super().summarize(run),
            "steps": counts["steps"],
            "dense_steps": counts["dense_steps"],
            "edges_kept": {
                "sequences": runs["edges_kept"],
                "reformation": counts["edges_kept"] / counts["edges"] if counts["edges"] else 1.0,
            },
        }

    def work_lines(self, summary: TransformerSummary) -> dict[str, str]:
        settings, kept = summary["settings"], summary["edges_kept"]
        lines = {
            "sequences": f"{settings['sequences']:,} of up to {settings['sequence_length']:,} nodes, "
            f"with {kept['sequences']:.1%} of the edges",
            "steps": f"{summary['steps']:,}, of which {summary['dense_steps']:,} were dense",
        }
        if settings["reform"]:
            lines["reformation"] = f"kept {kept['reformation']:.1%} of the sequences' edges"
        return lines


ENGINE = Transformer()
