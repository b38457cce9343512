"""Guesses each table's key, and which columns link to another table: by names, and then by values."""

from collections.abc import Iterator
from itertools import combinations, islice

import numpy as np
import polars as pl

from graphmill.graph.pair_lists import find_hashes
from graphmill.ingest.database.cells import column_codes
from graphmill.ingest.database.guessing.columns import MOSTLY, TablePreview
from graphmill.ingest.database.names import (
    PARENTS,
    ROLES,
    flat,
    id_of,
    is_named_as_id,
    thing_of,
    words_of,
)
from graphmill.ingest.text.ngrams import is_prose

Keys = dict[str, list[str]]
COVERED = 0.8
"""Small integers lie among any table's keys, so they link to one only if they span this much of it."""


def _holds_codes(table: TablePreview, column: str) -> bool:
    """Return whether a column holds strings that are neither integers nor prose, such as AB-12."""
    cells = table.sample[column]
    if cells.dtype != pl.String or not column_codes(cells[:100], table.file)[1]:
        return False
    return not is_prose(cells)


def _may_be_key(
    table: TablePreview, column: str, others: list[TablePreview], is_named: bool
) -> bool:
    if any(id_of(column, thing_of(each.name)) for each in others) or table.times_in(column):
        return False
    is_first, is_code = column == table.columns[0], _holds_codes(table, column)
    shared = any(each.file.find(column) for each in others)
    likely = is_named or (is_first and (shared or is_named_as_id(column)))
    return bool(likely or (is_code and (shared or is_first))) and table.is_unique([column])


def _likeliest_key(table: TablePreview, tables: dict[str, TablePreview]) -> tuple[list[str], str]:
    """Return the column that looks most like a table's key and why, or none.

    A column that is named as the key is one even with some repeats, which are then refused. With
    mostly repeats, it numbers rows within something else.
    """
    columns = list(filter(table.is_plain, table.columns))
    thing, others = thing_of(table.name), [name for name in tables.values() if name is not table]
    named = [name for name in columns if flat(name) in ("id", "uuid", "pk")]
    named += [name for name in columns if id_of(name, thing) == 2 and flat(name) != thing]
    sure = [name for name in named if is_named_as_id(name) or flat(name) == f"{thing}id"]
    if sure := [name for name in sure if table.sample[name].n_unique() >= 0.4 * len(table.sample)]:
        unique = (name for name in sure if table.is_unique([name]))
        return [next(unique, sure[0])], "named as the table's id"
    for column in dict.fromkeys([*named, *columns]):
        if _may_be_key(table, column, others, column in named):
            return [column], "each of the first rows has its own value"
    return [], "no column is named as one, and the table needs none unless another links to it"


def _is_linked_to(table: TablePreview, key: str, tables: dict[str, TablePreview]) -> bool:
    """Return whether some column seems to lead to a table's `key`, by its name or by its role."""
    for other in tables.values():
        for column in filter(other.is_plain, other.columns):
            has_role = {*words_of(column)} & (PARENTS | ROLES)
            is_alike = flat(column) == flat(key) != "id" and other is not table
            if (
                (other, column) != (table, key)
                and (has_role or is_alike or id_of(column, thing_of(table.name)))
                and _overlap(other, [column], table, [key], True)
            ):
                return True
    return False


def _are_fractions(table: TablePreview, column: str) -> bool:
    return bool(table.sample[column].str.contains(r"^-?\d*[.,]\d+$").any())


def _named_codes(
    table: TablePreview, key: str, tables: dict[str, TablePreview]
) -> Iterator[tuple[str, str]]:
    """Yield each column of codes, other than `key`, that another table refers to, and the referrer."""
    for column in (each for each in table.columns if each != key and _holds_codes(table, each)):
        if not table.is_unique([column]) or table.times_in(column) or _are_fractions(table, column):
            continue
        for other in (other for other in tables.values() if other is not table):
            for link in (name for name in other.columns if _holds_codes(other, name)):
                if (
                    _overlap(other, [link], table, [column], False)
                    and (PARENTS & {*words_of(link)} or not other.is_unique([link]))
                    and lie_among(other, [link], table, [column])
                ):
                    yield column, f"{other.name}.{link}"


def guess_key(table: TablePreview, tables: dict[str, TablePreview]) -> tuple[list[str], str]:
    """Return a key of one column and why, or none. Of two that would do, it is the one that links use."""
    key, why = _likeliest_key(table, tables)
    for column, link in islice(_named_codes(table, "".join(key), tables), 1):
        if not (key and _is_linked_to(table, key[0], tables)):
            return [column], f"each row has its own value, and {link} names the rows by it"
        table.notes.append(
            f"{link} names the rows of {table.name} by {column}, but a link must lead to the key, "
            f"{key[0]}. So it is not followed."
        )
    return key, why


def _overlap(
    table: TablePreview, columns: list[str], target: TablePreview, key: list[str], loose: bool
) -> int:
    """Count the keys that the first rows of two tables have in common."""
    codes, keys = table.distinct_codes(columns, loose), target.distinct_codes(key, loose)
    return len(np.intersect1d(codes, keys, assume_unique=True))


def lie_among(
    table: TablePreview, columns: list[str], target: TablePreview, key: list[str]
) -> bool:
    """Return whether most of some columns' values name exactly one row of the target."""
    # The loose form is slow to make, so the whole key is read in it only if that finds more.
    exactly, loosely = (_overlap(table, columns, target, key, loose) for loose in (False, True))
    loose = exactly < MOSTLY * loosely
    wanted = table.distinct_codes(columns, loose)[:2000]
    if not len(wanted):
        return False
    counts = np.zeros(len(wanted), np.int64)
    for codes in target.all_codes(key, loose):
        places = find_hashes(wanted, codes)
        counts += np.bincount(places[places >= 0], minlength=len(wanted))
    return bool((counts > 0).mean() >= MOSTLY and (loose or counts.max() <= 1))


def _matches_nothing(
    table: TablePreview, column: str, target: TablePreview, key: list[str]
) -> bool:
    """Return whether a column has values, and not one of them is the target's key in any spelling."""
    if not len(table.distinct_codes([column])):
        return False
    if any(_overlap(table, [column], target, key, loose) for loose in (False, True)):
        return False
    keys = np.concatenate(list(target.all_codes(key, True)))
    keys.sort()
    batches = table.all_codes([column], True)
    return not any((find_hashes(keys, codes[codes != 0]) >= 0).any() for codes in batches)


def _has_text(table: TablePreview, column: str) -> bool:
    """Return whether a column has ids that are no integers, however those are spelled."""
    cells = table.cells(column)
    return any(column_codes(each, table.file, loose=True)[1] for each in (cells[:100], cells))


def _is_link_by_name(
    table: TablePreview, column: str, target: TablePreview, key: list[str]
) -> bool:
    """A column that has the name of a key links to it, unless it matches nothing.

    If it is named after the table and only its type differs, it stays a link, which is then refused.
    """
    if not _matches_nothing(table, column, target, key):
        return True
    if target is not table and id_of(column, thing_of(target.name)):
        if _has_text(table, column) != _has_text(target, key[0]):
            return True
        table.notes.append(
            f"{table.name}.{column} is named as a link to {target.name}, but none of its values is a "
            "key of that table. So it is not read as a link."
        )
    return False


def _is_measured(table: TablePreview, column: str) -> bool:
    """Return whether a column of floats has fractions, as prices do and no part of a key does."""
    cells = table.sample[column]
    return cells.dtype.is_float() and bool((cells.fill_nan(None) % 1 != 0).any())


def guess_composite_key(table: TablePreview, tables: dict[str, TablePreview]) -> list[str]:
    """Return the fewest columns that tell a table's rows apart, and that another table's rows name."""
    for other in (other for other in tables.values() if other is not table):
        alike = filter(other.file.find, filter(table.is_plain, table.columns))
        shared = list(islice((name for name in alike if not _is_measured(table, name)), 6))
        for columns in (list(some) for size in (2, 3) for some in combinations(shared, size)):
            if any(map(is_named_as_id, columns)) and table.is_unique(columns):
                link = [str(other.file.find(name)) for name in columns]
                if all(map(other.is_plain, link)) and lie_among(other, link, table, columns):
                    return columns
    return []


def _by_name(table: TablePreview, column: str, keys: Keys) -> tuple[list[str], bool]:
    """Return the tables whose key a column's name suggests most, and whether the name leaves no doubt."""
    scores = dict[str, float]()
    for name, key in keys.items():
        if len(key) == 1 and not (name == table.name and [column] == key):
            scores[name] = 10 * id_of(column, thing_of(name))
            if flat(key[0]) not in ("id", "uuid", "pk", "key", "code", "name"):
                scores[name] = max(scores[name], 9 * id_of(column, flat(key[0])))
            scores[name] += len(thing_of(name)) / 100 if scores[name] else 0
    best = max(scores.values(), default=0)
    names = [name for name, score in scores.items() if score == best > 0]
    ends_as_id = is_named_as_id(column) or flat(column).endswith("id")
    return names, len(names) == 1 and ends_as_id and best >= 18


def _range_of(table: TablePreview, column: str) -> tuple[float, float]:
    batches = (frame[column] for _, frame in table.file.batches([column]))
    numbers = (cells.cast(pl.Float64, strict=False).drop_nans().drop_nulls() for cells in batches)
    ends = [(cells.min(), cells.max()) for cells in numbers if len(cells)]
    values = np.array(ends or [(0, 0)], float)
    return float(values.min()), float(values.max())


def _by_values(
    table: TablePreview, column: str, tables: dict[str, TablePreview], keys: Keys
) -> list[str]:
    """Return the tables among whose keys a column's values lie, unless that could be chance."""
    cells, words = table.cells(column), set(words_of(column))
    has_role, is_text = bool(words & (PARENTS | ROLES)), cells.dtype == pl.String
    is_text = is_text and cells.cast(pl.Float64, strict=False).null_count() > cells.null_count()
    may_link = has_role or is_named_as_id(column)
    if not (is_text or may_link) or cells.dtype.is_temporal() or table.times_in(column):
        return []
    codes, texts = column_codes(cells, table.file)
    is_text &= bool(texts)
    if (codes == codes[:1]).all() or not (is_text or may_link):
        return []
    has_text = _has_text(table, column)
    found = [
        name
        for name, key in keys.items()
        if len(key) == 1
        and has_text == _has_text(tables[name], key[0])
        and lie_among(table, [column], tables[name], key)
    ]
    if words & PARENTS and table.name in found:
        return [table.name]
    found = [name for name in found if name != table.name or is_text]
    keyed_others = [name for name, key in keys.items() if key and name != table.name]
    if is_text or (has_role and len(found) == len(keyed_others) == 1):
        return found
    low, high = _range_of(table, column) if found else (0, 0)
    ranges = {name: _range_of(tables[name], keys[name][0]) for name in found}
    return [name for name, (a, b) in ranges.items() if high - low >= COVERED * (b - a)]


def guess_links(
    table: TablePreview, columns: list[str], tables: dict[str, TablePreview], keys: Keys
) -> tuple[dict[tuple[str, ...], tuple[str, str]], dict[str, list[str]]]:
    """Return the links among `columns`, each with its table and why; and those that fit several tables."""
    links, doubtful = dict[tuple[str, ...], tuple[str, str]](), dict[str, list[str]]()
    for name, key in keys.items():
        parts = [table.file.find(column) or "" for column in key]
        fits = len(key) > 1 and name != table.name and set(parts) <= set(columns)
        if fits and lie_among(table, parts, tables[name], key):
            links[tuple(parts)] = name, f"its values are those of the key of {name}"
    for column in filter(table.is_plain, columns):
        names, sure = _by_name(table, column, keys)
        if sure and _is_link_by_name(table, column, tables[names[0]], keys[names[0]]):
            links[column,] = names[0], f"named as the key of {names[0]}"
            continue
        if [column] == keys[table.name]:
            continue
        names = [name for name in names if lie_among(table, [column], tables[name], keys[name])]
        if names and not is_named_as_id(column):
            has_text = column_codes(table.cells(column), table.file)[1]
            if not (has_text or flat(column) in (thing_of(names[0]), flat(keys[names[0]][0]))):
                names = []
        names = names or _by_values(table, column, tables, keys)
        if len(names) == 1:
            links[column,] = names[0], f"its values are those of the key of {names[0]}"
        elif names:
            doubtful[column] = names
    return links, doubtful
