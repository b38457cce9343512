"""Compares two exports of a database: a cell that changed under the same key was overwritten.

Each export keeps the cells of the rows whose keys have the smallest hashes, so both keep the same rows.
"""

import numpy as np

from graphmill.graph.snapshot import DAY, NEVER, RECORDS, RecordLayout
from graphmill.ingest.database.checking.samples import Records, take_from_segments
from graphmill.ingest.database.database import Database
from graphmill.ingest.database.facts import KEYS, LINKS, ChangeFacts, KeptCellFacts
from graphmill.ingest.database.linking import keys_in
from graphmill.runtime.arrays import Array
from graphmill.store.artifacts import Artifact, Draft

MOST_ROWS, MOST_CELLS = 20_000, 1 << 19
FEWEST_CHANGES, LEAST_SHARE = 2, 0.02
"""Fewer changes are corrections. So are those that would touch a smaller share of rows in all history."""
LATE_ENTRY = 3 * DAY
"""A date may be entered this long after it has passed."""


def _as_codes(values: Array) -> Array:
    return np.where(np.isnan(values), 0, values.astype(float).view(np.int64) | 1)


def write_kept_cells(database: Database, draft: Draft) -> KeptCellFacts:
    """Keep each cell as an integer, with 0 for an empty one, under the hash of its row's key."""
    snapshot, schema = database.snapshot, database.record.facts["schema"]
    facts: KeptCellFacts = {"tables": {}, "end": snapshot.end}
    for name in (name for name in snapshot.tables if schema[name]["key"]):
        table, segments = snapshot.tables[name], database.segments(name)
        most = max(1000, min(MOST_ROWS, MOST_CELLS // RecordLayout.of(table).words))
        limit = np.uint64(min(2**64 - 1, 2**64 * most // table["rows"]))
        rows = np.flatnonzero(np.concatenate([codes <= limit for codes in keys_in(segments)]))
        kept = Records(table, take_from_segments(segments, RECORDS, rows))
        cells = {column: np.where(at == NEVER, 0, at) for column, at in kept.dates().items()}
        cells |= {column: _as_codes(values) for column, values in kept.numbers().items()}
        cells |= kept.categories()
        # An event's links change when two customers are merged, which tells nothing of the future.
        if table["links"] and snapshot.links_into(name):
            codes = take_from_segments(segments, LINKS, rows).view(np.int64)
            for link, link_codes in zip(table["links"], codes.T, strict=True):
                cells.setdefault(link, link_codes)
        keys = take_from_segments(segments, KEYS, rows).view(np.int64)
        np.save(draft / f"{len(facts['tables'])}.npy", np.array([keys, *cells.values()], np.int64))
        facts["tables"][name] = {cell: schema[name]["kinds"].get(cell, "link") for cell in cells}
    return facts


def _columns(kept: Artifact[KeptCellFacts], table: str) -> tuple[Array, dict[str, Array]]:
    keys, *cells = np.load(kept / f"{list(kept.facts['tables']).index(table)}.npy")
    return keys, dict(zip(kept.facts["tables"][table], cells, strict=True))


def _is_rewritten(before: Array, now: Array) -> bool:
    """Return whether a column was only written in another unit, or with other codes."""
    changed = (before != now) & (before != 0)
    whole = np.isin(before, before[changed])
    pairs = np.unique(np.array([before[whole], now[whole]]), axis=1)
    is_one_to_one = all(len(np.unique(each)) == pairs.shape[1] for each in pairs)
    return bool(is_one_to_one and changed.mean() > 0.2 and not np.isin(now[changed], before).all())


def changed_cells(
    earlier: Artifact[KeptCellFacts], today: Artifact[KeptCellFacts], span: int
) -> ChangeFacts:
    """Count, by table and column, the cells that were overwritten. `span` is the data's whole history."""
    found, since = dict[str, dict[str, int]](), earlier.facts["end"]
    nights = max(1.0, span / max(DAY, today.facts["end"] - since))
    for table in (each for each in today.facts["tables"] if each in earlier.facts["tables"]):
        (old_keys, old), (new_keys, new) = (_columns(each, table) for each in (earlier, today))
        _, then, now = np.intersect1d(old_keys, new_keys, assume_unique=True, return_indices=True)
        for column, kind in today.facts["tables"][table].items():
            if earlier.facts["tables"][table].get(column) != kind:
                continue
            before, after = old[column][then], new[column][now]
            # A cell that is emptied has been lost, and a column that is filled all at once is new.
            changed = (before != after) & (after != 0)
            is_filling = before == 0
            if kind == "date":
                changed &= ~(is_filling & (after >= since - LATE_ENTRY))
            if (changed & is_filling).sum() > 0.5 * (after != 0).sum():
                changed &= ~is_filling
            enough = changed.sum() >= max(FEWEST_CHANGES, LEAST_SHARE * len(changed) / nights)
            if enough and not _is_rewritten(before, after):
                found.setdefault(table, {})[column] = int(changed.sum())
    return {"changed": found}
