"""Reads triples into the `index` artifact, which holds their names and each split as numbers.

Records go to scratch first. The files are read again if users and items share ids, or names are respelled.
"""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.graph.snapshot import NEVER
from graphmill.ingest.facts import Index, IndexFacts
from graphmill.ingest.ids.numbering import Numbering
from graphmill.ingest.source import SPLITS
from graphmill.ingest.times.parsing import shown_time
from graphmill.ingest.triples.earlier import EarlierSplit
from graphmill.ingest.triples.files import TripleFile
from graphmill.ingest.triples.layout import (
    BUFFER_BYTES,
    ENTITIES,
    LEARNED,
    RELATIONS,
    UNDATED,
    VERSION,
)
from graphmill.ingest.triples.records import BINS, make_records
from graphmill.ingest.triples.respelling import respelled_names
from graphmill.ingest.triples.source import TripleOptions, TripleSource
from graphmill.ingest.triples.split import Splits, write_splits
from graphmill.ingest.triples.time_findings import time_faults, time_notes, time_split_facts
from graphmill.ingest.triples.time_split import TimeRule, with_times
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import ahead
from graphmill.store.artifacts import Draft
from graphmill.store.inputs import InputFile
from graphmill.store.keys import key_of
from graphmill.store.version_facts import DataCounts
from graphmill.tables.cells import are_integers
from graphmill.tables.facts import RowCount
from graphmill.tables.file_kinds import kind_of
from graphmill.tables.row_counts import REPEATS, notes_on
from graphmill.tables.table_file import quoted

Kinds = tuple[str, str]


def open_files(source: TripleSource) -> dict[str, TripleFile]:
    alone = len(source.files) == 1
    uses_times = "valid" not in source.files or bool(source.options.time_column)
    files = {
        split: TripleFile(path, source.options, alone, timed=uses_times and split == "train")
        for split, path in source.files.items()
    }
    for split, file in files.items():  # a sample of held-out triples may look like anything
        file.checks_order = split == "train"
    return files


def _reading_key(source: TripleSource) -> str:
    kinds = {split: kind_of(path) for split, path in source.files.items()}
    return key_of(VERSION, source.options, kinds)


def _tracked(
    source: TripleSource, inputs: dict[str, InputFile], earlier: Index | None
) -> tuple[dict[str, TripleFile], Index | None]:
    """Open the files. Return `earlier` too if they have only grown, and will then pass over its rows."""
    files, reading = open_files(source), earlier.facts.get("reading") if earlier else None
    if not all(each.can_grow for each in files.values()):
        return files, None
    before = reading["files"] if reading and reading["key"] == _reading_key(source) else {}
    grown = [file.continue_from(inputs[split], before.get(split)) for split, file in files.items()]
    if before and not all(grown):
        return _tracked(source, inputs, None)
    return files, earlier if before else None


@dataclass
class _Records:
    """Describes the triples as they were read. Their records are in the file `path`."""

    path: Path
    files: dict[str, TripleFile]
    kinds: Kinds | None
    """If set, each subject's and each object's name has its kind in front, as in `user:7`."""
    bins: Array = field(default_factory=lambda: np.zeros(BINS, np.int64))
    by_split: Array = field(default_factory=lambda: np.zeros(len(SPLITS), np.int64))
    undated: int = 0
    """This many rows have an empty cell in the column of times."""
    sizes: dict[str, int] = field(default_factory=dict)
    integers: dict[str, bool] = field(default_factory=dict)
    earlier: list[EarlierSplit] = field(default_factory=list)
    """These have the triples of the rows that were not read again."""
    trained: dict[str, int] = field(default_factory=dict)
    """Of the entities and of the relations, this many were known once the training file was read."""
    respelled: dict[str, dict[str, str]] = field(default_factory=dict)
    """For entities and for relations, this maps a held-out file's spelling of a name to training's."""


class _Ends:
    """Notices when some name has been both a subject and an object."""

    def __init__(self) -> None:
        self._seen = np.zeros((2, 0), bool)

    def overlap(self, ends: NodeIds, entities: int) -> bool:
        if entities > self._seen.shape[1]:
            self._seen = np.pad(self._seen, ((0, 0), (0, entities)))
        self._seen[0, ends[:, 0]] = self._seen[1, ends[:, 1]] = True
        return bool(self._seen[1, ends[:, 0]].any() or self._seen[0, ends[:, 1]].any())


def _read(
    source: TripleSource, found: _Records, earlier: Index | None, budget: Budget, draft: Draft
) -> Kinds | None:
    """Write names to `draft` and records to `found.path`, and fill in `found`.

    If the header names users and items and an id turns out to be both, stop and return those kinds.
    """
    kinds, scratch = found.kinds, found.path.parent
    batches = {split: file.batches(scratch) for split, file in found.files.items()}
    timed = bool(found.files["train"].times)
    watched = not kinds and source.options.separate_ids is None
    integers = earlier.facts["integer_names"]["entities"] if earlier else True
    with (
        Numbering(draft / ENTITIES, "entities", budget.holding(BUFFER_BYTES)) as entities,
        Numbering(draft / RELATIONS, "relations", budget.holding(BUFFER_BYTES)) as relations,
        RowWriter(found.path, np.int32, (6 if timed else 4,)) as writer,
        Bar("index", len(found.files)) as bar,
    ):
        seen = _Ends()
        if earlier:
            stored = entities.add_stored(earlier / ENTITIES)
            names = stored, relations.add_stored(earlier / RELATIONS)
            kept = [each for each in (*SPLITS, UNDATED, *LEARNED) if f"{each}.npy" in earlier.files]
            found.earlier = [EarlierSplit(earlier, split, *names) for split in kept]
            found.by_split += earlier.facts["reading"]["by_split"]
            found.undated = earlier.facts["reading"]["undated"]
            for split in SPLITS if watched and found.files["train"].kinds else ():
                for _, triples in RowFile(earlier / f"{split}.npy").scan():
                    seen.overlap(triples[:, ::2], entities.count)
        for split, file in found.files.items():
            for (subjects, predicates, objects), splits, times in ahead(batches[split]):
                if kinds:
                    integers = integers and are_integers(subjects) and are_integers(objects)
                    subjects, objects = f"{kinds[0]}:" + subjects, f"{kinds[1]}:" + objects
                if spelled := found.respelled.get(ENTITIES):
                    subjects, objects = subjects.replace(spelled), objects.replace(spelled)
                if spelled := found.respelled.get(RELATIONS):
                    predicates = predicates.replace(spelled)
                ends, end_hashes = entities.add(subjects, objects)
                named = found.files["train"].kinds
                if watched and named and seen.overlap(ends, entities.count):
                    return named
                numbers, hashes = relations.add(predicates)
                if splits is None:
                    splits = np.full(len(ends), SPLITS.index(split), np.int8)
                found.by_split += np.bincount(splits, minlength=len(SPLITS))
                records = make_records(ends, numbers, end_hashes, hashes, splits, found.bins)
                writer.append(with_times(records, times) if timed else records)
                found.undated += 0 if times is None else int((times == NEVER).sum())
                bar.advance(0, f"{writer.rows:,} triples, {entities.count:,} entities")
            if not found.by_split[0]:
                literals = f"only {file.literals:,} whose object is a literal"
                cause = literals if file.literals else "none"
                raise InputError(f"{file.path} has no triples to train on: it holds {cause}.")
            found.trained = found.trained or {ENTITIES: entities.count, RELATIONS: relations.count}
            bar.advance()
    found.sizes = {"entities": entities.count, "relations": relations.count}
    integers = integers if kinds else entities.integers
    found.integers = {"entities": integers, "relations": relations.integers}
    return None


def _notes(found: _Records, splits: Splits) -> list[str]:
    notes = [text for file in found.files.values() for text in file.notes]
    if found.kinds:
        notes.append(
            f"Each {found.kinds[0]} is another entity than the {found.kinds[1]} with the same id. "
            "If they are one, pass --no-separate-ids."
        )
    for split, count in splits.leaks.items():
        fate = "so they are not scored" if split in splits.mended else "too few to move its figures"
        notes += [f"{count:,} {split} triples are in training too, {fate}."] if count else []
    if count := splits.untrained:
        notes.append(
            f"{count:,} entities are in no training triple. They are kept, and rank by chance."
        )
    (subject, tail, relation), train = splits.uses_of_first, found.files["train"]
    if train.doubtful_header and subject == tail == 1 and relation in (1, splits.sizes["train"]):
        notes.append(
            f"The first line of {train.path.name} was read as a triple, though no other has "
            "its names. If it is a header, pass --header."
        )
    return notes


def _held_splits(options: TripleOptions, given: set[str], train: Path) -> list[str]:
    """Return the splits that are to be taken out of training."""
    starts = {"valid": options.valid_from, "test": options.test_from}
    for split in (name for name in starts if starts[name] and given & {name, "valid"}):
        raise InputError(
            f"--{split}-from cannot be used, since {train.parent} has its own "
            f"{'validation' if 'valid' in given else 'test'} triples. Leave it out."
        )
    if "valid" in given:
        return []
    return [split for split in starts if (options.holdout or starts[split]) and split not in given]


def _unsplittable(train: TripleFile, splits: Splits, rule: TimeRule | None) -> InputError:
    if rule and train.times and splits.boundaries and rule.given != (None, None):
        span, steps = splits.boundaries.span, train.times.steps
        return InputError(
            f"{train.path}: --valid-from or --test-from leaves a split without triples, whose times "
            f"run from {shown_time(span['first'], steps)} to {shown_time(span['last'], steps)}. Mend it."
        )
    cause = (
        f"its triples first appear at too few different times in column {quoted(train.times.name)}, "
        "and each split needs a time of its own.\nLeave out --time-column"
        if train.times and splits.boundaries
        else "too few of its triples can leave training while each entity and relation keeps one "
        "there.\nAdd triples"
    )
    return InputError(
        f"{train.path} cannot be split: {cause}, give valid.* and test.* files beside a train.*, "
        "or pass --holdout 0 to train without evaluating."
    )


def _row_counts(found: _Records, splits: Splits) -> list[RowCount]:
    counts = []
    for split, file in found.files.items():
        of_file = slice(None) if len(found.files) == 1 else [SPLITS.index(split)]
        distinct = int(splits.distinct[of_file].sum())
        undated = splits.undated if split == "train" else 0
        left_out = {REPEATS: int(found.by_split[of_file].sum()) - distinct, "no time": undated}
        counts.append(file.row_count(distinct - undated, left_out))
    return counts


def build_index(
    source: TripleSource,
    inputs: dict[str, InputFile],
    earlier: Index | None,
    budget: Budget,
    scratch: Path,
    draft: Draft,
) -> IndexFacts:
    """Write the index to `draft`. If rows were only added since the `earlier` index, parse just those."""
    files, earlier = _tracked(source, inputs, earlier)
    kinds = None
    if source.options.separate_ids:
        kinds = TripleFile(source.files["train"], source.options).kinds or ("subject", "object")
    elif earlier and (known := earlier.facts["kinds"]):
        kinds = known[0], known[1]
    found = _Records(scratch / "records.npy", files, kinds)
    if kinds := _read(source, found, earlier, budget, draft):
        found = _Records(found.path, _tracked(source, inputs, None)[0], kinds)
        _read(source, found, None, budget, draft)
    read = [each.path.name for each in found.files.values()]
    joined = {x: respelled_names(draft / x, count, read) for x, count in found.trained.items()}
    if respelled := {file: names for file, (names, _) in joined.items() if names}:
        files = _tracked(source, inputs, None)[0]
        found = _Records(found.path, files, found.kinds, respelled=respelled)
        _read(source, found, None, budget, draft)

    options, first = source.options, found.files["train"]
    given = {*found.files, *(SPLITS[at] for at in np.flatnonzero(found.by_split))}
    held, starts = _held_splits(options, given, first.path), first.given_starts()
    is_requested = bool(options.time_column or options.valid_from or options.test_from)
    rule = TimeRule(first.times.unit, starts, is_requested) if first.times else None
    entities, relations = found.sizes.values()
    holdout = options.holdout if held else 0
    splits = write_splits(
        found.path, found.bins, found.earlier, entities, relations, holdout, held, rule, draft
    )
    if any(not splits.sizes[split] for split in ("train", *held)):
        raise _unsplittable(first, splits, rule)
    train, valid, test, stopping, promotion = splits.sizes.values()
    rows, triples = _row_counts(found, splits), train + valid + test
    summary: DataCounts = {"entities": entities, "relations": relations, "triples": triples}
    on_spelling = [note for _, notes in joined.values() for note in notes]
    facts: IndexFacts = {
        "train": train,
        "valid": valid,
        "test": test,
        "stopping": stopping,
        "promotion": promotion,
        "untrained": splits.untrained,
        "literals": sum(file.literals for file in found.files.values()),
        "rows": rows,
        "kinds": found.kinds,
        "notes": _notes(found, splits) + on_spelling + notes_on(rows),
        "integer_names": found.integers,
        "summary": summary | {"train": train, "valid": valid, "test": test},
        "files": {split: file.checksum for split, file in inputs.items()},
    }
    if all(each.can_grow for each in found.files.values()) and not respelled:
        facts["kept"] = {x.path.name: x.known_rows for x in found.files.values() if x.known_rows}
        facts["reading"] = {
            "key": _reading_key(source),
            "files": {split: file.facts() for split, file in found.files.items()},
            "by_split": found.by_split.tolist(),
            "held": held,
            "undated": found.undated,
        }
    if (times := first.times) and splits.timeline:
        facts["time_split"], facts["timed"] = time_split_facts(times, splits), True
        facts["notes"] += time_notes(times, found.undated, splits, is_requested)
        facts["faults"] = time_faults(first, times, splits.timeline)
    return facts
