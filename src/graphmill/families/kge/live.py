"""Answers live requests from knowledge-graph embeddings, which it holds in memory if they fit."""

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.families.kge.embeddings import NamedEmbeddings, known_splits
from graphmill.prediction.family import Live
from graphmill.prediction.requests import PredictRequest, QueryRequest
from graphmill.prediction.stored_names import StoredNames
from graphmill.runtime.arrays import Array
from graphmill.runtime.errors import FieldError, InputError
from graphmill.tables.given_rows import GivenRows, about, as_name, as_names
from graphmill.tables.name_table import role_of
from graphmill.tables.writing.result_file import Columns

NAME_ONE = "Give a relation."


class LiveTriples(Live):
    def __init__(self, model: NamedEmbeddings) -> None:
        self._model = model
        model.hold()

    def _numbers(self, names: StoredNames, given: list[str], field: str) -> Array:
        found = self._model.numbers(names, pl.Series(given, dtype=pl.String))
        for at in np.flatnonzero(found < 0)[:1].tolist():
            place = f"{field}[{at}]" if field in ("pairs", "candidates") else field
            raise FieldError(field, f"{place}: {self._model.unknown(names, given[at])}")
        return found

    def warm_up(self) -> None:
        first = np.zeros(1, np.int32)
        list(self._model.answers(first, first, False, 1, ["valid"], None))

    def query(self, request: QueryRequest) -> Columns:
        ends = {"subject": request.subject, "object": request.object}
        kind, candidates, top = request.kind, request.candidates, request.top
        model, given = self._model, [name for name, value in ends.items() if value is not None]
        if len(given) != 1:
            raise FieldError("subject", "Give a subject to find tails, or an object to find heads.")
        field, heads = given[0], given[0] == "object"
        with about(field):
            source = self._numbers(model.ends(heads)[0], [as_name(ends[field], field)], field)
        with about("relation"):
            number = model.relation(request.relation, NAME_ONE)
        with about("kind"):
            allowed = None if kind is None else model.of_kind(kind, heads)
        if candidates is not None:
            names = as_names("candidates", candidates)
            listed = np.unique(self._numbers(model.ends(heads)[1], names, "candidates"))
            allowed = listed if allowed is None else np.intersect1d(listed, allowed)
            if not len(allowed):
                raise FieldError("candidates", "candidates has no entity that can be an answer.")
        with about("known"):
            splits = known_splits(request.exclude_known, request.known)
        ((_, found),) = model.answers(source, np.array([number]), heads, top, splits, allowed)
        return {x: y.cast(pa.string()) if x == "id" else y for x, y in found.items() if x != "rank"}

    def predict(self, request: PredictRequest) -> Columns:
        model, pairs = self._model, () if request.pairs is None else request.pairs
        with about("pairs"):
            table = GivenRows("pairs", pairs)
            roles = {role_of(column): column for column in reversed(table.columns)}
            if not {"subject", "object"} <= roles.keys():
                raise InputError("pairs needs rows with a source, a relation and a target.")
            subjects, objects = (
                self._numbers(names, table.names(roles[role]), "pairs")
                for role, names in zip(("subject", "object"), model.ends(False), strict=True)
            )
            relations = (
                self._numbers(model.relations, table.names(roles["relation"]), "pairs")
                if "relation" in roles
                else np.full(len(table), model.relation(None, NAME_ONE))
            )
        return model.scored(np.column_stack([subjects, relations, objects]))
