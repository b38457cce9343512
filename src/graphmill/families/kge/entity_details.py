"""The names and kinds that a table of entities gave a knowledge-graph model."""

from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.families.kge.facts import KgeVersion
from graphmill.ingest.ids.name_index import composed
from graphmill.ingest.triples.layout import KIND_NUMBERS, KINDS, NAMES
from graphmill.prediction.stored_names import StoredNames
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import InputError
from graphmill.store.registry import reference
from graphmill.tables.table_file import quoted
from graphmill.tables.writing.result_file import Columns

UNKNOWN, AMBIGUOUS = -1, -2
KINDS_SHOWN = 30


class EntityDetails:
    """Looks up entities' names and kinds. A model that was trained without their table has neither."""

    def __init__(self, version: KgeVersion) -> None:
        self._version, columns = version, version.facts.get("entity_columns", [])
        self._names = StoredNames(version / NAMES, False) if "name" in columns else None
        self._kinds = StoredNames(version / KINDS, False) if "kind" in columns else None

    @cached_property
    def _kind_numbers(self) -> Array:
        numbers: Array = np.load(self._version / KIND_NUMBERS)
        return numbers

    def columns(self, entities: Array) -> Columns:
        """Return `name` and `kind`, of those that the model has. An entity may have null for either."""
        found = {"name": self._names.take(entities)} if self._names else {}
        if self._kinds:
            numbers = self._kind_numbers[entities]
            places = pa.array(np.arange(len(numbers)), mask=numbers < 0)
            found["kind"] = self._kinds.take(numbers.clip(0)).take(places)
        return found

    def of_kind(self, kind: str) -> Array:
        """Return the entities of a kind, in ascending order."""
        model = reference(self._version)
        if not self._kinds:
            raise InputError(
                f"{model} has no kinds of entity, so --kind cannot be used. Train it again with "
                "--entities and a table that has the columns id and kind."
            )
        (number,) = self._kinds.numbers(pl.Series([kind.strip()]))
        if number < 0:
            sizes = np.bincount(self._kind_numbers + 1)[1:]
            commonest = self._kinds.take(np.argsort(-sizes, kind="stable")[:KINDS_SHOWN])
            shown = ", ".join(map(quoted, sorted(commonest.to_pylist())))
            rarer = len(sizes) - KINDS_SHOWN
            more = f", and {rarer:,} rarer ones" if rarer > 0 else ""
            raise InputError(
                f"{model} has no kind {quoted(kind)}. Its kinds are {shown}{more}."
                f"{self._kinds.hint(kind)}"
            )
        return np.flatnonzero(self._kind_numbers == number).astype(np.int32)

    def _namesakes(self, names: pl.Series, among: StoredNames) -> pl.DataFrame:
        """Return the `index` of each entity that has one of these names, with that name as `alike`."""
        if not self._names:
            return pl.DataFrame(schema={"index": pl.UInt32, "alike": pl.String})
        found = pl.concat(self._names.namesakes(names))
        return found.filter(among.holds(found["index"].to_numpy()))

    def numbers(self, names: pl.Series, among: StoredNames) -> Array:
        """Return the only entity of `among` that has each name, or UNKNOWN, or AMBIGUOUS."""
        only = pl.when(pl.len() == 1).then(pl.first("index").cast(pl.Int32)).otherwise(AMBIGUOUS)
        found = self._namesakes(names, among).group_by("alike").agg(index=only)
        return (
            composed(names)
            .replace_strict(found["alike"], found["index"], default=UNKNOWN, return_dtype=pl.Int32)
            .to_numpy()
        )

    def called(self, name: str, among: StoredNames) -> Array:
        return self._namesakes(pl.Series([name]), among)["index"].to_numpy()

    def hint(self, name: str) -> str:
        """Return a sentence that offers near matches among the names, or nothing."""
        return self._names.hint(name) if self._names else ""
