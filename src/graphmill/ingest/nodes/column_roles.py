"""Opens a node or edge table, and finds its ids, labels, split and ends by flag or by usual names."""

import re
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from graphmill.ingest.source import NO_TIME, ReadOptions
from graphmill.runtime.errors import InputError
from graphmill.tables.file_kinds import JSON, is_parquet, kind_of
from graphmill.tables.json_file import JsonFile
from graphmill.tables.parquet_file import ParquetFile
from graphmill.tables.table_file import UNNAMED, TableFile, listed, plain_name
from graphmill.tables.text_file import TextFile

# Each list has tiers of names, the surest first. Only the first tier with a match counts.
IDS = [{"id", ":id", "~id"}, {"nodeid", "node", "vertexid", "vertex", "nid", "vid"}]
LABELS = [{"label"}, {"labels", "class", "target", "y"}, {":label", "~label"}]
SPLITS = [{"split"}]
_END_SUFFIX = r"^(?!:)(.{2,}?)(node)?(id)?$"  # Neo4j's :startid and :endid keep theirs
ENDS = [
    [
        ("source", "target"),
        (":startid", ":endid"),
        ("~from", "~to"),
        ("from", "to"),
        ("src", "dst"),
    ],
    [
        ("source", "destination"),
        ("src", "dest"),
        ("src", "tgt"),
        ("node1", "node2"),
        ("id1", "id2"),
    ],
    [("start", "end"), ("head", "tail"), ("origin", "destination"), ("sender", "receiver")],
]


def _usual(columns: list[str], tiers: list[set[str]]) -> list[str]:
    found = ([each for each in columns if plain_name(each) in names] for names in tiers)
    return next(filter(None, found), [])


def usual_id(columns: list[str]) -> str | None:
    return next(iter(_usual(columns, IDS)), None)


def usual_ends(columns: list[str]) -> list[tuple[str, str]]:
    """Return the pairs of columns named like an edge's ends. `source_node_id` counts as `source`."""
    words = {re.sub(_END_SUFFIX, r"\1", plain_name(name)): name for name in columns}
    found = ([(words[a], words[b]) for a, b in tier if {a, b} <= words.keys()] for tier in ENDS)
    return next(filter(None, found), [])


def open_table(path: Path, options: ReadOptions, of_edges: bool) -> TableFile:
    """Open a node or edge table in the format that its name shows, and decide on its header."""
    named = options.source_column if of_edges else options.id_column

    def is_header(cells: list[str]) -> bool:
        has_named = named and not named.isdecimal() and plain_name(named) in map(plain_name, cells)
        return bool(has_named or (usual_ends(cells) if of_edges else _usual(cells, IDS)))

    table: TableFile
    if is_parquet(path):
        table = ParquetFile(path, twins=of_edges)
    elif kind_of(path) in JSON:
        table = JsonFile(path, options.encoding)
    else:
        table = text = TextFile(path, options.encoding, is_header, of_edges, options.separator)
        text.sure_of_header = is_header(text.first_line) or options.header is not None
        if text.sure_of_header:
            text.use_header(is_header(text.first_line) or options.header is not False)
        elif of_edges:
            text.use_header(False)
        else:
            text.keep_first_row()
    table.use_formats(options.decimal_comma, options.day_first)
    return table


def _one(table: TableFile, named: str | None, found: list[str], flag: str, what: str) -> str | None:
    if named:
        return table.require(named, f"Mend {flag}.")
    if len(found) > 1:
        raise InputError(
            f"{table.path} could have its {what} in {listed(found, ' or ')}. Name one with {flag}."
        )
    return found[0] if found else None


def chosen_columns(table: TableFile, names: tuple[str, ...] | None, flag: str) -> list[str]:
    """Return the columns that a flag names: by name, between commas, or by a pattern like `pixel_*`."""
    groups = ([name] if table.find(name) else name.split(",") for name in names or ())
    found = []
    for piece in (piece.strip() for group in groups for piece in group):
        patterned = [] if table.find(piece) else table.columns
        alike = [name for name in patterned if fnmatchcase(name, piece)]
        found += alike or [table.require(piece, f"Mend {flag}.")]
    return list(dict.fromkeys(found))


@dataclass
class NodeColumns:
    id: str
    labels: list[str]
    split: str | None
    time: str | None
    features: list[str]
    """These columns may be features. What each one is depends on its cells."""
    left_out: dict[str, str] = field(default_factory=dict)
    texts: list[str] = field(default_factory=list)
    """The user has named these as free text."""
    kinds: dict[str, str] = field(default_factory=dict)
    """The user has said what these columns hold."""


def _declared_kinds(table: TableFile, options: ReadOptions, roles: NodeColumns) -> dict[str, str]:
    """Return the kinds that the options give to columns, under the table's own names."""
    texts = chosen_columns(table, options.text_columns, "--text-columns")
    kinds = dict.fromkeys(texts, "text")
    others = {roles.id: "ids", roles.split: "split"} | dict.fromkeys(roles.labels, "labels")
    for pattern, kind in (options.kinds or {}).items():
        for name in chosen_columns(table, (pattern,), "--kinds"):
            if role := others.get(name):
                remedy = "Say what those are with --task." if role == "labels" else "Leave it out."
                raise InputError(
                    f"--kinds is for features, and {name!r} holds the {role}. {remedy}"
                )
            if kinds.setdefault(name, kind) != kind:
                raise InputError(
                    f"Column {name!r} is given as {kinds[name]} and as {kind}. Keep one."
                )
    return kinds


def id_column(table: TableFile, named: str | None, remedy: str) -> str:
    suffixed = [name for name in table.columns if re.search(r"[ _-][iI][dD]$|[a-z]I[dD]$", name)]
    found = _one(table, named, _usual(table.columns, IDS) or suffixed, "--id-column", "ids")
    return found or (table.require("id", remedy) if table.has_header else "1")


def node_columns(table: TableFile, options: ReadOptions, labelled: bool) -> NodeColumns:
    """Give each column its role. Unless the table is `labelled`, as for training, it may lack most."""
    remedy = "Name the column of ids with --id-column"
    remedy += "." if table.typed else ", or pass --no-header."
    columns, key = table.columns, id_column(table, options.id_column, remedy)
    coordinate = table.find("x") and table.find("y")  # beside an x, the column y is no label
    others = [each for each in columns if each not in (key, coordinate)]
    if not labelled:
        found = table.find(options.label_column or "")
        labels = [found] if found else _usual(others, LABELS)
    elif options.label_column:
        labels = chosen_columns(table, (options.label_column,), "--label-column")
    else:
        found = _one(table, None, _usual(others, LABELS), "--label-column", "labels")
        labels = [found or table.require("label", "Name the column of labels with --label-column.")]
    named = options.split_column if labelled else None
    split = _one(table, named, _usual(columns, SPLITS), "--split-column", "split")
    named = None if options.time_column == NO_TIME else options.time_column
    time = _one(table, named, [], "--time-column", "times") if labelled else table.find(named or "")
    roles = NodeColumns(key, labels, split, time, [])
    roles.kinds = _declared_kinds(table, options, roles)
    roles.texts = [name for name, kind in roles.kinds.items() if kind == "text"]
    taken = {key, *labels, split, time, *roles.texts}
    ignored = set(chosen_columns(table, options.ignore_columns, "--ignore-columns"))
    wanted = chosen_columns(table, options.feature_columns, "--feature-columns")
    if given_away := {*wanted, *roles.texts} & set(labels):
        flag = "--feature-columns" if given_away & set(wanted) else "--text-columns"
        raise InputError(f"{flag} has the label, {listed(sorted(given_away))}. Leave it out.")
    requested = set(wanted)
    for name in (each for each in columns if each not in taken or each in requested):
        is_unwanted = name in ignored or (requested and name not in requested)
        if is_unwanted or plain_name(name) == ":ignore":
            roles.left_out[name] = "ignored"
        elif name.startswith(UNNAMED) and not requested:
            roles.left_out[name] = "no name"
        else:
            roles.features.append(name)
    return roles


def edge_columns(table: TableFile, options: ReadOptions) -> list[str] | None:
    """Return the source and target columns, or None until the nodes' ids show if line 1 is a header."""
    named = options.source_column, options.target_column
    if any(named):
        if not all(named):
            raise InputError("--source-column and --target-column go together. Give both.")
        if table.twin_columns[:1] == [named[0]] == [named[1]]:  # two columns have this one name
            return table.twin_columns
        return [
            table.require(str(name), f"Mend --{end}-column.")
            for name, end in zip(named, ("source", "target"), strict=True)
        ]
    pairs = usual_ends(table.columns)
    remedy = "Name them with --source-column and --target-column."
    if len(pairs) > 1:
        readings = " or ".join(listed(pair, " and ") for pair in pairs)
        raise InputError(f"{table.path} could have its edges' ends in {readings}. {remedy}")
    if pairs:
        return list(pairs[0])
    if isinstance(table, TextFile) and not table.sure_of_header and len(table.columns) > 1:
        return None
    names = [each for each in table.columns if not each.startswith(UNNAMED)]
    if table.twin_columns:
        return table.twin_columns
    if kind_of(table.path) == ".sif" and len(names) == 3:  # the kind of link lies between its ends
        return names[::2]
    if len(names) == 2 or (len(names) > 2 and not table.has_header):
        return names[:2]
    remedy = f"Which hold an edge's ends? {remedy}"
    return [table.require(end, remedy) for end in ("source", "target")]
