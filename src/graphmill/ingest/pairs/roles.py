"""Decides which columns hold a pair's ends, time and weight, and whether the ends share their ids."""

import re
from collections.abc import Collection
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from graphmill.graph.snapshot import DAY, NEVER
from graphmill.ingest.database.cells import skipping_totals
from graphmill.ingest.database.names import words_of
from graphmill.ingest.nodes.column_roles import edge_columns, open_table, usual_ends, usual_id
from graphmill.ingest.pairs.facts import Columns, PairTimes, RoleFacts
from graphmill.ingest.pairs.guesses import (
    best_time,
    cells_share_ids,
    guess_order,
    guess_time,
    guess_weight,
    refuse_false_ends,
)
from graphmill.ingest.pairs.source import COLUMN_CHOICES, NEED_TIMES, NONE, LinkOptions, LinkSource
from graphmill.ingest.source import ReadOptions
from graphmill.ingest.times.parsing import form_of, read_times
from graphmill.runtime.errors import InputError
from graphmill.runtime.settings import flag
from graphmill.store.artifacts import Facts
from graphmill.tables.name_table import ITEMS, USERS, without_type, word_of
from graphmill.tables.table_file import UNNAMED, TableFile, listed, plain_name, quoted
from graphmill.tables.text_file import TextFile

_USUAL = {
    "time": ("time", "timestamp", "date", "datetime", "ts", "createdat", "eventtime"),
    "weight": ("weight", "rating"),
    "split": ("split",),
}
_ID_WORDS = {
    *("id", "ids", "idx", "index", "key", "code", "no", "nr", "num", "number", "name", "ref"),
    *("uuid", "guid", "hash", "token", "fk", "sk", "int", "str", "raw", "hashed", "encoded"),
}
"""Two columns that have only these words in common need not name one kind of thing."""
_PRODUCT_CODES = {"stock", "sku", "asin", "isbn", "ean", "upc"}


def _reading(options: LinkOptions) -> ReadOptions:
    names = "source_column", "target_column", "header"
    return replace(options.spelling, **{name: getattr(options, name) for name in names})


def _looks_like_header(table: TextFile) -> bool:
    """Return whether line 1 is unlike the rows below it or, where that does not tell, has a usual name."""
    if table.header_evidence:
        return table.header_evidence > 0
    usual = USERS | ITEMS | {name for names in _USUAL.values() for name in names}
    return any(word_of(cell) in usual for cell in table.first_line)


def open_pairs(path: Path, options: LinkOptions, header: bool | None = None) -> TableFile:
    table = open_table(path, _reading(options), of_edges=True)
    if isinstance(table, TextFile) and not table.sure_of_header:
        table.use_header(_looks_like_header(table) if header is None else header)
        table.sure_of_header = True
    return skipping_totals(table)


def _other_columns(table: TableFile, taken: Collection[object]) -> list[str]:
    return [name for name in table.columns if name not in taken and not name.startswith(UNNAMED)]


def _column_for(table: TableFile, role: str, options: LinkOptions, taken: list[str]) -> str | None:
    if role == "time" and options.order_column:
        return table.require(options.order_column, "Mend --order-column.")
    if named := getattr(options, f"{role}_column"):
        return None if named == NONE else table.require(named, f"Mend --{role}-column.")
    usual = (name for name in table.columns if plain_name(name) in _USUAL[role])
    found = [name for name in usual if name not in taken]
    if len(found) > 1 and role == "time":
        return best_time(table, found)
    if len(found) > 1:
        raise InputError(
            f"{table.path} could have its {role}s in {listed(found, ' or ')}. Name one with --{role}-column."
        )
    return found[0] if found else None


def _ends(table: TableFile, options: LinkOptions) -> list[str]:
    """Return the source's and the target's columns: as given, by their names, or the two that are left."""
    if len(table.columns) < 2:
        raise InputError(f"{table.path} has one column. A pair needs two, such as user and item.")
    if not (options.source_column or usual_ends(table.columns) or table.twin_columns):
        users, items = (_named_like(table.columns, words) for words in (USERS, ITEMS))
        if len(users) == len(items) == 1:
            return users + items
        rest = _other_columns(table, {_column_for(table, role, options, []) for role in _USUAL})
        if len(rest) == 2:
            return rest
    ends = edge_columns(table, _reading(options))
    assert ends
    if ends[0] == ends[1]:
        raise InputError(f"--source-column and --target-column both name {quoted(ends[0])}.")
    return ends


def _named_like(columns: list[str], words: set[str]) -> list[str]:
    """Return the columns named after one of `words`, preferring `user_id` to `user_name`."""
    found = [each for each in columns if word_of(each) in words]
    return [each for each in found if without_type(each).endswith("id")] or found


def pair_columns(table: TableFile, options: LinkOptions) -> Columns:
    ends = _ends(table, options)
    time, weight, split = (_column_for(table, role, options, ends) for role in _USUAL)
    return {"source": ends[0], "target": ends[1], "time": time, "weight": weight, "split": split}


def _with_guesses(table: TableFile, options: LinkOptions) -> LinkOptions:
    """Name the columns of times and of weights that have no usual name, as their cells show them."""
    if not (table.has_header or options.source_column):
        refuse_false_ends(table)
    roles = pair_columns(table, options)
    others = _other_columns(table, roles.values())
    if others and not (roles["time"] or options.time_column):
        roles["time"] = guess_time(table, [roles["source"], roles["target"]], others)
        options = replace(options, time_column=roles["time"])
    if not (roles["weight"] or options.weight_column):
        others = [each for each in others if each != roles["time"]]
        options = replace(options, weight_column=guess_weight(table, others, bool(roles["time"])))
    return options


def _times(table: TableFile, column: str | None) -> PairTimes | None:
    if not column:
        return None
    for first, frame in table.batches([column]):
        if form := form_of(frame[column], table):
            times = read_times(frame[column], table, first, form["unit"])[0]
            return {**form, "clocks": bool((times[times != NEVER] % DAY).any())}
    return None


def _shares_ids(table: TableFile, columns: Columns) -> tuple[bool, bool]:
    """Return whether the ends seem to be of one kind, and whether their names settle that."""
    ends = [columns["source"], columns["target"]]
    if usual_ends(ends) or table.twin_columns:
        return True, True
    spaced = (" ".join(words_of(end.partition(":")[0])) for end in ends)
    words = [{*re.findall("[a-z]+", word_of(name))} for name in spaced]
    if (words[0] & words[1]) - _ID_WORDS:
        return True, True
    if (words[0] | words[1]) & USERS and (words[0] | words[1]) & (ITEMS | _PRODUCT_CODES):
        return False, True
    return cells_share_ids(table, columns), False


def _names_in(options: LinkOptions, choice: str) -> list[str]:
    return [name.strip() for text in getattr(options, choice) or () for name in text.split(",")]


def _side(path: Path, options: LinkOptions, ends: list[str], unused: set[str]) -> Facts:
    """Return the options that read a side's table, and remove from `unused` the columns that it has."""
    table = open_table(path, options.spelling, of_edges=False)
    alike = [name for name in table.columns if word_of(name) in map(word_of, ends)]
    given = table.find(options.id_column or "")
    ids = [given, *map(table.find, ends), usual_id(table.columns), *alike]
    read: Facts = {"id_column": next(filter(None, ids), None)}
    unused -= {options.id_column} if given else set()
    for choice in COLUMN_CHOICES:
        names = _names_in(options, choice)
        found = [x for x in names if table.find(x) or any(fnmatchcase(y, x) for y in table.columns)]
        read[choice] = found or None
        unused -= {*found}
    return read


def _check_alike(files: dict[str, Path], columns: dict[str, Columns]) -> None:
    """Refuse files of which only some have times. Among several, unset the split columns in `columns`."""
    for split, roles in columns.items():
        if roles["split"] and len(files) > 1:
            roles["split"] = None
        if bool(roles["time"]) != bool(columns["train"]["time"]):
            has, lacks = (split, "train") if roles["time"] else ("train", split)
            raise InputError(
                f"{files[has]} has times, and {files[lacks]} has none. Add them, or pass --time-column none."
            )


def find_roles(source: LinkSource, checksums: dict[str, str]) -> RoleFacts:
    """Decide from the first rows of each table what its columns hold, and note each guess."""
    options, files = source.options, source.pair_files
    tables = {split: open_pairs(path, options) for split, path in files.items()}
    guessed = _with_guesses(tables["train"], options)
    columns = {"train": pair_columns(tables["train"], guessed)}
    for split, table in list(tables.items())[1:]:
        # Held-out pairs need no weights, and any times that they lack are refused below.
        time = guessed.time_column if table.find(guessed.time_column or "") else options.time_column
        weight = guessed.weight_column if table.find(guessed.weight_column or "") else None
        named = replace(options, time_column=time, weight_column=weight)
        columns[split] = pair_columns(table, named)
    _check_alike(files, columns)
    train, roles = tables["train"], columns["train"]
    for name, role in (dict.fromkeys(NEED_TIMES, "time") | {"min_weight": "weight"}).items():
        if getattr(options, name) and not roles.get(role):
            raise InputError(
                f"{flag(name)} needs the pairs' {role}s, and {train.path} shows none. Name them with "
                f"--{role}-column."
            )
    ends, sides = [roles["source"], roles["target"]], source.side_files
    notes = [
        f"The pairs' {role}s are taken from {quoted(name)}. To leave them out, pass --{role}-column none."
        for role, name in (("time", roles["time"]), ("weight", roles["weight"]))
        if name and name != train.find(options.order_column or "")
        if not getattr(options, f"{role}_column")
    ]
    if not train.has_header and options.header is None:
        notes.append(f"{train.path.name} seems to have no header. If it has one, pass --header.")
    if unread := _other_columns(train, roles.values()):
        notes.append(
            f"{train.path.name}: {listed(unread)} {'is' if len(unread) == 1 else 'are'} not read. A pair "
            "has only its ends, a --time-column or an --order-column, and a --weight-column."
        )
    if options.order_column:
        if shared := options.separate_ids is False or "nodes" in sides:
            raise InputError(
                "--order-column orders each user's items, so it needs separate ids. Give the edges of one "
                "graph a --time-column."
            )
    elif options.separate_ids is not None or sides:
        shared = "nodes" in sides if options.separate_ids is None else not options.separate_ids
        if sides and shared != ("nodes" in sides):
            remedy = "Name it with --nodes" if shared else "Give --users and --items in its place"
            raise InputError(
                f"{next(iter(sides.values()))} does not suit --separate-ids. {remedy}."
            )
    else:
        shared, sure = _shares_ids(train, roles)
        if not sure:
            kinds, undo = ("one kind", "--") if shared else ("two kinds", "--no-")
            guess = f"{kinds} of thing. If not, pass {undo}separate-ids."
            notes.append(f"Columns {listed(ends, ' and ')} are taken to name {guess}")
    may_be_ordered = not (shared or roles["time"] or options.time_column)
    if may_be_ordered and (order := guess_order([*tables.values()], unread)):
        found = find_roles(replace(source, options=replace(options, order_column=order)), checksums)
        note = f"Each user's order is taken from {quoted(order)}. To ignore it, pass --time-column none."
        return found | {"order": order, "notes": [note, *found["notes"]]}
    unused = {name for choice in COLUMN_CHOICES for name in _names_in(options, choice)}
    unused |= {options.id_column} if options.id_column else set()
    ends = ends if train.has_header else []  # numbers of columns say nothing of another table's
    hints = {"nodes": ends, "users": ends[:1], "items": ends[1:]}
    read = {role: _side(path, options, hints[role], unused) for role, path in sides.items()}
    if unused:
        missing = listed(sorted(unused))
        raise InputError(f"No table of nodes, users or items has a column {missing}.")
    return {
        "columns": columns,
        "headers": {split: table.has_header for split, table in tables.items()},
        "shared": shared,
        "times": None if options.order_column else _times(train, roles["time"]),
        "sides": read,
        "notes": notes,
        "files": checksums,
    }
