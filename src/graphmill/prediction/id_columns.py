"""The column of a result that names each row by the user's own id."""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from graphmill.ingest.facts import Ids
from graphmill.ingest.ids.node_ids import NameReader
from graphmill.tables.writing.result_file import Columns


class IdReader:
    """A dataset's ids, in order."""

    def __init__(self, ids: Ids) -> None:
        self._kind, self._done = ids.facts["kind"], 0
        self._names = NameReader(ids)

    def take(self, count: int) -> pa.Array:
        self._done += count
        if self._kind == "rows":
            return pa.array(np.arange(self._done - count, self._done))
        taken = self._names.take(count).rechunk().to_arrow()
        return taken.cast(pa.int64() if self._kind == "integer" else pa.string())


def examples_for(ids: Ids) -> dict[str, dict[str, object]]:
    """Return a request for each route of a model of labels, about its first id."""
    first = IdReader(ids).take(1)[0].as_py()
    return {"predict": {"ids": [first]}, "explain": {"id": first}, "similar": {"id": first}}


def id_column(names: list[str], integers: bool) -> pa.Array:
    """Return ids that a user gave: as integers if the model's are, and these can be."""
    if integers and all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", each) for each in names):
        return pa.array(map(int, names), pa.int64())
    return pa.array(names, pa.string())


def with_ids(ids: Ids, chunks: Iterable[Columns]) -> Iterator[Columns]:
    """Put an `id` column before chunks whose rows are in the dataset's order."""
    reader = IdReader(ids)
    for chunk in chunks:
        yield {"id": reader.take(len(next(iter(chunk.values()))))} | chunk
