"""Finds a text table's delimiter, its decimal mark, and its first row below any titles and comments."""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from itertools import islice

from graphmill.tables.header_evidence import header_evidence, is_like_rows

WHITESPACE, DOUBLE_COLON = " ", "::"
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": WHITESPACE}
MARKED = r"^\s*(#|%|//)"
"""A line that begins so may be a comment, or a row whose id is a hashtag or the like."""
COMMENT = r"^\s*(#|%|//)[#%/=*-]*(\s|$)"
"""The mark stands apart from the text, as it does in no id of a table that is cut at whitespace."""
TITLE_LINES = 50

Record = tuple[int, list[str]]
"""A record is its last line's number, and its cells."""


def is_blank(cells: list[str]) -> bool:
    return not "".join(cells).strip()


def is_parsed_as_csv(delimiter: str) -> bool:
    """Return whether CSV parsers take a delimiter. With any other, a quote is a plain character."""
    return delimiter != WHITESPACE and len(delimiter.encode()) == 1


def cut(lines: Iterable[str], delimiter: str, quotes: bool) -> Iterator[list[str]]:
    if delimiter == WHITESPACE:
        return (line.split() for line in lines)
    if not is_parsed_as_csv(delimiter):
        return (line.rstrip("\r\n").split(delimiter) for line in lines)
    quoting = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=delimiter, quoting=quoting)  # type: ignore[arg-type]


def _records(lines: list[str], delimiter: str, quotes: bool = True) -> list[Record]:
    rows = cut(lines, delimiter, quotes)
    found = ((getattr(rows, "line_num", i), cells) for i, cells in enumerate(rows, 1))
    return [(line, cells) for line, cells in found if not is_blank(cells)]


def _usual_width(records: list[Record]) -> tuple[int, float]:
    """Return the commonest width, and its share of records. Comments count only if there is no other."""
    rows = (
        [cells for _, cells in records if not re.match(MARKED, cells[0])]
        or [cells for _, cells in records if not re.match(COMMENT, cells[0])]
        or [records[0][1]]
    )
    counts = Counter(map(len, rows))
    width = max(counts, key=lambda each: (counts[each], each))
    return width, counts[width] / len(rows)


def _fit(lines: list[str], delimiter: str) -> tuple[int, float]:
    return _usual_width(records) if (records := _records(lines, delimiter)) else (1, 0)


def given_delimiter(lines: list[str], separator: str | None) -> str | None:
    """Return the user's separator if it cuts these lines. A job's other files may have another."""
    delimiter = _SPELLED_OUT.get(separator or "", separator)
    return delimiter if delimiter and _fit(lines, delimiter)[0] > 1 else None


def choose_delimiter(lines: list[str], suffix: str) -> str:
    """Return the one that cuts the most lines alike. In a `.tsv` file, the tab wins a tie."""
    # A double colon may be part of a name, as in Gene::17, but hardly after a number.
    numbered = sum(bool(re.match(rf"\d+{DOUBLE_COLON}", line)) for line in lines)
    if 2 * numbered > len(lines) and suffix not in (".csv", ".tsv"):
        return DOUBLE_COLON
    fits = {}
    for delimiter in ",\t;|":
        width, share = _fit(lines, delimiter)
        fits[delimiter] = width > 1, share, (delimiter, suffix) == ("\t", ".tsv"), width
    best = max(fits, key=fits.__getitem__)
    if fits[best][0]:
        return best
    if _fit(lines, WHITESPACE)[0] > 1:
        # The space in a time of day does not separate columns.
        has_more = _fit(lines, DOUBLE_COLON)[0] > _fit(lines, WHITESPACE)[0] + 1
        return DOUBLE_COLON if has_more else WHITESPACE
    return DOUBLE_COLON if _fit(lines, DOUBLE_COLON)[0] > 2 else ","


def first_row(
    lines: list[str], delimiter: str, quotes: bool, is_header: Callable[[list[str]], bool]
) -> tuple[int, int, list[str]]:
    """Return the count of lines above the table's first row, the count down to its end, and its cells."""
    records = _records(lines, delimiter, quotes) or [(1, [""])]
    (width, _), top = _usual_width(records), list(islice(records, TITLE_LINES))

    def named(cells: list[str]) -> list[str] | None:
        if re.match(MARKED, cells[0]):  # as numpy writes a header
            is_lone_mark = not cells[0].strip("#%/ ") and delimiter == WHITESPACE
            cells = cells[1:] if is_lone_mark else [cells[0].lstrip("#%/ "), *cells[1:]]
            return cells if len(cells) == width and is_header(cells) else None
        return cells if is_header(cells) and sum(map(bool, cells)) >= min(2, width) else None

    def full(cells: list[str]) -> list[str] | None:
        comment = re.match(COMMENT, cells[0])
        titled = width > 1 and cells[0].strip() and is_blank(cells[1:])
        return cells if len(cells) == width and not (comment or titled) else None

    def is_row(at: int) -> bool:
        """Return whether a line is data, though it may hold a usual name, such as ID for Idaho."""
        if not (above := [cells for _, cells in top[:at] if full(cells)]):
            return False
        below = [cells for _, cells in records[at + 1 :] if len(cells) == width]
        if evidence := header_evidence(top[at][1], below):
            return evidence < 0
        return is_like_rows(above[-1], below) or header_evidence(above[0], below) > 0

    def names_groups(at: int) -> bool:
        """Return whether a line is a spreadsheet's merged cells above the real header."""
        rows = [cells for _, cells in records[at + 1 :] if len(cells) == width]
        has_gaps = not all(map(str.strip, top[at][1][1:]))
        if not (has_gaps and rows and all(map(str.strip, rows[0]))):
            return False
        return header_evidence(rows[0], rows[1:]) > 0

    for test in (named, full):
        for i, (line, cells) in enumerate(top):
            if (found := test(cells)) and not is_row(i) and not (test is full and names_groups(i)):
                return top[i - 1][0] if i else 0, line, found
    return 0, *top[0]


def decimal_mark(lines: list[str], delimiter: str) -> str | None:
    """Return the decimal mark that most unambiguous numbers have."""
    cells = "\n".join(cell for _, row in _records(lines, delimiter) for cell in row[:1000])
    votes = {}
    for mark, other in (".,", ",."):
        m, o = re.escape(mark), re.escape(other)
        forms = rf"\d*{m}(\d{{1,2}}|\d{{4,}})|(0|\d{{4,}}){m}\d+|\d{{1,3}}({o}\d{{3}})+({m}\d+|{o}\d{{3}})"
        votes[mark] = len(re.findall(rf"(?m)^[^\w\n.,]*({forms})([eE][-+]?\d+)?[^\w\n.,]*$", cells))
    return max(votes, key=votes.__getitem__) if any(votes.values()) else None
