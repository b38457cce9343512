"""Returns the notes and facts on triples' times: the split, strays, gaps and broken last days."""

import numpy as np

from graphmill.graph.resolution import end_of
from graphmill.graph.snapshot import NEVER
from graphmill.ingest.facts import TimeSplitFacts
from graphmill.ingest.soundness import CheckedCells, find_faults
from graphmill.ingest.source import NO_TIME
from graphmill.ingest.splits.time_column import TimeColumn
from graphmill.ingest.times.parsing import shown_time
from graphmill.ingest.times.timeline import Timeline, describe_strays
from graphmill.ingest.triples.files import TripleFile
from graphmill.ingest.triples.split import Splits
from graphmill.tables.table_file import quoted


def time_split_facts(times: TimeColumn, splits: Splits) -> TimeSplitFacts | None:
    if not (found := splits.boundaries):
        return None
    starts = {"valid": found.valid} if found.valid < found.test else {}
    starts |= {"test": found.test} if found.test != NEVER else {}
    shown = {split: shown_time(start, times.steps) for split, start in starts.items()}
    return {"starts": shown, "unseen": splits.unseen}


def time_notes(times: TimeColumn, undated: int, splits: Splits, is_requested: bool) -> list[str]:
    if not (splits.boundaries and (facts := time_split_facts(times, splits))):
        idle = (
            "--time-column has no effect, since the data has its own validation triples or "
            "--holdout is 0."
        )
        return [idle] if is_requested else []
    sizes, unseen = splits.sizes, facts["unseen"]
    starts = facts["starts"].items()
    periods = (f"{sizes[split]:,} {split} triples from {start}" for split, start in starts)
    notes = [f"The latest triples by {quoted(times.name)} are held out: {', and '.join(periods)}."]
    if not is_requested:
        notes[0] += f" To hold out random ones, pass --time-column {NO_TIME}."
    if any(unseen.values()):
        counts = (f"{unseen[split]:,} of {sizes[split]:,} {split} triples" for split in unseen)
        notes.append(
            f"{' and '.join(counts)} have an entity or a relation that no training triple has. "
            "They are kept, and lower the figures."
        )
    if (span := splits.boundaries.span)["strays"]:
        where = f"column {quoted(times.name)}"
        notes.append(f"{describe_strays(span, where, times.steps)}. They count as empty.")
    if splits.undated:
        notes.append(
            f"{splits.undated:,} triples have no time, though others of their relations do. They "
            "may be later than the test, so they are not learned from. Fill in their times."
        )
    elif undated:
        notes.append(f"Rows without a time: {undated:,}. Their triples stay in training.")
    return notes


def time_faults(train: TripleFile, times: TimeColumn, timeline: Timeline) -> list[str]:
    end, none = end_of(timeline.span()), CheckedCells(np.empty(0, np.int64))
    found = find_faults(train.path.name, timeline.without_strays(), end, times.steps, none)
    return [each["text"] for each in found]
