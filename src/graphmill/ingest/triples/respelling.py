"""Matches the names in held-out files to those that the training file spells otherwise."""

from collections.abc import Iterator
from pathlib import Path

import polars as pl

from graphmill.ingest.ids.node_ids import stored_names
from graphmill.ingest.ids.spellings import Spellings


def _names_between(path: Path, start: int, stop: int | None) -> Iterator[pl.Series]:
    first = 0
    for names in stored_names(path):
        yield names[max(0, start - first) : None if stop is None else max(0, stop - first)]
        first += len(names)


def respelled_names(path: Path, count: int, files: list[str]) -> tuple[dict[str, str], list[str]]:
    """Find the names that only held-out files have, and that the training file spells otherwise.

    The first `count` names in `path` are those of the first of the `files`.
    """
    train, *others = files
    if not others:
        return {}, []
    spellings = Spellings(lambda: _names_between(path, 0, count), train)
    joined = spellings.join(_names_between(path, count, None), " and ".join(others))
    if not joined.cells:
        return {}, []
    new = pl.concat(_names_between(path, count, None))
    rows, known = joined.rows_of(new), pl.concat(_names_between(path, 0, count))
    pairs = zip(new.filter(rows >= 0), known.gather(rows[rows >= 0]), strict=True)
    return dict(pairs), [joined.note]
