"""Reading triples into the `index` artifact: their names, and each split as numbers."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from graphmill.graph.row_file import RowFile
from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.facts import Index, IndexFacts, RowCount, TimeSplitFacts
from graphmill.ingest.ids.numbering import Numbering
from graphmill.ingest.source import SPLITS
from graphmill.ingest.sources.cells import are_integers
from graphmill.ingest.sources.file_kinds import kind_of
from graphmill.ingest.sources.row_counts import REPEATS, notes_on
from graphmill.ingest.sources.table_file import quoted
from graphmill.ingest.triples.earlier import EarlierSplit
from graphmill.ingest.triples.files import TripleFile
from graphmill.ingest.triples.layout import BUFFER_BYTES, ENTITIES, RELATIONS
from graphmill.ingest.triples.records import BINS, make_records
from graphmill.ingest.triples.source import TripleSource
from graphmill.ingest.triples.split import Splits, write_splits
from graphmill.ingest.triples.time_split import with_times
from graphmill.ingest.triples.times import TimeColumn
from graphmill.runtime.arrays import Array, NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import ahead
from graphmill.store.artifacts import Draft
from graphmill.store.inputs import InputFile
from graphmill.store.keys import key_of
from graphmill.store.version_facts import DataCounts

Kinds = tuple[str, str]


def open_files(source: TripleSource) -> dict[str, TripleFile]:
    alone = len(source.files) == 1
    files = {
        split: TripleFile(path, source.options, alone, timed=split == "train")
        for split, path in source.files.items()
    }
    for split, file in files.items():  # a sample of held-out triples may look like anything
        file.checks_order = split == "train"
    return files


def _reading_key(source: TripleSource) -> str:
    return key_of(source.options, {split: kind_of(path) for split, path in source.files.items()})


def _tracked(
    source: TripleSource, inputs: dict[str, InputFile], earlier: Index | None
) -> tuple[dict[str, TripleFile], Index | None]:
    """Open the files. Return `earlier` too if they have only grown, and will then pass over its rows."""
    files, reading = open_files(source), earlier.facts.get("reading") if earlier else None
    if not all(each.can_grow for each in files.values()):
        return files, None
    before = reading["files"] if reading and reading["key"] == _reading_key(source) else {}
    grown = [file.continue_from(inputs[x], before.get(x)) for x, file in files.items()]
    if before and not all(grown):
        return _tracked(source, inputs, None)
    return files, earlier if before else None


@dataclass
class _Records:
    """The triples as they were read, in the file `path`."""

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
    """Number the names, and write the records. If users and items share ids, stop and return the kinds."""
    kinds, scratch, timed = found.kinds, found.path.parent, bool(source.options.time_column)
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
            names = (
                entities.add_stored(earlier / ENTITIES),
                relations.add_stored(earlier / RELATIONS),
            )
            found.earlier = [EarlierSplit(earlier, split, *names) for split in SPLITS]
            found.by_split += earlier.facts["reading"]["by_split"]
            found.undated = earlier.facts["reading"]["undated"]
            for split in SPLITS if watched and found.files["train"].kinds else ():
                for _, triples in RowFile(earlier / f"{split}.npy").scan():
                    seen.overlap(triples[:, ::2], entities.count)
        for split, file in found.files.items():
            for (subjects, predicates, objects), splits, times in ahead(file.batches(scratch)):
                if kinds:
                    integers = integers and are_integers(subjects) and are_integers(objects)
                    subjects, objects = f"{kinds[0]}:" + subjects, f"{kinds[1]}:" + objects
                ends, end_hashes = entities.add(subjects, objects)
                if (
                    watched
                    and (named := found.files["train"].kinds)
                    and seen.overlap(ends, entities.count)
                ):
                    return named
                numbers, hashes = relations.add(predicates)
                if splits is None:
                    splits = np.full(len(ends), SPLITS.index(split), np.int8)
                found.by_split += np.bincount(splits, minlength=len(SPLITS))
                records = make_records(ends, numbers, end_hashes, hashes, splits, found.bins)
                writer.append(with_times(records, times) if timed else records)
                found.undated += 0 if times is None else int(np.isinf(times).sum())
                bar.advance(0, f"{writer.rows:,} triples, {entities.count:,} entities")
            if not found.by_split[0]:
                cause = (
                    f"only {file.literals:,} whose object is a literal" if file.literals else "none"
                )
                raise InputError(f"{file.path} has no triples to train on: it holds {cause}.")
            bar.advance()
    found.sizes = {"entities": entities.count, "relations": relations.count}
    found.integers = {
        "entities": integers if kinds else entities.integers,
        "relations": relations.integers,
    }
    return None


def _notes(found: _Records, splits: Splits) -> list[str]:
    notes = [text for file in found.files.values() for text in file.notes]
    if found.kinds:
        notes.append(
            f"Each {found.kinds[0]} is another entity than the {found.kinds[1]} with the same id. "
            "If they are one, pass --no-separate-ids."
        )
    for split, count in splits.leaks.items():
        notes += [
            f"{count:,} {split} triples are in training too, which flatters its figures."
        ] * bool(count)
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


def _time_split(times: TimeColumn, splits: Splits) -> TimeSplitFacts | None:
    if not splits.boundaries:
        return None
    starts = splits.boundaries._asdict().items()
    shown = {split: times.shown(start) for split, start in starts if np.isfinite(start)}
    return {"starts": shown, "unseen": splits.unseen}


def _time_notes(times: TimeColumn, found: _Records, splits: Splits) -> list[str]:
    if not (facts := _time_split(times, splits)):
        return [
            "--time-column has no effect, since the data has its own validation triples or "
            "--holdout is 0."
        ]
    sizes, unseen = splits.sizes, facts["unseen"]
    periods = (f"{sizes[x]:,} {x} triples from {start}" for x, start in facts["starts"].items())
    notes = [f"The latest triples by {quoted(times.name)} are held out: {', and '.join(periods)}."]
    if any(unseen.values()):
        counts = (f"{count:,} of {sizes[x]:,} {x} triples" for x, count in unseen.items())
        notes.append(
            f"{' and '.join(counts)} have an entity or a relation that no training triple has. "
            "They are kept, and lower the figures."
        )
    if count := found.undated:
        notes.append(f"Rows without a time: {count:,}. Their triples stay in training.")
    if count := times.partial_dates:
        notes.append(f"Dates that are only a year or a month: {count:,}. Each is its first day.")
    return notes


def _unsplittable(train: TripleFile) -> InputError:
    cause = (
        f"its triples first appear at too few different times in column {quoted(train.times.name)}, "
        "and each split needs a time of its own.\nLeave out --time-column"
        if train.times
        else "too few of its triples can leave training while each entity and relation keeps one "
        "there.\nAdd triples"
    )
    return InputError(
        f"{train.path} cannot be split: {cause}, give valid.* and test.* files beside a train.*, "
        "or pass --holdout 0 to train without evaluating."
    )


def _row_counts(found: _Records, distinct: Array) -> list[RowCount]:
    counts = []
    for split, file in found.files.items():
        own = slice(None) if len(found.files) == 1 else [SPLITS.index(split)]
        used = int(distinct[own].sum())
        counts.append(file.row_count(used, {REPEATS: int(found.by_split[own].sum()) - used}))
    return counts


def build_index(
    source: TripleSource,
    inputs: dict[str, InputFile],
    earlier: Index | None,
    budget: Budget,
    scratch: Path,
    draft: Draft,
) -> IndexFacts:
    """Read the files or, if rows were only added since the `earlier` index, just those."""
    (files, earlier), kinds = _tracked(source, inputs, earlier), None
    if source.options.separate_ids:
        kinds = TripleFile(source.files["train"], source.options).kinds or ("subject", "object")
    elif earlier and (known := earlier.facts["kinds"]):
        kinds = known[0], known[1]
    found = _Records(scratch / "records.npy", files, kinds)
    if kinds := _read(source, found, earlier, budget, draft):
        found = _Records(found.path, _tracked(source, inputs, None)[0], kinds)
        _read(source, found, None, budget, draft)

    given = {*found.files, *(SPLITS[at] for at in np.flatnonzero(found.by_split))}
    holdout = 0 if "valid" in given else source.options.holdout
    held = [split for split in SPLITS if holdout and split not in given]
    entities, relations = found.sizes.values()
    splits = write_splits(
        found.path, found.bins, found.earlier, entities, relations, holdout, held, draft
    )
    if any(not splits.sizes[split] for split in held):
        raise _unsplittable(found.files["train"])
    train, valid, test, stopping, judging = splits.sizes.values()
    rows, triples = _row_counts(found, splits.distinct), train + valid + test
    summary: DataCounts = {"entities": entities, "relations": relations, "triples": triples}
    facts: IndexFacts = {
        "train": train,
        "valid": valid,
        "test": test,
        "stopping": stopping,
        "judging": judging,
        "untrained": splits.untrained,
        "literals": sum(file.literals for file in found.files.values()),
        "rows": rows,
        "kinds": found.kinds,
        "notes": _notes(found, splits) + notes_on(rows),
        "integer_names": found.integers,
        "summary": summary | {"train": train, "valid": valid, "test": test},
        "files": {split: file.checksum for split, file in inputs.items()},
    }
    if all(each.can_grow for each in found.files.values()):
        facts["kept"] = {x.path.name: x.known_rows for x in found.files.values() if x.known_rows}
        facts["reading"] = {
            "key": _reading_key(source),
            "files": {split: file.facts() for split, file in found.files.items()},
            "by_split": found.by_split.tolist(),
            "held": held,
            "undated": found.undated,
        }
    if times := found.files["train"].times:
        facts["time_split"] = _time_split(times, splits)
        facts["notes"] += _time_notes(times, found, splits)
    return facts
