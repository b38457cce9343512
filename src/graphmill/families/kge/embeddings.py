"""Using knowledge-graph embeddings by name: answers to queries, scores of triples, and the tables."""

from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.engines.kge.counting import FrequencyBaseline
from graphmill.engines.kge.kernels.known import KnownAnswers, known_answers, nothing_known
from graphmill.engines.kge.kernels.ranking import best_of
from graphmill.engines.kge.plan import RANKING_BYTES, TableLayout
from graphmill.engines.kge.tables import EmbeddingTables
from graphmill.families.kge.entity_details import UNKNOWN, EntityDetails
from graphmill.families.kge.facts import KgeVersion
from graphmill.families.kge.stand_in import counting_of
from graphmill.graph.features import chunk_rows
from graphmill.ingest.companions import SPLITS, split_named
from graphmill.ingest.ids.reading import normal_ids
from graphmill.ingest.ids.spellings import Spellings
from graphmill.ingest.triples.layout import ENTITIES, RELATIONS, UNDATED
from graphmill.prediction.stored_names import StoredNames
from graphmill.runtime.arrays import Array, Rows
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import Bar, note
from graphmill.store.registry import reference
from graphmill.tables.table_file import listed, quoted
from graphmill.tables.writing.result_file import Columns, embedding_columns

ANSWER_BYTES = 400
"""One answer takes this much memory while it is written, with three long names."""


def known_splits(exclude_known: bool, known: str | Sequence[str] | None) -> list[str]:
    """Return the splits whose answers are left out."""
    if known is None:
        return list(SPLITS) if exclude_known else []
    lists = [known] if isinstance(known, str) else known
    names = [name.strip() for each in lists for name in each.split(",")]
    if odd := [name for name in names if not split_named(name)]:
        raise InputError(
            f"--known {odd[0]!r} is not a split. Use train, valid or test, as in train,valid."
        )
    return [split for split in SPLITS if split in map(split_named, names)]


class NamedEmbeddings:
    """A version's tables, with the names that users give for its entities and relations."""

    def __init__(self, version: KgeVersion, budget: Budget) -> None:
        budget.require(RANKING_BYTES, f"using {reference(version)}")
        self._version, self._memory = version, budget.working - RANKING_BYTES // 2
        self._tables = EmbeddingTables(version.path, TableLayout(**version.facts["layout"]))
        integers = version.facts["integer_names"]
        self.kinds = list(version.facts["kinds"] or ())
        self.entities = StoredNames(version / ENTITIES, integers["entities"], self.kinds)
        self._ends = [
            StoredNames(version / ENTITIES, integers["entities"], self.kinds[at : at + 1])
            for at in range(2)
        ]
        self.relations = StoredNames(version / RELATIONS, integers["relations"])
        self.details = EntityDetails(version)
        self._spellings = dict[StoredNames, Spellings]()

    @cached_property
    def _counting(self) -> FrequencyBaseline | None:
        return counting_of(self._version)

    def hold(self) -> None:
        """Keep the names in memory, and then the table, as far as half of the spare memory goes."""
        layout, room = self._tables.layout, self._memory // 2
        for names in (self.relations, *(self._ends if self.kinds else ()), self.entities):
            room -= names.hold(room)
        self._ends = self._ends if self.kinds else [self.entities] * 2
        if (size := 4 * layout.entities * layout.width) <= room and layout == layout.merged():
            self._tables.hold()
            room -= size
        self._memory = self._memory // 2 + room

    def ends(self, heads: bool) -> tuple[StoredNames, StoredNames]:
        """Return the names that a query starts from and those that answer it. `heads` asks for subjects."""
        return self._ends[heads], self._ends[not heads]

    def numbers(self, names: StoredNames, given: pl.Series) -> Array:
        """Return the number of each id or, failing that, of the only entity with that name or spelling.

        Any other text gets UNKNOWN, and a name that several entities have gets AMBIGUOUS.
        """
        given = normal_ids(given)
        found = names.numbers(given).copy()
        if names is not self.relations and (missing := found == UNKNOWN).any():
            found[missing] = self.details.numbers(given.filter(missing), names)
        lost = found == UNKNOWN
        if lost.any() and 2 * lost.sum() <= len(lost):
            # Among names that are spelled as the model's are, Polish is another word than polish.
            lost &= ~given.str.contains(r"\p{L}").to_numpy()
        if names is not self.relations and lost.any():
            found[lost] = self._respelled(names, given.filter(lost))
        return found

    def _respelled(self, names: StoredNames, given: pl.Series) -> Array:
        known = Spellings(names.batches, reference(self._version))
        joined = self._spellings.setdefault(names, known).join([given], "The names that were given")
        if not joined.cells:
            return np.full(len(given), UNKNOWN)
        note(joined.note)
        return np.append(names.all_numbers(), UNKNOWN)[joined.rows_of(given)]

    def unknown(self, names: StoredNames, name: str) -> str:
        """Say why `numbers` found nothing for a text."""
        kind = "relation" if names is self.relations else "entity"
        if self.kinds and names in self._ends:
            kind = self.kinds[self._ends.index(names)]
        model, hint = reference(self._version), names.hint(name)
        if names is not self.relations:
            if len(several := self.details.called(name, names)):
                return (
                    f"{model} has {len(several):,} entities called {quoted(name, 200)}: "
                    f"{listed(names.take(several[:9]).to_pylist())}. Give the id of one."
                )
            hint = self.details.hint(name) or hint
        return f"{model} has no {kind} {quoted(name, 200)}.{hint}"

    def number(self, names: StoredNames, name: object) -> int:
        text = str(name).strip()
        (found,) = self.numbers(names, pl.Series([text]))
        if found < 0:
            raise InputError(self.unknown(names, text))
        return int(found)

    def relation(self, name: object | None, remedy: str = "Name one with --relation.") -> int:
        """Return a relation's number. A model's only relation need not be named."""
        if name is not None:
            return self.number(self.relations, name)
        if len(self.relations) == 1:
            return 0
        first = self.relations.take(np.arange(min(3, len(self.relations))))
        some = ", ".join(map(quoted, first.to_pylist()))
        raise InputError(
            f"{reference(self._version)} has {len(self.relations):,} relations, such as {some}. "
            + remedy
        )

    def of_kind(self, kind: str, heads: bool) -> Array:
        """Return the entities of a kind that can answer a query, in ascending order."""
        entities = self.details.of_kind(kind)
        found: Array = entities[self.ends(heads)[1].holds(entities)]
        if not len(found):
            raise InputError(
                f"This query's answers are {self.kinds[not heads]}s, and none is of the kind "
                f"{quoted(kind)}. Choose another, or leave out --kind."
            )
        return found

    def _scores(self, triples: Array) -> Array:
        """Return the score that each (subject, relation, object) has in a query for its tail."""
        if self._counting:
            return self._counting.scores(2 * triples[:, 1], triples[:, 2])
        out, step = np.empty(len(triples), np.float32), chunk_rows(self._tables.layout.width)
        for at in range(0, len(triples), step):
            subjects, relations, objects = triples[at : at + step].astype(np.int64).T
            queries, biases = self._tables.queries(subjects, 2 * relations)
            products = np.einsum("ij,ij->i", queries, self._tables.take(objects))
            out[at : at + step] = products + biases
        return out

    def scored(self, triples: Array) -> Columns:
        return {
            "source": self.entities.take(triples[:, 0]),
            "relation": self.relations.take(triples[:, 1]),
            "target": self.entities.take(triples[:, 2]),
            "score": pa.array(self._scores(triples)),
        }

    def _candidate_blocks(self, candidates: Array | None) -> Iterator[tuple[int, Rows]]:
        if candidates is None:
            return self._tables.scan()
        step = chunk_rows(self._tables.layout.width)
        return (
            (at, self._tables.take(candidates[at : at + step]))
            for at in range(0, len(candidates), step)
        )

    def _best(
        self,
        sources: Array,
        relations: Array,
        known: KnownAnswers,
        candidates: Array | None,
        top: int,
    ) -> tuple[Rows, Array]:
        """Return each query's best scores, and their places among the candidates or else -1."""
        if self._counting:
            return self._counting.best(relations, known, candidates, top)
        queries, biases = self._tables.queries(sources, relations)
        scores, found = best_of(queries, known, self._candidate_blocks(candidates), top)
        return scores + biases[:, None], found

    def answers(
        self,
        sources: Array,
        relations: Array,
        heads: bool,
        top: int,
        known_splits: Sequence[str],
        candidates: Array | None,
    ) -> Iterator[tuple[Array, Columns]]:
        """Yield each row's query with its rank, id, any name and kind, and score, in the queries' order.

        `candidates` ascend. The answers that `known_splits` hold are left out.
        """
        if self.kinds and candidates is None:  # an id alone would not say which kind it is
            candidates = self.ends(heads)[1].all_numbers()
        count = len(self.entities) if candidates is None else len(candidates)
        top = min(top, count)
        rows = (
            2 * relations.astype(np.int64) + heads
        )  # row 2r is relation r, and 2r + 1 its inverse
        query_bytes = ANSWER_BYTES * top + 16 * self._tables.layout.width
        step = max(1, min(self._memory // 2, 4 * RANKING_BYTES) // query_bytes)
        files = [self._version / f"{split}.npy" for split in known_splits]
        if "train" in known_splits and f"{UNDATED}.npy" in self._version.files:
            files.append(self._version / f"{UNDATED}.npy")

        def locate(entities: Array) -> Array:
            if candidates is None:
                return entities
            places = np.searchsorted(candidates, entities).clip(max=count - 1)
            return np.where(candidates[places] == entities, places, -1)

        with Bar("query", len(sources)) as bar:
            for first in range(0, len(sources), step):
                some = sources[first : first + step], rows[first : first + step]
                whole = [(slice(0, len(some[0])), nothing_known(len(some[0])))]
                groups = known_answers(files, *some, locate, self._memory // 2) if files else whole
                for span, known in groups:
                    scores, found = self._best(some[0][span], some[1][span], known, candidates, top)
                    query, place = np.nonzero(found >= 0)
                    best = found[query, place]
                    ids = best if candidates is None else candidates[best]
                    columns = {"rank": pa.array(place + 1), "id": self.entities.take(ids)}
                    columns |= self.details.columns(ids) | {"score": pa.array(scores[query, place])}
                    yield first + span.start + query, columns
                    bar.advance(len(found))

    def entity_rows(self) -> Iterator[Columns]:
        with Bar("export", len(self.entities)) as bar:
            for first, rows in self._tables.scan(4):
                numbers = np.arange(first, first + len(rows))
                details = self.details.columns(numbers)
                # `kind` says whether an id is a user's or an item's.
                if self.kinds and "kind" in details:
                    details["table_kind"] = details.pop("kind")
                yield self.entities.columns(numbers) | details | embedding_columns(rows)
                bar.advance(len(rows))

    def relation_rows(self) -> Columns:
        rows, names = self._tables.relations, self.relations.take(np.arange(len(self.relations)))
        inverse = embedding_columns(rows[1::2])["embedding"]
        return {"id": names} | embedding_columns(rows[::2]) | {"inverse_embedding": inverse}
