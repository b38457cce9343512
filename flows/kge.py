"""The knowledge-graph embedding job."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any, ClassVar

from graphmill.assessment.facts import AssessedFacts
from graphmill.engines.kge.config import KgeConfig, generators
from graphmill.engines.kge.facts import RankingFacts
from graphmill.engines.kge.plan import Plan, make_plan
from graphmill.flows.request import Arguments, Request
from graphmill.flows.training import Training, TrainingEngine, epoch_counts
from graphmill.ingest.facts import EntityTable, Index
from graphmill.ingest.triples.source import TripleOptions, TripleSource, locate_triples
from graphmill.ingest.triples.stage import survey_triples
from graphmill.model_facts import KgeVersion
from graphmill.prediction.destination import TABLES, destination
from graphmill.prediction.own_outputs import is_own_output
from graphmill.release.promotion import Comparison
from graphmill.runtime.settings import when, without_effect
from graphmill.store.artifacts import Artifact, Facts
from graphmill.store.version_facts import DataCounts, Trained, Version
from graphmill.tasks import kge
from graphmill.tasks.kge import Embeddings, Triples
from graphmill.training.loop import epochs_of

_Request = Request[TripleSource, KgeConfig]
_Training = Training[TripleSource, KgeConfig, Triples]


def _plan(request: _Request, config: KgeConfig, index: Index | None) -> Plan:
    """Plan the training. Triples that are not indexed yet are taken to have the least size."""
    sizes = index.facts["summary"] if index else DataCounts(entities=1, relations=1, train=1)
    counts = sizes["entities"], sizes["relations"], sizes["train"]
    workers = request.given.workers
    return make_plan(config, *counts, workers, request.job.beside_workers(workers))


class Kge(TrainingEngine[TripleSource, KgeConfig, Triples, Embeddings]):
    name, title, config, read = "kge", "Knowledge graphs", KgeConfig, TripleOptions
    purpose = "Train knowledge-graph embeddings to predict links."
    help: ClassVar[dict[str, str]] = {
        "data": "A file of triples, or a folder that holds train.*, and perhaps valid.* and test.*.",
        "workers": "Processes, each with its own columns of the table. One uses all cores.",
    }
    arguments = ("retrain", "blend", "tune")
    shape, lone_frame = ("p", "q", "width"), "train"

    def locate(self, data: Path | str | None, read: TripleOptions) -> TripleSource:
        return locate_triples(data, read)

    def needs_torch(self, source: TripleSource) -> bool:
        return False

    def request(self, given: Arguments) -> _Request:
        request = super().request(given)
        _plan(
            request,
            request.config,
            survey_triples(request.job.store, request.source, request.job.budget),
        )
        store, table = request.job.store, request.source.entities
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
        buckets = kge.bucket(job, index, plan.layout.partitions)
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

    def register(
        self, training: _Training, fitted: Embeddings, scores: Artifact[RankingFacts]
    ) -> Version:
        job, recipe = training.request.job, self.recipe(training.request)
        return kge.register(job, recipe, training.parent, training.data, fitted, scores)

    def compare(
        self, training: _Training, fitted: Embeddings, version: Version, rivals: list[Version]
    ) -> Comparison:
        from graphmill.release.comparison import compare_on_triples

        job, most = training.request.job, fitted.plan.eval_triples
        return compare_on_triples(job.budget, training.data.index, most, version, rivals, job.gpu())

    def results(self, request: _Request, today: Version, current: Version) -> Iterable[Any]:
        from graphmill.prediction.node_outputs import embeddings_of

        return embeddings_of(request.job.store, current, request.job.budget)

    def wanted_shape(self, config: KgeConfig) -> Facts:
        return dict(zip(self.shape, (*generators(config), config.width), strict=True))

    def details(self, stages: dict[str, Artifact[Any]]) -> Facts:
        version: KgeVersion = stages["register"]
        index: Index = stages["index"]
        seconds = [epoch.seconds for epoch in epochs_of(version.facts)]
        return {
            "evaluated_triples": version.facts["evaluated_triples"],
            "triples_per_second": version.facts["dataset"]["train"] * len(seconds) / sum(seconds),
            "bytes_read": epoch_counts(version)["bytes_read"],
            "literals": index.facts["literals"],
        } | ({"time_split": by_time} if (by_time := index.facts.get("time_split")) else {})

    def summarize(self, stages: list[Artifact[Any]]) -> Facts:
        summary = super().summarize(stages)
        table: EntityTable | None = next((x for x in stages if x.stage == "entities"), None)
        if table:
            summary["notes"] = summary["notes"] + table.facts["notes"]
            summary["rows"] = summary["rows"] + table.facts["rows"]
            summary["entity_table"] = table.facts["counts"] or None
        return summary

    def detail_lines(self, result: Facts) -> dict[str, str]:
        settings = result["settings"]
        parts = f", in {settings['partitions']} partitions" * (settings["partitions"] > 1)
        lines = {
            "table": f"width {settings['width']}{parts}",
            "speed": f"{result['triples_per_second']:,.0f} triples a second",
        }
        for split, title in (("valid", "validation"), ("test", "test")):
            ranked, held = result["evaluated_triples"][split], result["dataset"][split]
            shown = (
                f"{name.replace('mrr', 'MRR')} {value:.3f}"
                for name, value in result["metrics"][split].items()
            )
            sample = f" (a sample of {ranked:,} triples)" * (ranked < held)
            lines[title] = ", ".join(shown) + sample if ranked else "no triples"
        return lines


ENGINE = Kge()
__getattr__ = ENGINE.flow_attribute
