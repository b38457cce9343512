"""The base of the engines of nodes. It runs the stages that read a graph, and that blend, evaluate and assess
a model, all of which write to the store. A subclass gives `plan`, `train` and `outputs`."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from graphmill.assessment.facts import AssessedFacts
from graphmill.blending.facts import TITLES, ScoredFacts
from graphmill.blending.plan import TREE_BYTES, TREE_OUTPUTS
from graphmill.engines.gnn.user_code import named_network, naming
from graphmill.engines.quantize import footprint
from graphmill.engines.quantize.facts import Codes
from graphmill.families.nodes.facts import NodeVersion
from graphmill.families.nodes.leaks import late_by_earlier_nights, leak_read_by
from graphmill.families.nodes.model import NodeModel
from graphmill.families.nodes.scoring.joined_features import join_stage
from graphmill.families.nodes.scoring.reading import as_trained, survey_as_trained
from graphmill.families.nodes.stages import graph, node_model
from graphmill.families.nodes.stages.node_model import Fitted, TrainedNetwork
from graphmill.families.nodes.training.quantization import (
    CodeSummary,
    code_lines,
    code_stages,
    describe_codes,
)
from graphmill.graph.defaults import DataSize
from graphmill.ingest.dataset import Dataset, Shape
from graphmill.ingest.facts import DatasetFacts, SourceFacts
from graphmill.ingest.nodes.extras import extras_stage
from graphmill.ingest.nodes.stage import survey
from graphmill.ingest.source import NO_TIME, NodeSource, ReadOptions, locate
from graphmill.jobs.assessing import (
    check_threshold,
    curve_remark,
    metric_lines,
    scored_baselines,
    threshold_lines,
    threshold_of,
)
from graphmill.jobs.request import Arguments, C, FinishedRun, Request
from graphmill.jobs.training import Training, TrainingEngine
from graphmill.jobs.warm_starts import changed_option, note_set_aside
from graphmill.objectives.footprint import scoring_bytes, tag_bytes, weight_bytes
from graphmill.objectives.objective import Objective, choose_objective
from graphmill.prediction.answers import Truth
from graphmill.prediction.requests import BatchRequest
from graphmill.release.lineage import NewModel
from graphmill.release.promotion import Comparison
from graphmill.report.section import FamilyPart
from graphmill.report.summary import TrainingSummary
from graphmill.runtime.errors import InputError, first_line
from graphmill.runtime.progress import note, note_each
from graphmill.runtime.settings import when, without_effect
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.registry import find_newest, follow, reference
from graphmill.store.version_facts import Trained, Version
from graphmill.tasks import assessment, release
from graphmill.tasks.named_tasks import run_stage
from graphmill.tasks.stage_task import Job
from graphmill.tasks.text import embedding
from graphmill.training.loop import WEIGHTS

if TYPE_CHECKING:
    from graphmill.families.nodes.scoring.outputs import Scoring
    from graphmill.graph.features import Features
    from graphmill.graph.neighborhood import InputGradients, LocalNetwork, Neighborhood
    from graphmill.runtime.arrays import NodeIds, Rows
    from graphmill.workers.pool import WorkerPool

P = TypeVar("P")
_Scores = Artifact[ScoredFacts]

MANY_CLASSES = 100
"""From this many classes on, the error for too small a budget mentions their number."""
_MEANING = (
    *("label_column", "no_label", "task", "directed", "time_column", "fixed_columns", "kinds"),
    *("feature_columns", "ignore_columns", "scale", "edge_columns", "text_columns", "text_encoder"),
)
"""These ways of reading change what a model's inputs and outputs stand for."""


class _LeakingParentError(Exception):
    """Reading the data has shown that the version to continue from reads a late column."""


@dataclass(frozen=True)
class Needs:
    """What a plan must fit into the budget. It is guessed from the files' headers, and later known."""

    size: DataSize
    workers: int
    code_bytes: int
    """The quantized features take this much while they are in use. It is 0 without them."""
    least_bytes: int
    """The stages other than training need this much."""

    def least_with(self, weight_bytes: int) -> int:
        """Return `least_bytes` or, if that is more, what evaluating a model with such weights needs."""
        streaming = Shape(self.size.nodes, self.size.width).least_bytes
        return max(self.least_bytes, streaming + self.size.scoring_bytes + weight_bytes)

    def describe(self) -> str:
        shape, classes = Shape(self.size.nodes, self.size.width).describe(), self.size.classes
        return f"{shape} and {classes:,} classes" if classes >= MANY_CLASSES else shape


@dataclass(frozen=True)
class NodeData:
    dataset: Dataset
    codes: Codes | None
    """These stand in for the features, if those are quantized."""
    objective: Objective
    parent: NodeVersion | None
    own_width: int
    """There were this many features before those of `--features-from`."""

    @property
    def code_bytes(self) -> int:
        return self.codes.facts["resident_bytes"] if self.codes else 0


NodeRequest = Request[NodeSource, C]
NodeTraining = Training[NodeSource, C, NodeData]


def warm_rate(given: float | None, parent: Version) -> float | None:
    """Default to a third of the cold start's rate, since Adam's first steps would undo much."""
    cold = parent.facts["cold_start"]["learning_rate"]
    return given or (cold and cold / 3)


class NodeSummary(TrainingSummary):
    late_columns: dict[str, str]
    time_column: str | None
    quantization: CodeSummary | None
    blend: dict[str, float]
    """This has the weight of each component that the blend kept."""


def _components(summary: NodeSummary) -> str | None:
    """Name the components of the blend, unless the network answers alone."""
    return ", ".join(TITLES[x] for x in summary["blend"]) if len(summary["blend"]) > 1 else None


class NodeEngine(TrainingEngine[NodeSource, C, NodeData, Fitted], Generic[C, P]):
    """The base of the engines of nodes. C is the config, which needs a `metric`, and P is the plan."""

    family, read, timed_counts = NodeModel, ReadOptions, ("nodes", "edges")
    libraries: ClassVar[tuple[str, ...]] = (
        "scipy.optimize",
        "graphmill.families.nodes.scoring.evaluation",
    )
    arguments = ("retrain", "quantize", "features_from", "blend", "threshold", "tune")
    help: ClassVar[dict[str, str]] = {
        "data": "The folder that holds nodes.* and edges.*, or x, y and edge_index."
    }

    @abstractmethod
    def plan(self, job: Job, config: C, needs: Needs) -> P:
        """Fill in the defaults, and refuse a budget that is too small. Equal counts give equal plans."""

    @abstractmethod
    def train(self, job: Job, data: NodeData, plan: P) -> Fitted:
        """Run the stages that prepare the graph, and the one that trains."""

    @abstractmethod
    def outputs(
        self, scoring: "Scoring", targets: "NodeIds | None", embeddings: bool
    ) -> "Features | Iterable[Rows]":
        """Return the logits or the embeddings of sorted `targets`, or of all nodes, on disk or in tiles."""

    def outputs_by_ranges(
        self, scoring: "Scoring", pool: "WorkerPool"
    ) -> "Features | Iterable[Rows]":
        """Return all nodes' logits, of which the pool's workers compute ranges."""
        import numpy as np

        from graphmill.graph.ranges import row_ranges, stacked

        code, nodes = named_network(), np.arange(scoring.nodes, dtype=np.int32)

        def logits(targets: "NodeIds") -> "Iterator[Rows]":
            with naming(code):
                yield from scoring.network_logits(targets)

        settings = code and code.checksum
        return stacked(row_ranges(pool, "predict-range", scoring.inputs, settings, nodes, logits))[
            0
        ]

    def input_gradients(
        self, scoring: "Scoring", around: "Neighborhood"
    ) -> "InputGradients | None":
        """Return the network's gradients on a neighborhood. Without them, a model cannot be explained."""
        return None

    def local(self, scoring: "Scoring") -> "LocalNetwork | None":
        """Return the network as it runs on a neighborhood. Without that, a model cannot score live."""
        return None

    def trained(self, fitted: Fitted) -> tuple[Trained, Facts]:
        return fitted.trained, fitted.facts["settings"]

    def held_bytes(self, version: Artifact) -> int:
        """Return what `outputs` holds whatever the graph, which the budget sets aside for it."""
        return weight_bytes(version.files[WEIGHTS]["bytes"])

    def prepare(self, scoring: "Scoring") -> "Scoring":
        """Before a model is used, add any stages that new data lacks, and check the budget."""
        return scoring

    def locate(self, data: Path | str | None, read: ReadOptions) -> NodeSource:
        return locate(data, read)

    def request(self, given: Arguments) -> NodeRequest[C]:
        request, codes, named = super().request(given), given.quantize, given.features_from
        job, source = request.job, request.source
        other = find_newest(job.store, named) if named else None
        same_name = other and other.facts["name"] == request.name
        if other and same_name and other.path.is_relative_to(job.store.root):
            raise InputError(f"--features-from {named} is this job's own model. Name another.")
        shape, held, least = survey(job.store, source, job.budget), 0, 0
        if codes:
            held = footprint.resident_bytes(codes, shape.nodes, shape.width)
            least = footprint.working_bytes(codes, shape.nodes, shape.width, given.workers)
        timed = source.options.time_column not in (None, NO_TIME)
        size, least = DataSize(shape.nodes, shape.width, timed=timed), max(least, shape.least_bytes)
        self.plan(job, request.config, Needs(size, given.workers, held, least))
        return replace(request, features_from=other)

    def incompatibility(self, request: NodeRequest[C], parent: NodeVersion) -> str | None:
        if cause := super().incompatibility(request, parent):
            return cause
        job, given = request.job, self.recipe(request).given
        if cause := changed_option(parent, given, _MEANING):
            return cause
        if parent.facts["given"]["quantize"] != given["quantize"]:
            return "its features were quantized otherwise"
        link = parent.facts["features_from"]
        others = request.features_from, follow(job.store, link) if link else None
        cold_starts = [each and each.facts["cold_start"]["key"] for each in others]
        if cold_starts[0] != cold_starts[1]:  # each cold start gives embeddings another meaning
            return "its --features-from was another model, or one that has started cold since"
        try:
            survey_as_trained(job.store, parent, request.source, job.budget)
        except InputError as error:
            return first_line(error)
        return None

    def start(self, request: NodeRequest[C]) -> NodeTraining[C]:
        try:
            return super().start(request)
        except _LeakingParentError as error:
            parent, cause = error.args
        if (named := request.retrain.warm_start) not in (True, False, request.name):
            raise InputError(f"--warm-start {named} cannot be continued from: {cause}.")
        note(f"Starting cold after all, and not from {parent}: {cause}.")
        store = replace(request.job.store, last_run=())
        request = replace(request, job=replace(request.job, store=store))
        return Training(request, self.read_data(request, None), None)

    def _ingest(self, request: NodeRequest[C], parent: NodeVersion | None) -> Dataset:
        """Read the graph, without any column that this night or an earlier one shows to be late."""
        job, source = request.job, request.source
        dataset = graph.ingest(job, as_trained(parent, source) if parent else source)
        known = late_by_earlier_nights(job.store, request.name, source.options, dataset)
        if parent and (cause := leak_read_by(parent, known | dataset.record.facts.get("late", {}))):
            raise _LeakingParentError(reference(parent), cause)
        return graph.ingest(job, replace(source, late=known)) if known else dataset

    def faults(self, training: NodeTraining[C]) -> list[str]:
        return training.data.dataset.record.facts.get("faults", [])

    def read_data(self, request: NodeRequest[C], parent: NodeVersion | None) -> NodeData:
        job, source, given = request.job, request.source, request.given
        dataset = self._ingest(request, parent)
        embed = embedding(job, given.workers)
        encoder = source.options.text_encoder
        if stage := extras_stage(job.store, dataset, encoder, job.budget, embed):
            dataset = dataset.with_features(run_stage(job, stage))
        own_width = dataset.shape.width
        if other := request.features_from:
            joined = run_stage(job, join_stage(job.store, dataset, other, job.budget), dataset)
            dataset = dataset.with_features(joined)
            matched = f"{joined.facts['matched']:,} of {joined.facts['nodes']:,} nodes"
            note(f"{matched} have an embedding in {reference(other)}.")
        if parent:
            aside = release.set_aside(job, dataset, parent)
            dataset = dataset.with_parts(job.store, aside.facts["parts"])
            note_set_aside(aside.facts["set_aside"], "nodes", parent)
        codes = None
        if given.quantize:
            codes = code_stages(job, dataset, given.quantize, given.workers, parent)
        objective = choose_objective(dataset.labels.facts, vars(request.config)["metric"])
        check_threshold(given, objective, dataset)
        return NodeData(dataset, codes, objective, parent, own_width)

    def idle_settings(self, training: NodeTraining[C]) -> list[str]:
        from graphmill.objectives.task import task_of

        data, config = training.data, training.request.config
        smooths = task_of(data.objective).smooths_labels
        causes = {
            "label_smoothing": when(not smooths, "the labels are amounts"),
            "feature_type": when(data.codes, "the features are quantized"),
        }
        return without_effect(config, causes)

    def fit(self, training: NodeTraining[C], config: C) -> Fitted:
        return self.train(training.request.job, training.data, self.plan_for(training, config))

    def plan_for(self, training: NodeTraining[C], config: C) -> P:
        request, data, dataset = training.request, training.data, training.data.dataset
        size = DataSize(
            dataset.shape.nodes,
            dataset.shape.width,
            dataset.split.facts["train"],
            dataset.labels.facts["classes"],
            dataset.features.facts["largest"],
            dataset.edges.facts["entries"] / dataset.shape.nodes,
            dataset.record.facts["timed"],
            tag_bytes(dataset, "labels"),
            scoring_bytes(dataset),
        )
        needs = Needs(size, request.given.workers, data.code_bytes, dataset.shape.least_bytes)
        return self.plan(request.job, config, needs)

    def _after_training(self, training: NodeTraining[C], fitted: Fitted) -> tuple[Job, bool]:
        """Return the job with any room for trees set aside, and whether the budget has that room."""
        job, dataset = training.request.job, training.data.dataset
        held = training.data.code_bytes + self.held_bytes(fitted.trained)
        least = dataset.shape.least_bytes + scoring_bytes(dataset) + held
        has_room = job.budget.working >= least + TREE_BYTES
        uses = has_room and training.data.objective.outputs <= TREE_OUTPUTS
        return replace(job, budget=job.budget.holding(TREE_BYTES if uses else 0)), has_room

    def evaluate(self, training: NodeTraining[C], fitted: Fitted) -> _Scores:
        (job, has_room), given = self._after_training(training, fitted), training.request.given
        dataset, objective = training.data.dataset, training.data.objective
        network = TrainedNetwork(self, dataset, fitted, objective)
        components = node_model.simple_models(job, network, has_room) if given.blend else None
        rules = assessment.baselines(job, dataset, objective, has_room)
        note_each(rules.facts["left_out"])
        stand_ins = rules if given.blend else None
        return node_model.evaluate(job, network, components, stand_ins, threshold_of(given))

    def assess(
        self, training: NodeTraining[C], fitted: Fitted, scores: _Scores
    ) -> Artifact[AssessedFacts]:
        job, dataset = self._after_training(training, fitted)[0], training.data.dataset

        def named(rows: "NodeIds") -> list[Facts]:
            from graphmill.ingest.ids.node_ids import ids_at

            return [{"id": each} for each in ids_at(dataset.ids, rows)]

        rules, threshold = scored_baselines(), threshold_of(training.request.given)
        return assessment.assess(job, dataset, scores, rules, [], threshold, named, dataset.ids)

    def new_model(self, training: NodeTraining[C], fitted: Fitted, scores: _Scores) -> NewModel:
        source, other, data = training.request.source, training.request.features_from, training.data
        facts = node_model.describe(source, data.dataset, data.own_width, other)
        network = TrainedNetwork(self, data.dataset, fitted, Objective(**scores.facts["objective"]))
        job = self._after_training(training, fitted)[0]
        ranked = node_model.importance(job, network, scores, facts)
        return node_model.new_model(network, data.parent, scores, facts, ranked)

    def compare(
        self,
        training: NodeTraining[C],
        fitted: Fitted,
        version: NodeVersion,
        rivals: list[NodeVersion],
    ) -> Comparison:
        from graphmill.families.nodes.comparison import compare_on_nodes

        job, source = self._after_training(training, fitted)[0], training.request.source
        return compare_on_nodes(job.workspace(), source, training.data.dataset, version, rivals)

    def results(
        self, request: NodeRequest[C], today: NodeVersion, current: NodeVersion
    ) -> Iterable[Any]:
        from graphmill.families.nodes.results import predictions
        from graphmill.families.nodes.scoring.preparing import scoring_beside

        scoring = scoring_beside(
            request.job.workspace(spreads=True), current, today, request.source
        )
        return predictions(scoring, [current, today], BatchRequest(reasons=request.retrain.reasons))

    def truth(self, training: NodeTraining[C]) -> Truth:
        from graphmill.families.nodes.realized import NodeTruth

        return NodeTruth(training.data.dataset, self.recipe(training.request).given["read"])

    def readings(self, run: FinishedRun[NodeSource, C]) -> list[SourceFacts]:
        """If the graph was read again without some column, the last reading is the one that counts."""
        return [run["ingest"].facts]

    def summarize(self, run: FinishedRun[NodeSource, C]) -> NodeSummary:
        read: DatasetFacts = run["ingest"].facts
        version: NodeVersion = run["register"]
        time, codes, blend = read.get("time"), run.find("codes"), version.facts["blend"]
        return {
            **super().summarize(run),
            "late_columns": read.get("late", {}),
            "time_column": time["column"] if time else None,
            "quantization": describe_codes(codes) if codes else None,
            "blend": {x: y for x, y in blend["whole"]["weights"].items() if y} if blend else {},
        }

    def report_part(self, summary: NodeSummary) -> FamilyPart:
        components = _components(summary)
        return FamilyPart(curve_remark(), {"a blend of": components} if components else {})

    def work_lines(self, summary: Any) -> dict[str, str]:
        """Return the printed lines that say how this engine did its work."""
        return {}

    def detail_lines(self, summary: NodeSummary) -> dict[str, str]:
        lines = code_lines(summary["quantization"]) if summary["quantization"] else {}
        if late := summary["late_columns"]:
            lines["left out"] = f"{', '.join(late)}, as filled in later"
        lines |= self.work_lines(summary)
        if components := _components(summary):
            lines["blend"] = components
        return lines | threshold_lines(summary) | metric_lines(summary)
