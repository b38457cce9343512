"""Writes the `entities` artifact: the name and the kind of each entity of an index, in its order."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet

from graphmill.ingest.facts import EntityTableFacts, Index
from graphmill.ingest.ids.name_index import NameIndex
from graphmill.ingest.ids.node_ids import NameWriter, index_distinct, name_at, stored_names
from graphmill.ingest.ids.numbering import GROUP_ROWS, Numbering
from graphmill.ingest.ids.spellings import Spellings
from graphmill.ingest.triples.entity_file import EntityReader
from graphmill.ingest.triples.layout import BUFFER_BYTES, ENTITIES, KIND_NUMBERS, KINDS, NAMES
from graphmill.ingest.triples.source import EntitySource
from graphmill.runtime.arrays import Array, NodeIds, cut_by_cost, offsets_of
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import MIB, Budget, BudgetError
from graphmill.runtime.progress import Bar
from graphmill.store.artifacts import Draft
from graphmill.tables.row_counts import notes_on
from graphmill.tables.table_file import listed, quoted

ENTITY_BYTES = 24
"""Each entity takes this much memory while the rows are matched: its hash, its kind and a flag."""
SORTED_BYTES = 48 * MIB
"""The names that are put in order together take this much memory."""
UNKNOWN, TWO_SIDED = -1, -2
NO_ID, UNUSED, REPEATED, AMBIGUOUS = "no id", "in no triple", "repeated id", "id of two entities"
_SPOOL = pa.schema({"entity": pa.int32(), "name": pa.large_string()})


def _entities_of(rows: pl.DataFrame, ids: NameIndex, sides: Sequence[str], named: str) -> NodeIds:
    """Return each row's entity, or UNKNOWN.

    Where users and items have separate ids, those are the `sides`. A row's side is then the one that
    the header names, its kind, a prefix as in `item:7`, or the only one with that id. A row that
    could be of either is TWO_SIDED.
    """
    as_written = ids.rows(rows["id"])
    if not sides:
        return as_written
    first, second = found = [ids.rows(f"{side}:" + rows["id"]) for side in sides]
    if named in sides:
        return found[sides.index(named)]
    entities = np.where((first >= 0) & (second >= 0), TWO_SIDED, np.maximum(first, second))
    if "kind" in rows.columns:
        for side, of_side in zip(sides, found, strict=True):
            entities = np.where(rows["kind"].str.to_lowercase().eq_missing(side), of_side, entities)
    return np.where(as_written >= 0, as_written, entities).astype(np.int32)


class _Matcher:
    """Finds each entity's first row, and counts the other rows by why they are left out."""

    def __init__(self, file: EntityReader, index: Index) -> None:
        self._file, self._index = file, index
        self.has_row = np.zeros(index.facts["summary"]["entities"], bool)
        self.left_out = Counter[str]()
        self.examples = dict[str, str]()
        """This has the first id that was left out for each reason."""
        self.notes = list[str]()

    def _respelled(self, ids: NameIndex, sides: list[str]) -> Callable[[pl.Series], NodeIds]:
        """Return a lookup of the ids that are spelled otherwise than in the triples.

        The table may list far more entities than the triples have. So such an id never takes an
        entity that has a row under its own spelling.
        """
        has_exact = np.zeros(len(self.has_row) + 1, bool)
        spellings = Spellings(lambda: stored_names(self._index / ENTITIES), "the triples")
        prefix = f"{self._file.side}:" if self._file.side in sides else ""

        def batches() -> Iterator[tuple[pl.Series, NodeIds]]:
            for rows in (each.drop_nulls("id") for each in self._file.batches()):
                yield prefix + rows["id"], _entities_of(rows, ids, sides, self._file.side)

        for _, entities in batches():
            has_exact[entities.clip(UNKNOWN)] = True

        def unmatched() -> Iterator[pl.Series]:
            for names, entities in batches():
                lost = names.filter(entities == UNKNOWN)
                found = spellings.rows(lost)
                yield lost.filter(~has_exact[found.clip(UNKNOWN)] | (found == UNKNOWN))

        may_be_joined = has_exact[UNKNOWN] and not has_exact[:-1].all()
        joined = spellings.join(unmatched() if may_be_joined else (), self._file.table.path.name)
        self.notes += [joined.note] if joined.cells else []
        return lambda names: joined.rows_of(prefix + names)

    def rows(self) -> Iterator[tuple[NodeIds, pl.DataFrame]]:
        ids = index_distinct(len(self.has_row), lambda: stored_names(self._index / ENTITIES))
        sides = list(self._index.facts["kinds"] or ())
        respelled = self._respelled(ids, sides)
        for batch in self._file.batches():
            rows = batch.drop_nulls("id")
            self.left_out[NO_ID] += len(batch) - len(rows)
            entities = _entities_of(rows, ids, sides, self._file.side)
            if (lost := entities == UNKNOWN).any():
                entities[lost] = respelled(rows["id"].filter(lost))
            kept = np.zeros(len(entities), bool)  # each entity's first row
            kept[np.unique(entities, return_index=True)[1]] = True
            kept &= (entities >= 0) & ~self.has_row[entities.clip(0)]
            for reason, mask in (
                (UNUSED, entities == UNKNOWN),
                (AMBIGUOUS, entities == TWO_SIDED),
                (REPEATED, (entities >= 0) & ~kept),
            ):
                if mask.any():
                    self.left_out[reason] += int(mask.sum())
                    self.examples.setdefault(reason, rows["id"][int(mask.argmax())])
            self.has_row[entities[kept]] = True
            yield entities[kept], rows.filter(kept)


def _write_names(spool: Path, sizes: Array, entities: int, path: Path) -> None:
    """Write the spooled names in the entities' order, with one pass for as many as fit in memory.

    sizes: the bytes of the names of each run of GROUP_ROWS entities
    """
    writer = NameWriter(path)
    for first, last in cut_by_cost(offsets_of(sizes + 32 * GROUP_ROWS), SORTED_BYTES):
        start, stop = first * GROUP_ROWS, min(last * GROUP_ROWS, entities)
        wanted = pl.col("entity").is_between(start, stop - 1)
        batches = pa.parquet.ParquetFile(spool).iter_batches(use_threads=False)
        # Arrow copies the rows that it filters, where polars would keep each whole batch alive.
        kept = (x.filter(pl.DataFrame(x).select(wanted).to_series().to_arrow()) for x in batches)
        found = pl.DataFrame(pa.Table.from_batches(kept, _SPOOL))
        places = np.full(stop - start, -1)
        places[found["entity"].to_numpy() - start] = np.arange(len(found))
        for at in range(0, len(places), GROUP_ROWS):
            rows = pl.Series(places[at : at + GROUP_ROWS]).replace(-1, None)
            writer.append(found["name"].gather(rows))
    writer.close()


def _write(matcher: _Matcher, budget: Budget, scratch: Path, draft: Draft) -> dict[str, int]:
    """Write the artifact's files, and return how many entities got a name, and how many a kind."""
    entities, spool, named = len(matcher.has_row), scratch / "names.parquet", 0
    numbers, sizes = np.full(entities, -1, np.int32), np.zeros(-(-entities // GROUP_ROWS), np.int64)
    with (
        Numbering(draft / KINDS, "kinds", budget) as kinds,
        pa.parquet.ParquetWriter(spool, _SPOOL) as names,
        Bar("entities", entities) as bar,
    ):
        for found, rows in matcher.rows():
            if "name" in rows.columns:
                names.write_table(pa.table([found, rows["name"].to_arrow()], schema=_SPOOL))
                lengths = rows["name"].str.len_bytes().fill_null(0).cast(pl.Int64)
                np.add.at(sizes, found // GROUP_ROWS, lengths.to_numpy())
                named += rows["name"].count()
            if "kind" in rows.columns and len(given := rows["kind"].drop_nulls()):
                numbers[found[rows["kind"].is_not_null().to_numpy()]] = kinds.add(given)[0][:, 0]
            bar.advance(len(rows))
    if named:
        _write_names(spool, sizes, entities, draft / NAMES)
    if kinds.count:
        np.save(draft / KIND_NUMBERS, numbers)
    else:
        (draft / KINDS).unlink()
    return {"name": named, "kind": int((numbers >= 0).sum())}


def _id_of(index: Index, entity: int) -> str:
    return quoted(name_at(stored_names(index / ENTITIES), entity))


def _notes(
    file: EntityReader, matcher: _Matcher, index: Index, filled: dict[str, int]
) -> list[str]:
    name, has_row, notes = file.table.path.name, matcher.has_row, [*matcher.notes]
    if missing := int((~has_row).sum()):
        notes.append(
            f"Entities without a row in {name}: {missing:,} of {len(has_row):,}, such as "
            f"{_id_of(index, int(has_row.argmin()))}. They have no name and no kind."
        )
    for role, number in filled.items():
        if role in file.columns and (empty := int(has_row.sum()) - number):
            notes.append(f"Entities whose {role} is empty in {name}: {empty:,}.")
    if example := matcher.examples.get(REPEATED):
        notes.append(f"An id that {name} repeats, such as {quoted(example)}, keeps its first row.")
    if AMBIGUOUS in matcher.examples:
        notes.append(_two_sided(file, matcher, index))
    return notes


def _notes_on_kinds(path: Path) -> list[str]:
    """Point out kinds that differ only in case, spaces or punctuation, since `--kind` tells them apart."""
    kinds = pl.concat(stored_names(path))
    bare = kinds.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"[\s._-]", "")
    alike = kinds.filter(bare.is_duplicated()).to_list()
    note = f"These kinds are spelled almost alike, and stay apart: {listed(alike)}."
    return [note] if alike else []


def _two_sided(file: EntityReader, matcher: _Matcher, index: Index) -> str:
    (first, second), example = index.facts["kinds"] or ("", ""), matcher.examples[AMBIGUOUS]
    return (
        f"The id {quoted(example)} in {file.table.path.name} could be that of the {first} or of the "
        f"{second}. Call the column {second}_id, or write each id as {quoted(f'{second}:{example}')}."
    )


def _unusable(file: EntityReader, matcher: _Matcher, index: Index) -> InputError:
    if matcher.has_row.any():
        cause = "its names and kinds are empty."
    elif AMBIGUOUS in matcher.examples:
        cause = f"users and items share ids. {_two_sided(file, matcher, index)}"
    elif example := matcher.examples.get(UNUSED):
        cause = (
            f"column {quoted(file.columns['id'])} has ids such as {quoted(example)}, and the triples "
            f"have ids such as {_id_of(index, 0)}."
        )
    else:
        cause = "it has no row with an id."
    return InputError(f"{file.table.path} describes no entity of the triples: {cause}")


def _describe(
    file: EntityReader, checksum: str, index: Index, budget: Budget, scratch: Path, draft: Draft
) -> EntityTableFacts:
    needed = ENTITY_BYTES * index.facts["summary"]["entities"] + BUFFER_BYTES
    budget.require(needed + 8 * MIB, f"reading {file.table.path.name}")
    matcher = _Matcher(file, index)
    filled = _write(matcher, budget.holding(needed), scratch, draft)
    if not any(filled.values()):
        raise _unusable(file, matcher, index)
    described = int(matcher.has_row.sum())
    rows = [file.table.row_count(described, matcher.left_out)]
    notes = file.notes + notes_on(rows) + _notes(file, matcher, index, filled)
    return {
        "columns": [role for role, number in filled.items() if number],
        "checksum": checksum,
        "counts": {
            "described": described,
            "without_row": len(matcher.has_row) - described,
            "in_no_triple": matcher.left_out[UNUSED],
            "repeated": matcher.left_out[REPEATED],
        },
        "notes": notes + _notes_on_kinds(draft / KINDS) if filled["kind"] else notes,
        "rows": rows,
    }


def build_entity_table(
    source: EntitySource,
    encoding: str | None,
    checksum: str,
    index: Index,
    budget: Budget,
    scratch: Path,
    draft: Draft,
) -> EntityTableFacts:
    """Fill the draft. A table that is not `required` and cannot be used gives only a note."""
    try:
        file = EntityReader(source.path, encoding, source.separator)
        if not source.required and "embedding" in file.table.columns:
            raise InputError("It holds exported embeddings. To use it, name it with --entities.")
        return _describe(file, checksum, index, budget, scratch, draft)
    except InputError as error:
        if source.required or isinstance(error, BudgetError):
            raise
        notes = [f"{source.path.name} is not used for the entities' names and kinds. {error}"]
        return {"columns": [], "checksum": checksum, "counts": {}, "notes": notes, "rows": []}
