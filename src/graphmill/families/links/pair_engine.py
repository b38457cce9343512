"""What the engines that read pairs share: how they find, check and read them."""

from pathlib import Path
from typing import Any

from graphmill.families.links.reading import PairData, PairReader
from graphmill.ingest.dataset import LEAST_BLOCK, STREAM_BYTES
from graphmill.ingest.facts import SourceFacts
from graphmill.ingest.pairs.source import LinkOptions, LinkSource, locate_pairs
from graphmill.ingest.pairs.stage import survey_pairs
from graphmill.ingest.text_encoder import uses_sentences
from graphmill.jobs.engine import Engine
from graphmill.jobs.request import C, FinishedRun, Request
from graphmill.tables.file_kinds import kind_of
from graphmill.tasks.named_tasks import run_task
from graphmill.tasks.text import embedding

_READERS = "columns", "ingest", "pairs", "late"


def check_pairs(request: Request[LinkSource, Any], out: Path | str | None) -> None:
    """Refuse what the budget and the files' first lines show, and an `out` among a database's tables."""
    job, source = request.job, request.source
    job.budget.require(2 * STREAM_BYTES + LEAST_BLOCK, "reading pairs")
    if not source.database:
        survey_pairs(job.store, source)
    elif out:
        source.database.refuse_among_tables(Path(out))


def read_pairs_of(request: Request[LinkSource, Any]) -> PairData:
    job, embed = request.job, embedding(request.job, request.given.workers)
    return PairReader(job.store, job.budget, request.source, embed, run_task).read()


class PairEngine(Engine[LinkSource, C]):
    def locate(self, data: Path | str | None, read: LinkOptions) -> LinkSource:
        return locate_pairs(data, read)

    def needs_torch(self, source: LinkSource) -> bool:
        tensors = any(kind_of(path) == ".pt" for path in source.files.values())
        return tensors or uses_sentences(source.options.text_encoder)

    def readings(self, run: FinishedRun[LinkSource, C]) -> list[SourceFacts]:
        # A table with late columns is read a second time, without them, and that reading counts.
        by_file = {
            str(each.facts["files"]) if each.stage == "ingest" else each.key: each.facts
            for each in run.stages
            if each.stage in _READERS
        }
        # The stages that only look at columns have nothing to add but notes.
        only_notes: Any = {"summary": {}, "rows": [], "columns": []}
        return [each if "rows" in each else each | only_notes for each in by_file.values()]
