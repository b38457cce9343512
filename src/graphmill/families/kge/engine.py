"""The engine of `train kge`: it runs and summarizes the stages that index, bucket, train, merge and rank."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

from graphmill.assessment.facts import AssessedFacts
from graphmill.engines.kge.config import KgeConfig, generators
from graphmill.engines.kge.facts import RankingFacts
from graphmill.engines.kge.plan import KgePlan, make_plan
from graphmill.families.kge import stages as kge
from graphmill.families.kge.facts import KgeVersion
from graphmill.families.kge.model import KgeModel
from graphmill.families.kge.stages import Embeddings, Triples
from graphmill.ingest.facts import EntityTable, Index, SourceFacts, TimeSplitFacts
from graphmill.ingest.triples.source import TripleOptions, TripleSource, locate_triples
from graphmill.ingest.triples.stage import survey_triples
from graphmill.jobs.assessing import curve_remark
from graphmill.jobs.request import Arguments, FinishedRun, Request
from graphmill.jobs.training import Training, TrainingEngine, epoch_counts
from graphmill.prediction.opening import embeddings_of
from graphmill.release.lineage import NewModel
from graphmill.release.promotion import Comparison
from graphmill.report.section import FamilyPart
from graphmill.report.summary import TrainingSummary
from graphmill.runtime.settings import when, without_effect
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.version_facts import DataCounts, Trained, Version
from graphmill.tables.writing.destination import TABLES, destination
from graphmill.tables.writing.own_outputs import is_own_output
from graphmill.training.loop import epochs_of

_Request = Request[TripleSource, KgeConfig]
_Training = Training[TripleSource, KgeConfig, Triples]


def _plan(request: _Request, config: KgeConfig, index: Index | None) -> KgePlan:
    """Plan the training. Triples that are not indexed yet are taken to have the least size."""
    sizes = index.facts["summary"] if index else DataCounts(entities=1, relations=1, train=1)
    counts = sizes["entities"], sizes["relations"], sizes["train"]
    workers = request.given.workers
    return make_plan(config, *counts, workers, request.job.beside_workers(workers))


class KgeSummary(TrainingSummary):
    evaluated_triples: dict[str, int]
    triples_per_second: float
    bytes_read: int
    literals: int
    time_split: TimeSplitFacts | None
    entity_table: dict[str, int] | None


class KgeEngine(TrainingEngine[TripleSource, KgeConfig, Triples, Embeddings]):
    name, title, config, read = "kge", "Knowledge graphs", KgeConfig, TripleOptions
    purpose = "Train knowledge-graph embeddings to predict links."
    may_be_apart = False  # They write each epoch's tables to the store's work area.
    help: ClassVar[dict[str, str]] = {
        "data": "A file of triples, or a folder that holds train.*, and perhaps valid.* and test.*.",
        "workers": "Processes, each with its own columns of the table. One uses all cores.",
    }
    arguments = ("retrain", "blend", "tune")
    shape, lone_frame = ("p", "q", "width"), "train"
    family, timed_counts = KgeModel, ("triples",)

    def locate(self, data: Path | str | None, read: TripleOptions) -> TripleSource:
        return locate_triples(data, read)

    def needs_torch(self, source: TripleSource) -> bool:
        return False

    def request(self, given: Arguments) -> _Request:
        request = super().request(given)
        store, table = request.job.store, request.source.entities
        _plan(request, request.config, survey_triples(store, request.source, request.job.budget))
        out = request.retrain.predictions
        if out and table and (table.required or not is_own_output(store, table.path)):
            destination(out, "--predictions", TABLES, [table.path], [store])
        return request

    def read_data(self, request: _Request, parent: Version | None) -> Triples:
        job, source = request.job, request.source
        index = kge.index(job, source)
        aligned = kge.align(job, index, parent) if parent else index
        if not source.entities:
            return Triples(aligned, index)
        table = kge.entities(job, source.entities, source.options.encoding, index)
        used = table if table.facts["columns"] else None
        return Triples(aligned, index, used, source.entities.path)

    def faults(self, training: _Training) -> list[str]:
        return training.data.index.facts.get("faults", [])

    def idle_settings(self, training: _Training) -> list[str]:
        layout = _plan(training.request, self.config_for(training), training.data.index).layout
        causes = {
            "learn_gates": when(layout.components == 1, "the model has no generators"),
            "resident_partitions": when(layout.partitions == 1, "the whole table fits in memory"),
        }
        return without_effect(training.request.config, causes)

    def fit(self, training: _Training, config: KgeConfig) -> Embeddings:
        job, index = training.request.job, training.data.index
        plan = _plan(training.request, config, index)
        buckets = kge.bucket(job, index, plan)
        shards = kge.train(job, index, buckets, plan, training.parent)
        return Embeddings(plan, shards, kge.merge(job, shards, plan))

    def evaluate(self, training: _Training, fitted: Embeddings) -> Artifact[RankingFacts]:
        request = training.request
        may_count = request.given.blend and request.config.model == KgeConfig.model
        return kge.evaluate(request.job, training.data.index, fitted, may_count)

    def trained(self, fitted: Embeddings) -> tuple[Trained, Facts]:
        return fitted.shards, asdict(fitted.plan.learning) | {"width": fitted.plan.layout.width}

    def assess(
        self, training: _Training, fitted: Embeddings, scores: Artifact[RankingFacts]
    ) -> Artifact[AssessedFacts]:
        job, index = training.request.job, training.data.index
        return kge.assess(job, index, scores, kge.baselines(job, index, fitted.plan))

    def new_model(
        self, training: _Training, fitted: Embeddings, scores: Artifact[RankingFacts]
    ) -> NewModel:
        return kge.new_model(training.parent, training.data, fitted, scores)

    def compare(
        self, training: _Training, fitted: Embeddings, version: KgeVersion, rivals: list[KgeVersion]
    ) -> Comparison:
        from graphmill.families.kge.comparison import compare_on_triples

        workspace, most = training.request.job.workspace(), fitted.plan.eval_triples
        return compare_on_triples(workspace, training.data.index, most, version, rivals)

    def results(self, request: _Request, today: KgeVersion, current: KgeVersion) -> Iterable[Any]:
        return embeddings_of(request.job.store, current, request.job.budget)

    def wanted_shape(self, config: KgeConfig) -> Facts:
        return dict(zip(self.shape, (*generators(config), config.width), strict=True))

    def readings(self, run: FinishedRun[TripleSource, KgeConfig]) -> list[SourceFacts]:
        read, table = run.find("align") or run["index"], run.find("entities")
        return [read.facts, table.facts | {"columns": []}] if table else [read.facts]

    def summarize(self, run: FinishedRun[TripleSource, KgeConfig]) -> KgeSummary:
        version: KgeVersion = run["register"]
        index: Index = run["index"]
        table: EntityTable | None = run.find("entities")
        seconds = [epoch.seconds for epoch in epochs_of(version.facts)]
        lesson = kge.lesson_size(run.find("align") or index, version.facts["settings"]["epochs"])
        triples = lesson or version.facts["dataset"]["train"]
        return {
            **super().summarize(run),
            "evaluated_triples": version.facts["evaluated_triples"],
            "triples_per_second": triples * len(seconds) / sum(seconds),
            "bytes_read": epoch_counts(version)["bytes_read"],
            "literals": index.facts["literals"],
            "time_split": index.facts.get("time_split"),
            "entity_table": (table.facts["counts"] or None) if table else None,
        }

    def report_part(self, summary: KgeSummary) -> FamilyPart:
        return FamilyPart(curve_remark("ranked in full"))

    def detail_lines(self, summary: KgeSummary) -> dict[str, str]:
        settings, sizes = summary["settings"], dict[str, Any](summary["dataset"])
        parts = f", in {settings['partitions']} partitions" if settings["partitions"] > 1 else ""
        lines = {
            "table": f"width {settings['width']}{parts}",
            "speed": f"{summary['triples_per_second']:,.0f} triples a second",
        }
        for split, title in (("valid", "validation"), ("test", "test")):
            ranked, held = summary["evaluated_triples"][split], sizes[split]
            shown = (
                f"{name.replace('mrr', 'MRR')} {value:.3f}"
                for name, value in summary["metrics"][split].items()
            )
            sample = f" (a sample of {ranked:,} triples)" if ranked < held else ""
            lines[title] = ", ".join(shown) + sample if ranked else "no triples"
        return lines


ENGINE = KgeEngine()
