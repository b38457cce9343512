"""The tasks that read pairs, and the features of their ends."""

from collections.abc import Callable
from functools import cache
from typing import Any

from graphmill.families.links.reading import PairData, PairReader
from graphmill.ingest.pairs.source import LinkSource
from graphmill.tasks.stage_task import CachedTask, Job
from graphmill.tasks.text import embedding


@cache
def _task(name: str) -> CachedTask[[Callable[[], Any]], Any]:
    def run(work: Callable[[], Any]) -> Any:
        return work()

    run.__name__ = name
    return CachedTask(run)


def read(job: Job, source: LinkSource, workers: int) -> PairData:
    """Run each stage of the reading as a task of that name."""
    embed = embedding(job, workers)
    return PairReader(job.store, job.budget, source, embed, lambda x, work: _task(x)(work)).read()
