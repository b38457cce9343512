"""The engine of `embed`: it trains only the vectors of a model of links, and writes them to a file."""

from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, ClassVar

from graphmill.engines.links.config import LinkConfig, VectorConfig
from graphmill.engines.links.plan import LinkPlan, make_plan
from graphmill.engines.links.problem import LinkProblem
from graphmill.engines.links.stages import item_statistics_stage
from graphmill.families.links import stages
from graphmill.families.links.fitting import best_score, refitted, within_budget
from graphmill.families.links.pair_engine import PairEngine, check_pairs, read_pairs_of
from graphmill.ingest.pairs.source import LinkOptions, LinkSource
from graphmill.jobs.request import Arguments, FinishedRun, Request
from graphmill.report.pages import as_markdown
from graphmill.report.sections import job_sections
from graphmill.report.summary import JobSummary
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import format_size
from graphmill.store.artifacts import Artifact, Facts
from graphmill.tables.in_memory import PAIRS
from graphmill.tables.writing.bucket_outputs import delivering
from graphmill.tables.writing.destination import TABLES, destination
from graphmill.tasks.named_tasks import run_stage

_Request = Request[LinkSource, VectorConfig]


class EmbeddingSummary(JobSummary):
    out: str
    settings: Facts
    metrics: dict[str, float | None]
    """The vectors alone find a fold of the pairs this well, before they learn it too."""


def _without_labels(source: LinkSource) -> LinkSource:
    """Leave out the nodes' labels, which would leak through the embeddings into a model of them."""
    from graphmill.ingest.nodes.column_roles import LABELS, open_table
    from graphmill.tables.table_file import listed

    options, usual = source.options, {"split"}.union(*LABELS)
    tables = (
        open_table(path, options.spelling, of_edges=False) for path in source.side_files.values()
    )
    found = [name for table in tables for name in table.columns if name.lower() in usual]
    if options.feature_columns or not found:
        return source
    text = f"The embeddings do not read {listed(found)}. To have them read, give --feature-columns."
    options = replace(options, ignore_columns=(*(options.ignore_columns or ()), *found))
    return replace(source, options=options, notes=(*source.notes, text))


def _write(
    request: _Request, problem: LinkProblem, plan: LinkPlan, statistics: Artifact[Any]
) -> None:
    from graphmill.engines.links.item_statistics import ItemStatistics
    from graphmill.engines.links.pair_features import PairFeatures
    from graphmill.families.links.scoring import embeddings_of
    from graphmill.tables.writing.result_file import write_results

    assert request.out
    opened = PairFeatures(
        problem, problem.shape["served"], ItemStatistics.open(statistics.path), plan.ranking
    )
    with delivering(request.job.store, request.out, [statistics.key]) as file:
        write_results(file, embeddings_of(problem, opened), f"embed {request.name}")


class Embedding(PairEngine[VectorConfig]):
    name, title, config, read = "embed", "Embeddings", VectorConfig, LinkOptions
    purpose = "Write an embedding for each node of a graph, without labels."
    help: ClassVar[dict[str, str]] = {
        "data": "A table of edges or pairs; a folder with nodes.* and edges.*; or a database.",
        "name": "The job's name. Default: the data's file or folder's.",
    }
    arguments, lone_frame = ("out",), PAIRS

    def locate(self, data: Path | str | None, read: LinkOptions) -> LinkSource:
        """Nothing is tested, so no pair is held out, unless the data names some."""
        return super().locate(
            data, replace(read, holdout=0, horizon=None, valid_from=None, test_from=None)
        )

    def request(self, given: Arguments) -> _Request:
        if given.out is None:
            raise InputError("embed needs --out FILE, a .parquet or .csv file for the embeddings.")
        request = super().request(given)
        out = destination(
            given.out, "--out", TABLES, request.source.files.values(), [request.job.store]
        )
        check_pairs(request, out)
        return replace(request, out=out, source=_without_labels(request.source))

    def run(self, request: _Request) -> None:
        job, data = request.job, read_pairs_of(request)
        plan = make_plan(LinkConfig(**asdict(request.config)), data.problem.shape)
        problem = within_budget(job, data, plan)
        trained = stages.train(job, problem, plan.learning, plan.first_fold, None)
        towers = refitted(job, stages.FoldModels(problem, plan, trained, None))
        statistics = run_stage(job, item_statistics_stage(problem, towers, plan.ranking))
        _write(request, problem, plan, statistics)

    def summarize(self, run: FinishedRun[LinkSource, VectorConfig]) -> EmbeddingSummary:
        config = LinkConfig(**asdict(run.request.config))
        return {
            **super().summarize(run),
            "out": str(run.request.given.out),
            "settings": asdict(make_plan(config, run["pairs"].facts).learning),
            "metrics": {"ndcg@20": best_score(run["train"])},
        }

    def report(self, request: _Request, summary: EmbeddingSummary) -> str:
        return as_markdown(
            request.name, job_sections(summary, summary["metrics"], summary["settings"])
        )

    def lines(self, summary: EmbeddingSummary) -> dict[str, str]:
        score = summary["metrics"]["ndcg@20"]
        tried = (
            {}
            if score is None
            else {"NDCG@20": f"{score:.3f}, on pairs that were held out until the last epochs"}
        )
        written = f"{summary['settings']['width']} numbers each, in {summary['out']}"
        return tried | {
            "peak memory": format_size(summary["peak_memory_bytes"]),
            "embeddings": written,
        }


ENGINE = Embedding()
