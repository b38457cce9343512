"""`predict --pairs` for a model of links: it scores each pair in a user's file."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl
import pyarrow as pa

from graphmill.engines.links.recommender import probabilities
from graphmill.families.links.facts import LinkVersion
from graphmill.families.links.names import as_column, times_in
from graphmill.families.links.scoring import PairScoring
from graphmill.graph.pair_facts import SIDES, is_dated
from graphmill.ingest.ids.reading import filled_ids
from graphmill.ingest.pairs.facts import Columns as Roles
from graphmill.ingest.pairs.roles import open_pairs, pair_columns
from graphmill.ingest.pairs.source import NONE, LinkOptions
from graphmill.ingest.source import ReadOptions
from graphmill.runtime.arrays import NodeIds
from graphmill.runtime.errors import InputError
from graphmill.runtime.progress import Bar, keeping_notes, note, note_each
from graphmill.runtime.settings import flag
from graphmill.store.registry import reference
from graphmill.tables.file_kinds import require_table
from graphmill.tables.row_counts import notes_on
from graphmill.tables.table_file import TableFile, quoted
from graphmill.tables.writing.result_file import Columns

_COLUMNS = "source_column", "target_column", "time_column"
_USED = *_COLUMNS, "header", "encoding", "separator", "day_first", "decimal_comma"
TIMED_ROWS = 1 << 19
"""Pairs with times are scored this many at once, since each batch takes a pass over the model's pairs."""


def _open(version: LinkVersion, path: Path, read: ReadOptions) -> tuple[TableFile, Roles]:
    """Open the file. The columns that training read are used again, if the file has them."""
    for name, value in vars(read).items():
        if name not in _USED and value != getattr(ReadOptions, name):
            raise InputError(f"{flag(name)} is not for --pairs. Leave it out.")
    used = {name: getattr(read, name) for name in _USED}
    options = LinkOptions(**used, weight_column=NONE, split_column=NONE)
    source, target, time = version.facts["columns"]
    if not is_dated(version.facts["shape"]):
        if read.time_column not in (None, NONE):
            model = reference(version)
            raise InputError(f"{model} was trained without times. Leave out --time-column.")
        options = replace(options, time_column=NONE)
    table = open_pairs(require_table(path), options)
    if not read.time_column and time and table.has_header and table.find(time):
        options = replace(options, time_column=time)
    if not read.source_column and table.has_header:
        with suppress(InputError):
            as_trained = replace(options, source_column=source, target_column=target)
            return table, pair_columns(table, as_trained)
    return table, pair_columns(table, options)


def score_pairs(
    opened: PairScoring, path: Path, read: ReadOptions, skip_unknown: bool
) -> Iterator[Columns]:
    """Yield source, target and score for the file's rows in order, after a pass that checks their ids."""
    version = opened.version
    table, roles = _open(version, path, read)
    sides = [opened.side(side) for side in SIDES]
    ends, time = [roles["source"], roles["target"]], roles["time"]

    def look_up(frame: pl.DataFrame, first: int) -> tuple[list[pl.Series], list[NodeIds]]:
        given = zip(sides, ends, filled_ids(table, frame, ends, first), strict=True)
        found = [side.look_up(own, f"{path.name}, column {end}") for side, end, own in given]
        return [names for names, _ in found], [numbers for _, numbers in found]

    integers, known_targets, known_pairs, total = [True, True], 0, 0, 0
    problem: tuple[str, int] | None = None
    for first, frame in table.batches(ends):
        with keeping_notes():  # the second pass says them
            names, numbers = look_up(frame, first)
        found = np.stack(numbers) >= 0
        integers = [integers[end] and sides[end].keeps_integers(names[end]) for end in (0, 1)]
        known_targets += int(found[1].sum())
        known_pairs += int(found.all(axis=0).sum())
        total = first + len(frame)
        for row, end in np.argwhere(~found.T)[: 0 if problem else 1].tolist():
            name = f"{sides[end].kind} {quoted(names[end][row])}"
            problem = f"{reference(version)} has no {name}", first + row
    if not total:
        raise InputError(f"{path} has no rows. Give a pair on each line.")
    if problem:
        message = f"{table.place(problem[1])}: {problem[0]}."
        message += f" Rows with an unknown id: {total - known_pairs:,} of {total:,}."
        if not known_targets or (skip_unknown and not known_pairs):
            raise InputError(
                f"{message} Are {quoted(ends[0])} and {quoted(ends[1])} the right columns, in this order?"
            )
        fate = "skipped" if skip_unknown else "scored as if nothing were known of that end"
        note(f"{message} They are {fate}.")
    model, shape, used = opened.recommender(), opened.problem.shape, 0
    with Bar("predict", total) as bar:
        for first, frame in table.batches([*ends, *filter(None, [time])], TIMED_ROWS):
            names, (sources, targets) = look_up(frame, first)
            scored_rows = np.flatnonzero(((sources >= 0) & (targets >= 0)) | (not skip_unknown))
            times = times_in(frame[time], table, first, shape)[scored_rows] if time else None
            scores = pa.array(
                probabilities(model.score(sources[scored_rows], targets[scored_rows], times))
            )
            source, target = (
                as_column(names[end].gather(scored_rows), integers[end]) for end in (0, 1)
            )
            yield {"source": source, "target": target, "score": scores}
            used += len(scored_rows)
            bar.advance(len(frame))
    note_each(table.notes + notes_on([table.row_count(used, {"unknown name": total - used})]))
