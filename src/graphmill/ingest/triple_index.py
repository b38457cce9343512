"""Reading triples into the `index` artifact: their names, and each split as numbers."""

from pathlib import Path

import numpy as np

from graphmill.graph.row_writer import RowWriter
from graphmill.ingest.numbering import Numbering
from graphmill.ingest.source import SPLITS
from graphmill.ingest.triple_dataset import BUFFER_BYTES, ENTITIES, RELATIONS
from graphmill.ingest.triple_files import TripleFile
from graphmill.ingest.triple_source import TripleSource
from graphmill.ingest.triple_split import BINS, make_records, write_splits
from graphmill.runtime.errors import InputError
from graphmill.runtime.memory import Budget
from graphmill.runtime.progress import Bar
from graphmill.runtime.threads import ahead
from graphmill.store.artifacts import Draft, Facts


def open_files(source: TripleSource) -> dict[str, TripleFile]:
    return {split: TripleFile(path, source.options) for split, path in source.files.items()}


def _notes(files: dict[str, TripleFile], facts: Facts, repeats: int) -> list[str]:
    notes = [text for file in files.values() for text in file.notes]
    if facts["literals"]:
        notes.append(
            f"{facts['literals']:,} triples have a literal as their object, and are left out."
        )
    if repeats:
        notes.append(f"{repeats:,} repeated triples count once.")
    for split, count in facts.pop("leaks").items():
        notes += [
            f"{count:,} {split} triples are in training too, which flatters its figures."
        ] * bool(count)
    if count := facts["untrained"]:
        notes.append(
            f"{count:,} entities are in no training triple. They are kept, and rank by chance."
        )
    subject, tail, relation = facts.pop("uses_of_first")
    if files["train"].doubtful_header and subject == tail == 1 and relation in (1, facts["train"]):
        notes.append(
            f"The first line of {files['train'].path.name} was read as a triple, though no other has "
            "its names. If it is a header, pass --header."
        )
    return notes


def build_index(source: TripleSource, budget: Budget, scratch: Path, draft: Draft) -> None:
    files, bins, raw = open_files(source), np.zeros(BINS, np.int64), scratch / "records.npy"
    with (
        Numbering(draft / ENTITIES, "entities", budget.holding(BUFFER_BYTES)) as entities,
        Numbering(draft / RELATIONS, "relations", budget.holding(BUFFER_BYTES)) as relations,
        RowWriter(raw, np.int32, (4,)) as writer,
        Bar("index", len(files)) as bar,
    ):
        for split, file in files.items():
            for subjects, predicates, objects in ahead(file.batches(scratch)):
                (ends, end_hashes) = entities.add(subjects, objects)
                (kinds, hashes) = relations.add(predicates)
                writer.append(
                    make_records(ends, kinds, end_hashes, hashes, SPLITS.index(split), bins)
                )
                bar.advance(0, f"{writer.rows:,} triples, {entities.count:,} entities")
            if not writer.rows:
                cause = (
                    f"only {file.literals:,} whose object is a literal" if file.literals else "none"
                )
                raise InputError(f"{file.path} has no triples to train on: it holds {cause}.")
            bar.advance()

    holdout = 0 if "valid" in files else source.options.holdout
    held = [split for split in SPLITS if holdout and split not in files]
    write_splits(raw, bins, entities.count, relations.count, holdout, held, draft)
    facts = draft.facts
    if any(not facts[split] for split in held):
        raise InputError(
            f"{files['train'].path} cannot be split: too few of its triples can leave training while "
            "each entity and relation keeps one there.\nAdd triples, give valid.* and test.* files "
            "beside a train.*, or pass --holdout 0 to train without evaluating."
        )
    sizes = {split: facts[split] for split in SPLITS}
    facts["literals"] = sum(file.literals for file in files.values())
    facts["notes"] = _notes(files, facts, writer.rows - sum(sizes.values()))
    facts["integer_names"] = {"entities": entities.integers, "relations": relations.integers}
    facts["summary"] = {
        "entities": entities.count,
        "relations": relations.count,
        "triples": sum(sizes.values()),
    } | sizes
