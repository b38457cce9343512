"""`predict --pairs` for triples: it scores each row of a user's file, using a temporary folder."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from graphmill.families.kge.embeddings import NamedEmbeddings
from graphmill.families.kge.facts import KgeVersion
from graphmill.families.kge.name_lookup import NameLookup
from graphmill.ingest.source import ReadOptions
from graphmill.ingest.triples.columns import ROLES
from graphmill.ingest.triples.files import TripleFile
from graphmill.ingest.triples.layout import BUFFER_BYTES
from graphmill.ingest.triples.source import TripleOptions, require_triples
from graphmill.runtime.errors import InputError, reword
from graphmill.runtime.memory import MIB, Budget, release_memory
from graphmill.runtime.progress import Bar, note_each
from graphmill.tables.row_counts import notes_on
from graphmill.tables.writing.result_file import Columns

STREAM_BYTES = BUFFER_BYTES + 64 * MIB
"""The batches being read, and the results being written, take this much memory."""
_USED = "source_column", "target_column", "header", "encoding", "separator"
_FLAGS = {
    "Name any others with --subject-column, --relation-column and --object-column.": (
        "If there are more, call those source, relation and target."
    ),
    "--subject-column": "--source-column",
    "--object-column": "--target-column",
}
"""The reader's errors name the flags of `train kge`, for which `predict` has these."""


def _in_own_flags(text: str) -> str:
    for theirs, ours in _FLAGS.items():
        text = text.replace(theirs, ours)
    return text


def _open(version: KgeVersion, path: Path, read: ReadOptions) -> TripleFile:
    """Open the file. Columns that were named for training are used again, if the file has them all.

    A file that has a column too many may have the times that the training data had.
    """
    if read != ReadOptions(**{name: getattr(read, name) for name in _USED}):
        raise InputError(
            "Of the flags for data, --pairs takes only --source-column, --target-column, --header, "
            "--encoding and --separator. Leave out the others."
        )
    options = TripleOptions(
        header=read.header,
        encoding=read.encoding,
        separator=read.separator,
        subject_column=read.source_column,
        object_column=read.target_column,
    )
    trained = version.facts["given"]["read"]
    named = {
        setting: column
        for setting in (f"{role}_column" for role in ROLES)
        if (column := trained.get(setting))
        and not (column.isdecimal() or getattr(options, setting))
    }
    timed = replace(options, time_column=trained.get("time_column"))
    for attempt in (replace(options, **named), options):
        with suppress(InputError):
            return TripleFile(path, attempt, alone=False)
    try:
        return TripleFile(path, timed, alone=False)
    except InputError as error:
        reword(error, _in_own_flags)
        raise


def score_triples(
    version: KgeVersion, path: Path, read: ReadOptions, skip_unknown: bool, budget: Budget
) -> Iterator[Columns]:
    """Yield source, relation, target and score for the file's rows, in their order."""
    model = NamedEmbeddings(version, budget.holding(STREAM_BYTES))
    file = _open(version, require_triples(path), read)
    file.checks_order = False  # columns in another order give unknown names
    lookup = NameLookup(model, path, file.place, skip_unknown)
    (subjects, objects), remedy = model.ends(False), f"Give {path} a column of relations."
    with TemporaryDirectory() as scratch, Bar("predict", 1) as bar:
        batches = (batch.names for batch in file.batches(Path(scratch)))
        if file.has_relations:
            found = lookup.numbers(batches, [subjects, model.relations, objects])
        else:
            only = model.relation(None, remedy)
            pairs = lookup.numbers((names[::2] for names in batches), [subjects, objects])
            found = (np.insert(each, 1, only, axis=1) for each in pairs)
        for triples in found:
            yield model.scored(triples)
            release_memory()
            bar.advance(0, f"{lookup.used:,} triples")
    note_each(file.notes + notes_on([file.row_count(lookup.used, lookup.left_out)]))
