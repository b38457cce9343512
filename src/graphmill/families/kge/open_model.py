"""Answers queries from a version's own folder. Only `similar` adds to the store (vectors and an index)."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from graphmill.families.kge.embeddings import NamedEmbeddings, known_splits
from graphmill.families.kge.facts import KgeVersionFacts
from graphmill.families.kge.query_files import answer_file, read_candidates
from graphmill.ingest.source import ReadOptions
from graphmill.prediction.family import Live, OpenModel
from graphmill.prediction.requests import QueryRequest
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Facts
from graphmill.tables.writing.result_file import Columns


class OpenEmbeddings(OpenModel[KgeVersionFacts]):
    @cached_property
    def _named(self) -> NamedEmbeddings:
        return NamedEmbeddings(self.model.version, self.workspace.budget)

    def query(self, request: QueryRequest) -> Columns:
        named, heads = self._named, request.subject is None
        source = named.number(named.ends(heads)[0], request.object if heads else request.subject)
        allowed = read_candidates(named, request, heads)
        splits = known_splits(request.exclude_known, request.known)
        asked = np.array([source]), np.array([named.relation(request.relation)])
        ((_, found),) = named.answers(*asked, heads, request.top, splits, allowed)
        return {name: column for name, column in found.items() if name != "rank"}

    def query_file(self, queries: Path, request: QueryRequest) -> Iterable[Columns]:
        return answer_file(self._named, queries, request)

    def score_pairs(self, file: Path, read: ReadOptions, skip_unknown: bool) -> Iterable[Columns]:
        from graphmill.families.kge.scores import score_triples

        return score_triples(self.model.version, file, read, skip_unknown, self.workspace.budget)

    def embeddings(self) -> Iterator[Columns]:
        return self._named.entity_rows()

    def relation_embeddings(self) -> Iterable[Columns]:
        return [self._named.relation_rows()]

    def similar(self, name: str, top: int, kind: str | None) -> Columns:
        from graphmill.prediction.similar import Space, most_similar, stored_embeddings

        # The service calls this beside its live requests, so it must not share their open files.
        named = NamedEmbeddings(self.model.version, self.workspace.budget)
        is_first_kind = kind in named.kinds[:1]
        names = named.ends(is_first_kind)[1]
        if kind is None or kind in named.kinds:
            allowed = names.all_numbers() if named.kinds else None
        else:
            allowed = named.of_kind(kind, is_first_kind)
        row = named.number(names, name)

        def describe(rows: Array) -> Columns:
            return {"id": named.entities.take(rows), **named.details.columns(rows)}

        vectors = stored_embeddings(self, None, named.entity_rows)
        return most_similar(self, Space(vectors, row, allowed, describe), name, top)

    def examples(self) -> dict[str, Facts]:
        named = NamedEmbeddings(self.model.version, self.workspace.budget)
        head, tail = (str(x.take(x.all_numbers()[:1])[0]) for x in named.ends(False))
        relation = named.relation_rows()["id"][0].as_py()
        return {
            "query": {"subject": head, "relation": relation},
            "predict": {"pairs": [{"subject": head, "relation": relation, "object": tail}]},
            "similar": {"id": tail},
        }

    def live(self) -> Live:
        from graphmill.families.kge.live import LiveTriples

        return LiveTriples(self._named)
