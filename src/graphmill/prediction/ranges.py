"""Has workers compute the columns of a result by ranges, each a cached stage, and merges those."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import pyarrow as pa

from graphmill.graph.ranges import RangeFacts, range_stage
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Artifact, Draft
from graphmill.tables.writing.result_file import Columns
from graphmill.workers.placement import WorkerPlacement
from graphmill.workers.pool import WorkerPool

RESULTS = "results.arrow"


def _write(
    compute: Callable[..., Iterable[Columns]], items: list[Array], draft: Draft
) -> RangeFacts:
    tables = map(pa.table, compute(*items))
    first = next(tables)
    with pa.ipc.new_stream(draft / RESULTS, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
    return {"rows": len(items[0])}


def _read(part: Artifact[RangeFacts]) -> Iterator[Columns]:
    with pa.OSFile(str(part / RESULTS)) as file, pa.ipc.open_stream(file) as reader:
        first = next(reader, None) or pa.RecordBatch.from_pylist([], reader.schema)
        for batch in chain([first], reader):
            yield dict(zip(batch.column_names, batch.columns, strict=True))


def by_ranges(
    place: WorkerPlacement | None,
    name: str,
    inputs: Sequence[Artifact[Any]],
    settings: object,
    items: Sequence[Array],
    compute: Callable[..., Iterable[Columns]],
) -> Iterator[Columns]:
    """Yield what `compute(*items)` does. Any workers are each given the same range of all the `items`."""
    if not place:
        yield from compute(*items)
        return
    with WorkerPool(place) as pool:
        ranges = ([each[some] for each in items] for some in pool.ranges(len(items[0])))
        stages = [
            range_stage(name, inputs, settings, x, partial(_write, compute, x)) for x in ranges
        ]
        parts = pool.run_stages(stages)
    for part in parts:
        yield from _read(part)
